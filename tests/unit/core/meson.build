foreach name : ['acceptor', 'hot_keys', 'llhttp', 'outliers', 'pick', 'rate_limit', 'router', 'ticket_keys']
  test(name, executable(name, name + '.c', include_directories: '..', dependencies: [check_dep, core_dep]), timeout: 300)
endforeach

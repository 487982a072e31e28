foreach name : ['acceptor', 'hot_keys', 'router']
  test(name, executable(name, name + '.c', include_directories: '..', dependencies: [check_dep, core_dep]))
endforeach

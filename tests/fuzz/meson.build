foreach name : ['config', 'http1', 'http2', 'key', 'proxy_header']
  executable(name, name + '.c', dependencies: core_dep, link_args: '-fsanitize=fuzzer')
endforeach

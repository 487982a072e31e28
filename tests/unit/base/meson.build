foreach name : ['address', 'buffer', 'deadline', 'line_file', 'path', 'regex']
  test('base ' + name, executable(name, name + '.c', include_directories: '..', dependencies: [check_dep, core_dep]))
endforeach

foreach name : ['address', 'buffer', 'deadline']
  test('base ' + name, executable(name, name + '.c', include_directories: '..', dependencies: [check_dep, core_dep]))
endforeach

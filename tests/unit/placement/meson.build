foreach name : ['vectors', 'properties', 'limits']
  test(
    'placement ' + name,
    executable(
      name,
      name + '.c',
      include_directories: include_directories('..'),
      dependencies: [check_dep, placement_dep, placement_deps],
    ),
    timeout: 300,
  )
endforeach

# Built here so that the compiler's warnings and clang-tidy cover it.
executable('owner', meson.project_source_root() / 'examples' / 'owner.c', dependencies: placement_dep)

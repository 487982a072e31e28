placement_sources = files(
  'arcs.c',
  'circle.c',
  'load.c',
  'members.c',
  'placement.c',
  'rendezvous.c',
  'reuse.c',
  'schemes.c',
  'shares.c',
  'walk.c',
)
placement_deps = [
  cc.find_library('m'),
  dependency('zlib'),
  dependency('libxxhash').partial_dependency(compile_args: true, includes: true), # Used inline.
]

# The program compiles the sources itself, so that link-time optimisation can inline a lookup.
core_sources += placement_sources
core_deps += placement_deps

libringway = both_libraries(
  'ringway',
  placement_sources,
  include_directories: includes,
  dependencies: placement_deps,
  gnu_symbol_visibility: 'hidden',
  override_options: ['b_lto=false'], # The archive must link with any compiler.
  version: meson.project_version(),
  install: true,
)
placement_dep = declare_dependency(link_with: libringway.get_static_lib(), include_directories: includes)

install_subdir(meson.project_source_root() / 'include' / 'ringway', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  name: 'ringway',
  description: 'Computes which backend the ringway load balancer gives a key',
  libraries: ['-L${libdir}', '-lringway'],
  libraries_private: ['-lm'],
  requires_private: ['zlib'],
)

project(
  'ringway',
  'c',
  'cpp',
  version: '0.3.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: [
    'c_std=gnu17',
    'cpp_std=c++17',
    'warning_level=2',
    'buildtype=release',
    'b_lto=true',
    'b_pie=true',
  ],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DRINGWAY_VERSION="@0@"'.format(meson.project_version()),
  language: ['c', 'cpp'],
)
add_project_arguments(
  '-Wshadow',
  '-Wconversion',
  '-Wformat=2',
  '-Wvla',
  '-Wundef',
  '-Wwrite-strings',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  '-Wno-unused-parameter', # Callbacks have fixed signatures.
  '-Wno-missing-field-initializers', # Members that are left out are zero.
  language: 'c',
)

# Constants are enums here.
add_project_arguments(cc.get_supported_arguments('-Wno-enum-float-conversion'), language: 'c')

if get_option('b_sanitize').contains('address')
  add_project_arguments('-DSANITIZING_ADDRESSES', language: 'c')
endif

if get_option('b_lto') and cc.get_id() == 'gcc'
  add_project_link_arguments('-flto=auto', language: ['c', 'cpp'])
endif

includes = include_directories('include', 'src')

subdir('src')
ringway_exe = executable('ringway', cli_sources, dependencies: core_dep, install: true)

if get_option('tests').allowed()
  subdir('tests')
endif
subdir('bench')
subdir('dist')

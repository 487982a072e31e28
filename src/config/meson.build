option_sources = files('describe.c', 'options.c')
core_sources += option_sources + files(
  'addresses.c',
  'backends.c',
  'config.c',
  'discovery.c',
  'faults.c',
  'fields.c',
  'fingerprint.c',
  'keys.c',
  'listeners.c',
  'names.c',
  'path.c',
  'pools.c',
  'reader.c',
  'routes.c',
  'tree.cpp',
  'values.c',
  'words.c',
)
core_deps += [dependency('tomlplusplus', version: '>=3.3'), cc.find_library('m')]

# The config refuses a type of discovery whose library is left out.
curl_dep = dependency('libcurl', required: get_option('registries'))
if curl_dep.found()
  core_deps += declare_dependency(compile_args: '-DHAVE_CURL')
endif
zookeeper_dep = cc.find_library(
  'zookeeper_mt',
  has_headers: 'zookeeper/zookeeper.h',
  required: get_option('zookeeper'),
)
if zookeeper_dep.found()
  core_deps += declare_dependency(compile_args: ['-DHAVE_ZOOKEEPER', '-DTHREADED'])
endif

subdir('reference')

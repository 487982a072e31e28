if not get_option('bench')
  subdir_done()
endif

bench_common = declare_dependency(
  link_with: static_library(
    'bench-common',
    'programs/common.c',
    'programs/head.c',
    'programs/wire.c',
    '../src/base/buffer.c',
    '../src/base/block.c',
    '../src/base/memory.c',
    include_directories: includes,
    dependencies: dependency('openssl'),
  ),
  include_directories: includes,
)

executable(
  'backend',
  'programs/backend.c',
  'programs/cache.c',
  'programs/events.c',
  'programs/http2.c',
  dependencies: [bench_common, dependency('libnghttp2').partial_dependency(compile_args: true)],
)
executable('generator', 'programs/generator.c', dependencies: [bench_common, cc.find_library('m')])
executable('relay', 'programs/relay.c', dependencies: [bench_common, dependency('liburing')])
executable('placement', 'placement.c', dependencies: placement_dep)

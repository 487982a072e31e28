core_sources += files(
  'access_log.c',
  'exchange.c',
  'forwarding.c',
  'json_key.c',
  'key.c',
  'proxy.c',
  'router.c',
)
core_deps += dependency('jansson')

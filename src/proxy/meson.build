core_sources += files(
  'access_log.c',
  'attempt.c',
  'body.c',
  'broadcast.c',
  'exchange.c',
  'failover.c',
  'forwarding.c',
  'json_document.cpp',
  'json_key.c',
  'key.c',
  'outcome.c',
  'proxy.c',
  'response.c',
  'router.c',
  'sign_in.c',
  'timeouts.c',
)
core_deps += [dependency('jansson'), dependency('simdjson', version: '>=3.0', include_type: 'system')]

core_sources += files(
  'backend.c',
  'endpoint.c',
  'hot_keys.c',
  'pick.c',
  'pool.c',
  'roster.c',
)

core_sources += files(
  'admission.c',
  'backend.c',
  'endpoint.c',
  'evidence.c',
  'hot_keys.c',
  'outcomes.c',
  'pick.c',
  'pool.c',
  'retry_budget.c',
  'roster.c',
)

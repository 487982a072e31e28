core_sources += files(
  'context.c',
  'ticket_keys.c',
  'trust.c',
)
core_deps += dependency('openssl', version: '>=3.0')

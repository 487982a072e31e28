core_sources += files(
  'dns.c',
  'file.c',
  'hosts.c',
  'membership.c',
  'poller.c',
  'roster.c',
  'source.c',
  'srv.c',
)
core_deps += [dependency('libcares', version: '>=1.18')]

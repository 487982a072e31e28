core_sources += files(
  'host.c',
  'listener.c',
  'port.c',
  'publisher.c',
  'reload.c',
  'server.c',
  'settings.c',
  'worker.c',
)

core_sources += files(
  'host.c',
  'listener.c',
  'port.c',
  'publisher.c',
  'reload.c',
  'renewal.c',
  'server.c',
  'settings.c',
  'worker.c',
)

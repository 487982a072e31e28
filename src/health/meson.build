core_sources += files('monitor.c', 'probe.c')

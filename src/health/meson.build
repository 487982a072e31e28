core_sources += files('knock.c', 'load_shares.c', 'monitor.c', 'outliers.c', 'probe.c')

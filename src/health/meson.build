core_sources += files('load_shares.c', 'monitor.c', 'outliers.c', 'probe.c')

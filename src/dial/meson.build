core_sources += files('aging.c', 'dial.c')

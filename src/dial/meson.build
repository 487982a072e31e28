core_sources += files('dial.c')

core_sources += files('admin.c')

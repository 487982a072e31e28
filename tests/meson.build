check_dep = dependency('check', required: get_option('tests'))
if check_dep.found()
  subdir('unit')
endif
if get_option('fuzzers')
  subdir('fuzz')
endif

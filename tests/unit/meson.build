foreach area : ['base', 'placement', 'config', 'core']
  subdir(area)
endforeach

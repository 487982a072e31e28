cli_sources = files(
  'check.c',
  'diff.c',
  'explain.c',
  'keyfile.c',
  'main.c',
  'modulo.c',
  'moves.c',
  'output.c',
  'preview.c',
  'route.c',
)

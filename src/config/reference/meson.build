reference = executable(
  'reference',
  'main.c',
  'manual.c',
  'schema.c',
  option_sources,
  include_directories: includes,
  dependencies: dependency('jansson'),
  build_by_default: false,
)

# The results are committed, so that they can be read and installed without a build.
reference_updates = []
foreach format, path : {
  'schema': 'config/ringway.schema.json',
  'markdown': 'docs/options.md',
  'man': 'docs/man/ringway.toml.5',
}
  committed = meson.project_source_root() / path
  current = custom_target(output: format + '.txt', command: [reference, format], capture: true)
  reference_updates += run_target('update-' + format, command: ['cp', current, committed])
  test('reference ' + format, find_program('diff'), args: ['-u', committed, current])
endforeach
alias_target('update-reference', reference_updates)

core_sources += files(
  'address.c',
  'buffer.c',
  'deadline.c',
  'log.c',
  'memory.c',
  'writer.c',
)
core_deps += [dependency('threads'), dependency('libuv', version: '>=1.44'), dependency('libxxhash')]

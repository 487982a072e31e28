core_sources += files(
  'address.c',
  'buffer.c',
  'counter.c',
  'deadline.c',
  'log.c',
  'memory.c',
  'random.c',
  'syntax.c',
  'writer.c',
)
core_deps += [dependency('threads'), dependency('libuv', version: '>=1.44'), dependency('libxxhash')]

core_sources += files(
  'acceptor.c',
  'half_closed.c',
  'libuv.c',
  'loop.c',
  'mailbox.c',
  'pipe.c',
  'sock.c',
  'ticket_keys.c',
  'tls.c',
  'tls_context.c',
  'trust.c',
  'uring.c',
  'uring_wait.c',
)
core_deps += [dependency('liburing', version: '>=2.3'), dependency('openssl', version: '>=3.0')]

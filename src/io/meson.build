core_sources += files(
  'acceptor.c',
  'half_closed.c',
  'libuv.c',
  'loop.c',
  'mailbox.c',
  'pipe.c',
  'sock.c',
  'sock_peer.c',
  'tls.c',
  'uring.c',
  'uring_wait.c',
)
core_deps += dependency('liburing', version: '>=2.3')

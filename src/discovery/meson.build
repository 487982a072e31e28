core_sources += files(
  'dns.c',
  'file.c',
  'hosts.c',
  'listing.c',
  'membership.c',
  'poller.c',
  'record.c',
  'rotation.c',
  'source.c',
  'srv.c',
)
core_deps += dependency('libcares', version: '>=1.18')

if curl_dep.found()
  core_sources += files('consul.c', 'etcd.c', 'kubernetes.c', 'registry.c')
  core_deps += [curl_dep, dependency('libcrypto')]
endif

if zookeeper_dep.found()
  core_sources += files('zookeeper.c')
  core_deps += zookeeper_dep
endif

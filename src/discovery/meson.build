core_sources += files(
  'addresses.c',
  'dns.c',
  'file.c',
  'hosts.c',
  'listing.c',
  'membership.c',
  'poller.c',
  'record.c',
  'rotation.c',
  'search_list.c',
  'source.c',
  'srv.c',
)
core_deps += dependency('libcares', version: '>=1.18')

if curl_dep.found()
  core_sources += files('consul.c', 'etcd.c', 'kubernetes.c', 'reason.c', 'registry.c')
  # CURLOPT_CA_CACHE_TIMEOUT is the newest part that is used.
  core_deps += [dependency('libcurl', version: '>=7.87'), dependency('libcrypto')]
endif

if zookeeper_dep.found()
  core_sources += files('zookeeper.c')
  core_deps += zookeeper_dep
endif

# What is installed beside the program. Nothing goes to /etc, where an install would overwrite the user's config.
install_man('../docs/man/ringway.1', '../docs/man/ringway.toml.5')
install_data('ringway.toml', '../config/ringway.schema.json', install_dir: get_option('datadir') / 'ringway')
install_data('alerts.yml', 'grafana.json', install_dir: get_option('datadir') / 'ringway')
install_data('ringway.bash', rename: 'ringway', install_dir: get_option('datadir') / 'bash-completion/completions')

install_data('ringway.sysusers', rename: 'ringway.conf', install_dir: 'lib/sysusers.d')
install_data('ringway.socket', install_dir: 'lib/systemd/system')
configure_file(
  input: 'ringway.service.in',
  output: 'ringway.service',
  configuration: {'BINDIR': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system',
)

graph_sources = files(
  'config.c',
  'config_ports.c',
  'files.c',
  'finish.c',
  'graph.c',
  'links.c',
  'override.c',
)

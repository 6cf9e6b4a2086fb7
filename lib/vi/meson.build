vi_sources = files(
  'agent.c',
  'connections.c',
  'local.c',
  'mapping.c',
  'memory.c',
  'nic.c',
  'queues.c',
  'requests.c',
)

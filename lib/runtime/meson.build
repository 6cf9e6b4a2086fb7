runtime_sources = files(
  'eal.c',
  'edges.c',
  'pe.c',
  'pipeline.c',
  'placement.c',
  'sizing.c',
  'stats.c',
  'wiring.c',
  'worker.c',
)

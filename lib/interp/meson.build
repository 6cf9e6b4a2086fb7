interp_sources = files(
  'interp.c',
  'machine.c',
  'sites.c',
  'step.c',
)

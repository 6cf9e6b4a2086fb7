interp_sources = files(
  'interp.c',
  'machine.c',
  'step.c',
)

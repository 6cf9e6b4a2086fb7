interp_sources = files(
  'helpers.c',
  'interp.c',
  'machine.c',
  'packets.c',
  'pointers.c',
  'printk.c',
  'resize.c',
  'sites.c',
  'step.c',
)

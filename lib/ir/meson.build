ir_sources = files(
  'analysis.c',
  'batch.c',
  'guards.c',
  'ir.c',
  'print.c',
  'prune.c',
  'serialize.c',
  'verify.c',
  'xdp.c',
)

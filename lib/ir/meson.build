ir_sources = files(
  'analysis.c',
  'batch.c',
  'bookmarks.c',
  'guards.c',
  'ir.c',
  'loops.c',
  'print.c',
  'prune.c',
  'serialize.c',
  'verify.c',
  'xdp.c',
)

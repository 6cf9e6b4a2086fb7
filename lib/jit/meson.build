jit_sources = files(
  'cache.c',
  'elf_file.c',
  'jit.c',
  'linker.c',
  'loader.c',
  'object.c',
  'target.c',
)
llvm_sources = files(
  'llvm/access.c',
  'llvm/backend.c',
  'llvm/bookmarks.c',
  'llvm/builder.c',
  'llvm/burst_loop.c',
  'llvm/fallback.c',
  'llvm/instructions.c',
  'llvm/sites.c',
  'llvm/wide.c',
)

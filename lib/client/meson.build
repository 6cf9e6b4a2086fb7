# It takes three files of `base`, and nothing that needs more than libc.
client_sources = files(
  '../base/error.c',
  '../base/passing.c',
  '../base/rendezvous.c',
  'completions.c',
  'memory.c',
  'nic.c',
  'vi.c',
)

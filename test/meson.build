cmocka = dependency('cmocka')

harness = static_library('harness', 'unit/harness.c', dependencies: [core, cmocka])
foreach name : ['test_cbpf', 'test_damaged_programs']
  executable(name, 'unit' / name + '.c', link_with: harness, dependencies: [core, cmocka])
endforeach
executable('test_offload', 'unit/test_offload.c', dependencies: [runtime, cmocka])

# The peers get every advantage that the compiler can give.
native = declare_dependency(compile_args: ['-march=native', '-DALLOW_EXPERIMENTAL_API'])
foreach name : ['filters', 'ring_peer']
  executable(
    'bench_' + name,
    'bench' / name + '.c',
    dependencies: [runtime, native],
    override_options: ['optimization=3'],
  )
endforeach

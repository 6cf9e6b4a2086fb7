fuzz_targets = declare_dependency(
  link_with: static_library(
    'fuzz_targets',
    files(
      '../../app/top/train_ranks.c',
      '../../app/top/train_recording.c',
      'config.c',
      'control.c',
      'estimator.c',
      'host.c',
      'input.c',
      'programs.c',
      'rig.c',
      'stock.c',
      'targets.c',
      'traffic.c',
      'vi.c',
      'vi_rig.c',
      'vi_wire.c',
    ),
    c_args: '-DFUZZ_FOLDER="@0@"'.format(meson.current_source_dir()),
    include_directories: '../../app',
    dependencies: runtime,
  ),
  sources: files('sandbox.c'),
  link_args: '-Wl,--wrap=' + ',--wrap='.join(
    ['open64', 'dlopen', 'nv_port_open', 'rte_zmalloc_socket', 'rte_free', 'ir_verify'],
  ),
  dependencies: runtime,
)
fuzzer_sources = files('fuzzer.c', 'mutator.c')
replay_sources = files('replay.c')

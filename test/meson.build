cmocka = dependency('cmocka')

harness = static_library('harness', 'unit/harness.c', dependencies: [core, cmocka])
subdir('unit')
foreach name : unit_tests
  executable(
    'test_' + name,
    'unit' / 'test_' + name + '.c',
    name.startswith('wire_') ? 'unit/wire_rig.c' : [],
    include_directories: coprocessor_include,
    link_with: harness,
    dependencies: [runtime, cmocka],
  )
endforeach

public = declare_dependency(link_with: libnetvm, include_directories: '../include')
executable('test_library', 'unit/test_library.c', dependencies: [public, cmocka])
foreach name : ['sessions', 'shout']
  executable(name, '../examples' / name + '.c', dependencies: public)
endforeach

describe = executable('describe', 'foreign/describe.c', dependencies: runtime)

cross_compiler = find_program('aarch64-linux-gnu-gcc', required: false)
if cross_compiler.found()
  runner_base = []
  foreach name : ['checksum', 'error', 'file', 'log', 'memory', 'packet', 'text', 'vector', 'wire']
    runner_base += files('../lib/base' / name + '.c')
  endforeach
  runner = custom_target(
    output: 'runner-aarch64',
    input: files('foreign/runner.c', 'unit/harness.c') + runner_base + ir_sources + interp_sources
      + jit_sources + files('../lib/base/installation.c'),
    depends: engine_digest,
    command: [
      cross_compiler, '-static', '-ffunction-sections', '-Wl,--gc-sections', defines,
      '-I' + meson.current_source_dir() / 'foreign/include', '-I@SOURCE_ROOT@/lib',
      '-I@SOURCE_ROOT@/include', '-I@BUILD_ROOT@/lib', '@INPUT@', '-o', '@OUTPUT@',
    ],
    build_by_default: true,
  )
  alias_target('foreign', describe, runner)
endif

executable('vi_client', 'e2e/vi_client.c', include_directories: lib_include, dependencies: vi_client)

# Its test builds it; this gives clang-tidy its flags.
shared_module('flow_mock', 'e2e/flow_mock.c', dependencies: dpdk, build_by_default: false)

subdir('coprocessors')
foreach name : coprocessor_tests
  executable(
    'test_' + name,
    'coprocessors' / 'test_' + name + '.c',
    include_directories: coprocessor_include,
    link_with: coprocessor_harness,
    dependencies: [runtime, cmocka],
  )
endforeach

# The peers get every advantage that the compiler can give.
# The flag must come after DPDK's own -march.
dpdk_flags = run_command('pkg-config', '--cflags', 'libdpdk', check: true).stdout().split()
native = declare_dependency(
  compile_args: dpdk_flags + ['-march=native', '-DALLOW_EXPERIMENTAL_API'],
  dependencies: dpdk.partial_dependency(link_args: true, links: true),
)
subdir('bench')
foreach name : bench_programs
  executable(
    'bench_' + name,
    'bench' / name + '.c',
    include_directories: coprocessor_include,
    dependencies: [core, native, vi_client] + coprocessor_deps,
    link_with: runtime_library,
    override_options: ['optimization=3'],
  )
endforeach

subdir('fuzz')
executable('fuzz_replay', replay_sources, dependencies: fuzz_targets)
if get_option('llvm')
  executable(
    'fuzzer',
    fuzzer_sources + llvm_sources,
    dependencies: [fuzz_targets, llvm],
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
endif

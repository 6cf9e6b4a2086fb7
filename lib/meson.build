lib_include = include_directories('.', '../include')

# Each folder uses only those before it.
foreach folder : [
  'base', 'ir', 'lang', 'interp', 'jit', 'capture', 'sampler', 'monitor', 'vi', 'vi/wire', 'ports',
  'maps', 'graph', 'xdp', 'runtime', 'control', 'traffic', 'api', 'client',
]
  subdir(folder)
endforeach

configure_file(
  output: 'build_options.h',
  configuration: {'NETVM_HAS_LLVM': get_option('llvm').to_int()},
)
engine_digest = custom_target(
  output: 'engine_digest.h',
  depfile: 'engine_digest.d',
  command: [files('../scripts/engine-digest'), '@OUTPUT@', '@DEPFILE@'],
)

# Everything that works without DPDK.
core_deps = [jansson, pcap, zlib, xml, maths, dependency('libhs', include_type: 'system')]
core_deps += [dependency('libbpf', version: '>=1.1'), dependency('libelf')]
core = declare_dependency(
  link_with: static_library(
    'core',
    base_sources + ir_sources + lang_sources + interp_sources + jit_sources + capture_sources
      + vi_sources + wire_sources,
    engine_digest,
    include_directories: lib_include,
    dependencies: core_deps,
  ),
  include_directories: lib_include,
  dependencies: core_deps,
)

monitoring_deps = [core, pfm, dependency('threads')]
monitoring = declare_dependency(
  link_with: static_library(
    'monitoring',
    sampler_sources + monitor_sources,
    dependencies: monitoring_deps,
  ),
  dependencies: monitoring_deps,
)

runtime_deps = [monitoring, dpdk, httpd, dependency('threads'), dependency('numa')]
runtime_deps += interface_deps + coprocessor_deps
if get_option('b_sanitize') == 'thread'
  ports_sources += files('../test/threads/mempool.c')
endif
runtime_library = static_library(
  'runtime',
  coprocessor_sources + ports_sources + interface_sources + maps_sources + graph_sources
    + xdp_sources + runtime_sources + control_sources + traffic_sources,
  include_directories: coprocessor_include,
  # For rte_hash's bulk lookups by hash, which later releases made stable.
  c_args: '-DALLOW_EXPERIMENTAL_API',
  dependencies: runtime_deps,
)
runtime = declare_dependency(link_with: runtime_library, dependencies: runtime_deps)

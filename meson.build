project(
  'netvm',
  'c',
  version: '0.1.0',
  meson_version: '>=1.0.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'optimization=2', 'debug=true'],
)

cc = meson.get_compiler('c')
compiler_dir = get_option('libexecdir') / 'netvm'
data_dir = get_option('datadir') / 'netvm'
defines = [
  '-D_GNU_SOURCE',
  '-DNETVM_VERSION="@0@"'.format(meson.project_version()),
  '-DNETVM_COMPILER_DIR="@0@/"'.format(get_option('prefix') / compiler_dir),
  '-DNETVM_CONFIGS_DIR="@0@/configs/"'.format(get_option('prefix') / data_dir),
]
add_project_arguments(
  defines,
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  language: 'c',
)

dpdk = dependency('libdpdk', version: '>=22.11', include_type: 'system')
jansson = dependency('jansson', version: '>=2.14')
pcap = dependency('libpcap', version: '>=1.10', include_type: 'system')
zlib = dependency('zlib')
xml = dependency('libxml-2.0', include_type: 'system')
maths = cc.find_library('m')
pfm = cc.find_library('pfm', has_headers: 'perfmon/pfmlib.h')
httpd = dependency('libmicrohttpd', version: '>=0.9.71', include_type: 'system')
curses = dependency('ncursesw', include_type: 'system')

if get_option('llvm')
  # An unversioned llvm-config is often older than the newest one installed.
  llvm_config = find_program(
    'llvm-config-19', 'llvm-config-18', 'llvm-config-17', 'llvm-config-16', 'llvm-config-15',
    'llvm-config',
    version: '>=15',
  )
  llvm_libdir = run_command(llvm_config, '--libdir', check: true).stdout().strip()
  llvm_includes = run_command(llvm_config, '--includedir', check: true).stdout().strip()
  llvm_libs = run_command(llvm_config, '--libs', check: true).stdout().split()
  llvm = declare_dependency(
    compile_args: ['-isystem', llvm_includes],
    link_args: ['-L' + llvm_libdir] + llvm_libs,
  )
endif

subdir('coprocessors')
subdir('lib')
subdir('app')

# Defined here so that they land at the top of the build folder.
netvm = executable(
  'netvm',
  netvm_sources,
  dependencies: runtime,
  # For coprocessors in shared objects.
  link_args: '-Wl,--export-dynamic-symbol=netvm_packet_*',
  install: true,
)
nf_top = executable(
  'nf-top',
  nf_top_sources + files('app/options.c'),
  include_directories: 'app',
  dependencies: [monitoring, curses],
  install: true,
)
libnetvm = shared_library(
  'netvm',
  api_sources,
  dependencies: runtime,
  # DPDK's threads outlive any pipeline, so the library must never be unloaded.
  link_args: ['-Wl,--version-script=' + exports, '-Wl,-z,nodelete'],
  link_depends: exports,
  version: '1.0.0',
  install: true,
)
libnetvm_vi = shared_library(
  'netvm-vi',
  client_sources,
  include_directories: lib_include,
  dependencies: dependency('threads'),
  link_args: '-Wl,--version-script=' + exports,
  link_depends: exports,
  version: '1.0.0',
  install: true,
)
vi_client = declare_dependency(link_with: libnetvm_vi, include_directories: 'include')
foreach name : ['capture', 'perf']
  executable('vi-' + name, 'examples/vi' / name + '.c', dependencies: vi_client)
endforeach
if get_option('llvm')
  netvm_jit = executable(
    'netvm-jit',
    netvm_jit_sources + llvm_sources,
    dependencies: [core, llvm],
    install: true,
    install_dir: compiler_dir,
  )
endif

install_headers('include/netvm.h', 'include/netvm_coprocessor.h', 'include/netvm_vi.h')
import('pkgconfig').generate(
  name: 'netvm',
  description: 'Network function runtime on DPDK',
  libraries: ['-L${libdir}', '-lnetvm'],
)
import('pkgconfig').generate(
  name: 'netvm-vi',
  description: 'Sockets to a running netvm',
  libraries: ['-L${libdir}', '-lnetvm-vi'],
)
install_subdir('configs', install_dir: data_dir)
# So that the programs in the build folder find them too.
run_command(
  'ln', '-sfn', meson.project_source_root() / 'configs', meson.project_build_root() / 'configs',
  check: true,
)
install_subdir('docs', install_dir: get_option('datadir') / 'doc' / 'netvm', strip_directory: true)

if get_option('tests')
  subdir('test')
endif

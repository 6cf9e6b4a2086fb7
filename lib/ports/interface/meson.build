interface_sources = files(
  'af_packet.c',
  'af_xdp.c',
  'driver.c',
  'interface.c',
  'netdev.c',
  'offload.c',
  'packet_ring.c',
  'xdp_program.c',
  'xdp_socket.c',
)
interface_deps = [dependency('libbpf'), dependency('libxdp')]

bench_programs = [
  'balancer_peer',
  'coprocessor_peer',
  'dpi_peer',
  'filters',
  'firewall_peer',
  'header_peer',
  'nat_peer',
  'plot',
  'ring_peer',
  'router_peer',
  'vi',
  'xdp',
]

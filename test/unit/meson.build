unit_tests = [
  'batching',
  'cbpf',
  'damaged_programs',
  'ledger',
  'locate',
  'maps',
  'msr',
  'offload',
  'traffic',
  'vi_nic',
  'wire_connections',
  'wire_delivery',
]

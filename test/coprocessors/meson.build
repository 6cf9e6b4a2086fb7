coprocessor_tests = [
    'acl',
    'builtin',
    'checksum',
    'conntrack',
    'exact',
    'lookup',
    'lpm',
    'meter',
    'regexp',
    'search',
    'stringmatching',
]

coprocessor_test_sources = files(
    '../../examples/coprocessor/sketch.c',
    'frames.c',
    'harness.c',
    'literals.c',
)

"""As excesses.py, for XDP objects, their maps, and programs that are compiled for the kernel."""

import shutil

import pytest

from ebpf_assembly import assemble, write_object
from excesses import config, each, netil, netpfl, sparse
from support import NETVM
from xdp_rig import build, declare

PASSES = assemble("mov %r0, 2; exit")


def assembled(code, **keys):
    return config({"program": write_object("p.o", code), **keys})


def nested_calls(frames):
    return assembled(assemble(each("call local +1; exit;", frames - 1)) + PASSES)


def from_c(source, body="return 2;", **keys):
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    program = build(".", "p", f'{source} SEC("xdp") int first(void *context) {{ {body} }}')
    return config({"program": program, **keys})


def hash_map(entries=1, key=4, value=4):
    return from_c(declare("m", "HASH", entries, f"char[{key}]", f"char[{value}]"))


def many_maps(count):
    return from_c(declare("m", "ARRAY", 1, "int", "int") + each('typeof(m) m@ SEC(".maps");',
                                                                count - 1))


def inner_maps(count):
    outer = declare("m", "HASH_OF_MAPS", count, "int", more="__array(values, typeof(inner));")
    return from_c(declare("inner", "ARRAY", 1, "int", "int") + outer,
                  maps={"m": [{"key": key, "value": []} for key in range(count - 2)]})


def routes(count):
    return from_c("", "struct bpf_fib_lookup route = {};"
                  "return bpf_fib_lookup(context, &route, sizeof route, 0);",
                  maps={"fib4": [0] * count})


def for_the_kernel(command):
    return [NETVM, "compile", command[2], "--target", "xdp", "-o", "x.o"]


def kernel_netil(code, data_size=0):
    return for_the_kernel(netil(code, f".datamem_size {data_size}"))


def clearing_info(times):
    """Each time takes 256 instructions."""
    return kernel_netil("push 0 upload.8 uiload.8 dup pstore.8" + " info.clr" * times)


def matching(*patterns):
    return for_the_kernel(netpfl(" or ".join(f'udp.payload matches "{text}"' for text in patterns)))


EVERY_BYTE = "".join(f"\\x{byte:02x}" for byte in range(256))

OF_XDP = {
    "xdp.md": [
        (16 << 20, lambda n: [NETVM, "check", sparse("p.o", n)], "larger"),
        (262_144, lambda n: assembled(PASSES[:8] * (n - 2) + PASSES), "longer"),
        (8, nested_calls, "frames"),
        (64, lambda n: assembled(PASSES, interfaces={f"i{i}": 2 + i for i in range(n)}),
         "interfaces"),
        (4_096, lambda n: from_c('asm(".section xdp, \\"ax\\"\\n' + each(
            r".globl f@; .type f@, %function; f@: exit; .size f@, 8\n", n - 1) + '");'),
         "more programs"),
    ],
    "xdp-maps.md": [
        (512, lambda n: hash_map(key=n), "bytes in a key"),
        (8 << 20, lambda n: hash_map(value=n), "bytes in a value"),
        (8 << 20, lambda n: from_c(f"char variable[{n}];"), "the section '.bss'"),
        (2**27, lambda n: hash_map(entries=n), "entries"),
        (2**27, lambda n: hash_map(entries=4 * n), "entries"),
        (1 << 30, lambda n: from_c(declare("m", "RINGBUF", n)), "a ring buffer"),
        (4 << 30, lambda n: from_c(declare("m", "ARRAY", n // 1024 + 1, "int", "char[1024]")),
         "the NetPE's maps"),
        (4_092, many_maps, "more maps"),
        (4_092, inner_maps, "more maps"),
        (2**20, routes, "max_entries"),
    ],
    "xdp-target.md": [
        (100_000, lambda n: kernel_netil("push 0 upload.8" + " clz" * (n // 20) + " dup pstore.8"),
         "operations"),
        (1_000_000, lambda n: clearing_info(n // 256), "eBPF instructions"),
        (200, lambda n: clearing_info(24 * n), "functions"),
        (128 << 20, lambda n: kernel_netil("push 0 umload.8 dup pstore.8", n), "in one memory"),
        (32, lambda n: matching(*(f"a{i}" for i in range(n))), "patterns"),
        (64, lambda n: matching("(" * n + "a" + ")" * n), "nested deeper"),
        (8_192, lambda n: matching(f"a{{{n}}}"), "elements"),
        (4_096, lambda n: matching("a.{20}b"), "states"),
        (2**26, lambda n: matching(f"^{EVERY_BYTE}|[\\x00-\\xff]{{3000}}x"), "steps"),
    ],
}

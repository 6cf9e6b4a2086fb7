"""XDP objects give the same verdicts, bytes and map contents as under BPF_PROG_TEST_RUN."""

import functools
import os
import random
import socket
import struct
from contextlib import closing
from pathlib import Path

import pytest

from datagrams import framed, icmp, packed, udp
from kernel_xdp import ABORTED, DROP, PASS, REDIRECT, TX
from netns import Namespace, wait_until
from pcaps import payloads
from support import on_both_engines
from traffic import mixed
from xdp_rig import (Case, assert_as_kernel, build, declare, final_maps, in_kernel, needs_clang,
                     needs_kernel)

pytestmark = needs_kernel
XDP_FILTER = sorted(Path("/usr/lib").glob("*/bpf/xdpfilt_*.o"))
TUTORIAL = os.environ.get("NETVM_XDP_TUTORIAL")


def u32(number):
    return struct.pack("=I", number)


def verdicts(result):
    return {verdict for verdict, _ in result.sent.values()} | set(result.dropped)


@functools.cache
def traffic():
    """Ordinary frames, and some of them cut short at every length."""
    frames = mixed(300, seed=8)
    frames += [framed(icmp(source, destination, kind, 0, 0x10001, b"ping"), tags)
               for source, destination, kind in (("198.18.0.1", "198.19.1.2", 8),
                                                 ("2001:db8::1", "2001:db8::2", 128))
               for tags in (b"", b"\x88\xa8\x00\x07\x81\x00\x00\x2a")]
    frames += [frame[:6] + b"\x02\0\0\0\0\x09" + frame[12:] for frame in frames[:20]]
    return frames + [frame[:length] for frame in frames[:2] + frames[300:304]
                     for length in range(14, 70)]


SOURCE, DESTINATION, TCP, UDP = 1, 2, 4, 8
# For each map of xdp-filter: the features that have it, then keys as text and bytes, with flags.
FILTER_RULES = {
    "filter_ethernet": ("all eth", [("02:00:00:00:00:09", b"\x02\0\0\0\0\x09", SOURCE),
                                    ("ff:ff:ff:ff:ff:ff", b"\xff" * 6, DESTINATION)]),
    "filter_ipv4": ("all ip", [(text, packed(text), flags) for text, flags in (
        ("198.18.0.1", SOURCE), ("198.19.1.2", DESTINATION), ("203.0.113.7", 3))]),
    "filter_ipv6": ("all ip", [("2001:db8::2", packed("2001:db8::2"), SOURCE | DESTINATION)]),
    "filter_ports": ("all tcp udp", [
        (f"htons({port})", u32(socket.htons(port)), flags) for port, flags in (
            (22, DESTINATION | TCP), (53, 15), (443, SOURCE | TCP | UDP))]),
}


def filter_case(path):
    rules = {name: entries for name, (features, entries) in FILTER_RULES.items()
             if path.stem.rpartition("_")[2] in features.split()}

    def prepare(kernel):
        for name, entries in rules.items():
            for _, key, flags in entries:
                kernel.update(name, key, struct.pack("=Q", flags))

    return Case(str(path), traffic(), prepare=prepare, maps={
        name: [(text, flags) for text, _, flags in entries] for name, entries in rules.items()})


@pytest.fixture(scope="module")
def filtered():
    cases = {path.stem: filter_case(path) for path in XDP_FILTER}
    return cases, {name: in_kernel(case) for name, case in cases.items()}


@pytest.mark.skipif(not XDP_FILTER, reason="libxdp's xdp-filter objects are not installed")
@on_both_engines
def test_xdp_filter(engine, filtered):
    cases, results = filtered
    assert_as_kernel(cases, engine, results)
    assert all(verdicts(result) >= {PASS, DROP} for result in results.values())
    assert ABORTED in verdicts(results["xdpfilt_alw_all"])


ROUTER_MACS = {"east": "02:00:00:00:0e:01", "west": "02:00:00:00:0f:01"}
INTERFACES = {"east": 20, "west": 30}
# A prefix, its interface, and its gateway with that one's MAC address, if it is known.
ROUTES = [("198.19.0.0/16", "east", "10.1.0.2", "02:00:00:00:0e:02"),
          ("198.19.1.4/30", "west", "10.2.0.2", "02:00:00:00:0f:02"),
          ("203.0.113.0/30", "west", "10.2.0.3", None),
          ("203.0.113.4/31", None, None, None),
          ("2001:db8::/127", "east", "fe80::2", "02:00:00:00:0e:06"),
          ("2001:db8::2/128", None, None, None)]
MTU = 1300


@pytest.fixture
def router():
    """A namespace with those routes, and the settings that give a NetPE the same."""
    with closing(Namespace()) as namespace:
        for setting in ("ipv4/conf/all/forwarding", "ipv6/conf/all/forwarding"):
            namespace.sysctl(setting, 1)
        namespace.sysctl("ipv6/conf/default/disable_ipv6", 0)
        namespace.run("ip link add east index 20 type veth peer name west index 30")
        for name, mac in ROUTER_MACS.items():
            namespace.run(f"ip link set {name} address {mac} mtu {MTU} up")
        namespace.run("ip link set lo up")
        wait_until(lambda: all(namespace.link(name)["operstate"] == "UP" for name in INTERFACES),
                   "carrier")
        maps = {"fib4": [], "fib6": []}
        for prefix, name, gateway, mac in ROUTES:
            namespace.run(f"ip route add {prefix} via {gateway} dev {name} onlink" if name
                          else f"ip route add blackhole {prefix}")
            hop = {"ifindex": name, "smac": ROUTER_MACS[name], "mtu": MTU} if name else {}
            if mac:
                namespace.run(f"ip neighbour add {gateway} lladdr {mac} dev {name}")
                hop["dmac"] = mac
            maps["fib6" if ":" in prefix else "fib4"].append((prefix, hop))
        with namespace.entered():
            yield {"maps": maps, "settings": {"interfaces": INTERFACES}}


@pytest.mark.skipif(not TUTORIAL, reason="NETVM_XDP_TUTORIAL does not name a folder with the "
                    "xdp-tutorial's packet solutions, compiled")
@on_both_engines
def test_the_tutorials_packet_solutions(engine, router):
    def case(stem, entry=None, **more):
        return Case(str(Path(TUTORIAL, f"{stem}.o")), traffic(), entry, **more)

    def prepare(kernel):
        kernel.update("tx_port", u32(0), u32(20))
        kernel.update("redirect_params", b"\x02\0\0\0\0\x09", b"\x02\0\0\0\0\x07")

    results = assert_as_kernel({
        "vlan01": case("xdp_vlan01_kern"),
        "vlan02": case("xdp_vlan02_kern"),
        **{name: case("xdp_prog_kern_02", name) for name in ("xdp_patch_ports", "xdp_vlan_swap")},
        **{name: case("xdp_prog_kern_03", name) for name in ("xdp_icmp_echo", "xdp_pass")},
        # Its interface's index is left at 0, for the reader to fill in.
        "xdp_redirect": case("xdp_prog_kern_03", "xdp_redirect", redirects_nowhere=True),
        "xdp_redirect_map": case("xdp_prog_kern_03", "xdp_redirect_map", prepare=prepare, maps={
            "tx_port": [(0, 20)], "redirect_params": [("02:00:00:00:00:09", "02:00:00:00:00:07")]}),
        "xdp_router": case("xdp_prog_kern_03", "xdp_router", **router),
    }, engine)
    assert verdicts(results["xdp_icmp_echo"]) == {PASS, TX}
    assert verdicts(results["xdp_redirect_map"]) == {PASS, REDIRECT}
    assert verdicts(results["xdp_router"]) == {PASS, DROP, REDIRECT}


# A first program, as courses teach it: in a section of any name, and without BTF.
ONLY_IPV4 = """
#include <linux/if_ether.h>
SEC("filter") int only_ipv4(struct xdp_md *ctx) {
    struct ethhdr *header = (void *)(long)ctx->data;
    if ((void *)(header + 1) > (void *)(long)ctx->data_end) return XDP_DROP;
    return header->h_proto == __builtin_bswap16(ETH_P_IP) ? XDP_PASS : XDP_DROP;
}"""

# Does what each packet asks, and writes the result into it.
OPERATOR = """
struct request { __u8 ethernet[16]; __u32 action, map, flags, length, key, result; __u64 value; };
struct wide { __u32 length, key; };
""" + "".join([
    declare("hash", "HASH", 5, "__u32", "__u64"),
    declare("percpu_hash", "PERCPU_HASH", 5, "__u32", "__u64"),
    declare("lru", "LRU_HASH", 65536, "__u32", "__u64"),
    declare("percpu_lru", "LRU_PERCPU_HASH", 65536, "__u32", "__u64"),
    declare("array", "ARRAY", 6, "__u32", "__u64"),
    declare("percpu_array", "PERCPU_ARRAY", 6, "__u32", "__u64"),
    declare("trie", "LPM_TRIE", 64, "struct wide", "__u64", "__uint(map_flags, 1);"),
    declare("devices", "DEVMAP", 4, "__u32", "__u32"),
    declare("device_hash", "DEVMAP_HASH", 4, "__u32", "struct bpf_devmap_val"),
    declare("ring", "RINGBUF", 4096),
]) + """
struct inner { __uint(type, BPF_MAP_TYPE_HASH); __uint(max_entries, 4);
               __type(key, __u32); __type(value, __u64); } first SEC(".maps"), second SEC(".maps");
struct { __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS); __uint(max_entries, 3); __type(key, __u32);
         __array(values, struct inner); } by_index SEC(".maps") = {.values = {[1] = &first}};
struct { __uint(type, BPF_MAP_TYPE_HASH_OF_MAPS); __uint(max_entries, 3); __type(key, __u32);
         __array(values, struct inner); } by_key SEC(".maps");
SEC("xdp") int bounce(struct xdp_md *ctx) { return XDP_TX; }
SEC("xdp") int discard(struct xdp_md *ctx) { return XDP_DROP; }
struct { __uint(type, BPF_MAP_TYPE_PROG_ARRAY); __uint(max_entries, 4); __type(key, __u32);
         __array(values, int (void *)); } jumps SEC(".maps") = {.values = {[2] = (void *)&discard}};
__u64 total = 5;
__u32 calls;

static __always_inline void act(void *map, void *key, struct request *r) {
    __u64 value = r->value, *found = bpf_map_lookup_elem(map, key);
    if (r->action < 3)
        r->result = bpf_map_update_elem(map, key, &value, r->flags);
    else if (r->action == 3)
        r->result = bpf_map_delete_elem(map, key);
    /* An update shows through the old pointer in some types of map, and not in others. */
    if (found && r->action != 3 && r->map != 6)
        r->value = (*found)++;
    else if (found && r->action > 3)
        r->value = *found;
}

SEC("xdp") int operate(struct xdp_md *ctx) {
    struct request *r = (void *)(long)ctx->data;
    if ((void *)(r + 1) > (void *)(long)ctx->data_end) return XDP_ABORTED;
    struct wide wide = {r->length, r->key};
    __u32 choice = r->flags, *device;
    __u64 *record;
    void *inner;
    switch (r->map) {
    case 0: act(&hash, &wide.key, r); break;
    case 1: act(&percpu_hash, &wide.key, r); break;
    case 2: act(&lru, &wide.key, r); break;
    case 3: act(&percpu_lru, &wide.key, r); break;
    case 4: act(&array, &wide.key, r); break;
    case 5: act(&percpu_array, &wide.key, r); break;
    /* Older kernels ignore the flags for a trie. */
    case 6: r->flags = BPF_ANY; act(&trie, &wide, r); break;
    case 7: if ((inner = bpf_map_lookup_elem(&by_index, &choice))) act(inner, &wide.key, r); break;
    case 8: if ((inner = bpf_map_lookup_elem(&by_key, &choice))) act(inner, &wide.key, r); break;
    case 9: bpf_tail_call(ctx, &jumps, wide.key); break;
    case 10: return bpf_redirect_map(&devices, wide.key, choice);
    case 11:
        if ((device = bpf_map_lookup_elem(&device_hash, &wide.key))) r->result = *device;
        return bpf_redirect_map(&device_hash, wide.key, choice);
    case 12: r->result = bpf_ringbuf_output(&ring, &wide, sizeof wide, 0); break;
    case 13:
        if (!(record = bpf_ringbuf_reserve(&ring, 40, 0))) return XDP_DROP;
        for (int i = 0; i < 5; i++) record[i] = r->value + i;
        bpf_ringbuf_submit(record, 0);
        r->result = bpf_ringbuf_query(&ring, choice);
        break;
    default: r->value = total += wide.key; r->result = ++calls;
    }
    return XDP_PASS;
}"""


def operator_case(path):
    rng = random.Random(8)

    def prepare(kernel):
        kernel.update("by_index", u32(0), u32(kernel.map_fd("second")))
        kernel.update("by_key", u32(2), u32(kernel.map_fd("second")))
        kernel.update("jumps", u32(0), u32(kernel.program_fd("bounce")))
        kernel.update("devices", u32(3), u32(1))
        kernel.update("device_hash", u32(6), struct.pack("=Ii", 1, 0))

    packets = [bytes(16) + struct.pack("=6IQ", *map(rng.randrange, (6, 15, 4)),
                                       rng.choice([0, 5, 6, 7, 8, 32]), rng.randrange(8), 0,
                                       rng.getrandbits(64)) for _ in range(3000)]
    return Case(path, packets, "operate", prepare=prepare, maps={
        "by_index": [(0, "second")], "by_key": [(2, "second")], "jumps": [(0, "bounce")],
        "devices": [(3, 1)], "device_hash": [(6, 1)]})


# Writes the route to the address in a packet into it, and forwards it.
ROUTE_FINDER = """
SEC("xdp") int route(struct xdp_md *ctx) {
    __u8 *frame = (void *)(long)ctx->data;
    if (frame + 54 > (__u8 *)(long)ctx->data_end) return XDP_ABORTED;
    struct bpf_fib_lookup query = {.ifindex = ctx->ingress_ifindex,
                                   .family = frame[12] == 8 ? 2 : 10,
                                   .tot_len = ctx->data_end - ctx->data};
    __builtin_memcpy(query.ipv6_dst, frame + (frame[12] == 8 ? 30 : 38), 16);
    frame[14] = bpf_fib_lookup(ctx, &query, sizeof query, 0);
    __builtin_memcpy(frame, query.smac, 12);
    frame[15] = query.ifindex;
    return frame[14] ? XDP_PASS : bpf_redirect(query.ifindex, 0);
}"""


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    return {"only_ipv4": build(folder, "only_ipv4", ONLY_IPV4, "-g0"),
            "operator": build(folder, "operator", OPERATOR),
            "finder": build(folder, "finder", ROUTE_FINDER)}


@needs_clang
@on_both_engines
def test_every_type_of_map_and_a_first_program(engine, objects):
    cases = {"only_ipv4": Case(objects["only_ipv4"], traffic()),
             "operator": operator_case(objects["operator"])}
    results = assert_as_kernel(cases, engine)
    assert verdicts(results["only_ipv4"]) == {PASS, DROP}
    assert verdicts(results["operator"]) == {ABORTED, DROP, PASS, TX, REDIRECT}
    assert all(results["operator"].maps.values()) and results["operator"].records["ring"]
    *_, last = (data for _, data in results["operator"].sent.values() if data[20] == 14)
    calls, total = struct.unpack_from("=IQ", last, 36)
    assert {entry["key"]: entry["value"] for entry in final_maps()["operator/globals"]} == {
        "calls": calls, "total": total}


@needs_clang
@on_both_engines
def test_routes(engine, objects, router):
    destinations = ["198.19.0.1", "198.19.1.5", "203.0.113.1", "203.0.113.4", "192.0.2.1",
                    "2001:db8::1", "2001:db8::2", "2001:db8::3"]
    packets = [framed(udp(("2001:db8::9" if ":" in address else "198.18.0.1", 1), (address, 2),
                          bytes(size))) for address in destinations for size in (20, MTU)]
    case = Case(objects["finder"], packets, **router)
    expected = in_kernel(case)
    assert {data[14] for _, data in expected.sent.values()} == {0, 1, 4, 7, 8}
    assert_as_kernel({"finder": case}, engine, {"finder": expected})
    assert [len(payloads(f"finder.{name}.pcap")) for name in INTERFACES] == [2, 1]

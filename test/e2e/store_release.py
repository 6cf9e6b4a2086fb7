"""Writes test/data/release-VERSION.tar.xz with this build. scripts/store-release runs it."""

import json
import os
import random
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import netil_generator
import phonepl_model
from datagrams import ACK, SYN, fragments, framed, icmp, tcp, udp
from estimating import GENERATOR, Builds, nf_top, polling
from kernel_xdp import compile_xdp
from pcaps import write_pcap
from releases import DATA, compile_c, offered_names, replay
from support import CONFIGS, ROOT, netvm, write, write_config
from traffic import mixed

ONE_WAY = ["in"], ["out"]
IN_THE_WIRE = (["inside", "outside"],) * 2
STOCK_PORTS = {
    "router": (["lan", "wan"],) * 2, "nat44": IN_THE_WIRE, "firewall": IN_THE_WIRE,
    "dpi": IN_THE_WIRE, "balancer": (["clients", "servers"],) * 2, "bridge": (["a", "b", "c"],) * 2,
    "vxlan": (["inner", "outer"],) * 2, "tee": (["in"], ["out0", "out1", "out2"])}

# Bytecode holds the numbers of operations and registers, so this calls each built-in function.
COPROCESSORS = """class Everything {
    Table<u32, u32> table = new Table(capacity: 64);
    Cache<u32, u32> cache = new Cache(capacity: 64, timeout: 1);
    Routes routes;  Rules rules;  Connections<u32> flows;
    Meters meters = new Meters(meters: 4, rate: 100, burst: 200);
    Search search = new Search(streams: 1);
    Counter[4] turns;  Counter ticks;  Timer tick > count;  Slot last;
    u32 n;

    Everything(NetStream in > handle, NetStream out) { tick.start(20 * MILLISECOND); }
    void count() { ticks++; if (var p = last.take()) out.put(p); }

    void handle(Packet p) {
        n++;
        u32 key = p.length() % 8;
        turns[n % 4]++;
        var flow = n % 3 == 0 ? flows.find(p) : flows.track(p);
        u32 seen = flows.value() + 1;
        flows.set(flow, seen);
        if (n % 11 == 0) flows.remove(flow);
        if (n % 50 == 0) { table.clear(); cache.clear(); meters.reset(0); search.reset(0); }
        u32 matches = n % 2 == 0 ? search.scan(p, 0, p.length()) : search.scan(p, 0, p.length(), 0);
        var match = search.next() ?? new Match();
        if (n % 9 == 0) matches += search.close(0);
        u32? route = none;
        Rule? rule = none;
        if (var h = p.ip) {
            route = routes.find(h.dst);
            rule = rules.classify(h.src, h.dst, h.nextp, 1, 80);
        } else if (var h = p.ipv6) {
            route = routes.find(h.dst);
            rule = rules.classify(h.src, h.dst, h.nexthdr, 1, 80);
        }
        Packet result = new Packet(
            flow.status, flow.state, flow.payload, seen, matches, match, route ?? 0,
            rule ?? new Rule(), table.find(key) ?? 0, table.put(key, n), table.remove(n % 16),
            cache.find(key) ?? 0, cache.peek(n % 8) ?? 0, cache.put(key, n), cache.put(n, n, 5),
            cache.update(n % 8, 7), cache.remove(n % 16), cache.expired() ?? 0, cache.size(),
            meters.check(key % 4, 9), hash(key, n), p.checksummed());
        if (n % 10 == 0) last.put(result); else out.put(result);
    }
}"""
CONTENTS = {
    "routes": {"routes": [{"prefix": "203.0.113.0/24", "value": 1},
                          {"prefix": "2001:db8::/32", "value": 2}]},
    "rules": {"rules": [{"proto": "udp", "value": 3}, {"dport": "80", "value": 4}]},
    "search": {"patterns": [{"id": 5, "literal": "SECRET"}, {"id": 6, "regex": "GET /"}]}}
SKETCHING = """segment .metadata .use_coprocessor s ends
    segment .push pop pbl copro.out s, 0 push 1 copro.out s, 1 copro.invoke s, 0
    copro.in s, 2 push 0 pstore.32 pkt.send out ends"""


def write_traffic():
    """For a NetPE's first input, and for its others."""
    asked, answered = [], []
    for client, server in (("198.18.0.2", "203.0.113.9"), ("2001:db8:1::2", "2001:db8:2::9")):
        for port in 1024, 1025:
            ends = (client, port), (server, 80)
            asked += [tcp(*ends, SYN, seq=0), tcp(*ends, data=b"GET / SEC"),
                      tcp(*ends, data=b"RET", seq=10), udp(*ends), udp(*ends, ttl=1),
                      *fragments(udp(*ends, data=bytes(100)), 64, port),
                      icmp(client, server, 128 if ":" in client else 8, 0, port, b"ping")]
            answered += [tcp(*ends[::-1], SYN | ACK, seq=0), udp(*ends[::-1]),
                         udp(ends[1], ("203.0.113.1", port) if "." in client else ends[0])]
    others = [frame for frame in mixed(120) if len(frame) < 200]
    write_pcap("first.pcap", [*map(framed, asked), *others])
    write_pcap("other.pcap", [*map(framed, answered), *others[:10]])


def add(config, name, pe, inputs, outputs):
    config["pes"][name] = pe
    for index, port in enumerate(inputs):
        config["ports"][f"{name}_from_{port}"] = {"read": "other.pcap" if index else "first.pcap"}
        config["links"].append(f"{name}_from_{port} -> {name}.{port}")
    for port in outputs:
        config["ports"][f"{name}_to_{port}"] = {"write": f"out/{name}.{port}"}
        config["links"].append(f"{name}.{port} -> {name}_to_{port}")


def compiled(source, path, *options):
    netvm("compile", source, "-o", path, *options)
    return path


def sources():
    """The stock functions by name, and as a user's copies."""
    for index, entry in enumerate(json.loads((ROOT / "test/fuzz/stock.json").read_text())):
        use, params = entry["use"], entry["params"]
        ports = STOCK_PORTS.get(use, ONE_WAY)
        yield f"{use}{index}", entry, *ports
        own_file = {"file": "own.jsonl"} if use == "flow_stats" else {}
        yield f"own_{use}{index}", {"program": f"configs/{use}.phonepl",
                                    "params": params | own_file}, *ports
    yield "everything", {"program": "everything.phonepl", "coprocessors": CONTENTS}, *ONE_WAY
    yield "hop", {"program": "configs/hop.netil"}, *ONE_WAY
    yield "filter", {"filter": "tcp port 80 or ip6"}, *ONE_WAY
    yield "rules", {"program": "configs/classify.npfl", "netpdl": "configs/netpdl.xml"}, [
        "in"], [f"out{n}" for n in range(1, 7)]
    yield "plugin", {"program": write("sketching.netil", SKETCHING),
                     "coprocessors": {"s": {"library": "sketch.so"}}}, *ONE_WAY


def bytecode():
    yield "everything", {"program": compiled("everything.phonepl", "everything.nvm"),
                         "coprocessors": CONTENTS}, *ONE_WAY
    yield "nat", {"program": compiled("examples/phonepl/nat.phonepl", "nat.nvm")}, *IN_THE_WIRE
    yield "firewall", {"program": compiled("configs/firewall.phonepl", "firewall.nvm")
                       }, *IN_THE_WIRE
    yield "rules", {"program": compiled("configs/classify.npfl", "rules.nvm")}, ["in"], [
        f"out{n}" for n in range(1, 7)]
    for seed in range(12):
        text = netil_generator.source(netil_generator.Generator(random.Random(seed)).program())
        path = compiled(write(f"random{seed}.netil", text), f"random{seed}.nvm")
        yield f"random{seed}", {"program": path}, ["in"], ["out", "other"]
    text = phonepl_model.random_program(random.Random(0), 1)[0]
    yield "model", {"program": compiled(write("model.phonepl", text), "model.nvm")}, *ONE_WAY


def objects():
    for target in "x86_64", "aarch64":
        yield target, {"program": compiled("configs/hop.netil", f"{target}.o", "--target", target)
                       }, *ONE_WAY
    quota = json.loads(Path("examples/xdp/quota.json").read_text())["pes"]["guard"]
    path = compiled(compile_xdp("examples/xdp/quota.bpf.c", "quota.bpf.o"), "quota.o",
                    "--target", "x86_64")
    blocked = {"blocked": quota["maps"]["blocked"]}
    yield "quota", {"program": path, "maps": blocked}, ["in"], ["pass"]
    yield "filter", {"filter": "udp"}, *ONE_WAY


def store_programs():
    expected = {}
    write("everything.phonepl", COPROCESSORS)
    compile_c("examples/coprocessor/sketch.c", "sketch.so", "-shared", "-fPIC", "-Iinclude")
    for part in sources, bytecode, objects:
        config = {"version": 1, "ports": {}, "pes": {}, "links": []}
        for pe in part():
            add(config, *pe)
        path = write_config(config, f"{part.__name__}.json")
        if part is objects:
            config["runtime"] = {"code": compiled(path, "config.o", "--target", "x86_64")}
            write_config(config, path)
        done, keys = replay(path, "interp")
        expected[path] = {"done": done, "keys": sorted(keys)}
    write("expected.json", json.dumps(expected, indent=1))


def store_estimators():
    builds = Builds(Path(tempfile.mkdtemp(dir=".")).resolve())
    profiles = write_config({"a": {"capacity": 1e6}, "b": {"capacity": 3e6}}, "profiles.json")
    for name, mode, option, environment in (
            ("events", "sleep", "--events=0x005300c4,0x005300c5", builds.simulation()),
            ("clock", "", "--source=cpu-clock", None)):
        with polling(builds.poller, mode) as pid:
            nf_top("train", "record", "--pid", pid, "--profiles", profiles, "-o", f"{name}.rec",
                   "--sweeps=1", "--interval=0.05", option, *GENERATOR, env=environment)
        nf_top("train", "fit", f"{name}.rec", "-o", f"{name}.map")
    shutil.rmtree(builds.folder)


def main():
    version = netvm("--version").stdout.decode().split()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = os.path.join(folder, "out")
        os.mkdir("out")
        shutil.copytree(CONFIGS, "configs", ignore=shutil.ignore_patterns("builtin"))
        for name in "examples", "include":
            shutil.copytree(ROOT / name, name)
        write_traffic()
        store_programs()
        store_estimators()
        write("names.txt", "\n".join(sorted(offered_names())))
        subprocess.run("rm -r out *.jsonl values* sketch.so stats.json maps.json counters.log "
                       "share", shell=True, check=True)
        with tarfile.open(DATA / f"release-{version}.tar.xz", "w:xz") as archive:
            for name in sorted(os.listdir()):
                archive.add(name)


if __name__ == "__main__":
    main()

"""Writes a target's first inputs and its dictionary, from the configs, docs, tests and sources.

usage: seeds.py TARGET FOLDER DICTIONARY
"""

import ast
import contextlib
import hashlib
import json
import os
import platform
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import applications
import conversation
import netil_generator
import phonepl_model
from ebpf_assembly import assemble, write_object

ROOT = Path(__file__).resolve().parents[2]
NETVM = os.environ.get("NETVM", ROOT / "build" / "netvm")
SEPARATOR = b"\n%%\n"
Seeds = Iterator[str | bytes]


def files(*patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in ROOT.glob(pattern))


def texts(*patterns: str) -> list[str]:
    return [path.read_text() for path in files(*patterns)]


def parts(*pieces: str | bytes) -> bytes:
    return SEPARATOR.join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def output_of(*command: str | Path, input: bytes = b"") -> bytes:
    return subprocess.run(command, input=input, stdout=subprocess.PIPE, check=True).stdout


def blocks(*patterns: str) -> list[str]:
    return [block for text in texts(*patterns)
            for block in re.findall(r"^```\w*\n(.*?)^```", text, re.M | re.S)]


def value_of(node: ast.AST | None) -> object:
    """The value of a literal in a test, with 1 for whatever is computed."""
    if isinstance(node, ast.Constant) and not isinstance(node.value, bytes):
        return node.value
    if isinstance(node, ast.JoinedStr):
        return "".join(str(value_of(part)) for part in node.values)
    if isinstance(node, ast.List):
        return [value_of(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {str(value_of(key)): value_of(item)
                for key, item in zip(node.keys, node.values) if key}
    return 1


def literals(*patterns: str) -> list[object]:
    return [value_of(node) for text in texts(*patterns) for node in ast.walk(ast.parse(text))]


def strings(marker: str, *patterns: str) -> list[str]:
    return [value for value in literals(*patterns)
            if isinstance(value, str) and re.search(marker, value)]


def objects(key: str, *patterns: str) -> list[str]:
    return [json.dumps(value) for value in literals(*patterns)
            if isinstance(value, dict) and key in value]


def random_programs(count: int) -> list[str]:
    return [netil_generator.source(netil_generator.Generator(random.Random(seed)).program())
            for seed in range(count)]


def netil() -> Seeds:
    yield from texts("configs/*.netil", "test/bench/*.netil") + random_programs(10)
    yield from blocks("docs/netil.md", "docs/coprocessors.md")
    for text in strings(r"segment |push\b.*[a-z]\.[a-z0-9]", "test/e2e/test_*.py"):
        yield text if "segment" in text else f"segment .push\npop\n{text}\nends\n"


def phonepl() -> Seeds:
    yield from texts("examples/phonepl/*") + blocks("docs/phonepl.md", "docs/tutorial.md")
    for entry in json.loads(texts("test/fuzz/stock.json")[0]):
        source = texts(f"configs/{entry['use']}.phonepl")[0]
        if "import" not in source:
            yield parts(source, json.dumps({"params": entry["params"]}))
    for seed in range(10):
        yield phonepl_model.random_program(random.Random(seed), 1)[0]
    for text in strings(r"(?s)[(=].*;", "test/e2e/test_phonepl*.py"):
        yield text if "class " in text else (
            "class A { A(NetStream in > handle, NetStream out) {}\n"
            f"void handle(Packet p) {{ {text} }} }}")


def netpfl() -> Seeds:
    yield from texts("configs/*.npfl") + blocks("docs/netpfl.md")
    yield from strings(r"^[(]*(not |ip|tcp|udp|eth|vlan|arp|icmp|any|extract|return)",
                       "test/e2e/test_netpfl*.py")


def netpdl() -> Seeds:
    start = ('<netpdl><protocol name="startproto"><encapsulation><nextproto proto="#{}" '
             'preferred="true"/></encapsulation></protocol>{}</netpdl>')
    sources = texts("configs/netpdl/*.xml") + blocks("docs/netpdl.md")
    for text in sources + strings("<[a-z]", "test/e2e/test_netpdl.py"):
        if "<protocol" not in text:
            text = f'<protocol name="p"><format><fields>{text}</fields></format></protocol>'
        for protocol, name in re.findall(r'(<protocol name="(\w+)".*?</protocol>)', text, re.S):
            field = [*re.findall(r'<field [^>]*name="(\w+)"', protocol), "f"][:-1][-1:] or ["f"]
            database = start.format(name, re.sub(r'proto="#\w+"', f'proto="#{name}"', protocol))
            yield parts(database, f"{name}.{field[0]} == 1 extractfields({name}.allfields)")
            yield parts(database, "class A { A(NetStream in > f, NetStream out) {} void f(Packet p)"
                        f" {{ if (p.{name}) p.{name}.{field[0]} = 1; out.put(p); }} }}")
    yield parts(texts("configs/netpdl.xml")[0], "ip")


def bytecode() -> Seeds:
    yield from (path.read_bytes() for path in files("test/data/*.nvm"))
    for path in files("configs/*.netil", "configs/*.npfl", "test/bench/*.netil",
                      "examples/phonepl/*", "configs/tee.phonepl", "configs/firewall.phonepl"):
        yield output_of(NETVM, "compile", path, "--emit", "bytecode", "-o", "-")
    yield output_of(NETVM, "compile", *files("configs/macswap.netil"), "--emit=object", "-o", "-")


def ebpf() -> Seeds:
    headers = "#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\n"
    clang = ["clang-14", "-O2", "-g", "-target", "bpf", "-c", "-xc", "-", "-o", "-",
             "-fdebug-compilation-dir=.", f"-I/usr/include/{platform.machine()}-linux-gnu"]
    sources = texts("examples/xdp/*.c", "test/e2e/xdp/*.c")
    for text in sources + strings(r'SEC\("xdp', "test/e2e/test_*.py"):
        built = subprocess.run(clang, input=(headers + text).encode(), capture_output=True)
        # Some of the tests' strings are only parts of a program. DWARF would be dead weight.
        if built.returncode == 0:
            code = output_of("llvm-strip-14", "-g", "-", input=built.stdout)
            yield code
            if "quota" in text:
                entry = json.loads(texts("examples/xdp/quota.json")[0])["pes"]["guard"]
                yield parts(code, json.dumps(entry))
    with tempfile.NamedTemporaryFile() as file:
        for text in strings(r"%r\d", "test/e2e/test_*.py"):
            with contextlib.suppress(ValueError, LookupError):
                code = assemble(f"ldxw %r6, [%r1]; {text}; mov %r0, 2; exit")
                yield Path(write_object(file.name, code)).read_bytes()


def engines() -> Seeds:
    yield from ebpf()
    yield from texts("configs/*.netil", "test/bench/*.netil", "examples/phonepl/*")
    yield from random_programs(20)
    yield from strings("segment ", "test/e2e/test_machine.py", "test/e2e/test_coprocessors.py")
    for seed in range(5):
        yield phonepl_model.random_program(random.Random(seed), 1)[0]


def config() -> Seeds:
    def around(pe: object, port: object = None) -> str:
        return json.dumps({"ports": {"a": {"generate": port or {}}}, "pes": {"pe": pe},
                           "links": ["a -> pe -> a"]})

    def with_table(table: object) -> str:
        return around({"program": "plain.netil", "coprocessors": {"table": table}})

    # Stock functions take long to compile, so only the small ones are among the seeds.
    yield from (text for text in texts("configs/**/*.json") + blocks("docs/**/*.md") +
                objects("ports", "test/e2e/test_*.py") if '"ports"' in text and '"use"' not in text)
    for profile in objects("rate", "test/e2e/test_generator.py") + objects(
            "proto", "test/e2e/test_generator.py"):
        yield around({"queue": {}}, json.loads(profile))
    yield parts(around({"filter": "ip"}), "", "pes.pe.filter=tcp port 80")
    for kind, lines in [("lpm", "10.0.0.0/8 2\nvalue=3 prefix=2001:db8::/32 # remark"),
                        ("acl", "10.0.0.0/8 any tcp any 80-89 1\nproto=udp dport=53 value=2"),
                        ("exact", "10.0.0.1,80,1,2 3,4"),
                        ("search", '1 SECRET\n2 regex="Agent: *curl/[0-9.]+" nocase=true'),
                        ("inspect", "1 SECRET action=drop"),
                        ("policy", "deny inside any any tcp any 25\nallow proto=icmp type=8")]:
        yield parts(with_table({"type": kind, "file": "data"}), lines)
    readers = {"router": ("fib", "file", "10.0.0.0/8 203.0.113.253,203.0.113.254"),
               "balancer": ("backends", "state_file", "198.18.0.11 down")}
    for entry in json.loads(texts("test/fuzz/stock.json")[0]):
        if entry["use"] in ("bridge", "tee", "rate_limiter", "vlan_push"):
            yield around(entry)
        if entry["use"] in readers:
            kind, key, lines = readers[entry["use"]]
            given = {name: entry["params"][name] for name in ["interfaces", "routes", "services"]
                     if name in entry["params"]}
            yield parts(with_table({"type": kind, key: "data", **given}), lines)


def control() -> Seeds:
    def request(command: str, **keys: object) -> str:
        return json.dumps({"command": command, **keys}) + "\n"

    yield from map(request, ["stats", "config", "graph", "placement", "table"])
    yield request("reload", config="config.json", set=["pes.pe.lcore=1"], version=1)
    yield request("trace", filter="udp", count=1)
    yield request("capture", links=["pe -> sink"], filter="ip", snap_length=20)
    for name in ["entries", "conntrack", "cache", "rules"]:
        yield request("table", name=name, action="list", match={"proto": "udp"}, limit=2)
        yield request("table", name=name, action="delete", match={"key": [1]})
        yield request("table", name=name, action="add", entry={"key": [5], "value": [6]})
        yield request("table", name=name, action="set", position=1, entry={"value": [7]})
    yield from objects("command", "test/e2e/test_*.py")


def estimator() -> Seeds:
    yield from (block for block in blocks("docs/estimator.md") if '"format"' in block)
    common: dict[str, object] = {"version": 1, "cpu": "x", "interval": 1,
                                 "programs": {"01": "a"}, "files": {"01": "a"}}
    yield json.dumps({"format": "nf-top map", **common, "inputs": "cpu-clock", "unseen_rank": 0,
                      "ranks": {"01": [16, 90, 64, 5]}, "estimators": [
                          {"error": 1, "constant": 0, "inputs": [{"from_rank": 5, "weight": 9}]}]})
    for source in ["perf", "cpu-clock"]:
        header = dict(common, format="nf-top recording", source=source, events=["0x1"])
        yield "\n".join(json.dumps(line) for line in [
            header,
            *({"profile": "a", "load": load, "running": 1, "rates": [load],
               "samples": {"01": [16, load + 1, 64, 101 - load]}} for load in (0, 50, 100))])


def stock() -> Seeds:
    for number in range(len(json.loads(texts("test/fuzz/stock.json")[0]))):
        for script in conversation.scripts():
            yield bytes([number]) + script


# The seeds of each, and the sources whose words make its dictionary.
TARGETS: dict[str, tuple[Callable[[], Seeds], list[str]]] = {
    "bytecode": (bytecode, ["lib/lang/netil/opcodes.c"]),
    "config": (config, ["lib/graph/*.c", "lib/ports/generator/*.c", "coprocessors/*/*.c"]),
    "control": (control, ["lib/control/*.c", "lib/graph/config*.c"]),
    "ebpf": (ebpf, ["lib/maps/*.c", "lib/lang/ebpf/*.c"]),
    "engines": (engines, ["lib/lang/netil/opcodes.c"]),
    "estimator": (estimator, ["lib/sampler/map.c", "app/top/train_recording.c"]),
    "netil": (netil, ["lib/lang/netil/*.c", "coprocessors/*/*.c"]),
    "netpdl": (netpdl, ["lib/lang/netpdl/*.c"]),
    "netpfl": (netpfl, ["lib/lang/netpfl/*.c", "configs/netpdl/*.xml"]),
    "phonepl": (phonepl, ["lib/lang/phonepl/*.c", "configs/netpdl/*.xml"]),
    "stock": (stock, ["test/fuzz/stock.json"]),
    "vi": (applications.scripts, []),
    "vi_wire": (applications.wire_scripts, []),
}
EDGES = ["65535", "65536", "2147483648", "4294967295", "18446744073709551615", "-1", "1e308"]


def main(target: str, folder: str, dictionary: str) -> None:
    make_seeds, sources = TARGETS[target]
    for seed in make_seeds():
        data = seed.encode(errors="replace") if isinstance(seed, str) else seed
        Path(folder, hashlib.sha1(data).hexdigest()).write_bytes(data)
    words = {word for text in texts(*sources)
             for word in re.findall(r'(?<!#include )"([\w.$%<>=!&|+-]{2,32})"', text)}
    Path(dictionary).write_text("".join(f'"{word}"\n' for word in
                                        [*sorted(words), *EDGES, r"\x0a%%\x0a"]))


if __name__ == "__main__":
    main(*sys.argv[1:])

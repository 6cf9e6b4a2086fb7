"""What Phonepl refuses, and how it says so."""

import random
import re
import subprocess

import pytest

from phonepl_rig import program
from support import CONFIGS, NETVM, ROOT, refusal, write, write_config

# A handler's body or the members before a ¶; ‸ marks the place.
ERRORS = [
    ("out.put(p.with(ip.‸tll: 1));", "ip has no field 'tll'; did you mean 'ttl'?"),
    ("u32 x = p.tcp.‸dprot;", "tcp has no field 'dprot'; did you mean 'dport'?"),
    ("if (p.‸ipv4) return;", "unknown protocol 'ipv4'; did you mean 'ip'?"),
    ("u32 total; ‸totl++;", "unknown name 'totl'; did you mean 'total'?"),
    ("out.‸putt(p);", "unknown function 'putt'; did you mean 'put'?"),
    ("‸Pakcet q = p;", "unknown type 'Pakcet'; did you mean 'Packet'?"),
    ("record R { u8 first; }¶R r; r.‸frist = 1;", "R has no field 'frist'; did you mean 'first'?"),
    ("Table<u8, u8> t;¶t.‸fnid(1);", "unknown function 'fnid'; did you mean 'find'?"),
    ("Table<u8, u8> t;¶t.‸find(p);", "argument 1 of 'find' has to be u8, not Packet"),
    ("u32 n = p.‸length;", "did you mean 'length()'?"),
    ("u8 x = p.‸length();", "this u32 may not fit in a u8; (u8) in front of it"),
    ("out.put(p.with(ip.ver: ‸16));", "the number does not fit in the field"),
    ("if (p[0] ‸& 1 == 1) return;", "it binds less tightly than a comparison"),
    ("if (p‸[0]) return;", "compare it with 0"),
    ("p.ip.‸ttl = 1;", "with() derives a changed packet"),
    ("p.‸with(ip.ttl: 1); out.put(p);", "packets never change"),
    ("‸while (true) {}", "every loop has a bound"),
    ("‸for (int i = 0; i < 3; i++) {}", "every loop has a bound"),
    ("u32 f(u32 x) { return ‸f(x); }¶f(1);", "'f' calls itself"),
    ("u32 ‸f(u32 x) { if (x > 1) return 1; }¶f(p[0]);", "can end without returning a value"),
    ("const u32 A = B; const u32 B = ‸A;¶", "'A' depends on itself"),
    ("u32 n; const u32 A = ‸n;¶", "a constant is needed here"),
    ("const u32 A = 1 ‸/ 0;¶", "divides by zero"),
    ("u8[4] a;¶a[‸4] = 1;", "u8[4] has no element 4"),
    ("u32 n; u8 ‸n;¶", "'n' is declared already, at test.phonepl:3"),
    ("Packet ‸kept;¶", "a Slot holds a packet"),
    ("Slot s;¶s.‸put(p); out.put(p);", "no older packet or header may be used after 'put'"),
    ("Counter c;¶‸c = 0;", "only grows"),
    ("switch (p[0]) { case 1: {} case ‸1: {} }", "has this case already"),
    ("switch (p[0]) { ‸case 1: case 2: {} }", "do not fall through"),
    ("‸break;", "outside any loop"),
    ('const { for (var i : 0 .. 9) ‸require(i < 7, "at ", i, " of ", 10.0.0.0/8); }',
     "at 7 of 10.0.0.0/8"),
    ("u32 x = ‸10.0.0.256;", "not an IPv4 address"),
    ("var x = ‸10.0.0.0/33;", "needs a length from 0 to 32"),
    ("var x = ‸18446744073709551616;", "does not fit in 64 bits"),
    ('var x = "a‸\\q";', "unknown escape"),
    ("var ‸é = 1;", "has no meaning"),
    ("out.put(p)‸\n", "expected ';' after ')'"),
    ("‸/* open", "never closed"),
    ("u64 x = ‸_long_quotient(4, 2);", "unknown function '_long_quotient'"),
    ("Table<u8, u8> t;¶if (t.‸_succeeded()) return;", "unknown function '_succeeded'"),
    ("import ‸absent;¶", "there is no absent.phonepl"),
    ("import ‸common.icmp;¶", "common/icmp.phonepl is private to the stock functions; copy"),
    ("u8[0x40000000] ‸a;¶", "limit of 1 GiB"),
    ("var x = ‸min(p, 1);", "orders numbers, not Packet and u32"),
    ('const { Bytes b; b = "a" ‸+ "b"; }', "a Bytes variable changes only at run time"),
    ("const u32 A = 1 ‸/ 0;¶if (false) { const u32 B = A; }", "divides by zero"),
    ("void f(u8 a, u8 ‸a) {}¶", "'a' is declared already"),
    ("var x = ‸010;", "no octal"),
    ("‸long x = 1;", "unknown type 'long'; write u64"),
    ("if (p.ip == ‸null) return;", "unknown name 'null'; write none"),
    ("byte[] b = ‸new byte[4];", "an array needs no 'new'"),
    ("u32 i; u8 x = p[i‸++];", "an assignment is a statement of its own"),
    ("‸do {} while (true);", "every loop has a bound"),
]


@pytest.mark.parametrize("marked, cause", ERRORS)
def test_an_error_shows_its_place_and_cause(marked, cause):
    source = program(*reversed(marked.split("¶")))
    before = source[:source.index("‸")].split("\n")
    write("test.phonepl", source.replace("‸", ""))
    message, excerpt, caret = refusal("check", "test.phonepl").splitlines()
    assert message.startswith(f"test.phonepl:{len(before)}:{len(before[-1]) + 1}: ")
    assert cause in message
    assert caret.strip() == "^" and excerpt[:caret.index("^")].endswith(before[-1][-20:])


def doubling(levels, leaf):
    return leaf + "".join(f"void f{n + 1}() {{ f{n}(); f{n}(); }}" for n in range(levels))


@pytest.mark.parametrize("body, members", [
    ("var x = " + "(" * 100000, ""),
    ("var x = 1" + " + 1" * 100000 + ";", ""),
    ("var x = " + "!" * 100000, ""),
    ("{" * 100000, ""),
    ("u8" + "[1]" * 100000 + " x;", ""),
    ("if (p.ip) {} else " * 1000 + "{}", ""),
    ("f30();", doubling(30, "void f0() {}")),
    ("f30();", doubling(30, "Counter c; void f0() { c++; }")),
    ("f99();", "void f0() {}" + "".join(f"void f{n + 1}() {{ f{n}(); }}" for n in range(99))),
    ("const { for (var i : 0 .. 0xffffffff) {} }", ""),
    ("", "".join(f"const u32 C{n} = C{n + 1};" for n in range(9999)) + "const u32 C9999 = 1;"),
    ("", 'const String S0 = "ab";' + "".join(f"const String S{n + 1} = S{n} + S{n};"
                                             for n in range(40))),
    ("".join(f"var x{n} = p[{n}];" for n in range(2000)), ""),
    ("".join(f"if (p[0] == {n}) drop(r{n});" for n in range(300)), ""),
], ids=range(14))
def test_input_past_a_limit_is_refused(body, members):
    assert "limit of" in refusal("check", write("test.phonepl", program(body, members)))


PARAMETERS = """enum Mode { plain, tunnel }
    record Peer { Ip4 address; u8 weight = 1; }
    param u16 port = 1; param Mode mode = Mode.plain; param Peer[] peers = {}; param Mac? mac;
    param Json table = {}; param String? list;
    Routes routes = new Routes(routes: table, file: list);"""


@pytest.mark.parametrize("params, message", [
    ({"prot": 1}, "params.prot: unknown key; did you mean 'port'?"),
    ({"port": 65536}, "params.port: expected a whole number from 0 to 65535"),
    ({"port": 7}, "params.port: 7 is taken"),
    ({"mode": "tunel"}, "params.mode: unknown value \"tunel\"; did you mean 'tunnel'?"),
    ({"mac": "02:00"}, "params.mac: expected a MAC address"),
    ({"peers": {}}, "params.peers: expected an array, found an object"),
    ({"peers": [{"address": "10.0.0.1"}, {}]}, "params.peers[1].address: the key is missing"),
    ({"peers": [{"address": "::1"}]}, "params.peers[0].address: expected an IPv4 address"),
    ({"peers": [{"address": "\x1b[2J"}]}, 'found "\\x1b[2J"'),
    ({"table": [{"prefix": "x", "value": 1}]}, "config.json: pes.pe.params.table[0].prefix: "),
    ({"list": "routes.txt"}, "routes.txt:2: "),
])
def test_a_wrong_parameter_is_named_by_its_path(params, message):
    write("test.phonepl", program("out.put(p);", PARAMETERS,
                                  'require(port != 7, "port: ", port, " is taken");'))
    write("routes.txt", "# comment\nnonsense\n")
    config = {"ports": {"in": {"generate": {}}}, "links": ["in -> pe -> in"],
              "pes": {"pe": {"program": "test.phonepl", "params": params}}}
    assert message in refusal("check", write_config(config))


@pytest.mark.parametrize("pe, message", [
    ({"use": "firewal"}, "pes.pe.use: there is no stock function 'firewal'; did you mean"),
    ({"use": "../tee"}, "pes.pe.use: there is no stock function"),
    ({"program": str(CONFIGS / "forward.netil"), "params": {"a": 1}}, "only a Phonepl program"),
    ({"filter": "tcp", "params": {}}, "pes.pe.params: only a program has them"),
])
def test_parameters_and_stock_names_are_checked(pe, message):
    config = {"ports": {"in": {"generate": {}}}, "pes": {"pe": pe}, "links": ["in -> pe -> in"]}
    assert message in refusal("check", write_config(config))


def test_damaged_programs_are_refused_or_accepted_but_never_crash():
    rng = random.Random(1)
    words = re.findall(r"\w+|\S", re.sub("//.*", "", (ROOT / "examples/phonepl/nat.phonepl")
                                         .read_text()).replace("203.0.113.1", "1"))
    words = " ".join(words).replace("? ?", "??").replace("= =", "==").replace("! =", "!=") \
        .replace("| |", "||").replace("+ +", "++").split()
    statuses = set()
    for _ in range(60):
        damaged = list(words)
        position = rng.randrange(len(words))
        damaged[position] = rng.choice([word for word in words
                                        if word.isidentifier() == words[position].isidentifier()])
        result = subprocess.run([NETVM, "check", write("test.phonepl", " ".join(damaged))],
                                capture_output=True, timeout=60)
        assert result.returncode == 0 or result.stderr.startswith(b"test.phonepl:"), result.stderr
        statuses.add(result.returncode)
    assert statuses == {0, 1}

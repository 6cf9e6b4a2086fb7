"""For each limit, an input of a given size, and the words that refuse one past the limit.

A maker writes its files and returns the arguments for netvm, or a control request.
"""

import json
import os
import struct

from support import NETVM, write, write_config

NF_TOP = os.path.join(os.path.dirname(NETVM), "nf-top")
ADDRESSES = ["10.%d.%d.%d" % (i >> 16, i >> 8 & 255, i & 255) for i in range(1, 9000)]


def each(text, count, joint=" "):
    """Repeats the text, with @ as the number from 0."""
    return joint.join(text.replace("@", str(i)) for i in range(count))


def chained(text, count):
    """The same, with # as the next number."""
    return " ".join(text.replace("@", str(i)).replace("#", str(i + 1)) for i in range(count))


def sparse(path, size):
    with open(path, "wb") as file:
        file.truncate(size)
    return path


def check(path, text):
    return [NETVM, "check", write(path, text)]


def config(pe=None, port=None, **sections):
    return [NETVM, "check", write_config({
        "ports": {"a": port or {"generate": {}}}, "pes": {"pe": pe or {"filter": "ip"}},
        "links": ["a -> pe -> a"], **sections})]


def stock(name, **params):
    return config({"use": name, "params": params})


def table(kind, lines=None, **parameters):
    netil("pkt.send out", ".use_coprocessor t")
    if lines:
        parameters["file"] = write("records", lines)
    return config({"program": "p.netil", "coprocessors": {"t": {"type": kind, **parameters}}})


def generator(**profile):
    return config(port={"generate": profile})


def vi_port(**settings):
    return config(port={"vi": {"address": "10.1.0.1/8", "peers": ADDRESSES[:1], **settings}})


def long_packet(size):
    with open("in.pcap", "wb") as file:
        file.write(struct.pack("<IHHIIIIIIII", 0xA1B2C3D4, 2, 4, 0, 0, 0, 1, 0, 0, size, size))
        file.write(bytes(size))
    return [NETVM, "filter", "-r", "in.pcap", "-w", "out.pcap"]


def netil(code="", metadata="", top=""):
    return check("p.netil",
                 f"{top} segment .metadata {metadata} ends segment .push pop {code} ends")


def phonepl(body="", members="", top=""):
    return check("p.phonepl", f"""{top} class A {{ A(NetStream in > f, NetStream out) {{}}
        {members} void f(Packet p) {{ {body} }} }}""")


def imports(count):
    for i in range(count - 1):
        write(f"m{i}.phonepl", "")
    return phonepl(top=each("import m@;", count - 1))


def netpfl(text):
    return check("p.npfl", text)


def database(fields="", blocks="", more="", entities=""):
    return write("db.xml", f"""<!DOCTYPE netpdl [{entities}]><netpdl>
        <protocol name="startproto"><encapsulation><nextproto proto="#p" preferred="true"/>
        </encapsulation></protocol><protocol name="p"><format><fields>{fields}
        <field type="fixed" name="f0" size="1"/></fields>{blocks}</format></protocol>
        {more}</netpdl>""")


def netpdl(*arguments, **options):
    return [*netpfl("p.f0 == 1"), "--netpdl", database(*arguments, **options)]


def including(text, times):
    write("part.xml", text)
    return netpdl(each("&e@;", times), entities=each('<!ENTITY e@ SYSTEM "part.xml">', times))


def sized_by(expression):
    return netpdl(f'<field type="variable" name="v" expr="{expression}"/>')


def protocols(count):
    database(more=each('<protocol name="q@"><format><fields><field type="fixed" name="f" size="1"/>'
                       "</fields></format></protocol>", count))
    return [*phonepl(each("if (p.q@) out.put(p);", count)), "--netpdl", "db.xml"]


def recording(windows, **header):
    write("r", json.dumps({"format": "nf-top recording", "version": 1, "cpu": "x", "interval": 1,
                           "events": ["a"], "source": "perf", "programs": {"01": "a"}, **header})
          + "\n" + windows)
    return [NF_TOP, "train", "fit", "r", "-o", "map"]


def router(**params):
    lan = {"mac": "02:00:00:00:00:01", "addresses": ["10.1.0.1/8"]}
    return stock("router", **{"interfaces": {"lan": {**lan, **params.pop("lan", {})}}, **params})


def services(count, backends):
    return stock("balancer", services=[
        {"address": "203.0.113.1", "proto": "tcp", "port": 1 + i,
         "backends": ADDRESSES[i * backends:][:backends]} for i in range(count)])


WINDOW = '{"profile":"p%s","load":1,"running":1,"rates":[1]}'
INCLUDE = '<includeblk name="b#"/>'

# By the heading and row of docs/limits.md, which has the figure.
LISTED = {
    "Files and configs": {
        "A config, program, profile or map file":
            (lambda n: [NETVM, "check", sparse("c.json", n)], "larger than the limit"),
        "A file of routes, rules, patterns or entries":
            (lambda n: table("lpm", file=sparse("records", n)), "larger than the limit"),
        "A compiled object":
            (lambda n: config(runtime={"code": sparse("code.o", n)}), "larger than the limit"),
        "Nesting of JSON": (lambda n: check("c.json", "[" * n + "]" * n), "nested deeper"),
        "Ports and NetPEs together":
            (lambda n: config(ports={f"p{i}": {"socket": {}} for i in range(n)}), "more ports"),
        "Bytes in the name of one":
            (lambda n: config(ports={"p" * n: {"socket": {}}}), "a name has"),
        "Coprocessors that are shared by name":
            (lambda n: config(coprocessors={f"c{i}": {} for i in range(n)}), "coprocessors: more"),
        "Packets in a ring": (lambda n: config(runtime={"ring_size": n}), "ring_size"),
        "Packets in a queue": (lambda n: config({"queue": {"capacity": n}}), "capacity"),
        "A NetPE's `budget`": (lambda n: config({"filter": "ip", "budget": n}), "budget"),
        "A device's `rx_queues`":
            (lambda n: config(port={"device": "net_null0", "rx_queues": n}), "rx_queues"),
        "A device's descriptors in one queue":
            (lambda n: config(port={"device": "net_null0", "tx_descriptors": n}), "descriptors"),
        "Bytes in a packet": (long_packet, "in.pcap"),
        "Bytes in a tcpdump expression":
            (lambda n: config({"filter": "ip".ljust(n)}), "expression is longer"),
    },
    "NetIL": {
        "Instructions in a segment": (lambda n: netil("nop " * (n - 1)), "more instructions"),
        "Instructions in a segment, with calls expanded":
            (lambda n: netil("call a " * (n // 256) + "ret a: " + "nop " * 256), "calls expanded"),
        "Operations that all segments compile to":
            (lambda n: netil("copro.invoke lookup, 4 " * (n // 8), ".use_coprocessor lookup"),
             "operations"),
        "Cases of one `switch`":
            (lambda n: netil(f"push 1 switch {n}: {each('@: a', n)} a:"), "over the limit"),
        "Cases in a segment":
            (lambda n: netil(f"push 1 switch 256: {each('@: a', 256)} " * (n // 256) +
                             "push 1 switch 1: 0: a a:"), "more cases"),
        "Stack cells": (lambda n: netil("push 1 " * n), "stack"),
        "Locals": (lambda n: check("p.netil", f"segment .push .locals {n} ends"), "over the limit"),
        "Nested calls": (lambda n: netil(chained("l@: call l# ret", n) + f" l{n}:"), "calls nest"),
        "Nesting of an expression":
            (lambda n: netil("push " + "(" * n + "1" + ")" * n), "nests deeper"),
        "Constants and labels": (lambda n: netil(top=each("c@ equ 1", n)), "more names"),
        "Characters in a name": (lambda n: netil("a" * n + ":"), "longer than"),
        "Ports": (lambda n: netil(each("pkt.senddup o@", n - 1)), "more ports"),
        "Drop reasons": (lambda n: netil(each("pkt.drop r@", n)), "more drop reasons"),
        "`.counter` lines": (lambda n: netil(metadata=each(".counter c@", n)), "counters"),
        "Counters": (lambda n: netil(metadata=f".counter a .counter b, {n - 1}"), "counters"),
        "Slots": (lambda n: netil(metadata=f".slots {n}"), "over the limit"),
        "Timers": (lambda n: netil(metadata=".timer_period 1 " * n), "more timers"),
        "`.keep` lines":
            (lambda n: netil(metadata=f".datamem_size {n} " + each(".keep k@, @, 1, 0", n)),
             ".keep"),
        "Coprocessors":
            (lambda n: netil(metadata=each(".use_coprocessor c@: meter", n)), "more coprocessors"),
        "Parameters of a coprocessor":
            (lambda n: netil(metadata=".use_coprocessor c: exact" + each(", p@: 1", n)),
             "more par"),
        "Data memory": (lambda n: netil(metadata=f".datamem_size {n}"), "over the limit"),
        "Shared memory": (lambda n: netil(top=f"segment .init set.share {n} ends"), "set.share"),
    },
    "Phonepl": {
        "Files in a program": (imports, "more files"),
        "Words and marks in a file": (lambda n: check("p.phonepl", ";" * n), "more words"),
        "Characters in a name": (lambda n: phonepl(f"var {'a' * n} = 1;"), "name is longer"),
        "Nesting of statements, expressions and types":
            (lambda n: phonepl("{" * n + "}" * n), "nested deeper"),
        "The same, with calls expanded":
            (lambda n: phonepl("g0();", chained("void g@() {" + "{" * 99 + "g#();" + "}" * 100,
                                                n // 100) + f"void g{n // 100}() {{}}"),
             "with calls expanded"),
        "Steps to compile, with calls and constant loops expanded":
            (lambda n: phonepl("const { for (var i : 0 .. %d) { %s } }" % (n // 999, "{}" * 999)),
             "steps"),
        "Memory to compile":
            (lambda n: phonepl('const { for (var i : 0 .. %d) { var s = "%s" + "a"; } }'
                               % (n // 4000, "a" * 4000)), "to compile"),
        "Constant arrays and strings":
            (lambda n: phonepl(each('if (p.substring(0) == S + "@") drop(a);', n >> 20),
                               f'const String S = "{"a" * 2**20}";'), "constants take"),
        "Functions of one name": (lambda n: phonepl(members="void g() {}" * n), "one name"),
        "Nested calls":
            (lambda n: phonepl("g0();", chained("void g@() { g#(); }", n) + f"void g{n}() {{}}"),
             "calls are nested"),
        "Arguments in a call": (lambda n: phonepl(f"hash({each('@', n, ',')});"), "more arguments"),
        "Parameters of a function, or fields of a record":
            (lambda n: phonepl(members=f"void g({each('u8 a@', n, ',')}) {{}}"), "more parameters"),
        "Words in a record":
            (lambda n: phonepl("R r;", f"record R {{ {each('u32 a@;', n)} }}"), "more words"),
        "Members of an enum":
            (lambda n: phonepl("E e;", f"enum E {{ {each('m@', n, ',')} }}"), "more members"),
        "Fields set by one `with`":
            (lambda n: phonepl(f"out.put(p.with({each('ip.ttl: 1', n, ',')}));"), "more fields"),
        "Protocols that a handler names": (protocols, "more protocols"),
        "Packet values in a handler":
            (lambda n: phonepl("{ var q = p.subpacket(1); }" * n), "more packet values"),
        "State variables":
            (lambda n: phonepl(each("v@++;", n), each("u32 v@;", n)), "more variables"),
        "A local array": (lambda n: phonepl(f"u8[{n}] a;"), "local array"),
    },
    "NetPFL": {
        "The text of all rules": (lambda n: netpfl("ip".ljust(n)), "rules are longer"),
        "Rules": (lambda n: netpfl("retpkt on p 1\n" * n), "more rules"),
        "Chains in all": (lambda n: netpfl(each("tcp.dport == @", n, " or ")), "more tests"),
        "Headers in a chain": (lambda n: netpfl(each("vlan", n, " in ")), "chain is longer"),
        "Nesting": (lambda n: netpfl("(" * n + "ip" + ")" * n), "nests deeper"),
        "Operators in a comparison":
            (lambda n: netpfl("ip.ttl" + " & 1" * n + " == 1"), "operators"),
        "Strings": (lambda n: netpfl(each('udp.payload contains "@"', n, "\n")), "more strings"),
        "Bytes in a string": (lambda n: netpfl(f'udp.payload contains "{"a" * n}"'), "bytes"),
        "Items of one `extractfields`":
            (lambda n: netpfl(f"ip extractfields({each('ip.src', n, ',')})"), "fields pass"),
        "Bytes of info memory that they take":
            (lambda n: netpfl(f"ip extractfields({each('ip*.src', n // 24 + 1, ',')})"),
             "fields pass"),
        "Outputs": (lambda n: netpfl(each("ip.id == @ retpkt on p @", n, "\n").replace(
            ".id", ".identification")), "more outputs"),
    },
    "NetPDL": {
        "All files together": (lambda n: including(" " * (n // 4), 4), "includes more"),
        "Included files": (lambda n: including(" ", n), "includes more"),
        "Text that entities expand to":
            (lambda n: netpdl("&e;" * (n >> 12), entities=f'<!ENTITY e "{" " * 4096}">'), "expand"),
        "Elements": (lambda n: netpdl(more="<a/>" * n), "elements"),
        "Elements, with blocks expanded":
            (lambda n: netpdl('<includeblk name="b0"/>', chained(
                f'<block name="b@">{INCLUDE * 2}</block>', n.bit_length()) +
                f'<block name="b{n.bit_length()}"/>'), "blocks expanded"),
        "Steps to read it: bytes looked at, and names compared":
            (lambda n: netpdl('<includeblk name="b"/>' * (n >> 16),
                              f'<block name="b"><block name="{"a" * 2**16}"/></block>'), "steps"),
        "Attributes of an element":
            (lambda n: netpdl(more="<a %s/>" % each('a@="1"', n)), "more attributes"),
        "Declarations of entities and the like in a file":
            (lambda n: netpdl(entities=each('<!ENTITY e@ "">', n - 1)), "more declarations"),
        "Nesting of elements": (lambda n: netpdl(more="<a>" * (n - 1) + "</a>" * (n - 1)), "nest"),
        "Nesting of included blocks":
            (lambda n: netpdl('<includeblk name="b0"/>', chained(
                f'<block name="b@">{INCLUDE}</block>', n) + f'<block name="b{n}"/>'),
             "blocks nest"),
        "Protocols": (lambda n: netpdl(more=each('<protocol name="q@"/>', n - 2)), "protocols"),
        "Variables": (lambda n: netpdl(more=each('<variable name="v@"/>', n)), "variables"),
        "Field names in a protocol":
            (lambda n: netpdl(each('<field type="fixed" name="f@" size="1"/>', n)), "field names"),
        "Terms in an expression": (lambda n: sized_by(each("$linklayer", n, "+")), "terms"),
        "Nesting of an expression": (lambda n: sized_by("(" * n + "1" + ")" * n), "levels"),
        "Bytes in a fixed field":
            (lambda n: netpdl(f'<field type="fixed" name="v" size="{n}"/>'), "size"),
    },
    "Control requests": {
        "A request": (lambda n: '{"command": "stats"}'.ljust(n - 1), "request is longer"),
        "`set` options of a reload": (lambda n: {"command": "reload", "set": ["a=1"] * n}, "set"),
        "Bytes in the filter of a trace or capture":
            (lambda n: {"command": "trace", "filter": "ip".ljust(n)}, "filter: longer"),
        "Links in a capture": (lambda n: {"command": "capture", "links": ["a"] * n}, "links"),
    },
    "Recordings of nf-top": {
        "A recording": (lambda n: [NF_TOP, "train", "fit", sparse("r", n), "-o", "map"], "larger"),
        "Windows in all": (lambda n: recording((WINDOW % "" + "\n") * n), "windows"),
        "Profiles in all": (lambda n: recording(each(WINDOW % "@", n, "\n")), "profiles"),
        "Files of code":
            (lambda n: recording("", files={str(i): "a" for i in range(n)}), "files of code"),
    },
}

# By the page that has the figure: the limit, the maker, and the words.
ELSEWHERE = {
    "configuration.md": [
        (63, lambda n: config({"filter": "ip", "lcore": n}), "lcore"),
        (16_000, lambda n: config(port={"device": "net_null0", "mtu": n}), "mtu"),
        (4_194_304, lambda n: config(runtime={"mbufs": n}), "mbufs"),
        (100_000, lambda n: config(runtime={"idle_sleep_us": n}), "idle_sleep_us"),
    ],
    "coprocessor-reference.md": [
        *((16_777_216, lambda n, kind=kind, key=key: table(kind, **{key: n}), key)
          for kind, key in [("exact", "capacity"), ("cache", "capacity"), ("search", "streams"),
                            ("conntrack", "capacity"), ("meter", "meters")]),
        (16, lambda n: table("exact", key_words=n), "key_words"),
        (64, lambda n: table("lookup_ex", tables=n), "tables"),
        (1_048_576, lambda n: table("log", capacity=n), "capacity"),
        (32, lambda n: table("log", fields=each("f@:u32", n)), "fields"),
        (100_000, lambda n: table("search", each("@ a", n, "\n")), "more patterns"),
        (4_000, lambda n: table("search", "1 " + "a" * n), "literal"),
        (16_384, lambda n: table("acl", "any\n" * n), "more rules"),
        (2_000_000, lambda n: table("lpm", "::/0 1\n" * n), "more routes"),
    ],
    "functions/router.md": [
        (60_000, lambda n: router(max_neighbors=n), "max_neighbors"),
        (64, lambda n: router(routes=[{"prefix": "0.0.0.0/0", "via": ADDRESSES[:n]}]),
         "more gateways"),
        (256, lambda n: router(lan={"addresses": [f"{a}/32" for a in ADDRESSES[:n]]}), "addresses"),
        (4_096, lambda n: router(lan={"vlans": {f"{i % 64 + 1}.{i // 64 + 1}": {}
                                                for i in range(n)}}), "more interfaces"),
        (4_096, lambda n: router(neighbors=dict.fromkeys(ADDRESSES[300:][:n], "02:00:00:00:00:09")),
         "fixed neighbors"),
        (16_384, lambda n: router(routes=[{"prefix": "0.0.0.0/0", "via": ADDRESSES[300 + i:][:64]}
                                          for i in range(n // 64 + 1)]), "distinct lists"),
    ],
    "functions/balancer.md": [
        (1_024, lambda n: services(n, 1), "services"),
        (1_024, lambda n: services(1, n), "backends"),
        (8_192, lambda n: services(n // 1000 + 1, 1000), "backends"),
    ],
    "functions/nat44.md": [
        (256, lambda n: stock("nat44", addresses=ADDRESSES[:n]), "pool"),
        (128, lambda n: stock("nat44", addresses=["10.0.0.1"], forwards=[
            {"proto": "tcp", "port": 1 + i, "to": ADDRESSES[1 + i]} for i in range(n)]),
         "forwards"),
    ],
    "functions/firewall.md": [
        (16_384, lambda n: stock("firewall", file=write("records", "deny\n" * n)), "more rules"),
    ],
    "functions/small-parts.md": [(64, lambda n: stock("tee", outputs=n), "outputs")],
    "traffic.md": [
        (65_535, lambda n: generator(size=n), "size"),
        (64, lambda n: generator(size=[64] * n), "size"),
        (2**30, lambda n: generator(flows=n), "flows"),
        (2**24, lambda n: generator(flows=n, proto="tcp"), "flows"),
        (16 << 20, lambda n: generator(payload={"file": sparse("text", n)}), "larger"),
        (1 << 30, lambda n: generator(replay=sparse("big.pcap", n)), "larger"),
    ],
    "vi.md": [(1 << 20, lambda n: config(vi={"memory_mib": n}), "memory_mib")],
    "vi-remote.md": [
        (256, lambda n: vi_port(peers=ADDRESSES[:n]), "peers"),
        (9_000, lambda n: vi_port(mtu=n), "mtu"),
        (65_535, lambda n: vi_port(udp_port=n), "udp_port"),
        (3_600, lambda n: vi_port(timeout=n), "timeout"),
    ],
    "control.md": [
        (1_000, lambda n: {"command": "trace", "count": n}, "count"),
        (100_000, lambda n: {"command": "table", "name": "t", "limit": n}, "limit"),
    ],
}

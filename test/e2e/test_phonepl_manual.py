"""The Phonepl programs that the manual shows."""

import json
import re
import shlex

from datagrams import framed, udp
from pcaps import numbered, payloads
from phonepl_rig import program, run_ports
from support import ROOT, netvm, read_stats, run_phonepl, write

FRAME = numbered(1)[0]
HOST, SERVER = ("198.18.0.7", 4000), ("203.0.113.80", 80)


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def test_the_tutorial_as_written():
    sources = code_blocks("tutorial.md", "java")
    for name, source in zip(["pass", "block", "limiter"], sources):
        write(f"{name}.phonepl", source)
    config, deployment = code_blocks("tutorial.md", "json")
    write("limiter.json", config)
    sent = []
    for command in code_blocks("tutorial.md", "sh"):
        netvm(*shlex.split(command)[1:], "--set", "ports.in.generate.rate=1e6")
        sent.append(len(payloads("limited.pcap")))
    assert sent[:2] == [10000, 7500] and 80 <= sent[2] < 2000
    assert read_stats()["pes"]["limit"]["counters"] == {"sources": 4}
    assert len(sources[-1].splitlines()) < 40
    netvm("check", write("deployment.json", deployment))

    # On a capture's clock the result is exact: the burst, and one more each 10 ms.
    frames = [framed(udp((f"198.18.0.{n % 2}", 1), SERVER)) for n in range(1002)]
    for engine in ["jit", "interp"]:
        assert len(run_phonepl(sources[-1], frames, engine)[0]) == 2 * (20 + 100)


def test_the_examples_of_the_reference():
    hop, table = code_blocks("phonepl.md", "java")
    [pe] = map(json.loads, code_blocks("phonepl.md", "json"))
    write("hop.phonepl", hop)
    frames = [framed(udp(HOST, SERVER, ttl=ttl)) for ttl in (4, 5)]
    [sent], stats = run_ports(pe, {"in": [*frames, FRAME]}, ["out"], "jit")
    assert sent == frames[:1] and stats["drops"] == {"pe/expired": 1, "pe/not_ip": 1}
    netvm("check", write("own.phonepl", table + program("if (t.find(1)) out.put(p);",
                                                        "Table<u32, u8> t;")))

"""Configs and the command line."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from pcaps import numbered, payloads, write_pcap
from support import (CONFIGS, FORWARD, NETVM, netvm, read_stats, refusal, run_config, write,
                     write_config)

PORTS = {"in": {"read": "in.pcap"}, "out": {"write": "out.pcap"}}
GOOD = {"ports": PORTS, "pes": {"web": {"filter": "len > 0"}}, "links": ["in -> web -> out"]}


def with_port(port):
    return {**GOOD, "ports": {**PORTS, "x": port}}


def with_pe(pe):
    return {**GOOD, "pes": {"web": pe}}


def with_links(*links):
    return {**GOOD, "pes": {**GOOD["pes"], "two": {"program": "two.netil"}}, "links": links}


@pytest.mark.parametrize("config, message", [
    ([], "expected an object"),
    ({**GOOD, "link": []}, "link: unknown key; did you mean 'links'?"),
    ({**GOOD, "pes": {"a": {"use": "nat"}}}, "did you mean 'nat44'?"),
    ({**GOOD, "pes": {"a": {"netpfl": "ipv4"}}}, "did you mean 'ip'?"),
    ({**GOOD, "Ports": {}}, "Ports: the key is given twice"),
    ({**GOOD, "version": 2}, "version: this netvm reads version 1, not 2"),
    ({"links": []}, "ports: the key is missing"),
    ({"ports": PORTS}, "links: the key is missing"),
    ({"ports": {}, "links": []}, "links: no link leads out of a port"),
    ({**GOOD, "runtime": {"mbufs": 3}}, "runtime.mbufs: expected a whole number from 64"),
    (with_port("eth0"), "ports.x: expected an object, found a string"),
    (with_port({}), "ports.x.read: the key is missing; give it, or \"interface\""),
    (with_port({"raed": "a"}), "ports.x.raed: unknown key; did you mean 'read'?"),
    (with_port({"read": 5}), "ports.x.read: expected a string, found a number"),
    (with_port({"read": "a", "device": "b"}), "ports.x.device: it cannot be given together"),
    (with_port({"interface": "a", "mtu": 1500}), "ports.x.mtu: unknown key"),
    (with_port({"interface": "a", "driver": "afxdp"}), "did you mean 'af_xdp'?"),
    (with_port({"generate": {"size": 20}}), "ports.x.generate.size: expected a whole number"),
    (with_port({"write": "./out.pcap"}), "ports.out.write: out.pcap: port 'x' writes there too"),
    (with_port({"write": "in.pcap"}), "ports.x.write: in.pcap: this output is also an input"),
    (with_port({"write": "config.json"}), "ports.x.write: config.json: this output is also an"),
    (with_port({"read": "two.netil"}), "ports.x.read: two.netil: not a usable pcap"),
    ({**GOOD, "ports": {**PORTS, "a": {"interface": "x0"}, "b": {"interface": "x0"}}},
     "ports.b.interface: port 'a' uses it already"),
    ({**with_port({"read": "raw.pcap"}), "links": ["in -> web -> out", "x -> out"]},
     "ports.out: it would get EN10MB packets from 'in' and RAW packets from 'x'"),
    (with_pe({"filter": "tcp prot 80"}), "pes.web.filter: can't parse filter expression"),
    (with_pe({"program": "none.netil"}), "pes.web.program: none.netil: cannot read"),
    (with_pe({"filter": "", "lcore": -1}), "pes.web.lcore: expected a whole number from 0 to 63"),
    (with_pe({"filter": "", "lcore": "1"}), "pes.web.lcore: expected a number, found a string"),
    ({**GOOD, "pes": {"in": FORWARD}}, "pes.in: a port has this name already"),
    ({**GOOD, "pes": {"a\x1b[2J": FORWARD}}, r"pes.a\x1b[2J: a name has"),
    ({**GOOD, "pes": {f"p{n}": {"filter": ""} for n in range(600)}}, "than the limit of 512"),
    ({**GOOD, "pes": {"web": {"program": "share4.netil"}, "b": {"program": "share8.netil"}}},
     "pes.b.program: it has set.share 8, but 'web' has set.share 4"),
    (with_links("in -> wbe"), "is no port or NetPE named 'wbe'; did you mean 'web'"),
    (with_links("in web"), 'links[0]: expected "a -> b"'),
    (with_links("in -> "), "links[0]: an arrow needs a name on each side"),
    (with_links(["in", "web"]), "links[0]: expected a string, found a list"),
    (with_links("out -> web"), "links[0]: 'out' has no output"),
    (with_links("in -> two -> out"), "links[0]: 'two' has several outputs"),
    (with_links("two.lfet -> out"), "'two' has no output named 'lfet'; did you mean 'left'?"),
    (with_links("in -> web", "in -> out"), "links[1]: 'in.out' already leads to 'web'"),
], ids=lambda value: value[:40] if isinstance(value, str) else "")
def test_a_broken_config_is_refused_before_any_output_is_touched(config, message):
    write_pcap("in.pcap", numbered(1))
    write_pcap("raw.pcap", [], link_type=101)
    write("two.netil", "segment .push pkt.senddup left pkt.send right ends")
    for size in (4, 8):
        write(f"share{size}.netil",
              f"segment .push pkt.send o ends segment .init set.share {size} ends")
    write("out.pcap", "precious")
    write_config(config)
    for command in (["check"], ["run", "--stats", "stats.json"]):
        printed = refusal(*command, "config.json")
        assert printed.startswith("config.json: ") and message in printed
    assert Path("out.pcap").read_text() == "precious" and not os.path.exists("stats.json")


@pytest.mark.parametrize("text, place", [('{\n  "ports": {,}}', "config.json:2:13: "),
                                         ('{"a": 1, "a": 2}', "config.json:1:12: duplicate"),
                                         ("", "config.json:1:1: "),
                                         ("[" * 100000, "config.json:1:")],
                         ids=range(4))
def test_bad_json_has_a_line_and_a_column(text, place):
    assert refusal("check", write("config.json", text)).startswith(place)


def test_an_endless_file_is_refused():
    os.symlink("/dev/zero", "config.json")
    assert "larger than the limit of 16 MiB" in refusal("check", "config.json")


def test_check_needs_no_port_and_run_does():
    write_config({"ports": {**PORTS, "a": {"interface": "absent0"},
                            "b": {"device": "0000:fe:1f.7"}},
                  "links": ["a <-> b", "in -> out"]})
    assert netvm("check", "config.json").stdout == b"config.json: ok\n"
    assert "ports.in.read: in.pcap: cannot read" in refusal("run", "config.json")
    assert os.listdir() == ["config.json"]


def test_an_unwritable_output_leaves_the_others_alone():
    write_pcap("in.pcap", numbered(1))
    write("out.pcap", "precious")
    config = write_config(with_port({"write": "no/x.pcap"}))
    assert "no/x.pcap: cannot write" in refusal("run", config)
    assert "no/s.json: cannot write" in refusal("run", write_config(GOOD), "--stats", "no/s.json")
    assert Path("out.pcap").read_text() == "precious"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_editors_save_it_with_paths_from_its_own_folder(encoding):
    os.mkdir("folder")
    write_pcap("folder/in.pcap", numbered(3))
    text = json.dumps(GOOD, indent=2).replace('"ports"', '"Ports"').replace('"read"', '"READ"')
    Path("folder/A.JSON").write_bytes((text + "\n\n").replace("\n", "\r\n").encode(encoding))
    netvm("run", "folder/A.JSON")
    assert payloads("folder/out.pcap") == numbered(3)


def test_names_stay_text():
    name = 'wéb-"%s\\'
    write_pcap("in.pcap", numbered(2))
    stats = run_config({"ports": PORTS, "pes": {name: {"filter": "tcp"}},
                        "links": [f"in->{name}->out"]}, "--name", "a 'b'")
    assert stats["drops"] == {f"{name}/no_match": 2} and stats["name"] == "a 'b'"


def test_set_changes_and_adds_values():
    write_pcap("in.pcap", numbered(3))
    stats = run_config(GOOD, "--set", "pes.web.filter=ether[17] == 1", "--set", "pes.web.lcore=1",
                       "--set", "ports.out.write=7", "--set", "runtime.ring_size=8",
                       "--set", 'pes.more={"filter": ""}', "--set", "links[0]=in -> web -> more",
                       "--set", "links.1=more -> out")
    assert payloads("7") == numbered(2)[1:] and stats["pes"]["web"]["lcore"] == 1
    assert "--set links[5]: '5' is not a position" in refusal(
        "check", "config.json", "--set", "links[5]=x")


@pytest.mark.parametrize("arguments, message", [
    ([], "usage:"), (["rnu"], "did you mean 'run'?"), (["run"], "is missing"),
    (["run", "a.json", "--durtion", "1"], "did you mean '--duration'?"),
    (["run", "a.json", "--dur", "1"], "unknown option '--dur'; did you mean '--duration'?"),
    (["run", "--duration", "1", "a.json", "--eng=jit"], "did you mean '--engine'?"),
    (["run", "a.json", "--duration", "soon"], "--duration takes a number"),
    (["run", "a.json", "--duration"], "needs a value"),
    (["run", "a.json", "--engine", "fast"], "the choices are jit, interp"),
    (["run", "a.json", "--set", "x"], "json.path=VALUE"),
    (["run", "a.json", "-r", "x"], "go with a program"),
    (["run", "a.netil", "-r", "x"], "needs both"), (["filter", "-w", "x", "tcp"], "either -r"),
    (["check", "a", "b"], "unexpected argument"), (["compile", "a.netil"], "-o FILE is missing"),
])
def test_wrong_usage_exits_with_2(arguments, message):
    assert message in netvm(*arguments, status=2).stderr


def test_a_wrong_eal_option_is_an_error():
    assert "DPDK did not start" in refusal("run", CONFIGS / "demo.json", "--", "--no-such-option")


def test_compile_emits_each_form():
    program = shutil.copy(CONFIGS / "macswap.netil", ".")
    for output in ("a.o", "a.s", "a.ir"):
        netvm("compile", program, "-o", output)
    assert " T netvm_push" in subprocess.check_output(["nm", "a.o"], text=True)
    assert "store.packet.32" in Path("a.ir").read_text()
    assert Path("a.s").read_text().count("\tjb\t") == 1, "eight accesses share one bounds check"
    assert "also the input" in refusal("compile", program, "-o", program)


def test_the_compiler_failing_is_an_error_and_not_a_crash(monkeypatch):
    monkeypatch.setattr("support.NETVM", shutil.copy(NETVM, os.getcwd()))
    os.chmod(write("netvm-jit", "#!/bin/sh\nkill -ABRT $$\n"), 0o755)
    write_pcap("in.pcap", numbered(1))
    assert "pes.web: the compiler failed: Aborted" in refusal("run", write_config(GOOD))
    run_config(GOOD, "--engine", "interp")


@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite is running without root")
def test_runs_without_root():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        for path in (NETVM, NETVM + "-jit", CONFIGS / "demo.json", CONFIGS / "hop.netil"):
            shutil.copy(path, folder)
        subprocess.run(["./netvm", "run", "demo.json", "--duration", "0.2", "--stats", "s.json"],
                       cwd=folder, user=65534, group=65534, env={}, check=True, timeout=60)
        assert read_stats(f"{folder}/s.json")["totals"]["sent"] > 0


def test_a_config_may_have_any_name():
    Path("gateway.conf").write_text("\n" + json.dumps(GOOD), encoding="utf-16")
    assert netvm("check", "gateway.conf", "--set", "runtime.ring_size=64").stdout.endswith(b"ok\n")
    assert "names no language" in netvm("check", write("a.c", "int a;"), status=1).stderr

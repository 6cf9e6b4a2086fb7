"""nf-top on netvm, from inside."""

import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import time
from pathlib import Path

import pytest

from estimating import CPU, NF_TOP, nf_top, readings, refusal, skip_without_perf, this_cpu
from pcaps import pcap_bytes
from support import (CONFIGS, FORWARD, TIMEOUT, Background, netvm, on_both_engines, read_stats,
                     wait_for, write, write_config)
from watching import (FACTS, STEPS, bulletin_start, instance, issue, living_file, mock_instance,
                      use_own_folder)

ON_ONE_CPU = {"preexec_fn": lambda: os.sched_setaffinity(0, [CPU])}
SILENT = {"ports": {"nic": {"device": "net_null0,no-rx=1"}}, "links": ["nic -> nic"]}
LOOP = """
segment .push
    .locals 1
    pop  push {turns}  locstore 0
more:
    rnd  push 50  pstore.32
    locload 0  push 1  sub  dup  locstore 0  j.ne more
    pkt.send out
ends
"""
COUNTING = """
segment .metadata
    .counter seen
    .counter by_port, 4
ends
segment .push
    pop
    push 1  push 0  count 0
    push 1  push 35  upload.8  push 3  and  count 1
    push 35  upload.8  push 3  and  j.eq unwanted
    pkt.send out
unwanted:
    pkt.drop unwanted
ends
"""


@pytest.fixture(autouse=True)
def own_folder(scratch_folder, monkeypatch):
    use_own_folder(monkeypatch)


def chain(traffic, **pes):
    return {"ports": {"in": {"generate": traffic}, "out": {"generate": {}}}, "pes": pes,
            "links": [" -> ".join(["in", *pes, "out"])]}


def looping(turns):
    return {"program": write(f"loop{turns}.netil", LOOP.format(turns=turns))}


def by_name(reading, table):
    return {row["name"]: row for row in reading[table]}


def lcore_over(seconds):
    (reading,) = readings(interval=seconds)
    return reading["lcores"][0]


@contextlib.contextmanager
def rival():
    with subprocess.Popen(["sh", "-c", "while :; do :; done"], **ON_ONE_CPU) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def waiting_on_a_pipe():
    with Background("run", CONFIGS / "forward.netil", "-r", "-", "-w", "out.pcap",
                    stdin=subprocess.PIPE, **ON_ONE_CPU) as run:
        run.process.stdin.write(pcap_bytes([bytes(64)]))
        run.process.stdin.flush()
        look = [NF_TOP, "--count=1", "--interval=0.01"]
        wait_for(lambda: not subprocess.run(look, capture_output=True).returncode)
        yield run


def test_no_traffic_is_no_load_polling_or_sleeping_with_and_without_a_rival():
    two_lcores = {**SILENT, "pes": {"pe": {**FORWARD, "lcore": 1}}, "links": ["nic -> pe -> nic"]}
    two_lcores["ports"] = {"nic": {**SILENT["ports"]["nic"], "lcore": 0}}
    shaper = {**SILENT, "links": ["nic -> queue -> pace -> nic"],
              "pes": {"queue": {"queue": {}}, "pace": {"program": str(CONFIGS / "pace.netil")}}}
    runs = [instance(config, **ON_ONE_CPU) for config in (SILENT, two_lcores, shaper)]
    for run in *runs, waiting_on_a_pipe():
        with run:
            (alone,) = readings(interval=0.1)
            with rival():
                (contended,) = readings(interval=0.15)
        for reading in alone, contended:
            for lcore in reading["lcores"]:
                assert lcore["busy"] < 1 and lcore["load"] < 1, reading
            assert all(pe["busy"] < 1 for pe in reading["pes"])
        if run is runs[0]:
            assert contended["lcores"][0]["stolen"] > 20
            assert "of its CPU to others" in contended["notes"][0]


def test_a_rivals_time_is_not_work_by_the_kernels_count():
    def running_seconds():
        return int((worker / "schedstat").read_text().split()[0]) / 1e9

    with instance(chain({}, pe=looping(100)), **ON_ONE_CPU) as run, rival():
        (worker,) = [task for task in Path(f"/proc/{run.process.pid}/task").iterdir()
                     if (task / "comm").read_text() == "netvm-lcore0\n"]
        (reading,) = readings(interval=0.6)
        ran = running_seconds()
        run.finish(signal.SIGINT)
    (lcore,) = reading["lcores"]
    assert lcore["load"] > 95 and lcore["burst_fill"] == 100
    assert lcore["busy"] < 70 and lcore["busy"] + lcore["stolen"] > 99
    stats = read_stats()
    (lcore,) = stats["lcores"]
    cycles = lcore["busy_cycles"] + lcore["idle_cycles"] + lcore["stolen_cycles"]
    assert lcore["busy_cycles"] / cycles * stats["seconds"] == pytest.approx(ran, abs=0.06)
    assert lcore["packets"] == stats["totals"]["received"] == 32 * lcore["bursts"]
    assert 0.5 < stats["pes"]["pe"]["cycles"] / lcore["busy_cycles"] < 1.3


@on_both_engines
def test_rates_drops_counters_and_the_cost_of_each_netpe(engine):
    config = chain({"rate": 2000, "flows": 4, "size": 100},
                   sort={"program": write("sort.netil", COUNTING)}, light=looping(10),
                   heavy=looping(3000 if engine == "jit" else 500))  # well within one CPU
    with instance(config, "--engine", engine, "--name=edge") as run:
        (reading,) = readings("--name=edge", interval=0.5)
        text = nf_top("--count=1", "--interval=0.05").stdout
        run.finish(signal.SIGINT)
    assert reading["title"] == f"netvm 'edge', pid {run.process.pid}, {engine}"
    ports, pes = by_name(reading, "ports"), by_name(reading, "pes")
    offered = ports["in"]["rx_per_second"]
    assert offered == pytest.approx(2000, rel=0.25)
    for share, rate in [
            (1, ports["in"]["rx_bits_per_second"] / 800), (0.75, ports["out"]["tx_per_second"]),
            (1, reading["lcores"][0]["packets_per_second"]), (1, pes["sort"]["in_per_second"]),
            (0.25, pes["sort"]["drops_per_second"]), (0.75, pes["heavy"]["out_per_second"]),
            (0.25, by_name(reading, "drops")["sort/unwanted"]["per_second"]),
            (1, by_name(reading, "counters")["sort/seen"]["per_second"]),
            (0.25, by_name(reading, "counters")["sort/by_port[3]"]["per_second"])]:
        assert rate == pytest.approx(share * offered, rel=0.1)
    assert list(by_name(reading, "drops")) == list(read_stats()["drops"]) == ["sort/unwanted"]
    assert pes["heavy"]["cycles_per_packet"] > 3 * pes["light"]["cycles_per_packet"] > 0
    assert sum(pe["busy"] for pe in pes.values()) < 1.2 * reading["lcores"][0]["busy"]
    lines = [line.split() for line in text.splitlines() if line and not line.startswith("note:")]
    assert lines[1][:5] == ["LCORE", "CPU", "SOURCE", "LOAD%", "BUSY%"] and lines[2][2] == "inside"
    assert lines[3][0] == "NETPE" and lines[4][0] == "heavy"


def test_load_stays_below_busy_and_rises_with_the_traffic():
    def at(traffic):
        with instance(chain(traffic, pe=FORWARD), **ON_ONE_CPU):
            return lcore_over(0.25)

    full = at({})
    capacity = full["packets_per_second"] / full["busy"] * 100
    light = at({"rate": capacity / 25})
    given = 100 - light["stolen"]
    assert full["load"] > 95 and 1 < light["load"] < 0.9 * light["busy"] / given * 100
    assert light["burst_fill"] < 90


def test_a_backlog_shows_in_its_ring_and_its_queue():
    config = chain({"rate": 1e6}, slow={**looping(100000), "lcore": 1}, queue={"queue": {}})
    config["ports"]["in"]["lcore"] = 0
    config["ports"]["more"] = {"generate": {"rate": 1e5}}
    config["pes"]["pace"] = {"program": str(CONFIGS / "pace.netil")}
    config["links"] = ["in -> slow -> out", "more -> queue -> pace -> out"]
    with instance(config):
        wait_for(lambda: {"slow/ring_full", "queue/queue_full"} <= {
            drop["name"] for drop in readings()[0]["drops"]})
        seen = [by_name(reading, "rings") for reading in readings(count=3)]
    for name in "in -> slow", "queue":
        assert 900 < statistics.median(rings[name]["depth"] for rings in seen) <= 1024
        assert seen[-1][name]["size"] == 1024


def test_instances_side_by_side_and_after_a_crash():
    def pid_of(*arguments):
        return readings(*arguments, interval=0.01)[0]["pid"]

    assert "no netvm is running" in refusal()
    with instance(SILENT, "--name=é x") as first:
        (file,) = Path("shm").iterdir()
        assert file.stat().st_mode & 0o777 == 0o600
        assert pid_of() == pid_of("--name=é x") == first.process.pid
        with instance(SILENT, "--name=é x") as second:
            assert pid_of("--name", second.process.pid) == second.process.pid
            for arguments in [], ["--name=é x"]:
                message = refusal(*arguments)
                assert "several" in message and f"'é x' (pid {first.process.pid})" in message
            assert "no running netvm is named 'x'; running: 'é x'" in refusal("--name=x")
            first.process.kill()
            first.process.wait()
            assert file.exists()
            assert pid_of("--name=é x") == second.process.pid
            assert not file.exists()
            second.finish(signal.SIGTERM)
    assert not list(Path("shm").iterdir())


def test_a_stopped_instance_has_no_figures_and_a_dead_one_ends_the_readings():
    def next_with(known):
        return next(reading for reading in map(json.loads, top.stdout)
                    if (reading["seconds"] is not None) == known)

    with instance(SILENT) as run, subprocess.Popen(
            [NF_TOP, "--json", "--interval=0.02"], stdout=subprocess.PIPE,
            stderr=subprocess.PIPE) as top:
        next_with(known=True)
        run.process.send_signal(signal.SIGSTOP)
        stalled = next_with(known=False)
        assert stalled["lcores"][0]["load"] is stalled["ports"][0]["rx_per_second"] is None
        assert "published nothing" in stalled["notes"][0]
        run.process.send_signal(signal.SIGCONT)
        next_with(known=True)
        run.process.kill()
        assert top.communicate(timeout=TIMEOUT)[1].endswith(b"has ended\n") and not top.returncode


def test_the_readings_go_on_through_a_reload():
    with instance(chain({"rate": 1000}, old=FORWARD)) as run, subprocess.Popen(
            [NF_TOP, "--json", "--interval=0.02"], stdout=subprocess.PIPE) as top:
        names = ([pe["name"] for pe in json.loads(line)["pes"]] for line in top.stdout)
        assert next(names) == ["old"]
        write_config(chain({"rate": 1000}, new=FORWARD))
        run.process.send_signal(signal.SIGHUP)
        assert ["new"] in names and next(names) == ["new"]
        top.terminate()


def test_a_run_does_not_depend_on_its_readers_or_its_file(monkeypatch):
    with instance(chain({"rate": 1000})) as run:
        with subprocess.Popen([NF_TOP, "--interval=0.01"], stdout=subprocess.PIPE) as top:
            top.stdout.readline()
            top.send_signal(signal.SIGSTOP)
            assert readings(interval=0.2)[0]["lcores"][0]["packets_per_second"] > 0
            top.send_signal(signal.SIGCONT)
            top.stdout.close()
            assert top.wait(TIMEOUT) == 0
        os.truncate(next(Path("shm").iterdir()), 0)
        time.sleep(0.1)
        run.finish(signal.SIGINT)
    assert read_stats()["totals"]["sent"] > 0
    monkeypatch.setenv("NETVM_MONITOR_DIR", "absent")
    printed = netvm("run", write_config(chain({"count": 9})), "--stats=stats.json").stderr
    assert "nf-top cannot see this run: absent: No such file" in printed
    assert read_stats()["lcores"][0]["packets"] == 9


def test_format_1_gives_exact_figures():
    with mock_instance(FACTS, STEPS):
        (reading,) = readings()
        text = nf_top("--count=1", "--interval=0.01").stdout
    assert reading["lcores"][0] == {
        "lcore": 0, "cpu": 6, "busy": 60, "load": 25, "source": "inside", "stolen": 20,
        "packets_per_second": 4e6, "packets_per_burst": 4, "burst_fill": 12.5,
        "cycles_per_packet": 150}
    assert reading["lcores"][1]["load"] == 0 and reading["lcores"][1]["burst_fill"] is None
    assert reading["pes"][0] == {
        "name": "alpha", "lcore": 0, "replicas": 1, "busy": 10, "cycles_per_packet": 25,
        "in_per_second": 4e6, "out_per_second": 3e6, "drops_per_second": 1e6}
    assert "\nwan    4.00M   2.00M     2.05G     1.02G         6       0  net_ice\n" in text


def test_files_that_hold_anything_give_an_error_or_figures_within_bounds():
    layout = {"facts": {"name": "x", "pid": 1}, "counters": [["a"]]}
    good = bulletin_start(layout)
    for contents, message in [
            (bulletin_start(layout, version=2), "it has format 2, and this nf-top reads format 1"),
            (good[:-3], "it is damaged"), (good[:12] + b"\xff" * 4, "it is damaged"),
            (bulletin_start({**layout, "counters": [[]]}), "it is damaged"),
            (bulletin_start({**layout, "counters": [["a", 1]]}), "it is damaged"),
            (bulletin_start([]), "it is damaged"), (b"something else entirely", "no netvm"),
            (good + issue(1, [5])[:-1] + b"\1", "has damaged counters")]:
        with living_file(contents):
            assert message in refusal()
    os.mkfifo("shm/netvm-pipe")
    write("shm/netvm-notes", "not a bulletin, so it must be left alone")
    assert "no netvm" in refusal() and len(list(Path("shm").iterdir())) == 2

    rng = random.Random(1)
    wrong_facts = {**FACTS, "name": "\x1b[2J\x9b",
                   "rings": {"a": 5, "b": {"name": [], "size": "x"}},
                   "ports": {"wan": {"driver": 7}, "\n\x07" + "界" * 2000: []}}
    with mock_instance(wrong_facts, STEPS, lambda count: [
            rng.getrandbits(rng.choice([1, 8, 40, 64])) for _ in range(count)]):
        figures = [lcore[key] for reading in readings(count=30, interval=0.01)
                   for lcore in reading["lcores"] for key in ("busy", "load", "stolen")]
        text = nf_top("--count=10", "--interval=0.01").stdout
    assert None in figures and all(0 <= figure <= 100 for figure in figures if figure is not None)
    assert "\\x1b[2J" in text and text.replace("\n", "").isprintable()


@pytest.mark.skipif(os.geteuid(), reason="giving a file away needs root")
def test_another_users_file_is_never_believed():
    with mock_instance(FACTS, STEPS):
        os.chown(next(Path("shm").iterdir()), 65534, 65534)
        assert "another user's instance" in refusal("--name=mock")


def test_the_sampler_runs_on_the_pipelines_own_lcores():
    skip_without_perf()
    estimator = {"error": 1, "constant": 0, "inputs": [{"event": "task-clock", "weight": 5e-8}]}
    halving = write_config({"format": "nf-top map", "version": 1, "cpu": this_cpu(),
                            "inputs": "events", "universal": True, "programs": {"00": "other"},
                            "estimators": [estimator]}, "half.map")
    with instance(SILENT, "--mapping-function", halving):
        wait_for(lambda: lcore_over(0.05)["sampled_load"] is not None)
        (reading,) = readings()
    (lcore,), (event,) = reading["lcores"], reading["inputs"]
    assert lcore["sampled_source"] == "perf" and lcore["source"] == "inside" and lcore["load"] == 0
    assert event["name"] == "task-clock" and 0 < event["per_second"] < 1.1e9
    assert lcore["sampled_load"] == pytest.approx(5e-8 * event["per_second"], abs=0.01)
    write("out.pcap", "kept")
    config = write_config({**SILENT, "ports": {**SILENT["ports"], "out": {"write": "out.pcap"}},
                           "links": ["nic -> out"]})
    assert "no-such-event" in netvm("run", config, "--events=no-such-event", status=1).stderr
    assert Path("out.pcap").read_text() == "kept"


def test_wrong_command_lines():
    for arguments, message in [
            (["--interval=0"], "0.01 to 3600"), (["--interval=nan"], "0.01 to 3600"),
            (["--count=-1"], "whole number"), (["--jsno"], "did you mean '--json'"),
            (["edge"], "unexpected argument"), (["--name=a", "--cores=1"], "black-box options")]:
        assert message in nf_top(*arguments, status=2).stderr
    assert "busy" in nf_top("--help").stdout
    with mock_instance(FACTS, STEPS), open("/dev/full", "w") as full:
        result = subprocess.run([NF_TOP, "--interval=0.01"], stdout=full, stderr=subprocess.PIPE,
                                timeout=TIMEOUT)
    assert result.returncode == 1 and b"No space left" in result.stderr

"""Lcores, rings, order, overload and shutdown."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from pcaps import Record, numbered, parse_pcap, payloads, read_pcap, write_pcap
from support import (CONFIGS, FORWARD, Background, Running, netvm, on_both_engines, read_stats,
                     run_config, wait_for, write, write_config)

FILES = {"in": {"read": "in.pcap"}, "out": {"write": "out.pcap"}}
CPUS = sorted(os.sched_getaffinity(0))
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="only one CPU is allowed")
BY_PARITY = """segment .ports push_input in push_output even, odd ends
    segment .push push 17 upload.8 push 1 and j.ne odd pkt.send even odd: pkt.send odd ends"""


def chain(lcores, ports=FILES, **runtime):
    names = [f"pe{index}" for index in range(len(lcores))]
    return {"ports": ports, "runtime": runtime,
            "pes": {name: {**FORWARD, "lcore": lcore} for name, lcore in zip(names, lcores)},
            "links": [" -> ".join(["in", *names, "out"])]}


def program(name, source, lcore=0):
    return {"program": write(f"{name}.netil", source), "lcore": lcore}


@pytest.mark.parametrize("lcores", [[], [0, 0], [0, 1], [1, 0, 1, 0, 1, 0], [0, 1, 2, 3, 0]])
def test_a_replay_loses_nothing_to_small_rings_and_keeps_order(lcores):
    packets = numbered(5000) + numbered(20, 9000) + [bytes(range(256)) * 1024]
    write_pcap("in.pcap", packets)
    stats = run_config(chain(lcores, ring_size=3, mbufs=400))
    assert payloads("out.pcap") == packets and stats["drops"] == {}
    assert [entry["lcore"] for entry in stats["lcores"]] == sorted(set(lcores) or {0})


@on_both_engines
def test_captures_merge_in_time_order_across_lcores(engine):
    rng = random.Random(1)
    records = [Record(data, 10**9 + 7 * index, 64) for index, data in enumerate(numbered(900))]
    sides = [rng.randrange(3) for _ in records]
    for side in range(3):
        write_pcap(f"{side}.pcap", [record for record, its in zip(records, sides) if its == side],
                   nanoseconds=True)
    run_config({"ports": {**{f"in{side}": {"read": f"{side}.pcap"} for side in range(3)},
                          "out": FILES["out"]},
                "pes": {"a": FORWARD, "b": {**FORWARD, "lcore": 1}, "join": FORWARD},
                "links": ["in0 -> a -> join -> out", "in1 -> b -> join", "in2 -> out"]},
               "--engine", engine)
    assert read_pcap("out.pcap").records == records


@on_both_engines
def test_paths_that_part_and_meet_keep_order(engine):
    write_pcap("in.pcap", numbered(1000))
    run_config({"ports": FILES,
                "pes": {"split": program("split", BY_PARITY), "far": {**FORWARD, "lcore": 1}},
                "links": ["in -> split.even -> out", "split.odd -> far -> out"]},
               "--engine", engine)
    assert payloads("out.pcap") == numbered(1000)


@on_both_engines
def test_a_program_learns_its_input_and_an_unlinked_output_counts_drops(engine):
    source = """segment .ports push_input left push_output left, spare push_input right ends
        segment .push dup push 0 pstore.8 pkt.senddup spare pkt.send left ends"""
    write_pcap("in.pcap", numbered(2))
    stats = run_config({"ports": {"a": {"read": "in.pcap", "write": "out.pcap"}, "b": FILES["in"]},
                        "pes": {"pe": program("pe", source)},
                        "links": ["a <-> pe.left", "b -> pe.right"]}, "--engine", engine)
    assert [packet[0] for packet in payloads("out.pcap")] == [0, 3, 0, 3]
    assert stats["drops"] == {"pe/unlinked:spare": 4}


@on_both_engines
def test_many_outputs(engine):
    names = [f"o{index}" for index in range(20)]
    cases = " ".join(f"{index}: {name}" for index, name in enumerate(names))
    sends = " ".join(f"{name}: pkt.send {name}" for name in names)
    source = f"segment .push push 17 upload.8 push 20 mod switch 20: {cases} {sends} ends"
    write_pcap("in.pcap", numbered(200))
    run_config({"ports": {"in": FILES["in"], **{name: {"write": name} for name in names}},
                "pes": {"pe": program("pe", source)},
                "links": ["in -> pe", *[f"pe.{name} -> {name}" for name in names]]},
               "--engine", engine)
    assert [payloads(name) for name in names] == [numbered(200)[index::20] for index in range(20)]


@on_both_engines
@pytest.mark.parametrize("source", [FILES["in"], {"generate": {"count": 3000, "rate": 2e5}}])
def test_info_memory_starts_clear_and_travels_with_the_packet(engine, source):
    mark = "segment .push push 2044 siload.32 inc1 push 2044 istore.32 pkt.send out ends"
    show = "segment .push push 2044 siload.32 push 0 pstore.8 pkt.send out ends"
    write_pcap("in.pcap", numbered(3000))
    run_config({"ports": {**FILES, "in": source}, "runtime": {"mbufs": 256},
                "pes": {"mark": program("mark", mark), "show": program("show", show, 1)},
                "links": ["in -> mark -> show -> out"]}, "--engine", engine)
    assert {packet[0] for packet in payloads("out.pcap")} == {1}


@on_both_engines
def test_shared_memory_is_shared_and_data_memory_is_not(engine):
    source = """segment .metadata .datamem_size 1 ends segment .init set.share 1 ends segment .push
        push 0 usload.8 inc1 dup push 0 sstore.8 push 0 pstore.8
        push 0 umload.8 inc1 dup push 0 mstore.8 push 1 pstore.8 pkt.send out ends"""
    write_pcap("in.pcap", numbered(100))
    run_config({"ports": FILES, "pes": {"a": program("a", source), "b": program("b", source, 1)},
                "links": ["in -> a -> b -> out"]}, "--engine", engine)
    assert [tuple(packet[:2]) for packet in payloads("out.pcap")] == [
        (2 * count, count) for count in range(1, 101)]


@on_both_engines
@pytest.mark.parametrize("lcore", [0, 1])
@pytest.mark.parametrize("source", [FILES["in"], {"generate": {"count": 50}}])
def test_packets_may_circle_but_not_for_ever(engine, lcore, source):
    laps = """segment .push push 0 upload.8 inc1 dup push 0 pstore.8 push 12 jcmp.l again
        pkt.send done again: pkt.send again ends"""
    write_pcap("in.pcap", numbered(50))
    config = {"ports": {**FILES, "in": source},
              "pes": {"laps": program("laps", laps), "back": {**FORWARD, "lcore": lcore}},
              "links": ["in -> laps", "laps.again -> back -> laps", "laps.done -> out"]}
    run_config(config, "--engine", engine)
    assert [packet[0] for packet in payloads("out.pcap")] == [12] * 50
    doubling = "pkt.senddup again pkt.send again pkt.send done"
    if lcore and source == FILES["in"]:
        # Lcores take turns in a replay, and on a busy machine each turn waits for the scheduler.
        # So only one lap in 50,000 crosses, which is enough to show if that restarts the count.
        doubling = f"""push 0 umload.32 inc1 dup push 0 mstore.32 push 50000 mod j.eq far
            pkt.senddup near pkt.send near far: {doubling}"""
        config["links"].append("laps.near -> laps")
    write("laps.netil", f"segment .metadata .datamem_size 4 ends segment .push {doubling} ends")
    write_pcap("in.pcap", numbered(2))
    stats = run_config(config, "--engine", engine)
    assert any(reason.endswith("/loop_limit") for reason in stats["drops"])
    assert stats["pes"]["back"]["packets_in"] > 4


def test_live_traffic_from_two_lcores_meets_in_one_file():
    traffic = {"generate": {"count": 500}}
    stats = run_config({"ports": {"a": traffic, "b": {**traffic, "lcore": 1}, "out": FILES["out"]},
                        "links": ["a -> out", "b -> out"]})
    assert stats["ports"]["out"]["tx_packets"] == len(payloads("out.pcap")) == 1000


def test_generated_traffic_is_valid_and_paced():
    stats = run_config(chain([0], {**FILES, "in": {
        "generate": {"rate": 2000, "count": 600, "flows": 7, "size": 3000}}}))
    assert stats["seconds"] >= 0.29
    fields = subprocess.run(
        ["tshark", "-r", "out.pcap", "-o", "ip.check_checksum:TRUE", "-T", "fields", "-e",
         "ip.checksum.status", "-e", "frame.len", "-e", "udp.length", "-e", "udp.srcport"],
        capture_output=True, text=True, check=True).stdout
    assert fields.splitlines() == [f"1\t3000\t2966\t{1024 + index % 7}" for index in range(600)]


@pytest.mark.parametrize("runtime, symptom", [
    ({"mbufs": 256, "ring_size": 32}, lambda stats: stats["drops"]["pe1/ring_full"]),
    ({"mbufs": 64}, lambda stats: stats["ports"]["in"]["rx_no_buffer"]),
])
def test_a_tiny_pool_and_a_stalled_consumer(runtime, symptom):
    """The second lcore blocks on a pipe that nobody reads, and then the pipe is read."""
    ports = {"in": {"generate": {"rate": 20000, "size": 1000}}, "out": {"write": "-"}}
    config = write_config(chain([0, 1], ports, **runtime))
    with Background("run", config, "--stats", "stats.json", stdout=subprocess.PIPE) as run:
        run.wait_until_running()
        time.sleep(0.5)
        contents = run.process.stdout.read(2_000_000)
        run.process.send_signal(signal.SIGTERM)
        contents += run.process.stdout.read()
        run.finish()
    stats = read_stats()
    records = parse_pcap(contents).records
    sequence = [int.from_bytes(record.data[42:46], "big") for record in records]
    assert symptom(stats) > 0
    assert len(sequence) == stats["ports"]["out"]["tx_packets"] > 1900
    assert sequence == sorted(set(sequence))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_drains_the_rings_and_writes_the_statistics(stop):
    with Background("run", CONFIGS / "demo.json", "--stats", "stats.json") as run:
        run.wait_until_running()
        time.sleep(0.2)
        run.finish(stop)
    assert read_stats()["ports"]["sink"]["tx_packets"] > 0


def test_busy_and_idle_cycles_follow_the_traffic():
    def busy_share(traffic):
        ports = {"in": {"generate": traffic}, "out": {"generate": {}}}
        stats = run_config(chain([0], ports), "--duration", 0.3)
        assert stats["seconds"] >= 0.3
        [lcore] = stats["lcores"]
        return lcore["busy_cycles"] / (lcore["busy_cycles"] + lcore["idle_cycles"])

    assert busy_share({"rate": 10}) < 0.3 and busy_share({}) > 0.7


def pinned_threads(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    names = {int(task.name): (task / "comm").read_text().strip() for task in tasks}
    return {name: os.sched_getaffinity(task) for task, name in names.items()
            if name.startswith("netvm-lcore")}


@needs_two_cpus
@pytest.mark.parametrize("allowed, eal, cpus", [
    (CPUS[:2], [], CPUS[:2]),
    (CPUS[-1:], [], CPUS[-1:] * 2),
    (CPUS[:1], ["-l", CPUS[-1]], CPUS[-1:] * 2),
    (CPUS[:2], ["-l", f"{CPUS[-1]},{CPUS[0]}"], [CPUS[-1], CPUS[0]]),
], ids=["in order", "without the first CPU", "outside the mask, as an isolated CPU is", "listed"])
def test_workers_are_pinned(allowed, eal, cpus):
    expected = {f"netvm-lcore{lcore}": {cpu} for lcore, cpu in enumerate(cpus)}
    with Background("run", CONFIGS / "demo.json", "--stats", "stats.json", "--", *eal,
                    preexec_fn=lambda: os.sched_setaffinity(0, allowed)) as run:
        run.wait_until_running()
        wait_for(lambda: pinned_threads(run.process.pid) == expected)
        time.sleep(0.2)
        run.finish(signal.SIGINT)
    stats = read_stats()
    assert [lcore["cpu"] for lcore in stats["lcores"]] == cpus and stats["totals"]["sent"] > 0


def test_sharing_a_cpu_gives_a_warning():
    result = netvm("run", CONFIGS / "demo.json", "--duration", 0.1,
                   prefix=["taskset", "-c", str(CPUS[-1])])
    assert f"warning: lcores 0 and 1 share CPU {CPUS[-1]}" in result.stderr


def test_compiled_code_is_cached_and_a_damaged_entry_is_replaced(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.getcwd())
    write_pcap("in.pcap", numbered(3))
    run_config(chain([0]))
    [entry] = Path("netvm").glob("[0-9]*")
    good, inode = entry.read_bytes(), entry.stat().st_ino
    run_config(chain([0]))
    assert entry.stat().st_ino == inode
    entry.write_bytes(good[:-200] + b"\xcc" * 196 + good[-4:])
    run_config(chain([0]))
    assert payloads("out.pcap") == numbered(3) and entry.read_bytes() == good
    entry.unlink()
    os.chmod("netvm", 0o777)
    run_config(chain([0]))
    assert not entry.exists()


def test_profilers_find_a_netpes_name(monkeypatch):
    def mapped_files():
        with Running({"ports": {"port": {"generate": {"rate": 1}}}, "pes": {"mine": FORWARD},
                      "links": ["port -> mine -> port"]}) as run:
            return [line.split()[5] for line in Path(f"/proc/{run.process.pid}/maps").open()
                    if "netvm-jit" in line and " r-xp " in line]

    [path] = mapped_files()
    assert " T mine_push" in subprocess.check_output(["nm", path], text=True)
    Path(path).write_bytes(b"damaged")
    assert mapped_files() == [path] and Path(path).read_bytes().startswith(b"\x7fELF")
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    assert mapped_files() == ["/memfd:" + os.path.basename(path)]


def test_a_burst_that_splits_on_every_lap_is_not_taken_for_endless():
    laps = """segment .push push 0 upload.8 inc1 dup push 0 pstore.8 push 60 jcmp.eq done
        rnd push 1 and j.eq x pkt.send y x: pkt.send x done: pkt.send done ends"""
    stats = run_config({"ports": {**FILES, "in": {"generate": {"count": 64}}},
                        "pes": {"laps": program("laps", laps), "b": FORWARD, "c": FORWARD},
                        "links": ["in -> laps.done -> out", "laps.x -> b -> laps",
                                  "laps.y -> c -> laps"]})
    assert stats["totals"]["sent"] == 64

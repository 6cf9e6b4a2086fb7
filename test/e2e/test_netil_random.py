"""Seeded random programs and packets: both engines must match an independent model."""

import os
import random

import pytest

import netil_generator as generator
from netil_model import Machine
from pcaps import Record, payloads, write_pcap
from support import netvm, run_config, write

PROGRAMS_PER_RUN = 25
SEEDS = range(int(os.environ.get("NETVM_TEST_SEEDS", 6)))


def random_packets(rng):
    lengths = [0, 1, 13, 41, 42, 43, 2047, 2048, 2049, 4200, *rng.choices(range(60, 130), k=30)]
    rng.shuffle(lengths)
    return [bytes(rng.choices([0, 0, 255, *rng.randbytes(5)], k=length)) for length in lengths]


def counter_name(pe, reason):
    return f"{pe}/{reason}" if isinstance(reason, str) else f"{pe}/{reason[0]}:{reason[1] + 2}"


@pytest.mark.parametrize("seed", SEEDS)
def test_engines_match_the_model(seed):
    rng = random.Random(seed)
    shared = bytearray(generator.SHARED_SIZE)
    config = {"ports": {}, "pes": {}, "links": []}
    machines = {}
    for index in range(PROGRAMS_PER_RUN):
        name, code = f"p{index}", generator.Generator(rng).program()
        machine = machines[name] = Machine(code, generator.DATA_SIZE, shared, generator.RODATA)
        packets = random_packets(rng)
        for packet in packets:
            machine.run(packet)
        # The times make the programs take turns at shared memory, as they did in the model.
        write_pcap(f"{name}.in", [Record(data, index * 10**9, len(data)) for data in packets])
        config["ports"][f"{name}_file"] = {"read": f"{name}.in", "write": f"{name}.out"}
        config["pes"][name] = {"program": write(f"{name}.netil", generator.source(code))}
        config["links"] += [f"{name}_file -> {name}.out -> {name}_file",
                            f"{name}.other -> {name}_file"]
    drops = {counter_name(name, reason): count
             for name, machine in machines.items() for reason, count in machine.drops.items()}
    assert sum(len(machine.sent) for machine in machines.values()) > 150 and len(drops) > 20
    for engine in ("interp", "jit"):
        stats = run_config(config, "--engine", engine)
        for name, machine in machines.items():
            assert payloads(f"{name}.out") == machine.sent, f"{name}.netil on {engine}"
        assert stats["drops"] == drops


def test_bytecode_and_disassembly_keep_a_program_whole():
    def emit(path, form):
        return netvm("compile", path, "--emit", form, "-o", "-").stdout.decode()

    def without_lines(ir):
        return [line.split(";")[0] for line in ir.splitlines()]

    for seed in range(12):
        write("a.netil", generator.source(generator.Generator(random.Random(seed)).program()))
        netvm("compile", "a.netil", "-o", "a.nvm")
        assert emit("a.nvm", "ir") == emit("a.netil", "ir")
        write("b.netil", emit("a.nvm", "netil"))
        assert without_lines(emit("b.netil", "ir")) == without_lines(emit("a.netil", "ir"))

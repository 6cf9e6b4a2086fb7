"""One set of programs gives the same output on every platform."""

import os
import random

import pytest

import traffic
import xdp_programs
from foreign import needs_aarch64, run_on_aarch64, side_by_side
from in_kernel import (as_members, compile_entry, needs_kernel, only_drops, run_as_netpes,
                       run_in_kernel)
from pcaps import payloads
from stacks import stacks
from support import CONFIGS, run_config, write

ROUNDS = range(int(os.environ.get("NETVM_RANDOM_ROUNDS", 1)))
FILTER = ("tcp[((tcp[12] & 0xf0) >> 2):4] = 0x47455420 or (vlan and udp portrange 50-5000) "
          "or ip6 protochain 17 or ip[2:2] / ip[8] = 1")
RULE = "tcp.dport == 80 or udp in ipv6 or ip%2.ttl < 3 or gre"


def random_cases(rng, netil, phonepl):
    return {
        **{f"netil{i}": ({"program": write(f"netil{i}.netil", xdp_programs.netil_source(rng))},
                         xdp_programs.netil_frames(rng), ["out", "other"]) for i in range(netil)},
        **{f"phonepl{i}": ({"program": write(f"phonepl{i}.phonepl",
                                             xdp_programs.phonepl_source(rng))},
                           xdp_programs.phonepl_frames(rng), ["out"]) for i in range(phonepl)}}


def shipped_cases():
    frames = traffic.mixed(120) + [stack.data for stack in stacks(80, 2)]
    frames += [frame[:14 + number % 50] for number, frame in enumerate(frames[::3])]
    entries = {name: {"program": str(CONFIGS / f"{name}.netil")}
               for name in ("forward", "hop", "ipv4", "macswap")}
    entries |= {"push": {"use": "vlan_push", "params": {"vlan": 7}}, "pop": {"use": "vlan_pop"},
                "tcpdump": {"filter": FILTER}}
    return {**{name: (entry, frames, ["out"]) for name, entry in entries.items()},
            "netpfl": ({"netpfl": RULE}, frames, ["out1"])}


def outcome(config, engine):
    drops = run_config(config, "--engine", engine)["drops"]
    return {name: payloads(f"{name}.out") for name in config["pes"]}, drops


def check_kernel(cases, sent, drops):
    for name, (entry, frames, _) in cases.items():
        from_kernel, counts = run_in_kernel(compile_entry(name, entry), frames)
        assert (from_kernel, only_drops(counts)) == (sent[name], as_members(drops, name)), name
    assert run_as_netpes(cases, "interp") == sent


@needs_kernel
@needs_aarch64
def test_the_interpreter_the_jit_the_kernel_and_aarch64_agree():
    cases = shipped_cases() | random_cases(random.Random(0), netil=3, phonepl=1)
    config = side_by_side(cases)
    sent, drops = outcome(config, "interp")
    assert sum(map(bool, sent.values())) >= len(cases) - 1 and len(drops) > 10
    assert outcome(config, "jit") == (sent, drops)
    assert run_on_aarch64(config) == (sent, drops)
    check_kernel(cases, sent, drops)
    assert run_as_netpes({"pop": cases["pop"]}, "jit") == {"pop": sent["pop"]}


@needs_kernel
@pytest.mark.parametrize("seed", ROUNDS)
def test_the_verifier_accepts_random_programs_and_the_kernel_agrees(seed):
    cases = random_cases(random.Random(f"xdp{seed}"), netil=10, phonepl=4)
    sent, drops = outcome(side_by_side(cases), "interp")
    assert sum(map(len, sent.values())) > 100 and len(drops) > 15
    check_kernel(cases, sent, drops)

"""Bookmarks and the loop for each input, in whole programs. test/unit has random ones."""

import random
import re
import struct

import pytest

from in_kernel import compile_entry, needs_kernel, run_as_netpes, run_in_kernel
from phonepl_rig import program
from support import netvm, on_both_engines, run_phonepl, write


def looking_up(declaration, store, value):
    """Writes a key's value into the packet. A few packets change how later ones are parsed."""
    return program(f"""u32 at = 14 + (p[14] & 3);
        if (p[at + 1] == 3) drop(odd);
        u32 key = (p[at + 2] * 5 + p[at + 3] * 3 + p[at + 4] + salt) % 7 * 40000;
        u32 value = 0;
        {value}
        if (p[30] == 0 && p[31] == 0) salt++;
        out.put(p.write(0, value));""", f"u32 salt; {declaration}",
                   " ".join(store.format(key * 40000, 100 + key) for key in range(7)))


MARKED_AT = {
    "prefetch": looking_up("u32[300000] values;", "values[{}] = {};", "value = values[key];"),
    "ask": looking_up("Table<u32, u32> values = new Table();", "values.put({}, {});",
                      "if (var known = values.find(key)) value = known;"),
}
FRAMES = [bytes(random.Random(seed).choices(range(4), k=60)) for seed in range(500)]


def expected():
    sent, salt = [], 0
    for frame in FRAMES:
        kind, first, second, third = frame[15 + frame[14]:][:4]
        if kind != 3:
            key = (first * 5 + second * 3 + third + salt) % 7
            salt += frame[30:32] == bytes(2)
            sent.append(struct.pack("!I", 100 + key) + frame[4:])
    return sent


def emitted(path, form):
    return netvm("compile", path, "--emit", form, "-o", "-").stdout.decode()


def marked_program(place):
    path = write(f"{place}.phonepl", MARKED_AT[place])
    assert re.search(rf": mark \d.*\n *\d+: {place}", emitted(path, "ir"))
    return path


@on_both_engines
@pytest.mark.parametrize("place", MARKED_AT)
def test_a_bookmark_changes_no_result(place, engine):
    marked_program(place)
    assert run_phonepl(MARKED_AT[place], FRAMES, engine)[0] == expected()


@pytest.mark.parametrize("place", MARKED_AT)
@pytest.mark.parametrize("host", ["netvm", pytest.param("kernel", marks=needs_kernel)])
def test_an_xdp_object_does_without_the_bookmarks(place, host):
    path = compile_entry(place, {"program": marked_program(place)})
    if host == "kernel":
        assert run_in_kernel(path, FRAMES)[0] == expected()
    else:
        assert run_as_netpes({place: (None, FRAMES, None)}, "interp")[place] == expected()


def eight_inputs(code):
    return write("p.netil", f"""segment .ports push_input a, b, c, d, e, f, g, h push_output out
        ends segment .push .locals 1 {code} ends""")


def test_cases_that_share_their_code_look_for_a_bookmark_in_one_place():
    cases = " ".join(f"{number}: parse" for number in range(4096))
    parse = " ".join(f"push {at} upload.8 locload 0 add locstore 0" for at in range(12))
    path = eight_inputs(f"switch 4096: {cases} ret parse: {parse} locload 0 mprefetch pkt.send out")
    assert emitted(path, "ir").count("if_marked") == 1


def test_a_large_switch_is_not_compiled_for_each_input():
    cases = " ".join(f"{number * 7919}: out{number % 2}" for number in range(200))
    shared = f"shared: push 0 spload.32 switch 200: {cases} ret out0: pkt.send out out1: pkt.drop x"
    alone = len(emitted(eight_inputs(f"pop {shared}"), "asm"))
    choice = " ".join(f"{port}: in{port}" for port in range(7))
    own = " ".join(f"in{port}: push {port} push 50 pstore.8 jump shared" for port in range(7))
    assert len(emitted(eight_inputs(f"switch 7: {choice} jump shared {own} {shared}"), "asm")) \
        < 2 * alone

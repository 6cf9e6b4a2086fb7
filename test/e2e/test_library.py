"""The examples, built as a user would: against an installed libnetvm, with pkg-config."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import traffic
from pcaps import write_pcap
from support import CONFIGS, NETVM, ROOT, run_program


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Installs under a folder of its own, and builds each example there."""
    root, build = tmp_path_factory.mktemp("installed"), Path(NETVM).parent
    subprocess.run(["meson", "install", "-C", build, "--no-rebuild", "--quiet", "--destdir", root],
                   check=True)
    [description] = root.rglob("netvm.pc")
    flags = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "netvm", "netvm-vi"], text=True,
        env={**os.environ, "PKG_CONFIG_PATH": description.parent, "PKG_CONFIG_SYSROOT_DIR": root})
    is_sanitized = b"libasan" in subprocess.check_output(["ldd", NETVM])
    for source in (ROOT / "examples").glob("*.c"):
        subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", source, *flags.split(),
                        f"-Wl,-rpath,{description.parent.parent}", "-o", root / source.stem,
                        *["-fsanitize=address,undefined"] * is_sanitized], check=True)
    return root


def test_a_netpe_in_c_between_injection_and_a_callback(installed):
    words = ["any", "", "data", "x" * 5000, *map(str, range(3000))]
    assert subprocess.check_output([installed / "shout", *words], text=True).split() == [
        word.upper() for word in words if word]


def test_the_library_exports_only_its_interface(installed):
    [library] = installed.rglob("libnetvm.so")
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    assert {name[:6].lower() for name in symbols.split()} == {"netvm_"}


def test_the_client_library_needs_only_libc(installed):
    [library] = installed.rglob("libnetvm-vi.so")
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    calls = """alloc close connect cq_create cq_destroy cq_fd create deregister destroy disconnect
        error free on_completion open poll post register status_name wait"""
    assert set(symbols.split()) == {"NETVM_1", *(f"netvm_vi_{c}@@NETVM_1" for c in calls.split())}
    needs = re.findall(r"NEEDED +(lib\w+)", subprocess.check_output(["objdump", "-p", library],
                                                                    text=True))
    assert set(needs) - {"libasan", "libubsan"} == {"libc"}


def test_the_installed_program_finds_its_compiler(installed, monkeypatch):
    monkeypatch.setattr("support.NETVM", next(installed.rglob("bin/netvm")))
    assert run_program((CONFIGS / "forward.netil").read_text(), [b"x"], "jit")[0] == [b"x"]


def test_an_application_pulls_the_sessions_that_tshark_sees(installed):
    """The two-NetPE application of the NetVM paper."""
    whole = [packet for packet in traffic.mixed(400) if packet[20:22] == b"\x40\x00"]
    # Only ACKs, so that no connection closes and begins anew.
    packets = [packet for packet in whole
               if packet[23] != 6 or packet[14 + 4 * (packet[14] & 15) + 13] & 0x17 == 0x10]
    with open(write_pcap("in.pcap", packets + packets[::2] + packets[::3])) as capture:
        printed = subprocess.check_output([installed / "sessions", CONFIGS / "sessions.json"],
                                          stdin=capture, text=True)
    fields = "ip.proto ip.src tcp.srcport udp.srcport ip.dst tcp.dstport udp.dstport frame.len"
    rows = subprocess.run(
        ["tshark", "-r", "in.pcap", "-Y", "eth.type#1 == 0x800 && ip.proto#1 in {6, 17}", "-E",
         "occurrence=f", "-d", "udp.port==4789,data", "-T", "fields",
         *[f"-e{name}" for name in fields.split()]], capture_output=True, text=True, check=True)
    counts, sizes = Counter(), Counter()
    for row in rows.stdout.splitlines():
        protocol, source, sport, destination, dport, size = row.split()
        session = f"{'tcp' if protocol == '6' else 'udp'} {source}:{sport} {destination}:{dport}"
        counts[session] += 1
        sizes[session] += int(size)
    assert len(counts) > 100
    assert sorted(printed.splitlines()) == sorted(
        f"{session} {counts[session]} packets {sizes[session]} bytes" for session in counts)


def test_an_example_reports_an_error_and_the_library_does_not_exit(installed):
    result = subprocess.run([installed / "sessions", "absent.json"], capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.startswith("absent.json: cannot read")

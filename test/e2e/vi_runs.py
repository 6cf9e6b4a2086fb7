"""The runs and programs that the tests of VIs share."""

import contextlib
import os
import subprocess
from pathlib import Path

from support import FORWARD, NETVM, Running, live_stats, wait_for
from vi import RECEIVE, SEND, Nic, join

SLEEPY = {"idle_sleep_us": 200}
ECHO = {"ports": {"app": {"socket": {}}}, "pes": {"echo": FORWARD},
        "links": ["app -> echo -> app"], "runtime": SLEEPY}
INTERPRETED = "--engine", "interp"
NOTHING_HELD = {"clients": 0, "vis": 0, "connected": 0, "registered_bytes": 0}


def client(*arguments):
    return subprocess.Popen([Path(NETVM).parent / "test" / "vi_client", *map(str, arguments)],
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def resources(run):
    process = Path(f"/proc/{run.process.pid}")
    return (process / "maps").read_text().count("/memfd:"), len(os.listdir(process / "fd"))


@contextlib.contextmanager
def unharmed(config, *arguments):
    """A bystander's connection outlasts the block, and then all resources come back."""
    with Running(config, *INTERPRETED, *arguments) as run:
        before = resources(run)
        with Nic() as nic:
            (a, b), memory = join(nic.vi(), nic.vi()), nic.region(4096)

            def check():
                assert a.post(RECEIVE, memory[8:]) and b.post(SEND, memory.put(os.urandom(8)))
                assert a.received.outcomes(1) == b.sent.outcomes(1) == [("ok", 8)]
                assert memory.bytes[8:] == bytes(memory.bytes[:8]).ljust(4088, b"\0")

            run.check = check
            yield run
            check()
        wait_for(lambda: NOTHING_HELD.items() <= live_stats()["vi"].items())
        wait_for(lambda: resources(run) == before)

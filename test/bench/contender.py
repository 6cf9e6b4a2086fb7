"""A forwarding process that stays up between its turns, stopped while another has the CPU."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator, Sequence

from measuring import NETVM, Json, WrongResult

# Where a peer also finds the working folder, under a name that is short and has no spaces.
HERE = "/run/bench"
START_SECONDS = 120
WARM_SECONDS = 0.05
# A turn's two counters are not read at one instant.
LOSS_TOLERANCE = 0.02
FEWEST_PACKETS = 50_000


class Contender:
    """Subclasses write their files into `folder`, then call start()."""

    process: "subprocess.Popen[bytes]"
    # Whether it acts as a router even where the work does not ask for that.
    routes_everything = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = Path(tempfile.mkdtemp(prefix="run-", dir="."))
        self.connection = socket.socket(socket.AF_UNIX)
        self.connection.settimeout(START_SECONDS)
        self.answers = self.connection.makefile("rb")

    def counters(self) -> tuple[int, int]:
        """Packets received and sent so far."""
        raise NotImplementedError

    def connected(self) -> None:
        """Finishes the set-up, if any is left."""

    def start(self, command: Sequence[object], **environment: str) -> None:
        with (self.folder / "log").open("w") as log:
            # A stopped process would otherwise outlive a benchmark that is killed.
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *map(str, command)], stdin=subprocess.DEVNULL,
                stdout=log, stderr=log, env={**os.environ, **environment})
        try:
            self.wait_for("start", lambda: any(not self.connection.connect_ex(str(path))
                                               for path in self.folder.glob("*.sock")))
            self.connected()
            self.wait_for("receive", lambda: self.counters()[0] > 0)
        except BaseException:
            self.__exit__()
            raise

    def start_alone(self, command: Sequence[object], **environment: str) -> None:
        """For a peer: it sees no network, no device, and none of the host's sockets."""
        script = ("for path in /run /dev/shm /sys/bus; do mount -t tmpfs none $path; done; "
                  f'mount --no-canonicalize --mkdir --bind . {HERE}; exec "$@"')
        # Root stays itself, because VPP locks its hugepages in memory.
        user = ["--map-root-user"] if os.geteuid() else []
        self.start(["unshare", *user, "--net", "--mount", "--ipc",
                    "sh", "-ec", script, "sh", *command], **environment)

    def failure(self, what: str) -> WrongResult:
        log = (self.folder / "log").read_text(errors="replace")
        return WrongResult(f"{self.name} {what}\n{log[-2000:]}".rstrip())

    def wait_for(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure(f"did not {what}")
            time.sleep(0.02)

    def ask(self, request: str, end: bytes = b"\n") -> str:
        answer = b""
        try:
            self.connection.sendall(request.encode())
            while not answer.endswith(end):
                byte = self.answers.read(1)
                if not byte:
                    raise EOFError
                answer += byte
        except (OSError, EOFError) as error:
            raise self.failure("did not answer") from error
        return answer.decode(errors="replace")

    def pause(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    @contextmanager
    def turn(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGCONT)
        yield
        self.pause()

    def warm_up(self, packets: int = 1 << 18) -> None:
        with self.turn():
            self.wait_for("go on receiving", lambda: self.counters()[0] >= packets)

    def mpps(self, seconds: float) -> float:
        """Takes a turn, in which nothing may be dropped."""
        with self.turn():
            time.sleep(WARM_SECONDS)
            first = (*self.counters(), time.monotonic())
            time.sleep(seconds)
            last = (*self.counters(), time.monotonic())
            # A busy machine may have given it no time. That makes a slow turn, not a wrong one.
            while last[0] - first[0] < FEWEST_PACKETS and last[2] - first[2] < START_SECONDS:
                time.sleep(seconds)
                last = (*self.counters(), time.monotonic())
        received, sent, elapsed = (after - before for before, after in zip(first, last))
        if not sent or abs(received - sent) > LOSS_TOLERANCE * received:
            raise self.failure(f"received {received} packets and sent {sent}")
        return sent / elapsed / 1e6

    def __enter__(self) -> "Contender":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.answers.close()
        self.connection.close()


class Netvm(Contender):
    def __init__(self, config: Json, eal: list[str], path: str = "config.json") -> None:
        super().__init__("netvm")
        Path(path).write_text(json.dumps(config))
        self.start([NETVM, "run", path, "--duration", 3600, "--", *eal],
                   NETVM_CONTROL_DIR=str(self.folder))

    def stats(self) -> Json:
        self.connection.sendall(b'{"command": "stats"}\n')
        answer = self.answers.readline()
        if not answer:
            raise self.failure("did not answer")
        result: Json = json.loads(answer)["result"]
        return result

    def counters(self) -> tuple[int, int]:
        totals = self.stats()["totals"]
        return totals["received"], totals["sent"]

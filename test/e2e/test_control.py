"""The control socket and its protocol."""

import contextlib
import os
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from control import Control, socket_path
from support import Running, live_stats, netvm, refusal, wait_for

IDLE = {"ports": {"in": {"generate": {"rate": 1000}}}, "links": ["in -> in"]}


def test_requests_and_their_answers():
    with Running(IDLE), Control() as control:
        assert stat.S_IMODE(socket_path().stat().st_mode) == 0o600
        assert stat.S_IMODE(socket_path().parent.stat().st_mode) == 0o700
        assert control.ask(command="stats")["result"]["ports"]["in"]["driver"] == "generator"
        assert control.ask(command="config", version=1) == {"result": IDLE}
        for request, message in [
            ({"command": "stast"}, "did you mean 'stats'"),
            ({}, "command: the key is missing"),
            ({"command": "stats", "version": 2}, "speaks version 1"),
            ({"command": "reload", "confg": "x"}, "did you mean 'config'"),
            ({"command": "reload", "set": [1]}, "set[0]: "),
            ({"command": "reload", "config": "\x1b[2J"}, "\\x1b[2J: cannot read"),
        ]:
            assert message in control.ask(**request)["error"]
        control.sendall(b'[]\r\n\xff\n{"command":\n{"command": "config"}')
        control.shutdown(socket.SHUT_WR)
        assert [list(control.answer()) for _ in range(4)] == [["error"]] * 3 + [["result"]]
        assert control.lines.read() == b""
    assert not list(Path("control").iterdir())


def test_slow_and_broken_clients_hold_up_nobody():
    with Running(IDLE), contextlib.ExitStack() as clients:
        deaf = clients.enter_context(Control())
        deaf.setblocking(False)
        with pytest.raises(BlockingIOError):
            while True:
                deaf.send(b'{"command": "stats"}\n' * 1000)
        for _ in range(40):
            clients.enter_context(Control()).sendall(b'{"command": "sta')
        with Control() as endless:
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                endless.sendall(b" " * (1 << 20) + b"x")
            assert "limit of 1048576" in endless.answer()["error"]
        with Control() as impatient:
            impatient.sendall(b'{"command": "reload"}\n')
        sent = live_stats()["totals"]["sent"]
        wait_for(lambda: live_stats()["totals"]["sent"] > sent)


def test_instances_side_by_side_and_after_a_crash():
    assert "is one running" in refusal("ctl", "stats")
    with Running(IDLE, "--name", "é b", name="one") as one, \
            Running(IDLE, "--name", "two", name="two") as two:
        assert "several instances fit" in refusal("ctl", "stats")
        assert f"'two' (pid {two.process.pid})" in refusal("ctl", "--name", "three", "stats")
        assert live_stats("--name", "é b")["name"] == live_stats("--name", one.process.pid)["name"]
        with contextlib.suppress(InterruptedError), Running(IDLE, "--name", "two") as twin:
            assert "several instances fit" in refusal("ctl", "--name", "two", "stats")
            twin.process.send_signal(signal.SIGKILL)
            twin.process.wait()
            raise InterruptedError
        assert live_stats("--name", "two")["name"] == "two"
    assert not list(Path("control").iterdir())


def test_a_folder_that_others_can_enter_is_not_used():
    Path("control").mkdir(mode=0o755)
    with Running(IDLE) as run:
        assert "closed to all others" in run.log.read_text()
        assert "closed to all others" in refusal("ctl", "stats")
        assert not list(Path("control").iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")
def test_another_user_is_turned_away_even_with_access_to_the_socket():
    with Running(IDLE):
        folder = os.open("control", os.O_RDONLY)
        os.chmod("control", 0o777)
        socket_path().chmod(0o777)
        ask = (f"import os, socket; os.fchdir({folder}); os.setuid(65534); "
               f"s = socket.socket(socket.AF_UNIX); s.connect('{socket_path().name}'); "
               "s.settimeout(60); print(s.recv(1))")
        assert subprocess.run(["/usr/bin/python3", "-c", ask], pass_fds=[folder],
                              capture_output=True).stdout == b"b''\n"
        os.close(folder)


def test_wrong_usage():
    assert "did you mean 'stats'" in netvm("ctl", "stat", status=2).stderr
    assert "goes before 'stats'" in netvm("ctl", "stats", "--name", "a", status=2).stderr
    assert "the command is missing" in netvm("ctl", status=2).stderr
    assert b"reload" in netvm("ctl", "--help").stdout

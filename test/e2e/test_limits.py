"""Input one past each documented limit is refused, with little memory and CPU time allowed."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from control import Control
from excesses import ELSEWHERE, LISTED
from support import NETVM, ROOT, TIMEOUT, Running
from xdp_excesses import OF_XDP

CAPS = ["prlimit", f"--as={512 << 20}", "--cpu=20"]
SHIFTS = {"": 0, "MiB": 20, "GiB": 30}

pytestmark = pytest.mark.skipif(
    Path(NETVM).exists() and b"libasan" in Path(NETVM).read_bytes()[:1 << 17],
    reason="AddressSanitizer cannot start under a cap on address space")


def page(name):
    return (ROOT / "docs" / name).read_text()


FIGURES = {(heading, what): int(number.replace(",", "")) << SHIFTS[unit]
           for heading, text in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", page("limits.md"), re.M)
           for what, number, unit in re.findall(r"^\| (.*) \| ([\d,]+) ?(\w*) \|$", text, re.M)}
UNLISTED = ELSEWHERE | OF_XDP
CASES = [
    *((heading, what, FIGURES[heading, what], make, words)
      for heading, rows in LISTED.items() for what, (make, words) in rows.items()),
    *((name, words, limit, make, words)
      for name, rows in UNLISTED.items() for limit, make, words in rows)]
ON_THE_SOCKET = {"Control requests", "control.md"}


def states(text, limit):
    forms = [str(limit), f"{limit:,}", f"{limit / 2**20:g} MiB", f"{limit / 2**30:g} GiB"]
    if limit.bit_count() == 1:
        forms.append(f"2^{limit.bit_length() - 1}")
    # Not as a line, a column or an index.
    return any(re.search(rf"(?<![\d:\[]){re.escape(form)}(?![\d:\]])", text) for form in forms)


def test_the_cases_and_the_pages_agree():
    assert FIGURES.keys() == {(heading, what) for heading in LISTED for what in LISTED[heading]}
    for name, rows in UNLISTED.items():
        assert [limit for limit, _, _ in rows if not states(page(name), limit)] == [], name


@pytest.mark.parametrize("limit, make, words", [
    pytest.param(*case, id=f"{place}: {what}")
    for place, what, *case in CASES if place not in ON_THE_SOCKET])
def test_input_past_a_limit_is_refused(limit, make, words):
    result = subprocess.run([*CAPS, *make(limit + 1)], capture_output=True, text=True,
                            timeout=TIMEOUT)
    for path in Path().iterdir():
        path.unlink()
    message = result.stderr.partition("\n")[0]
    assert result.returncode == 1 and words in message and states(message, limit), message


def test_requests_past_a_limit_are_refused():
    config = {"ports": {"a": {"generate": {"rate": 1}}}, "links": ["a -> a"],
              "runtime": {"idle_sleep_us": 1000}}
    with Running(config) as running:
        used = int(Path(f"/proc/{running.process.pid}/statm").read_text().split()[0]) * 4096
        subprocess.run(["prlimit", f"--pid={running.process.pid}", f"--as={used + (64 << 20)}"],
                       check=True)
        for _, _, limit, make, words in (case for case in CASES if case[0] in ON_THE_SOCKET):
            request = make(limit + 1)
            with Control() as control:
                control.sendall(
                    f"{request if isinstance(request, str) else json.dumps(request)}\n".encode())
                message = control.answer()["error"]
            assert words in message and states(message, limit), message

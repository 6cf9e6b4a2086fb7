"""Replays the inputs that once showed a fault, and one or more for each fuzz target."""

import json
import os
import subprocess
from pathlib import Path

from support import CONFIGS, NETVM, ROOT, TIMEOUT, write

REPLAY = Path(NETVM).parent / "test" / "fuzz_replay"
FUZZ = ROOT / "test" / "fuzz"


def replay(*paths):
    result = subprocess.run([REPLAY, *paths], capture_output=True, text=True, errors="replace",
                            env={**os.environ, "TMPDIR": os.getcwd()}, timeout=TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith(f"{len(paths)} cases passed\n")
    return result.stderr


def test_the_stored_cases_pass():
    replay(*sorted(FUZZ.glob("cases/*/*")))
    assert os.listdir() == []


def test_every_stock_function_is_fuzzed():
    fuzzed = {entry["use"] for entry in json.loads((FUZZ / "stock.json").read_text())}
    assert fuzzed == {path.stem for path in CONFIGS.glob("*.phonepl")}


def test_an_input_writes_no_file_outside_its_sandbox():
    Path("control").mkdir()
    requests = [{"command": "reload", "set": ["ports.sink=" + json.dumps({"write": path})]}
                for path in ["inside", "../outside", os.path.abspath("outside")]]
    log = replay(write("control/case", "\n".join(map(json.dumps, requests))))
    assert log.count("reloaded") == 1
    assert os.listdir() == ["control"]

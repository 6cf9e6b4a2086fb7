"""Runs the cmocka programs of the build, so that one report covers everything."""

import subprocess
from pathlib import Path

import pytest

from support import NETVM, ROOT, TIMEOUT


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("test/*/test_*.c")))
def test_unit_program(name):
    result = subprocess.run([Path(NETVM).parent / "test" / name], capture_output=True, text=True,
                            errors="replace", timeout=5 * TIMEOUT)
    assert result.returncode == 0 and "PASSED" in result.stderr, result.stdout + result.stderr

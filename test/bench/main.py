"""Measures netvm and a peer in turn on the same input, and checks both results."""

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
import sys
import tempfile
from pathlib import Path
from typing import Callable, Optional

from measuring import Row, WrongResult


def find_benchmarks() -> dict[str, Callable[[], Row]]:
    """Each module in this folder names its own in BENCHMARKS."""
    found: dict[str, Callable[[], Row]] = {}
    for module in pkgutil.iter_modules([os.path.dirname(__file__)]):
        if module.name != "main":
            found.update(getattr(importlib.import_module(module.name), "BENCHMARKS", {}))
    return found


BENCHMARKS = find_benchmarks()


def cell(value: Optional[float]) -> str:
    return f"{'-':>9}" if value is None else f"{value:9.2f}"


def describe(name: str, row: Row) -> str:
    verdict = "" if row.ratio is None else "met" if row.ratio >= row.target else "SHORT"
    return (f"{name:17}{cell(row.ours)}{cell(row.theirs)} {row.unit:5}{cell(row.ratio)}"
            f"{cell(row.target)} {verdict:6}{row.peer}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print a list of objects")
    parser.add_argument("--keep", metavar="FOLDER", type=Path,
                        help="work in this folder, and leave the configs and inputs there")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark '{name}'; the choices are {', '.join(BENCHMARKS)}")

    table = sys.stderr if arguments.json else sys.stdout
    print(f"{'name':17}{'ours':>9}{'theirs':>9} {'':5}{'ratio':>9}{'target':>9} {'':6}peer",
          file=table, flush=True)
    results = []
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        if arguments.keep:
            arguments.keep.mkdir(parents=True, exist_ok=True)
        os.chdir(arguments.keep or folder)
        os.environ["XDG_CACHE_HOME"] = folder
        for name in arguments.names or BENCHMARKS:
            try:
                row = BENCHMARKS[name]()
            except WrongResult as error:
                print(f"{name}: {error}", file=sys.stderr, flush=True)
                failed = True
                continue
            print(describe(name, row), file=table, flush=True)
            results.append({"name": name, **dataclasses.asdict(row)})
    if arguments.json:
        print(json.dumps(results, indent=2))
    sys.exit(failed)


if __name__ == "__main__":
    main()

"""Measures netvm and a peer in turn on the same input, and checks both results."""

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Callable, Optional

from measuring import OPTIONS, Json, Row, WrongResult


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


def figures(line: Json) -> str:
    return ", ".join(f"{key}: {value:.4g}" if isinstance(value, float) else f"{key}: {value}"
                     for key, value in line.items() if value is not None) or "-"


def describe(name: str, row: Row) -> str:
    verdict = ""
    if row.ratio is not None and row.target is not None:
        verdict = "met" if row.ratio >= row.target else "SHORT"
    return (f"{name:17}{cell(row.ours)}{cell(row.theirs)} {row.unit:5}{cell(row.ratio)}"
            f"{cell(row.target)} {verdict:6}{row.peer}" +
            "".join(f"\n    {label:38}{figures(line)}" for label, line in row.details.items()))


def program(text: str) -> Path:
    path = shutil.which(text)
    if not path:
        raise argparse.ArgumentTypeError(f"'{text}' is not a program")
    return Path(path).resolve()


def made_folder(text: str) -> Path:
    try:
        Path(text).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error.strerror}") from error
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print a list of objects")
    parser.add_argument("--vpp", metavar="PATH", type=program,
                        help="VPP's binary, for the -best rows")
    parser.add_argument("--fastclick", metavar="PATH", type=program,
                        help="FastClick's binary, for the -best rows")
    parser.add_argument("--plots", metavar="FOLDER", type=made_folder,
                        help="draw the growth- rows and latency there, as NAME.svg")
    parser.add_argument("--keep", metavar="FOLDER", type=made_folder,
                        help="work in this folder, and leave the configs and inputs there")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark '{name}'; the choices are {', '.join(BENCHMARKS)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    OPTIONS.vpp, OPTIONS.fastclick = arguments.vpp, arguments.fastclick
    OPTIONS.plots = arguments.plots
    table = sys.stderr if arguments.json else sys.stdout
    print(f"{'name':17}{'ours':>9}{'theirs':>9} {'':5}{'ratio':>9}{'target':>9} {'':6}peer",
          file=table, flush=True)
    results = []
    failed = False
    with tempfile.TemporaryDirectory() as folder:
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
            if not row.details:
                del results[-1]["details"]
    if arguments.json:
        print(json.dumps(results, indent=2))
    sys.exit(failed)


if __name__ == "__main__":
    main()

"""Rows that are curves: taking their points in turn, and drawing them."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Callable, Iterable

from contender import Contender
from measuring import OPTIONS, ROOT, Row, output_of

TURNS = 9
SECONDS = 0.12

Curve = dict[int, float]


def nanoseconds(points: Iterable[int], start: Callable[[int], Contender]) -> Curve:
    """All points stay up and take turns, so that the machine's drift does not bend the curve."""
    with ExitStack() as stack:
        runs = {}
        for point in points:
            runs[point] = stack.enter_context(start(point))
            runs[point].warm_up()
        turns = [{point: run.mpps(SECONDS) for point, run in runs.items()} for _ in range(TURNS)]
    # A shared machine has slow spells of seconds, so a point is its second fastest turn.
    return {point: 1000 / sorted(turn[point] for turn in turns)[-2] for point in runs}


def draw(name: str, title: str, x: str, y: str, curves: dict[str, Curve],
         logarithmic: bool = True) -> None:
    if OPTIONS.plots:
        Path("plot.json").write_text(json.dumps({
            "title": title, "x": x, "y": y, "logarithmic": logarithmic,
            "lines": {label: list(curve.items()) for label, curve in curves.items()}}))
        output_of(ROOT / "build/test/bench_plot", "plot.json", OPTIONS.plots / f"{name}.svg")


def growth(name: str, what: str, curves: dict[str, Curve], logarithmic: bool = True) -> Row:
    """The row itself sets the last point against the first, on the curve that fares worst."""
    draw(name, f"Cost against {what}", what, "nanoseconds a packet", curves, logarithmic)
    ends = {label: (curve[min(curve)], curve[max(curve)]) for label, curve in curves.items()}
    label = min(ends, key=lambda label: ends[label][0] / ends[label][1])
    first, last = ends[label]
    return Row(f"the fewest {what}: {label}", "ns", last, first, first / last, None,
               {label: {str(point): value for point, value in curve.items()}
                for label, curve in curves.items()})

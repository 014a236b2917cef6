"""Draws the speed-ups over compiling in the process, from the file that `cupj-bench --tsv` wrote.

python3 tests/bench/chart.py results.tsv speed.svg
"""

import argparse
import csv
import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

HEADLINES = {
    "hit-nvrtc": "Cache hit, small kernel",
    "own-nvrtc": "Cache hit, CUB headers checked on disk",
    "nvcc-hit": "nvcc on a CUB kernel, cache hit",
    "JAX-second": "JAX job, second process",
    "Triton-second": "Triton autotuning, second process",
    "CuPy-second": "CuPy job, second process",
    "CuPy-first": "CuPy job, first process",
    "known-threads": "New CUB kernels from all threads",
    "threads-fp16": "New fp16 kernels from all threads",
    "sweep-option": "40 values of a -D, from an empty cache",
    "known-cub": "New CUB kernel, known headers",
    "known-thrust": "New Thrust kernel, known headers",
    "known-fp16": "New fp16 kernel, known headers",
}

WIDTH, LEFT, RIGHT = 760, 290, 690
TOP, ROW_HEIGHT, BAR_HEIGHT, FOOT = 44, 30, 18, 52
# Mid-tones, since a page's theme need not be the one that the browser tells an image.
INK, BAR = "#768390", "#3a9a5b"


@dataclass(frozen=True)
class Bar:
    label: str
    speedup: float


@dataclass(frozen=True)
class Axis:
    """A logarithmic one, between two powers of ten."""

    first: int
    last: int

    def x(self, value: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log10(value) - self.first) / (self.last - self.first)


def read(path: Path) -> tuple[str, list[Bar]]:
    """Returns the line about the machine, and the bars with the longest first."""
    machine, *lines = path.read_text(encoding="utf-8").splitlines() or [""]
    bars = [
        Bar(HEADLINES[row["id"]], float(row["ratio"]))
        for row in csv.DictReader(lines, delimiter="\t")
        if row.get("id") in HEADLINES
    ]
    return machine.removeprefix("# "), sorted(bars, key=lambda bar: -bar.speedup)


def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def draw(machine: str, bars: list[Bar]) -> Iterator[str]:
    powers = [math.log10(bar.speedup) for bar in bars]
    axis = Axis(min(0, math.floor(min(powers))), max(1, math.ceil(max(powers))))
    bottom = TOP + ROW_HEIGHT * len(bars)
    title = "Speed-up over compiling without cupj (log scale)"

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{WIDTH}" '
        f'viewBox="0 0 {WIDTH} {bottom + FOOT}" fill="{INK}" font-size="13" '
        'font-family="system-ui, sans-serif">'
    )
    yield f"<title>{title}</title>"
    yield text(LEFT, 24, title, 'font-size="15" font-weight="600"')
    for power in range(axis.first, axis.last + 1):
        x = axis.x(10.0**power)
        yield f'<path d="M{x:.1f} {TOP}V{bottom}" stroke="{INK}" stroke-opacity="0.3"/>'
        yield text(x, bottom + 18, times(10.0**power), 'text-anchor="middle"')
    for index, bar in enumerate(bars):
        middle = TOP + ROW_HEIGHT * (index + 0.5)
        start, end = sorted((axis.x(1), axis.x(bar.speedup)))
        yield text(LEFT - 12, middle + 4.5, bar.label, 'text-anchor="end"')
        yield (
            f'<rect x="{start:.1f}" y="{middle - BAR_HEIGHT / 2}" width="{end - start:.1f}" '
            f'height="{BAR_HEIGHT}" rx="2" fill="{BAR}"/>'
        )
        yield text(end + 6, middle + 4.5, times(bar.speedup), 'font-weight="600"')
    yield text(WIDTH / 2, bottom + 42, machine, 'text-anchor="middle" font-size="11"')
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws cupj-bench's headline speed-ups.")
    parser.add_argument("tsv", type=Path)
    parser.add_argument("svg", type=Path)
    arguments = parser.parse_args()
    machine, bars = read(arguments.tsv)
    if not bars:
        parser.error(f"{arguments.tsv} has none of the rows {', '.join(HEADLINES)}")
    arguments.svg.write_text("\n".join(draw(machine, bars)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

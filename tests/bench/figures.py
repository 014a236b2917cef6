"""What the benchmarks that are written in Python share: a kernel, and ways to print figures."""

import statistics
from pathlib import Path

# Each NUMBER makes another kernel.
CUB = """
#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
extern "C" __global__ void sum(int *x) {
    __shared__ cub::BlockReduce<int, 128>::TempStorage room;
    *x = cub::BlockReduce<int, 128>(room).Sum(x[threadIdx.x] + NUMBER);
}
"""

# For each round, a time and its baseline.
Pairs = list[tuple[float, float]]


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if abs(seconds) >= 0.1 else 1 if abs(seconds) >= 0.01 else 2}f} ms"


def medians(pairs: Pairs) -> tuple[float, float]:
    times, baselines = zip(*pairs, strict=True)
    return statistics.median(times), statistics.median(baselines)


def speedup(pairs: Pairs) -> float:
    return statistics.median(baseline / time for time, baseline in pairs)


def spread(ratios: list[float], what: str = "") -> str:
    """Such as "1.02x the cost (1.01 to 1.05)"."""
    return f"{statistics.median(ratios):.3g}x{what} ({min(ratios):.3g} to {max(ratios):.3g})"


def cost_or_speed(pairs: Pairs) -> str:
    if speedup(pairs) > 1.5:
        return spread([baseline / time for time, baseline in pairs], " the speed")
    return spread([time / baseline for time, baseline in pairs], " the cost")


def add_rows(path: Path, ratios: dict[str, float]) -> None:
    """Adds speed-ups by their ids to a table that `cupj-bench --tsv` wrote, for the chart."""
    columns = path.read_text().splitlines()[1].split("\t")
    with path.open("a") as table:
        for identifier, ratio in ratios.items():
            row = {"id": identifier, "ratio": ratio}
            print(*(row.get(column, "") for column in columns), sep="\t", file=table)

"""What the benchmarks that are written in Python share: a kernel, and ways to print figures."""

import statistics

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

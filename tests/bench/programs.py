"""What nvcc and ptxas gain under `cupj-client run`, and what other programs pay. It needs no GPU.

    CUPJ_BUILD=TREE PYTHONPATH=tests python3 tests/bench/programs.py [--rounds N]

Each time is that of a whole process, from its start to its end, as a framework sees it.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

from figures import CUB, Pairs, cost_or_speed, medians, ms
from harness import processes, toolkits
from harness.daemon import Daemon
from harness.paths import CUPJ_CLIENT, TEST_PROGRAMS

SMALL = "__global__ void scale(float *x) { x[threadIdx.x] *= NUMBER; }\n"
HITS, STARTS = 9, 300

Environment = dict[str, str]
Command = Sequence[str | Path]
Rows = Iterator[tuple[str, float, float]]  # a title, a time and its baseline

numbers = itertools.count(2)


def seconds(command: Command, environment: Environment) -> float:
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(command[0], tuple(command), environment), 0)
    assert status == 0, command
    return time.perf_counter() - start


def typical(command: Command, environment: Environment, count: int = HITS) -> float:
    return statistics.median(seconds(command, environment) for _ in range(count))


def write_new(text: str) -> None:
    """ccache distrusts a file of this very second."""
    Path("kernel.cu").write_text(text.replace("NUMBER", str(next(numbers))))
    os.utime("kernel.cu", (time.time() - 60,) * 2)


class Bench:
    """Each method measures one round."""

    def __init__(self, daemon: Daemon) -> None:
        self.nvcc = toolkits.nvcc_program()
        self.plain = processes.clean_environment(CCACHE_DIR=Path("ccache").absolute())
        listing = [CUPJ_CLIENT, "--socket", daemon.socket, "run", "--", "env", "--null"]
        variables = subprocess.check_output(listing, env=self.plain, text=True).split("\0")[:-1]
        self.served = dict(variable.split("=", 1) for variable in variables)
        self.turns = itertools.cycle([1, -1])

    def miss(self, command: Command, output: str) -> tuple[float, float]:
        """The two take turns to go first."""
        order = next(self.turns)
        ours, plain = [seconds(command, one) for one in (self.served, self.plain)[::order]][::order]
        made = Path(output).read_bytes()
        Path(output).unlink()
        seconds(command, self.served)
        assert output.endswith(".o") or Path(output).read_bytes() == made  # objects hold a pid
        return ours, plain

    def cub(self) -> Rows:
        write_new(CUB)
        command: Command = [self.nvcc, "-arch=sm_90", "-c", "kernel.cu", "-o", "kernel.o"]
        ours, plain = self.miss(command, "kernel.o")
        yield "`nvcc -c`, CUB, miss", ours, plain
        yield "`nvcc -c`, CUB, hit", typical(command, self.served), plain
        yield "The same under ccache, miss", seconds(["ccache", *command], self.plain), plain
        yield "The same under ccache, hit", typical(["ccache", *command], self.plain), plain

    def small(self) -> Rows:
        write_new(SMALL)
        command: Command = [self.nvcc, "-arch=sm_90", "-cubin", "kernel.cu"]
        ours, plain = self.miss(command, "kernel.cubin")
        yield "`nvcc -cubin`, small kernel, miss", ours, plain
        yield "`nvcc -cubin`, small kernel, hit", typical(command, self.served), plain

    def ptxas(self) -> Rows:
        write_new(CUB)
        seconds([self.nvcc, "-arch=sm_90", "-ptx", "kernel.cu"], self.plain)
        command: Command = [
            self.nvcc.with_name("ptxas"),
            "-arch=sm_90",
            "kernel.ptx",
            "-o",
            "kernel.cubin",
        ]
        ours, plain = self.miss(command, "kernel.cubin")
        yield "`ptxas`, CUB's PTX, miss", ours, plain
        yield "`ptxas`, CUB's PTX, hit", typical(command, self.served), plain

    def start(self) -> Rows:
        empty = [TEST_PROGRAMS / "empty-program"]
        ours, plain = (typical(empty, one, STARTS) for one in (self.served, self.plain))
        yield "Starting any other program", ours, plain
        python = [sys.executable, "-c", "pass"]
        ours, plain = (typical(python, one, STARTS // 10) for one in (self.served, self.plain))
        yield "Starting Python", ours, plain
        opener = TEST_PROGRAMS / "opener"
        ours, plain = map(float, processes.output_of(opener, opener, env=self.served).split())
        yield "Opening and closing a file 1,000 times", 1000 * ours, 1000 * plain


def measure(rounds: int) -> dict[str, Pairs]:
    rows: dict[str, Pairs] = {}
    with tempfile.TemporaryDirectory() as folder, Daemon() as daemon:
        os.chdir(folder)
        bench = Bench(daemon)
        cases = bench.cub, bench.small, bench.ptxas, bench.start
        for case, _ in itertools.product(cases, range(rounds)):
            for title, ours, plain in case():
                rows.setdefault(title, []).append((ours, plain))
        counts = daemon.stats()["programs"]
        ccache = processes.output_of("ccache", "--print-stats", env=bench.plain)
    assert counts["nvcc"]["memory"] == 2 * rounds * (HITS + 1), counts
    assert f"\ndirect_cache_hit\t{rounds * HITS}\n" in ccache, ccache
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with redirect_stderr(StringIO()):  # the daemon's log
        rows = measure(arguments.rounds)
    print("| Case | Time | Plain | Ratio (min to max) |\n|---|---|---|---|")
    for title, pairs in rows.items():
        ours, plain = medians(pairs)
        print(f"| {title} | {ms(ours)} | {ms(plain)} | {cost_or_speed(pairs)} |")


if __name__ == "__main__":
    main()

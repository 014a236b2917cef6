"""What a process pays for bringing its own NVRTC to a daemon that lacks it. It needs no GPU.

    CUPJ_BUILD=TREE PYTHONPATH=tests python3 tests/bench/own_nvrtc.py LIBNVRTC...

Each time is that of one call to nvrtcCompileProgram, in a process under `cupj-client run`.
"""

import statistics
import sys
from collections import defaultdict
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

from figures import Pairs, medians, ms
from harness import processes
from harness.daemon import Daemon
from harness.paths import CUPJ_CLIENT

ROUNDS, PROCESSES, MISSES = 5, 5, 5

# Compiles a small kernel for each number that it is given, and prints the seconds.
PROGRAM = """
import ctypes, sys, time
nvrtc, program = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
options = (ctypes.c_char_p * 1)(b"-arch=sm_90")
for number in sys.argv[2:]:
    source = f"__global__ void k(float *x) {{ x[threadIdx.x] *= {number}; }}".encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"k.cu", 0, None, None)
    start = time.perf_counter()
    assert nvrtc.nvrtcCompileProgram(program, 1, options) == 0
    print(time.perf_counter() - start)
"""


def compile_seconds(library: Path, daemon: Daemon | None, *numbers: int) -> list[float]:
    command = [sys.executable, "-c", PROGRAM, library, *map(str, numbers)]
    if daemon:
        command = [CUPJ_CLIENT, "--socket", daemon.socket, "run", "--require", "--", *command]
    environment = processes.clean_environment(LD_LIBRARY_PATH=library.parent, CUDA_CACHE_DISABLE=1)
    return [float(line) for line in processes.output_of(*command, env=environment).split()]


def measure(library: Path) -> tuple[str, dict[str, Pairs]]:
    """Returns the library's version and size, and each row's times beside their baselines."""
    rows: dict[str, Pairs] = defaultdict(list)
    for _ in range(ROUNDS):
        with Daemon() as daemon:
            served = compile_seconds(library, daemon, *range(MISSES + 1))
            plain = compile_seconds(library, None, *range(MISSES + 1))
            rows["The first compile with a new wheel | in the process"] += [(served[0], plain[0])]
            rows["A later miss | in the process"] += zip(served[1:], plain[1:], strict=True)
            for _ in range(PROCESSES):
                first, second = compile_seconds(library, daemon, 0, 1)
                rows["A later process's first hit | its second"] += [(first, second)]
            stats = daemon.stats()
    assert (stats["user_toolkits"]["uploads"], stats["compiles"]) == (1, MISSES + 1)
    [brought] = stats["brought"]
    return f"{brought['version']}, {brought['bytes'] / 1e6:.0f} MB", rows


def figures(pairs: Pairs) -> str:
    ours, theirs = medians(pairs)
    extra = sorted(cost - baseline for cost, baseline in pairs)
    spread = f"{ms(statistics.median(extra))} ({ms(extra[0])} to {ms(extra[-1])})"
    return f"{ms(ours)} | {ms(theirs)} | {ours / theirs:.3g}x | {spread}"


def main() -> None:
    print("| NVRTC | Case | Against | cupj | Baseline | Ratio | Extra (min to max) |")
    print("|---|---|---|---|---|---|---|")
    for library in sys.argv[1:]:
        with redirect_stderr(StringIO()):  # the daemons' logs
            title, rows = measure(Path(library).resolve())
        for case, pairs in rows.items():
            print(f"| {title} | {case} | {figures(pairs)} |")


if __name__ == "__main__":
    main()

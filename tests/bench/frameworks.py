"""Unchanged frameworks under `cupj-client run`, against plain runs. It needs a GPU.

    frameworks.py BUILD-TREE [CASE...] [--rounds N] [--nvrtc LIBRARY]

Each process starts with the framework's cache and NVIDIA's empty. A time is the workload's own:
from its first call to its last, without imports. Every run must print the plain run's checksum.
A case whose framework is not installed is left out.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from figures import Pairs, medians, spread

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads"
CUPY, TORCH = WORKLOADS / "cupy_cold_start.py", WORKLOADS / "torch_special.py"
JAX, TRITON = WORKLOADS / "jax_train.py", WORKLOADS / "triton_tune.py"
INDUCTOR = WORKLOADS / "torch_compile.py"
DRIVER, LIBRARIES = WORKLOADS / "driver_jit.py", WORKLOADS / "library_jit.py"
WARP, NUMBA = WORKLOADS / "warp_kernels.py", WORKLOADS / "numba_kernels.py"
RANKS = 8
OWN_CACHES = (
    *("CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"),
    *("WARP_CACHE_PATH", "CUDA_CACHE_PATH"),
)

# The least speed-up that a row should show.
TARGETS = {
    "CuPy-first": 2.2,
    "CuPy-second": 30,
    "CuPy-warm": 4,
    "CuPy-other": 2.2,
    "CuPy-crowd": 6,
    "PyTorch-first": 0.91,
    "PyTorch-second": 30,
    **{f"{name}-first": 0.95 for name in ("JAX", "Triton", "torch.compile")},
    **{f"{name}-own": 0.83 for name in ("JAX", "Triton", "torch.compile")},
}

# Runs a workload, and reports the CPU time that its thread spends in CuPy's calls to NVRTC.
COUNTING = """
import runpy, sys, time
from cupy.cuda import compiler
spent, original = [], compiler._NVRTCProgram.compile
def counted(*arguments):
    start = time.thread_time()
    result = original(*arguments)
    spent.append(time.thread_time() - start)
    return result
compiler._NVRTCProgram.compile = counted
runpy.run_path(sys.argv[1])
print("compiling", sum(spent))
"""


@dataclass
class Node:
    """A user with empty caches, and no daemon yet."""

    client: Path
    folder: Path

    def environment(self) -> dict[str, str]:
        own = {name: str(self.folder) for name in ("XDG_RUNTIME_DIR", "XDG_CACHE_HOME")}
        empty = {name: tempfile.mkdtemp(dir=self.folder) for name in OWN_CACHES}
        socket = str(self.folder / "socket")
        return {
            **os.environ,
            **own,
            **empty,
            "USE_PYTORCH_KERNEL_CACHE": "0",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "CUPJ_SOCKET": socket,
        }

    def command(self, *words: str | Path) -> str:
        return subprocess.check_output([self.client, *words], env=self.environment(), text=True)

    def launch(self, *words: str | Path) -> subprocess.Popen[str]:
        return subprocess.Popen(words, env=self.environment(), stdout=subprocess.PIPE, text=True)

    def stats(self) -> Any:
        return json.loads(self.command("stats", "--json"))

    def under_cupj(self, *flags: str | Path) -> list[str | Path]:
        return [self.client, "run", *flags, "--", sys.executable]

    def daemon_cpu_seconds(self) -> float:
        """Of the daemon and all its processes, living or reaped."""
        with_socket = str(self.folder / "socket").encode()
        table = {}
        for process in Path("/proc").glob("[0-9]*"):
            try:
                fields = (process / "stat").read_text().rpartition(")")[2].split()
                is_daemon = with_socket in (process / "cmdline").read_bytes()
            except OSError:
                continue
            table[process.name] = fields[1], sum(map(int, fields[11:15])), is_daemon
        family = [pid for pid, (_, _, is_daemon) in table.items() if is_daemon]
        for member in family:
            family += [pid for pid, (parent, _, _) in table.items() if parent == member]
        return sum(table[pid][1] for pid in family) / os.sysconf("SC_CLK_TCK")


@contextmanager
def new_node(client: Path) -> Iterator[Node]:
    with tempfile.TemporaryDirectory() as folder:
        node = Node(client, Path(folder))
        node.command("start")
        try:
            yield node
        finally:
            node.command("stop")


class Bench:
    def __init__(self, client: Path) -> None:
        self.client = client
        self.checksums: dict[Path, str] = {}
        self.rows: dict[tuple[str, str], Pairs] = defaultdict(list)

    def figure(self, process: subprocess.Popen[str], workload: Path, name: str) -> float:
        said = dict(re.findall(r"(\w+) (\S+)", process.communicate()[0]))
        if said.get("checksum") != self.checksums.setdefault(workload, said["checksum"]):
            sys.exit(f"{workload.name} gave another checksum: {said}")
        return float(said[name])

    def seconds(self, node: Node, start: list[str | Path], workload: Path) -> float:
        return self.figure(node.launch(*start, workload), workload, "seconds")

    def one_process(self, name: str, workload: Path) -> None:
        with new_node(self.client) as node, new_node(self.client) as other:
            record = node.folder / "record"
            plain = self.seconds(node, [sys.executable], workload)
            first = self.seconds(node, node.under_cupj("--require", "--record", record), workload)
            second = self.seconds(node, node.under_cupj("--require"), workload)
            self.rows[f"{name}-first", f"{name}, first process"].append((first, plain))
            self.rows[f"{name}-second", f"{name}, second process"].append((second, plain))
            if workload == CUPY:
                start = time.perf_counter()
                other.command("warm", record)
                both = time.perf_counter() - start + self.seconds(other, other.under_cupj(), CUPY)
                self.rows["CuPy-warm", "warm, then CuPy"].append((both, plain))

    def against_own_cache(self, name: str, workload: Path) -> None:
        """JAX has no cache unless it is given one, which here keeps even the quickest compiles."""
        with new_node(self.client) as node:
            own: list[str | Path] = ["env", *(f"{n}={node.folder / n}" for n in OWN_CACHES)]
            plain = self.seconds(node, [*own, sys.executable], workload)
            if workload == JAX:
                own += [f"JAX_COMPILATION_CACHE_DIR={node.folder}/jax"]
                own += ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0"]
                self.seconds(node, [*own, sys.executable], workload)
            first = self.seconds(node, node.under_cupj(), workload)
            warm = self.seconds(node, [*own, sys.executable], workload)
            second = self.seconds(node, node.under_cupj(), workload)
        self.rows[f"{name}-first", f"{name}, first process"].append((first, plain))
        self.rows[f"{name}-second", f"{name}, second process"].append((second, plain))
        self.rows[f"{name}-own", "The same, against its own warm cache"].append((second, warm))

    def other_nvrtc(self, library: Path) -> None:
        """Its code may round otherwise, and so has a checksum of its own."""
        usual, self.checksums = self.checksums, {}
        with new_node(self.client) as node:
            plain = self.seconds(node, ["env", f"LD_PRELOAD={library}", sys.executable], CUPY)
            first = self.seconds(node, node.under_cupj("--require", "--nvrtc", library), CUPY)
        self.checksums = usual
        title = "CuPy, first process, with the other NVRTC"
        self.rows["CuPy-other", title].append((first, plain))

    def crowd(self) -> None:
        def compiling(node: Node, start: list[str | Path]) -> float:
            crowd = [node.launch(*start, "-c", COUNTING, CUPY) for _ in range(RANKS)]
            return sum(self.figure(process, CUPY, "compiling") for process in crowd)

        with new_node(self.client) as node:
            plain = compiling(node, [sys.executable])
            ours = compiling(node, node.under_cupj()) + node.daemon_cpu_seconds()
            stats = node.stats()
        title = f"{RANKS} CuPy processes, CPU time compiling"
        print(f"{title}: {stats['compiles']} compiles for {stats['requests']} requests\n")
        self.rows["CuPy-crowd", title].append((ours, plain))

    def ranks(self, name: str, workload: Path) -> None:
        """These times are those of whole processes."""

        def cpu_seconds() -> float:
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

        def cost(node: Node, start: list[str | Path]) -> tuple[float, float]:
            wall, cpu = time.perf_counter(), cpu_seconds()
            for process in [node.launch(*start, workload) for _ in range(RANKS)]:
                self.figure(process, workload, "seconds")
            return time.perf_counter() - wall, cpu_seconds() - cpu

        with new_node(self.client) as node:
            plain_wall, plain_cpu = cost(node, [sys.executable])
            wall, cpu = cost(node, node.under_cupj())
            cpu += node.daemon_cpu_seconds()
            kinds = node.stats()["programs"]
        del kinds["state"]
        title = f"{RANKS} cold ranks of {name}"
        for kind, counts in kinds.items():
            if asked := sum(counts.values()) - counts["not_kept"]:
                print(f"{title}, {kind}: {counts['miss']} compiles for {asked} requests\n")
        self.rows[f"{name}-wall", f"{title}, wall time"].append((wall, plain_wall))
        self.rows[f"{name}-cpu", f"{title}, CPU time"].append((cpu, plain_cpu))


# Each case with the module that it needs, whether it has rounds, and what it measures.
CASES: dict[str, tuple[str, bool, Callable[[Bench], None]]] = {
    "cupy": ("cupy", True, lambda bench: bench.one_process("CuPy", CUPY)),
    "torch": ("torch", True, lambda bench: bench.one_process("PyTorch", TORCH)),
    "jax": ("flax", True, lambda bench: bench.against_own_cache("JAX", JAX)),
    "triton": ("triton", True, lambda bench: bench.against_own_cache("Triton", TRITON)),
    "inductor": ("torch", True, lambda bench: bench.against_own_cache("torch.compile", INDUCTOR)),
    "driver": ("ctypes", True, lambda bench: bench.against_own_cache("The driver's JIT", DRIVER)),
    "libraries": (
        "torch",
        True,
        lambda bench: bench.against_own_cache("cuFFT and cuDNN", LIBRARIES),
    ),
    "warp": ("warp", True, lambda bench: bench.against_own_cache("Warp", WARP)),
    "numba": ("numba_cuda", True, lambda bench: bench.against_own_cache("numba-cuda", NUMBA)),
    "cupy-crowd": ("cupy", False, Bench.crowd),
    "jax-ranks": ("flax", False, lambda bench: bench.ranks("JAX", JAX)),
    "triton-ranks": ("triton", False, lambda bench: bench.ranks("Triton", TRITON)),
    "inductor-ranks": ("torch", False, lambda bench: bench.ranks("torch.compile", INDUCTOR)),
    "driver-ranks": ("ctypes", False, lambda bench: bench.ranks("the driver's JIT", DRIVER)),
    "libraries-ranks": ("torch", False, lambda bench: bench.ranks("cuFFT and cuDNN", LIBRARIES)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--nvrtc", type=Path, help="a second NVRTC for CuPy's first process")
    arguments = parser.parse_args()

    bench = Bench(arguments.build.resolve() / "bin/cupj-client")
    for name in arguments.cases:
        module, has_rounds, measure = CASES[name]
        if not find_spec(module):
            continue
        for _ in range(arguments.rounds if has_rounds else 1):
            measure(bench)
            if name == "cupy" and arguments.nvrtc:
                bench.other_nvrtc(arguments.nvrtc.resolve())

    print("| Case | cupj | Baseline | Ratio (min to max) | Target |\n|---|---|---|---|---|")
    for (identifier, title), pairs in bench.rows.items():
        ours, plain = medians(pairs)
        ratio = spread([baseline / cost for cost, baseline in pairs])
        target = f"at least {TARGETS[identifier]}x" if identifier in TARGETS else ""
        print(f"| {title} | {ours:.2f} s | {plain:.2f} s | {ratio} | {target} |")


if __name__ == "__main__":
    main()

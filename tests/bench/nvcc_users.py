"""What the real packages that start nvcc or ptxas gain, beside ccache. It needs no GPU.

    CUPJ_BUILD=TREE PYTHONPATH=tests python3 tests/bench/nvcc_users.py [CASE...]

Each process starts with an empty home folder, and so with an empty cache of its own. "Elsewhere"
is under another home folder, current folder and $PATH. The second table has jobs that compile
new kernels, each under cupj and then plainly.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from statistics import median

from harness import processes, toolkits
from harness.daemon import Daemon
from harness.paths import CUPJ_CLIENT, DEPS, REPOSITORY
from harness.programs import with_pinned_pid

CASES = {
    "deepgemm": "DeepGEMM",
    "tilelang": "TileLang",
    "cutile": "cuTile",
    "flashinfer page": "FlashInfer, `page`",
    "flashinfer silu": "FlashInfer, `silu_and_mul`",
    "flashinfer decode": "FlashInfer, `single_decode`",
    "flashinfer mxfp8": "FlashInfer, `mxfp8_quantization`",
    "extension": "A PyTorch extension",
}
NEW_KERNELS = {
    "new deepgemm": "DeepGEMM",
    "new tilelang": "TileLang",
    "new cub": "An object with CUB",
    "new prefill": "FlashInfer, `single_prefill`",
    "new unrelated": "Headers that do not recur",
}
SHAPES = 7
WITH_CXX = "flashinfer mxfp8", "extension"
PACKAGES = DEPS / "overlays/nvcc-users"

# Runs nvcc under cupj and then plainly, in the same place. nvcc's pid is in an object.
COMPARE = """#!{python}
import os, re, subprocess, sys, time
words = [{nvcc!r}, *sys.argv[1:]]
paths = [words[at + 1] for at, word in enumerate(words) if word in ("-o", "-MF")]
def outcome(**variables):
    start = time.perf_counter()
    run = subprocess.run(words, env=os.environ | variables, capture_output=True, check=True)
    if paths:
        print(time.perf_counter() - start, file=open({times!r}, "a"))
    files = [re.sub(rb"tmpxft_\\w{{17}}", b"", open(path, "rb").read()) for path in paths]
    return run.stdout, run.stderr, files
ours = outcome()
assert ours == outcome(LD_PRELOAD={pinned!r}), words
sys.stdout.buffer.write(ours[0])
"""


class Bench:
    def __init__(self, folder: Path, daemon: Daemon) -> None:
        self.folder, self.daemon, self.nvcc = folder, daemon, str(toolkits.nvcc_program())
        self.pinned = with_pinned_pid(folder)
        pinned = str(self.pinned["LD_PRELOAD"])
        self.times = folder / "times"
        compare = COMPARE.format(
            python=sys.executable, nvcc=self.nvcc, pinned=pinned, times=str(self.times)
        )
        self.compare = self.script("compare", compare)
        self.ccache = self.script("ccache", f'#!/bin/sh\nexec ccache {self.nvcc} "$@"\n')

    def script(self, folder: str, text: str) -> Path:
        path = self.folder / folder / "nvcc"
        path.parent.mkdir()
        path.write_text(text)
        path.chmod(0o755)
        return path

    def run(self, case: str, user: str, *, cupj: bool, **variables: object) -> float:
        home = self.folder / "home" / user
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(parents=True)
        usual = {
            "HOME": home,
            "XDG_CACHE_HOME": home / ".cache",
            "PATH": f"{home}/bin:/usr/bin:/bin",
            "PYTHONPATH": PACKAGES,
            "NVCC": self.nvcc,
            "CUDA_HOME": Path(self.nvcc).parents[1],
            "MAX_JOBS": 1,
            "TORCH_NO_COMPILER_WRAPPER": 1,
            "CCACHE_DIR": self.folder / "ccache" / str(cupj),
            "CCACHE_BASEDIR": home,
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
        }
        launcher = [CUPJ_CLIENT, "--socket", self.daemon.socket, "run", "--"] if cupj else []
        workload = DEPS / "frameworks/bin/python", REPOSITORY / "tests/workloads/nvcc_users.py"
        environment = processes.clean_environment(**usual | self.pinned | variables)
        command = [*launcher, *workload, *case.split()]
        run = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        return float(run.stdout.split()[-1])

    def series(self, case: str, *, cupj: bool, **variables: object) -> list[float]:
        """The first process, the second, and one elsewhere."""
        return [self.run(case, user, cupj=cupj, **variables) for user in ("ann", "ann", "robert")]

    def rows(self, case: str) -> None:
        self.run(case, "ann", cupj=False)  # reads the package and its compilers from the disk
        plain = self.run(case, "ann", cupj=False)
        cxx = {"FLASHINFER_CXX_LAUNCHER": "ccache", "TORCH_NO_COMPILER_WRAPPER": None}
        found = {"cupj": self.series(case, cupj=True)}
        self.run(case, "cathy", cupj=True, NVCC=self.compare)
        if case in WITH_CXX:
            self.daemon.call("clear")
            found["cupj, and ccache for C++"] = self.series(case, cupj=True, **cxx)
        if case != "cutile":  # which starts ptxas by itself
            found["ccache"] = self.series(case, cupj=False, NVCC=self.ccache, **cxx)
        for cache, times in found.items():
            speeds = " | ".join(f"{plain / time:.3g}x" for time in times)
            print(f"| {CASES[case]} | {plain:.1f} s | {cache} | {speeds} |", flush=True)

    def new_kernels(self, case: str) -> None:
        self.times.write_text("")
        self.run(case.replace("new", f"shapes {SHAPES}"), "ann", cupj=True, NVCC=self.compare)
        times = [float(word) for word in self.times.read_text().split()]
        assert len(times) == 2 * SHAPES
        first, second, *later = (
            plain / ours for ours, plain in zip(times[::2], times[1::2], strict=True)
        )
        speeds = " | ".join(f"{speed:.2f}x" for speed in (first, second, median(later)))
        print(f"| {NEW_KERNELS[case]} | {median(times[1::2]):.1f} s | {speeds} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES | NEW_KERNELS))
    cases = parser.parse_args().cases or CASES | NEW_KERNELS
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(StringIO()), Daemon() as daemon:
        bench = Bench(Path(folder), daemon)
        print("| Package | Plain | With | First process | Second | Second, elsewhere |")
        print("|---|---|---|---|---|---|")
        for case in cases:
            if case not in NEW_KERNELS:
                bench.rows(case)
        print("\n| New kernels of | Plain | First | Second | From the third on |")
        print("|---|---|---|---|---|")
        for case in cases:
            if case in NEW_KERNELS:
                daemon.call("clear")
                bench.new_kernels(case)


if __name__ == "__main__":
    main()

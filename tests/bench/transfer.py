"""The memory that exporting and importing take, for a job and for ten times its results.

    CUPJ_BUILD=TREE PYTHONPATH=tests python3 tests/bench/transfer.py

Each command has a new daemon with a cache on disk, so that the daemon's peak is that command's.
"""

import re
import tempfile
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

from harness.cli import Cli
from harness.daemon import Daemon
from harness.frameworks import four_compilers

COUNTS = 3, 30


def peaks(folder: Path, cache: str, *words: object) -> str:
    with (
        Daemon("--cache-dir", folder / cache) as daemon,
        Cli(folder, daemon.socket, wrapper=("time", "--format=%M")) as cli,
    ):
        client_kib = int(cli.run(*words).stderr.split()[-1])
        [daemon_kib] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())
    return f"{client_kib / 1024:.0f} and {int(daemon_kib) / 1024:.0f} MiB"


def row(count: int) -> str:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Daemon("--cache-dir", folder / "made") as daemon, Cli(folder, daemon.socket) as cli:
            cli.run("run", "--", *four_compilers(count))
        exporting = peaks(folder, "made", "export", "results")
        importing = peaks(folder, "imported", "import", "results")
        size = (folder / "results").stat().st_size
    return f"| {count} | {size / 2**20:.0f} MiB | {exporting} | {importing} |"


def main() -> None:
    with redirect_stderr(StringIO()):
        rows = [row(count) for count in COUNTS]
    print("\n| Kernels of each | The file | `export`: client and daemon | `import` |")
    print("|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()

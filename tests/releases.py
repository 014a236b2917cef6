"""Prints the tables of `./dev releases`: releases.py REPORTS RELEASE...

REPORTS is a folder with pytest's JUnit report for each release, such as 12.4.xml or jax-0.11.xml.
"""

import contextlib
import io
import sys
from pathlib import Path
from xml.etree import ElementTree

from harness import toolkits
from harness.daemon import Daemon
from harness.sources import CALLEE, CALLER, CUB_REDUCTION, SIMPLE, kernel

# A column, and a build that succeeds if the release has what it names.
BUILDS = {
    "LTO": ([CALLER, CALLEE], {"jit": {"lto": True}}),
    "Relocatable links": ([CALLER, CALLEE], {"emit": "relocatable"}),
    "`cuda/std`": ([kernel("", before="#include <cuda/std/limits>")], {}),
    "CUB": ([CUB_REDUCTION], {}),
    "`sm_100`": ([SIMPLE], {"arch": "sm_100"}),
}
# A column, and the member of a toolkit in `ping` that tells.
PARTS = {"Precompiled headers": "pch", "nvFatbin": "fatbin", "Device runtime": "cudadevrt"}


def counts(report):
    if not report.exists():
        return ["not run"] * 3
    totals = ElementTree.parse(report).find("testsuite").attrib
    skipped, failed = int(totals["skipped"]), int(totals["failures"]) + int(totals["errors"])
    return [int(totals["tests"]) - skipped - failed, skipped, failed]


def row(reports, release):
    with (
        contextlib.redirect_stderr(io.StringIO()),  # the daemon's log
        Daemon(toolkits=[toolkits.release(release)]) as daemon,
    ):
        [toolkit] = daemon.call("ping", wait=True)["toolkits"]
        has = [toolkit.get(member) for member in PARTS.values()]
        has += [daemon.attempt(*inputs, **fields)["ok"] for inputs, fields in BUILDS.values()]
    figures = counts(reports / f"{release}.xml")
    return [
        release,
        toolkit.get("version", "broken"),
        *figures,
        *("yes" if x else "no" for x in has),
    ]


def print_table(titles, rows):
    if rows:
        for cells in titles, ["---"] * len(titles), *rows:
            print("|", " | ".join(map(str, cells)), "|")
        print()


def main(reports, *releases):
    figures = ["Passed", "Skipped", "Failed"]
    frameworks = [each for each in releases if "-" in each]
    cuda = [row(Path(reports), each) for each in releases if each not in frameworks]
    print_table(["CUDA", "NVRTC", *figures, *PARTS, *BUILDS], cuda)
    rows = [[each, *counts(Path(reports, f"{each}.xml"))] for each in frameworks]
    print_table(["Release", *figures], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])

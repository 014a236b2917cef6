"""Runs libFuzzer targets one after another, and prints a line for each. ./dev fuzz calls this."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz import seeds

HERE = Path(__file__).resolve().parent
TARGETS = sorted(source.stem for source in HERE.glob("*.c"))
WORDY_SOURCES = ("proto/*.c", "daemon/build/*.c", "daemon/image/*.c", "daemon/server/decode.c")


def dictionary():
    """The words in the parsers' own tables, so that a new field or option is fuzzed unasked."""
    words = {r'"\\u0000"', r'"\\ud83d\\ude00"', '"true"', '"null"', '"/*"', '"*/"'}
    for pattern in WORDY_SOURCES:
        for source in HERE.parents[1].glob(pattern):
            words.update(re.findall(r'"[\w.=-]{2,40}"', source.read_text()))
    return "\n".join(sorted(words))


def write_corpus(folder, inputs):
    folder.mkdir()
    for number, data in enumerate(inputs):
        (folder / str(number)).write_bytes(data)


def fuzz(tree, target, arguments):
    """Whether the target ran to its end with no finding."""
    log = tree / f"{target}.log"
    command = [tree / f"tests/fuzz-{target}", f"-artifact_prefix={tree}/{target}-", *arguments]
    with log.open("wb") as output:
        clean = subprocess.run(command, stderr=output).returncode == 0
    text = log.read_text(errors="replace")
    progress = re.findall(r"^#(\d+)\s.* cov: (\d+)", text, re.MULTILINE)
    runs, edges = map(int, progress[-1]) if progress else (0, 0)
    verdict = "no findings" if clean else f"A FINDING: see {log}"
    print(f"{target:<8} {runs:>11,} runs {edges:>6,} edges   {verdict}", flush=True)
    if not clean:
        print(text[-5000:], file=sys.stderr)
    return clean


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz")
    parser.add_argument("tree", type=Path, help="a build tree with CUPJ_FUZZ on")
    parser.add_argument("seconds", type=int, nargs="?", default=600)
    parser.add_argument("targets", nargs="*", default=TARGETS)
    options = parser.parse_args()
    if not set(options.targets) <= set(TARGETS):
        parser.error(f"the targets are {', '.join(TARGETS)}")

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        corpora = seeds.make(scratch)
        (scratch / "words").write_text(dictionary())
        flags = [f"-max_total_time={options.seconds}", "-timeout=10", f"-dict={scratch}/words"]
        flags += os.environ.get("CUPJ_FUZZ_FLAGS", "").split()
        clean = True
        for target in dict.fromkeys(options.targets):
            write_corpus(scratch / target, corpora.get(target, []))
            clean &= fuzz(options.tree, target, [*flags, scratch / target])
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())

"""Under `run`, nvcc and ptxas give what they give plainly: status, output and every file.

$CUPJ_CASES says how many runs each program gets (rounded up to whole walks), and $CUPJ_SEED chooses
them."""

import os
import re
from pathlib import Path

import pytest

from differential.walks import Walk
from harness import processes, toolkits
from harness.paths import CUPJ_CLIENT, SANITIZED, TEST_PROGRAMS
from harness.programs import FINISHED, HIT, MISS, QUICK, Job, with_pinned_pid
from harness.sources import EMPTY_PTX, storing

pytestmark = [
    pytest.mark.same_on_every_release,
    pytest.mark.skipif(
        SANITIZED and "CUPJ_TEST_ONCE" in os.environ, reason="run on the plain build"
    ),
]

STEPS = 25
WALKS = -(-int(os.environ.get("CUPJ_CASES", 50)) // STEPS)
SEED = os.environ.get("CUPJ_SEED", "1")

# All that differs between two plain runs: a process id, a random name of gcc's, and a time.
VARYING = re.compile(rb"(?<=tmpxft_)[0-9a-f]{8}|(?<=/cc)\w{6}(?=\.s)|(?<=Compile time = )\S+")


TAG = re.compile(VARYING.pattern + rb"|[0-9a-f]{8}(?=_4321)")


def outcome(runner, job, *command, varying=VARYING):
    """The route, and all that the run shows or leaves. What it made is removed."""
    root = job.folder.parent
    before = set(root.rglob("*"))
    run = runner(*command)
    shown = {"stdout": run.stdout.encode(), "stderr": run.stderr.encode()}
    for path in sorted(set(root.rglob("*")) - before):
        shown[VARYING.sub(b"", bytes(path))] = path.read_bytes()
        path.unlink()
    return run.route, (run.status, {key: varying.sub(b"", text) for key, text in shown.items()})


@pytest.mark.parametrize("number", range(WALKS))
@pytest.mark.parametrize("program", ["nvcc", "ptxas"])
def test_each_run_gives_what_a_plain_run_gives(daemon, tmp_path, program, number):
    path = (toolkits.other_nvcc() if number % 2 else toolkits.nvcc_program()).with_name(program)
    codes = processes.output_of(path.with_name("nvcc"), "--list-gpu-code").split()
    newest = "sm_100" if "sm_100" in codes else "sm_90"  # it has a second line table
    seed, movable = f"{SEED} {program} {number}", number % 4 in (1, 2)
    walk, routes = Walk(seed, tmp_path / "root", program, newest, movable), []
    pinned = with_pinned_pid(tmp_path)
    for _ in range(STEPS):
        walk.step()
        job = Job(daemon.socket, walk.folder)
        job.variables |= walk.variables | pinned
        command, varying = (path, *walk.arguments), TAG if walk.keeps_tag else VARYING
        route, ours = outcome(job.run, job, *command, varying=varying)
        # Under -g, a process id also decides the order of an object's strings.
        for _ in range(40 if "-g" in walk.arguments and program == "nvcc" else 1):
            if (plain := outcome(job.run_plainly, job, *command, varying=varying)[1]) == ours:
                break
        assert ours == plain, f"{route}: {walk.arguments}, {walk.state}"
        routes.append(route)
        if plain[0] != 0 and routes[-3:] == [route] * 3:
            walk.leave()
    hits, finished, misses = (routes.count(route) for route in (HIT, FINISHED, MISS))
    print(f"{program}: {hits} hits, {finished} finished, {misses} misses of {STEPS}")
    assert HIT in routes or MISS not in routes or number >= 2  # of many walks, a few never return


FAILING = {
    "ptxas": ("k.ptx", EMPTY_PTX + ".visible .entry k() { ret; }\n", ["-arch=sm_90", "-g"]),
    "nvcc -fatbin": ("k.cu", storing(1), ["-fatbin", *QUICK[1:], "-MD", "-MF", "deps"]),
}
if "CUPJ_CASES" in os.environ:  # it makes hundreds of writes
    FAILING["nvcc -c"] = "k.cu", storing(1), ["-c", "-arch=sm_90"]


@pytest.mark.parametrize("name", FAILING)
def test_whichever_write_fails_nothing_wrong_is_kept_or_served(start_daemon, tmp_path, name):
    source, text, options = FAILING[name]
    daemon = start_daemon()
    job = Job(daemon.socket, tmp_path / "work")
    job.variables["TMPDIR"] = job.write("../scratch/.keep", "").parent.resolve()
    job.write(source, text)
    program = toolkits.nvcc_program().with_name(name.split()[0])
    command, counter = [program, *options, source, "-o", "out"], Path(tmp_path, "writes")
    counter.touch()

    def failing(number, *launcher):
        words = TEST_PROGRAMS / "fail_write", tmp_path, number, *launcher, *command
        return outcome(job.run_plainly, job, *words)

    under_run = CUPJ_CLIENT, "run", "--"
    _, whole = failing(0)
    count = int(counter.read_text())
    assert whole[0] == 0 and count > 0
    for number in range(1, count + 1):
        route, _ = failing(number, *under_run)
        if int(counter.read_text()) < number:  # a longer pid can make one write more
            daemon.call("clear")
        else:
            assert "not kept" in route, number
    assert outcome(job.run, job, *command) == (MISS, whole)

    # A hit makes writes of its own.
    assert failing(0, *under_run) == (HIT, whole)
    for number in range(1, int(counter.read_text()) + 1):
        assert failing(number, *under_run)[1] == whole, number

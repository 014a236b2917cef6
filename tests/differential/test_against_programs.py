"""Under `run`, nvcc and ptxas give what they give plainly: status, output and every file.

$CUPJ_CASES says how many runs each program gets (rounded up to whole walks), and $CUPJ_RANDOM
chooses them."""

import os
import re
from pathlib import Path

import pytest

from differential.walks import HeldWalk, Walk
from harness import processes, toolkits
from harness.paths import CUPJ_CLIENT, SANITIZED, TEST_PROGRAMS
from harness.programs import FINISHED, HIT, MISS, QUICK, Job, LongJob, with_pinned_pid
from harness.sources import EMPTY_PTX, storing

pytestmark = [
    pytest.mark.same_on_every_release,
    pytest.mark.skipif(
        SANITIZED and "CUPJ_TEST_ONCE" in os.environ, reason="run on the plain build"
    ),
]

STEPS = 25
WALKS = -(-int(os.environ.get("CUPJ_CASES", 50)) // STEPS)
SEED = os.environ.get("CUPJ_RANDOM", "1")

# All that differs between two plain runs: a process id, a random name of gcc's, and a time.
VARYING = re.compile(rb"(?<=tmpxft_)[0-9a-f]{8}|(?<=/cc)\w{6}(?=\.s)|(?<=Compile time = )\S+")


TAG = re.compile(VARYING.pattern + rb"|[0-9a-f]{8}(?=_4321)")


def outcome(runner, job, *command, varying=VARYING):
    """The run, and all that it shows or leaves. What it made is removed."""
    root = job.folder.parent
    before = set(root.rglob("*"))
    run = runner(*command)
    shown = {"stdout": run.stdout.encode(), "stderr": run.stderr.encode()}
    for path in sorted(set(root.rglob("*")) - before):
        shown[VARYING.sub(b"", bytes(path))] = path.read_bytes()
        path.unlink()
    return run, (run.status, {key: varying.sub(b"", text) for key, text in shown.items()})


def compared_runs(walk, job, path, scratch):
    variables = job.variables | with_pinned_pid(scratch)
    runs = []
    for _ in range(STEPS):
        walk.step()
        job.folder, job.variables = walk.folder, variables | walk.variables
        command, varying = (path, *walk.arguments), TAG if walk.keeps_tag else VARYING
        run, ours = outcome(job.run, job, *command, varying=varying)
        for tries in range(40 if walk.program == "nvcc" and {"-g", "-G"} & {*command} else 1):
            # Under -g, a process id also decides the order of an object's strings. Under -G, the
            # length of $TMPDIR moves cicc's heap, which decides the order of variables.
            job.variables["TMPDIR"] += "/." * 4 * (tries > 0 and "-G" in command)
            if (plain := outcome(job.run_plainly, job, *command, varying=varying)[1]) == ours:
                break
        assert ours == plain, f"{run}: {walk.arguments}, {walk.state}"
        runs.append(run)
        if len(runs) >= 3 and all(each.status != 0 for each in runs[-3:]):
            walk.leave()
    return runs


def nvcc_of(number):
    """Also an architecture with a second line table, if it has one."""
    nvcc = toolkits.other_nvcc() if number % 2 else toolkits.nvcc_program()
    return nvcc, "sm_100" if "sm_100" in processes.output_of(nvcc, "--list-gpu-code") else "sm_90"


@pytest.mark.parametrize("number", range(WALKS))
@pytest.mark.parametrize("program", ["nvcc", "ptxas"])
def test_each_run_gives_what_a_plain_run_gives(job, tmp_path, program, number):
    nvcc, newest = nvcc_of(number)
    seed, movable = f"{SEED} {program} {number}", number % 4 in (1, 2)
    walk = Walk(seed, tmp_path / "root", program, newest, movable)
    routes = [run.route for run in compared_runs(walk, job, nvcc.with_name(program), tmp_path)]
    hits, finished, misses = (routes.count(route) for route in (HIT, FINISHED, MISS))
    print(f"{program}: {hits} hits, {finished} finished, {misses} misses of {STEPS}")
    assert HIT in routes or MISS not in routes or number >= 2  # of many walks, a few never return


@pytest.mark.parametrize("number", range(WALKS))
def test_so_does_each_run_of_a_job_whose_programs_are_held(daemon, tmp_path, number):
    nvcc, newest = nvcc_of(number)
    walk = HeldWalk(f"{SEED} held {number}", tmp_path / "root", newest)
    with LongJob(daemon.socket, tmp_path) as job:
        runs = compared_runs(walk, job, nvcc, tmp_path)
    held = [run.skipped for run in runs if run.skipped is not None]
    failures = {run.not_held for run in runs} - {None}
    print(
        f"held: {len(held)} of {STEPS} ran so, and {sum(map(bool, held))} skipped",
        *failures,
        sep="\n  ",
    )
    assert any(held) or number >= 2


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
        run, _ = failing(number, *under_run)
        if int(counter.read_text()) < number:  # a longer pid can make one write more
            daemon.call("clear")
        else:
            assert "not kept" in run.route, number
    run, shown = outcome(job.run, job, *command)
    assert (run.route, shown) == (MISS, whole)

    # A hit makes writes of its own.
    run, shown = failing(0, *under_run)
    assert (run.route, shown) == (HIT, whole)
    for number in range(1, int(counter.read_text()) + 1):
        assert failing(number, *under_run)[1] == whole, number

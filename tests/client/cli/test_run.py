"""cupj-client run, and recording a job to warm another node."""

import json
import platform
import re
import signal
import sys

import pytest

from harness import preload, toolkits
from harness.cli import Cli
from harness.paths import CUPJ_CLIENT, TOOLKIT, release_of
from harness.preload import NVRTC, caller, compiling, real_answers

K = 'extern "C" __global__ void k(int *p) { *p = N; }\n'
JOB = [compiling('#include "n.h"\n' + K, f"-DM={number}") for number in range(3)]


@pytest.fixture
def make_cli(tmp_path):
    (tmp_path / "n.h").write_text("#define N M\n")

    def make(daemon=None):
        cli = Cli(tmp_path, socket=daemon and daemon.socket)
        cli.variables.update(
            preload.sanitizer_variables(), CUPJ_DEBUG=1, LD_LIBRARY_PATH=NVRTC.parent
        )
        return cli

    return make


def run_job(cli, programs, *flags, library=None):
    done = cli.run("run", *flags, "--", *caller(programs, library))
    return json.loads(done.stdout), preload.routes(done.stderr), done.stderr


def test_skipped_kinds_compile_in_the_job_and_a_wrong_one_is_named(make_cli, daemon):
    with make_cli(daemon) as cli:
        routes = run_job(cli, JOB[:1], "--require", "--skip", "jax,nvrtc")[1]
        assert routes == ["in this process (nvrtc is skipped)"]
        assert (
            "cannot skip 'nvrt'" in cli.run("run", "--skip", "nvrt", "--", "true", status=2).stderr
        )
        cli.variables["CUPJ_SKIP"] = "nvcc"
        cli.write("k.cu", K.replace("N", "1"))
        said = cli.run("run", "--", toolkits.nvcc_program(), "-cubin", "k.cu").stderr
        assert re.findall(r"cupj\[\d+\]: (\w+) ", said) == ["ptxas"]


def test_run_starts_a_daemon_and_a_second_process_finds_the_results(make_cli, tmp_path):
    with make_cli() as cli:
        first, second = run_job(cli, JOB), run_job(cli, JOB, "--require")
    assert first[0] == second[0] == real_answers(JOB, cwd=tmp_path)
    assert first[1] + second[1] == ["by the daemon (miss)"] * 3 + ["by the daemon (memory)"] * 3


@pytest.fixture
def other_nvrtc():
    return toolkits.nvrtc_of(toolkits.release("12.1" if release_of(TOOLKIT) > (12, 1) else "12.9"))


@pytest.mark.parametrize("user_toolkits", ["on", "off"])
def test_an_nvrtc_that_the_daemon_lacks_is_brought_to_it_or_served_by_a_private_one(
    make_cli, start_daemon, other_nvrtc, tmp_path, user_toolkits
):
    private = user_toolkits == "off"
    daemon = start_daemon("--user-toolkits", user_toolkits)
    with make_cli(daemon) as cli:
        got, routes, said = run_job(cli, JOB, "--record", "job", library=other_nvrtc)
        assert got == real_answers(JOB, other_nvrtc, cwd=tmp_path)
        assert routes == ["by the daemon (miss)"] * 3
        assert ("--user-toolkits off; a private daemon is used" in said) == private
        assert bool(cli.private_sockets()) == private
    daemon.restart()
    with make_cli(daemon) as cli:
        assert "3 built, 0 already there" in cli.run("warm", "job").stderr
        assert run_job(cli, JOB, library=other_nvrtc)[1] == ["by the daemon (memory)"] * 3
    assert daemon.stats()["compiles"] == (0 if private else 3)


@pytest.mark.parametrize("slow_to_start", [False, True])
def test_a_daemon_that_was_restarted_is_given_the_nvrtc_again(
    make_cli, other_nvrtc, tmp_path, slow_to_start
):
    script = """import ctypes, os, sys
nvrtc = ctypes.CDLL(sys.argv[1])
def build():
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), b"__device__ int x;", b"k.cu", 0, None, None)
    assert nvrtc.nvrtcCompileProgram(program, 0, None) == 0
build()
os.environ["CUPJD_FLAGS"] = "--toolkit " + sys.argv[2]
assert os.system('"$CUPJ_CLIENT" stop && "$CUPJ_CLIENT" start') == 0
build()"""
    toolkit = toolkits.slow_to_fail(tmp_path) if slow_to_start else TOOLKIT
    with make_cli() as cli:
        done = cli.run("run", "--require", "--", sys.executable, "-c", script, other_nvrtc, toolkit)
    assert preload.routes(done.stderr) == ["by the daemon (miss)", "by the daemon (disk)"]


def test_a_daemon_that_is_not_private_loads_no_library_of_a_clients(connection):
    connection.call("adopt", library=str(NVRTC)).expect("denied")


def test_each_process_that_compiled_sums_up_what_was_served(make_cli, start_daemon):
    timed = compiling(K, "-DN", "--time=times.csv")
    programs = [*JOB, JOB[0], timed, timed, ["fork", JOB[1:2]]]
    with make_cli(start_daemon()) as cli:
        cli.variables["CUPJ_DEBUG"] = None
        said = run_job(cli, programs, "--summary")[2]
        assert "summary: 0 served" in cli.run("run", "--summary", "--", "true").stderr
    child, parent, unserved = re.findall(r"^cupj\[\d+\] summary: (.*)$", said, re.MULTILINE)
    assert child.startswith("1 served (1 memory), which saved ")
    assert re.fullmatch(r"4 served \(3 miss, 1 memory\), which saved \d+\.\d\d s", parent)
    assert unserved.startswith("2 not served (the option --time=times.csv is refused")


def test_under_require_a_compile_that_is_made_again_is_reported(make_cli, daemon):
    with make_cli(daemon) as cli:
        cli.variables["CUPJ_DEBUG"] = None
        _, [route], _ = run_job(cli, [[*JOB[0], ["lowered", "k"]]], "--require")
    assert route.startswith("again in this process")


@pytest.mark.parametrize(
    "command, status",
    [
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -TERM $$"], -signal.SIGTERM),
        (["no-such-program"], 127),
        ([], 2),
    ],
)
def test_run_ends_as_its_command_does(make_cli, daemon, command, status):
    with make_cli(daemon) as cli:
        assert cli.run("run", "--", *command, status=None).returncode == status


def test_require_turns_a_fallback_into_an_error(make_cli, daemon):
    with make_cli(daemon) as cli:
        [[_, status, *_]], [route], _ = run_job(cli, [compiling(K, "--time=t")], "--require")
    assert status != 0 and "required" in route and "--time" in route


@pytest.fixture
def record(make_cli, daemon, tmp_path):
    """The builds of a job with a forked child, and of a cupj-client within a job."""
    with make_cli(daemon) as cli:
        run_job(cli, [JOB[0], ["fork", JOB[1:]], compiling("nonsense")], "--record", "job-%h")
        build = "build", cli.write("k.cu", K), "-DN=7", "--arch", "90"
        cli.run("run", "--record", "job-%h", "--", CUPJ_CLIENT, *build)
    return tmp_path / f"job-{platform.node()}"


def test_a_warmed_daemon_has_all_that_the_job_will_ask_for(make_cli, record, start_daemon):
    assert record.stat().st_mode & 0o777 == 0o600
    with make_cli(start_daemon()) as cli:
        assert "4 built, 0 already there, 0 skipped" in cli.run("warm", record).stderr
        assert run_job(cli, JOB)[1] == ["by the daemon (memory)"] * 3
        assert cli.build("k.cu", "-DN=7")["cache"] == "memory"


def test_warm_can_build_for_another_architecture(make_cli, record, start_daemon):
    elsewhere = json.loads(json.dumps(JOB).replace("sm_90", "sm_80"))
    with make_cli(start_daemon()) as cli:
        cli.run("warm", record, "--arch", "8.0")
        assert run_job(cli, elsewhere)[1] == ["by the daemon (memory)"] * 3
        assert cli.json("build", "k.cu", "-DN=7", "--arch", "sm_80")["cache"] == "memory"


def test_warm_reports_what_it_skips_and_replays_the_rest(make_cli, record, daemon, tmp_path):
    whole = record.read_bytes()
    record.write_bytes(whole[:-20] + whole + whole[:100])
    (tmp_path / "n.h").unlink()
    with make_cli(daemon) as cli:
        said = cli.run("warm", record).stderr
    assert "2 cut or damaged" in said and "n.h" in said and "1 already there, 8 skipped" in said


@pytest.mark.parametrize(
    "content, cause", [("cupj record 2\n", "newer format"), ("print(1)\n", "not a record")]
)
def test_a_file_that_is_no_record_of_ours_is_refused_and_left_alone(cli, content, cause):
    name = cli.write("file", content)
    assert cause in cli.run("warm", name, status=2).stderr
    assert cause in cli.run("run", "--record", name, "--", "true", status=2).stderr
    assert (cli.folder / name).read_text() == content

"""cupjd and cupj-client read their flags alike."""

import pytest

from harness.paths import CUPJD
from harness.processes import run
from harness.sources import stored_number, storing


@pytest.mark.parametrize(
    "flags",
    [
        "build k.cu --arch sm_90 -D N=7 -o out",
        "build --arch=sm_90 -DN=7 -oout k.cu",
        "build -arch=sm_90 k.cu -DN=7 -o out",
        "build -arch sm_90 k.cu -DN=7 -o out",
        "build -o other k.cu -o out --arch sm_90 -- -DN=7",
    ],
)
def test_a_value_may_be_joined_to_its_flag_and_flags_may_follow_files(cli, flags):
    cli.write("k.cu", storing("N"))
    cli.variables["POSIXLY_CORRECT"] = 1
    cli.run(*flags.split())
    assert (cli.folder / "out").read_bytes() == cli.build("k.cu", "-DN=7").image


@pytest.mark.parametrize(
    "flags, number",
    [
        ("-std=c++14 -isystem one", 201402 + 1),
        ("-std c++17 -isystem=two -isystem one", 201703 + 2),
        ("-std=c++14 -std=c++17 -isystemone -I two", 201703 + 2),
        ("-std=c++14 -isystem one -- -Itwo", 201402 + 2),
    ],
)
def test_std_sets_the_dialect_and_isystem_is_searched_after_every_other_folder(cli, flags, number):
    cli.write("one/n.h", "#define N 1")
    cli.write("two/n.h", "#define N 2")
    cli.write("k.cu", storing("__cplusplus + N", before="#include <n.h>"))
    assert stored_number(cli.build("k.cu", "--emit", "ptx", *flags.split()).ptx) == number


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--sock x stats", "unknown flag --sock"),
        ("stats --sock", "unknown flag --sock"),
        ("stats --sock=x", "unknown flag --sock=x"),
        ("stats --js", "unknown flag --js"),
        ("stats --json=1", "unknown flag --json=1"),
        ("--json stats", "unknown flag --json"),
        ("stats -hx", "unknown flag -hx"),
        ("stats -:", "unknown flag -:"),
        ("stats --socket", "--socket needs a value: --socket PATH"),
        ("stats --socket= --json", "--socket needs a value: --socket PATH"),
        ("build k.cu -o", "-o needs a value: -o OUT"),
        ("build k.cu -isystem", "-isystem needs a value: -isystem DIR"),
        ("build k.cu -std= -MD", "-std needs a value: -std DIALECT"),
        ("build k.cu -stdlib=libc++", "unknown flag -stdlib=libc++"),
        ("build k.cu -MD=1", "unknown flag -MD=1"),
        ("build k.cu -a", "unknown flag -a"),
    ],
)
def test_the_client_names_a_flag_that_is_wrong(cli, flags, message):
    assert cli.run(*flags.split(), status=2).stderr.splitlines()[0].endswith(message)


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--work 1", "unknown flag --work;"),
        ("--work=1", "unknown flag --work;"),
        ("--private=1", "unknown flag --private;"),
        ("stray", "unknown flag stray;"),
        ("-- --private", "unknown flag --;"),
        ("--workers", "--workers takes a number from 1 to 1024, not ''"),
        ("--workers --private", "--workers takes a number from 1 to 1024, not '--private'"),
    ],
)
def test_the_daemon_names_a_flag_that_is_wrong(flags, message, tmp_path):
    done = run(CUPJD, "--socket", tmp_path / "socket", *flags.split())
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_both_give_help(cli, flag):
    assert "--arch A[,B...]" in cli.run("build", flag).stdout
    assert "--workers N" in run(CUPJD, flag).stdout

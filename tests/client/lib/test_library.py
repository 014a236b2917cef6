"""libcupj. The tests of its behaviour are in programs/test_library.c."""

import re
import subprocess
from subprocess import PIPE, STDOUT

from harness.paths import BUILD, REPOSITORY, TEST_PROGRAMS
from harness.processes import clean_environment, output_of

HEADER = REPOSITORY / "client/lib/cupj.h"


def shared_library():
    return min(BUILD.glob("lib*/libcupj.so.1"))


def test_the_c_api_against_a_real_daemon(start_daemon, tmp_path):
    daemon = start_daemon()
    environment = clean_environment(CUPJ_SOCKET=daemon.socket)
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT, "text": True}
    with subprocess.Popen(
        [TEST_PROGRAMS / "test_library"], cwd=tmp_path, env=environment, **streams
    ) as program:
        for line in program.stdout:
            print(line, end="")
            if line == "please restart the daemon\n":
                daemon.restart()
                print("restarted", file=program.stdin, flush=True)
    assert program.returncode == 0


def test_the_header_is_clean_cplusplus_with_c_linkage():
    program = f'#include "{HEADER}"\nconst char *version() {{ return cupj_version(); }}'
    strict = "-std=c++11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    assembly = output_of("c++", *strict, "-x", "c++", "-S", "-o", "-", "-", input=program)
    assert re.search(r"\bcupj_version\b", assembly)


def test_the_library_exports_its_header_and_nothing_else():
    declared = set(re.findall(r"^(?!typedef)\w.*\b(cupj_\w+)\(", HEADER.read_text(), re.MULTILINE))
    symbols = output_of("nm", "--dynamic", "--defined-only", shared_library())
    assert set(re.findall(r" [^A] (\w+)", symbols)) == declared


def test_the_library_needs_no_cuda():
    needed = re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "--dynamic", shared_library()))
    assert needed
    assert not [name for name in needed if name.startswith(("libcu", "libnv"))]

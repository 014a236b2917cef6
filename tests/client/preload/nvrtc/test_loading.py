"""Under `run`, each process keeps the NVRTC that it loads by itself, and is served."""

import json
import re
import shutil
import sys

import pytest

from harness import preload, processes, toolkits
from harness.cli import Cli
from harness.paths import CUPJ_CLIENT, INSTALLED_TOOLKIT, SANITIZED
from harness.preload import NVRTC, build_user, caller, compiling, linked_against

USER = preload.CALLER.with_name("nvrtc_user.c")
K = 'extern "C" __global__ void k(int *p) { *p = 1; }\n'


@pytest.fixture(scope="module")
def cli(tmp_path_factory, old, new):
    """Its private daemon has only the toolkit under test to begin with."""
    with Cli(tmp_path_factory.mktemp("loading")) as runner:
        runner.variables.update(preload.sanitizer_variables(), CUPJ_DEBUG=1)
        if SANITIZED:  # its dlopen() does not look where the caller would, such as beside NVRTC
            for nvrtc in old, new:
                for builtins in nvrtc.parent.glob("libnvrtc-builtins.so.*"):
                    (runner.folder / builtins.name).symlink_to(builtins)
            runner.variables["LD_LIBRARY_PATH"] = runner.folder
        yield runner


@pytest.fixture(scope="module")
def old():
    """Its program headers do not lead to its build id."""
    return toolkits.nvrtc_of(toolkits.release("12.1"))


@pytest.fixture(scope="module")
def new():
    return toolkits.nvrtc_of(toolkits.release(toolkits.NEWEST))


def compare(cli, *command, flags=("--require",)):
    """Runs the command alone and under `run`. Returns its output, which must agree, and routes."""
    alone = processes.output_of(*command, env=processes.clean_environment(**cli.variables))
    done = cli.run("run", *flags, "--", *command)
    assert done.stdout == alone
    return alone, preload.routes(done.stderr)


def assert_served(cli, release, *command):
    ptx, routes = compare(cli, *command)
    assert f"release {release}," in ptx
    assert [route.partition(" (")[0] for route in routes] == ["by the daemon"]


@pytest.mark.parametrize("flags", ["-O0", "-O2 -fno-plt -Wl,-z,now", "-no-pie -fno-pic"])
def test_a_linked_program_is_served(cli, old, tmp_path, flags):
    user = build_user(tmp_path / "user", *flags.split(), *linked_against(old))
    assert_served(cli, "12.1", user, "linked")


@pytest.mark.parametrize("way", ["linked", "default"])
def test_a_plug_in_with_an_nvrtc_of_its_own_is_served(cli, new, tmp_path, way):
    plugin = build_user(tmp_path / "plugin.so", "-shared", "-Wl,-Bsymbolic", *linked_against(new))
    assert_served(cli, toolkits.NEWEST, build_user(tmp_path / "user"), "plugin", plugin, way)


def test_a_library_is_served_by_any_name_or_path(cli, new, tmp_path):
    user = build_user(tmp_path / "user", f"-Wl,-rpath,{tmp_path}")
    for file in new.parent.glob("libnvrtc-builtins*"):
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "libnvrtc.so").symlink_to(new)
    shutil.copy(new, tmp_path / "a copy.bin")
    for name in (
        new,
        tmp_path / "libnvrtc.so" if SANITIZED else "libnvrtc.so",
        tmp_path / "a copy.bin",
    ):
        assert_served(cli, toolkits.NEWEST, user, "open", name)


@pytest.mark.parametrize("way", ["default", "next"])
@pytest.mark.parametrize("order", ["$LD_PRELOAD {}", "{} $LD_PRELOAD"])
def test_a_real_nvrtc_in_ld_preload_is_served(cli, old, tmp_path, way, order):
    user = build_user(tmp_path / "user")
    script = f'LD_PRELOAD="{order.format(old)}" exec {user} {way}'
    assert_served(cli, "12.1", "sh", "-c", script)


def test_a_real_nvrtc_that_is_preloaded_around_run_serves_a_linked_program(cli, new, tmp_path):
    user = build_user(
        tmp_path / "user", *linked_against(toolkits.nvrtc_of(toolkits.release("13.0")))
    )
    script = f'LD_PRELOAD="$LD_PRELOAD {new}" exec {CUPJ_CLIENT} run --require -- {user} linked'
    done = processes.run("sh", "-c", script, env=processes.clean_environment(**cli.variables))
    [route] = preload.routes(done.stderr)
    assert route.startswith("by the daemon") and f"release {toolkits.NEWEST}," in done.stdout


def test_a_job_behind_a_script_keeps_the_nvrtc_of_its_environment(cli, new, tmp_path):
    (tmp_path / "activate").write_text(f"export LD_LIBRARY_PATH={new.parent}\n")
    user = build_user(tmp_path / "user")
    script = f"source {tmp_path}/activate; {user} open {new.name}"
    assert_served(cli, toolkits.NEWEST, "bash", "-c", script)


def test_several_releases_in_one_process_each_compile_their_own(cli, old, new):
    libraries = [str(each) for each in (old, new, toolkits.nvrtc_of(toolkits.release("13.0")))]
    programs = [["with", library, compiling(K)] for library in libraries * 2]
    printed, routes = compare(cli, *caller(programs, old))
    assert len({json.dumps(answer) for answer in json.loads(printed)}) == 3
    assert routes[3:] == ["by the daemon (memory)"] * 3


def test_two_plug_ins_of_different_majors_each_keep_their_own(cli, old, new, tmp_path):
    plugins = [
        build_user(tmp_path / f"{i}.so", "-shared", "-Wl,-Bsymbolic", *linked_against(nvrtc))
        for i, nvrtc in enumerate([old, new])
    ]
    script = """import ctypes, sys
for path in sys.argv[1:]:
    assert ctypes.CDLL(path).run((ctypes.c_char_p * 2)(b"linked")) == 0"""
    printed, routes = compare(cli, sys.executable, "-c", script, *plugins)
    assert re.findall(r"release (\S+),", printed) == ["12.1", toolkits.NEWEST]
    assert [route.partition(" (")[0] for route in routes] == ["by the daemon"] * 2


@pytest.mark.parametrize("named", ["--nvrtc", "CUPJ_NVRTC"])
def test_a_named_nvrtc_takes_the_place_of_the_programs_own(cli, new, tmp_path, named):
    user = build_user(
        tmp_path / "user", *linked_against(toolkits.nvrtc_of(toolkits.release("13.0")))
    )
    folder = tmp_path / "an environment"
    (folder / "lib").mkdir(parents=True)
    for file in new.parent.glob("libnvrtc*"):
        shutil.copy(file, folder / "lib")
    with Cli(tmp_path) as own:
        own.variables.update(preload.sanitizer_variables(), CUPJ_DEBUG=1)
        own.variables["CUPJ_NVRTC"] = folder if named == "CUPJ_NVRTC" else None
        flags = ["--nvrtc", folder] if named == "--nvrtc" else []
        done = own.run("run", *flags, "--require", "--", user, "linked")
    assert f"release {toolkits.NEWEST}," in done.stdout
    assert preload.routes(done.stderr) == ["by the daemon (miss)"]


def test_nvrtc_still_lies_in_its_toolkit(cli):
    script = """import ctypes, sys
ctypes.CDLL(sys.argv[1]).nvrtcCompileProgram
print({line.split()[-1] for line in open("/proc/self/maps") if "libnvrtc.so" in line})"""
    assert compare(cli, sys.executable, "-c", script, NVRTC)[0] == f"{{'{NVRTC}'}}\n"


@pytest.mark.parametrize("way", ["default", "next", "linked"])
def test_a_program_that_asks_whether_nvrtc_is_there_finds_none(cli, tmp_path, way):
    (tmp_path / "weak.h").write_text(
        "".join(f"#pragma weak {name}\n" for name in re.findall(r"X\((nvrtc\w+)", USER.read_text()))
    )
    flags = ["-DLINKED", "-include", tmp_path / "weak.h"] if way == "linked" else []
    assert compare(cli, build_user(tmp_path / "user", *flags), way) == ("no NVRTC\n", [])


def test_another_library_finds_what_comes_after_itself(cli, tmp_path):
    """dlsym(RTLD_NEXT) goes by its caller. If that were the preload, this would recurse."""
    source = """#include <dlfcn.h>
        int puts(const char *text) {
            int (*next)(const char *) = dlsym(RTLD_NEXT, "puts");
            return next(text) + next(text);
        }"""
    library = build_library(tmp_path, source)
    user = build_user(tmp_path / "user", "-Wl,--no-as-needed", library)
    assert compare(cli, user, "default") == ("no NVRTC\n" * 2, [])


@pytest.mark.parametrize("setting", ["", "ASAN_OPTIONS=detect_leaks=0"])
def test_a_program_with_address_sanitizer_runs_and_is_served(cli, old, tmp_path, setting):
    user = build_user(tmp_path / "user", "-fsanitize=address", *linked_against(old))
    script = (
        f"{setting} LD_LIBRARY_PATH={old.parent} LSAN_OPTIONS=detect_leaks=0 exec {user} linked"
    )
    assert_served(cli, "12.1", "sh", "-c", script)


def test_a_lowered_name_is_found_without_going_through_all(cli, new, tmp_path):
    user = build_user(tmp_path / "user", "-rdynamic", *linked_against(new))
    done = cli.run("run", "--require", "--", user, "names", 20000)
    assert 20000 < int(re.search(r"(\d+) comparisons", done.stdout)[1]) < 200 * 20000


@pytest.mark.parametrize("way", ["versioned", "deep-plugin", "isolated-plugin"])
def test_a_compile_that_cannot_be_wrapped_is_noticed(cli, old, tmp_path, way):
    if way != "versioned" and SANITIZED:
        pytest.skip("AddressSanitizer does not work with RTLD_DEEPBIND or dlmopen()")
    plugin = build_user(tmp_path / "plugin.so", "-shared", *linked_against(old))
    arguments = [old, old.name] if way == "versioned" else [plugin, "linked"]
    _, [route] = compare(cli, build_user(tmp_path / "user"), way, *arguments)
    assert route.startswith("in this process")


@pytest.mark.parametrize("flags", [[], ["--nvrtc", NVRTC]])
def test_other_programs_are_not_taken_for_nvrtc(cli, tmp_path, flags):
    flags = ["--require", *flags]
    assert compare(cli, "bash", "-c", 'x=$(echo hi); echo "$x"; :', flags=flags) == ("hi\n", [])
    nvcc = INSTALLED_TOOLKIT / "bin/nvcc"
    if SANITIZED or not nvcc.exists():
        pytest.skip("no nvcc, or one that a preloaded AddressSanitizer crashes")
    (tmp_path / "k.cu").write_text(K)
    _, routes = compare(cli, nvcc, "-ptx", "-o", "/dev/null", tmp_path / "k.cu", flags=flags)
    assert routes == ["in this process (not kept: the output /dev/null is not a file of its own)"]


def build_library(folder, source, *flags):
    (folder / "library.c").write_text(source)
    command = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", folder / "library.so"]
    processes.output_of(*command, folder / "library.c", *flags)
    return folder / "library.so"


def test_another_wrapper_around_nvrtc_still_has_its_say(cli, new, tmp_path):
    wrapper = """#include <dlfcn.h>
        int nvrtcCompileProgram(void *program, int count, const char **options) {
            int (*next)(void *, int, const char **) = dlsym(RTLD_NEXT, "nvrtcCompileProgram");
            return next(program, 2, (const char *[]){"-arch=compute_80", "-DFLAVOUR=4711"});
        }"""
    user = build_user(tmp_path / "user", *linked_against(new))
    script = f'LD_PRELOAD="$LD_PRELOAD {build_library(tmp_path, wrapper)}" exec {user} linked'
    ptx, [route] = compare(cli, "sh", "-c", script)
    assert "4711" in ptx and route.startswith("by the daemon")


def test_a_constructor_may_use_nvrtc_while_another_thread_makes_its_first_call(cli, new, tmp_path):
    """The constructor runs under the loader's lock, and lets the other thread get stuck on that."""
    source = """#include <unistd.h>
        int nvrtcCreateProgram(void **, const char *, const char *, int, void *, void *);
        __attribute__((constructor)) static void start(void) {
            void *program;
            write(100, "!", 1);
            usleep(300000);
            nvrtcCreateProgram(&program, "", "k.cu", 0, 0, 0);
        }"""
    script = """import ctypes, os, sys, threading
create, open_library = ctypes.CDLL(sys.argv[1]).nvrtcCreateProgram, ctypes.CDLL(None).dlopen
told, teller = os.pipe()
os.dup2(teller, 100)
threading.Thread(target=open_library, args=(sys.argv[2].encode(), os.RTLD_NOW)).start()
os.read(told, 1)
print(create(ctypes.byref(ctypes.c_void_p()), b"", b"k.cu", 0, None, None))"""
    library = build_library(tmp_path, source, "-w", *linked_against(new))
    assert compare(cli, sys.executable, "-c", script, new, library) == ("0\n", [])


def test_run_within_run_serves_once(cli, new, tmp_path):
    user = build_user(tmp_path / "user", *linked_against(new))
    done = cli.run("run", "--require", "--", CUPJ_CLIENT, "run", "--", user, "linked")
    [route] = preload.routes(done.stderr)
    assert route.startswith("by the daemon") and f"release {toolkits.NEWEST}," in done.stdout

"""A hit of nvcc is never stale."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import processes, toolkits, users
from harness.files import overwrite_keeping_mtime, point, settle
from harness.programs import HIT, MISS, QUICK, Gate, Job, Run, library_from
from harness.sources import new_kernel, ptx_holding, storing


@pytest.fixture(params=[toolkits.nvcc_program, toolkits.other_nvcc], ids=["own", "other"])
def value(request, job, daemon):
    """Gives what kernel.cu stores, once a compile and the hit that follows it agree."""

    def settled_value(*options, job=job):
        settle(job.folder)
        (route, first), second = (job.compile(*options, nvcc=request.param()) for _ in range(2))
        assert second == (HIT, first), f"{route}\n{daemon.log[-500:]}"
        return first

    return settled_value


def test_an_edit_that_keeps_size_and_mtime_is_seen(job, value):
    job.write_kernel()
    header = job.write("value.h", "#define VALUE 1")
    assert value("-I.") == 1
    overwrite_keeping_mtime(header, "#define VALUE 2")
    assert value("-I.") == 2


def test_a_new_file_earlier_on_the_path_wins_until_it_goes(job, value):
    job.write_kernel()
    job.write("late/value.h", "#define VALUE 1")
    assert value("-Iearly", "-Ilate") == 1
    early = job.write("early/value.h", "#define VALUE 2")
    assert value("-Iearly", "-Ilate") == 2
    early.unlink()
    assert value("-Iearly", "-Ilate") == 1


def test_has_include_follows_a_file_that_comes_and_goes(job, value):
    probe = '#if __has_include("extra.h")\n#define FOUND 1\n#else\n#define FOUND 0\n#endif'
    job.write_kernel("FOUND", before=probe)
    assert value() == 0
    extra = job.write("extra.h", "")
    assert value() == 1
    extra.unlink()
    assert value() == 0


@pytest.mark.parametrize(
    ("link", "target", "options"),
    [("value.h", "{}/value.h", ["-I."]), ("current", "{}", ["-isystem", "current"])],
    ids=["to a file", "to a folder"],
)
def test_a_retargeted_symlink_is_followed(job, value, link, target, options):
    job.write_kernel()
    job.write("one/value.h", "#define VALUE 1")
    job.write("two/value.h", "#define VALUE 2")
    point(job.folder / link, target.format("one"))
    assert value(*options) == 1
    point(job.folder / link, target.format("two"))
    assert value(*options) == 2


def test_a_relative_include_path_means_each_folders_own_headers(daemon, tmp_path, value):
    here, there = (Job(daemon.socket, tmp_path / name) for name in ("tmpaaaaaa", "tmpbbbbbb"))
    for number, job in enumerate([here, there]):
        job.write_kernel()
        job.write("inc/value.h", f"#define VALUE {number}")
    assert [value("-Iinc", job=job) for job in (here, there, here)] == [0, 1, 0]


def write_compiler(job, name, number):
    return job.write(name, f'#!/bin/sh\nexec {shutil.which("gcc")} -DVALUE={number} "$@"\n', 0o755)


def test_a_changed_host_compiler_is_seen(job, value):
    job.write_kernel(before="")
    job.variables["PATH"] = f"{job.folder}/early:{job.folder}/late:/usr/bin:/bin"
    late = write_compiler(job, "late/gcc", 1)
    assert value() == 1
    overwrite_keeping_mtime(late, late.read_text().replace("VALUE=1", "VALUE=2"))
    assert value() == 2
    write_compiler(job, "early/gcc", 3)
    assert value() == 3


def test_a_path_counts_by_the_programs_that_it_leads_to(job):
    job.write_kernel(before=f"// {job.folder.name[::-1]}\n#ifndef VALUE\n#define VALUE 0\n#endif")
    other = write_compiler(job, "other/gcc", 1).parent
    unused = job.write("unused/python", "", 0o755).parent
    nvccs = toolkits.nvcc_program().parent
    for path, outcome in [
        (f"{nvccs}:/usr/bin:/bin", (MISS, 0)),
        (f"{unused}/:/nowhere:/usr/bin:{other}:", (HIT, 0)),
        (f"{other}:/usr/bin", (MISS, 1)),
        (f"{unused}:other:/usr/bin", (HIT, 1)),
    ]:
        job.variables["PATH"] = path
        assert job.compile() == outcome


@pytest.mark.parametrize(("before", "route"), [("", HIT), ("#warning words", MISS)])
def test_the_locale_counts_only_if_something_was_printed(job, before, route):
    job.write_kernel(1, before=f"// {job.folder.name[::-1]}\n{before}")
    job.variables |= {"LANG": "C", "LC_ALL": None}
    assert job.compile() == (MISS, 1)
    job.variables |= {"LANG": "C.UTF-8", "LC_ALL": "C.UTF-8"}
    assert job.compile() == (route, 1)


def test_a_locale_of_which_bash_warns_is_not_served_its_silence(job):
    job.write_kernel(1, before="")
    compiler = job.write("wrap/g++", '#!/bin/bash\nexec g++ "$@"\n', 0o755)
    command = toolkits.nvcc_program(), *QUICK, "-ccbin", compiler, "kernel.cu"
    for locale in "C", "xx_XX.UTF-8":
        job.variables["LC_ALL"] = locale
        assert job.run(*command) == job.run_plainly(*command)


def test_a_missing_temporary_folder_fails_what_it_fails_plainly(job):
    job.write("kernel.cu", new_kernel())
    nvcc = toolkits.nvcc_program(), *QUICK, "kernel.cu"
    ptxas = toolkits.ptxas_program(), "-arch=sm_90", "kernel.ptx"
    assert [job.run(*command).route for command in (nvcc, ptxas)] == [MISS, MISS]
    job.variables["TMPDIR"] = job.folder / "missing"
    assert job.run(*ptxas).route == HIT
    assert job.run(*nvcc).status == job.run_plainly(*nvcc).status != 0


def test_a_script_that_takes_the_first_compiler_that_answers_is_followed(job):
    """Debian's toolkit has a gcc of this form."""
    script = """#!/bin/sh
        prog=false
        if g++-2 --version >/dev/null 2>&1; then
            prog=g++-2
        elif g++-1 --version >/dev/null 2>&1; then
            prog=g++-1
        else
            echo "There's no compiler." >&2
            exit 1
        fi

        exec $prog "$@"
    """
    chooser = job.write("toolkit/g++", script, 0o755)
    job.write_kernel(before="")
    job.variables["PATH"] = "/usr/bin:/bin"
    for number in 1, 2:
        job.variables["PATH"] += f":{write_compiler(job, f'{number}/g++-{number}', number).parent}"
        assert [job.compile("-ccbin", chooser) for _ in range(2)] == [(MISS, number), (HIT, number)]


@pytest.mark.parametrize(
    ("variable", "form"),
    [("NVCC_APPEND_FLAGS", "-I{}"), ("CPATH", "{}"), ("INCLUDES", "-I{}")],
    ids=["an option", "read by gcc", "read by nvcc.profile"],
)
def test_a_changed_variable_is_seen(job, value, variable, form):
    job.write_kernel()
    for number in 1, 2:
        job.variables[variable] = form.format(number)
        job.write(f"{number}/value.h", f"#define VALUE {number}")
        assert value() == number


def test_a_variable_that_nothing_reads_costs_no_hit(job):
    job.write_kernel(1, before="")
    job.compile()
    job.variables |= {"RANK": 3, "CUDA_VISIBLE_DEVICES": 3, "TMPDIR": job.folder}
    assert job.compile() == (HIT, 1)


def test_a_header_that_names_a_random_folder_keeps_meaning_that_one(daemon, tmp_path):
    first, second = (Job(daemon.socket, tmp_path / name) for name in ("tmpaaaaaa", "tmpbbbbbb"))
    first.write("../common/via.h", f'#include "{first.folder}/value.h"')
    for job in first, second:
        job.write_kernel(before="#include <via.h>")
        job.write("value.h", "#define VALUE 1")
    assert first.compile("-I../common") == (MISS, 1)
    first.write("value.h", "#define VALUE 2")
    assert second.compile("-I../common") == (MISS, 2)


def test_two_copies_of_a_header_are_one_to_pragma_once_only_while_their_times_agree(job):
    job.write_kernel("__COUNTER__", before='#include "a/once.h"\n#include "b/once.h"')
    copies = [job.write(f"{name}/once.h", "#pragma once\n#if __COUNTER__\n#endif") for name in "ab"]
    for times, count in ([5, 5], 1), ([5, 6], 2):
        for copy, time in zip(copies, times, strict=True):
            os.utime(copy, (time, time))
        assert job.compile() == (MISS, count)


def test_new_times_on_the_same_bytes_cost_an_ordinary_compile_no_hit(job):
    source = job.write("kernel.cu", new_kernel() + '#include "value.h"')
    header = job.write("value.h", '// No dependency "here", nor in kill_dependency<int>.\n')
    for moment, route in (1, MISS), (2, HIT):
        for path in source, header:
            os.utime(path, (moment, moment))
        assert job.run(toolkits.nvcc_program(), "-ptx", "kernel.cu").route == route


@pytest.mark.parametrize(
    "pragma",
    [
        '#pragma GCC dependency "made.h"',
        '#include "made.h"\n#pragma GCC dependency "made.h"',
        '#define DO(x) _Pragma(#x)\n#define ON(a, b) DO(GCC a##b "made.h")\nON(depen, dency)',
    ],
    ids=["plainly", "of a header that was read", "pasted together"],
)
def test_a_pragma_that_compares_times_follows_them(job, pragma):
    os.utime(job.write("kernel.cu", storing(1, pragma)), (5, 5))
    header = job.write("made.h", "\n")
    for moment, is_newer in (4, False), (6, True), (4, False):
        os.utime(header, (moment, moment))
        run = job.run(toolkits.nvcc_program(), *QUICK, "kernel.cu")
        assert (run.status, "is older than" in run.stderr) == (0, is_newer)


@pytest.mark.parametrize(
    "condition", ["[[ -v WIDE ]]", "[ -s flag ]", "compgen -G 'fla*' >/dev/null"]
)
def test_a_script_that_decides_by_itself_is_asked_each_time(job, condition):
    job.write_kernel(before="")
    script = f'#!/bin/bash\nif {condition} ; then n=2; else n=1; fi\nexec g++ -DVALUE=$n "$@"\n'
    compiler = job.write("wrap/g++", script, 0o755)
    assert job.compile("-ccbin", compiler)[1] == 1
    job.variables["WIDE"] = job.write("flag", "set")
    assert job.compile("-ccbin", compiler)[1] == 2


@pytest.mark.parametrize(
    "line",
    [
        'exec g++ "$@" -DVALUE=N -D"Z=\n#" -DN=$N',
        'exec sh -ec "exec g++ -DVALUE=\\$N \\"\\$@\\"" - "$@"',
    ],
    ids=["in what looks like a comment", "in another shell"],
)
def test_a_variable_that_a_script_hides_is_followed(job, line):
    job.write_kernel(before="")
    compiler = job.write("wrap/g++", f"#!/bin/bash\n{line}\n", 0o755)
    for number in 1, 2:
        job.variables["N"] = number
        assert job.compile("-ccbin", compiler)[1] == number


def test_a_script_that_names_the_last_folder_gets_this_runs(job):
    job.write_kernel(before="")
    compiler = job.write("wrap/g++", '#!/bin/bash\nexec g++ -include ~-/value.h "$@"\n', 0o755)
    for number in 1, 2:
        job.variables["OLDPWD"] = job.write(f"{number}/value.h", f"#define VALUE {number}").parent
        assert job.compile("-ccbin", compiler)[1] == number


@pytest.mark.parametrize(
    "opening",
    ["#!/usr/bin/env bash\nexec ", "#!/bin/bash\n\nset -euo pipefail\n", "#!/bin/sh -e\n"],
)
def test_a_script_that_only_starts_the_compiler_is_served(job, value, opening):
    job.write_kernel(before="")
    assert value("-ccbin", job.write("wrap/g++", opening + 'g++ -DVALUE=4 "$@"\n', 0o755)) == 4


def test_a_limit_on_file_sizes_fails_a_compile_as_it_does_plainly(job):
    job.write("kernel.cu", new_kernel())
    command = toolkits.nvcc_program(), "-ptx", "kernel.cu"
    assert job.run(*command).status == 0
    limited = "prlimit", "--fsize=20000", *command
    assert job.run(*limited).status == job.run_plainly(*limited).status != 0


def test_a_variable_that_is_read_with_secure_getenv_counts(job):
    text = """#include <errno.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        __attribute__((constructor)) static void say(void) {
            if (!strcmp(program_invocation_short_name, "cicc"))
                puts(secure_getenv("WORD"));
        }"""
    job.write("kernel.cu", storing(1))
    job.variables["LD_PRELOAD"] = library_from(job.folder / "say.so", text)
    for word in "one", "two":
        job.variables["WORD"] = word
        assert job.run(toolkits.nvcc_program(), *QUICK, "kernel.cu").stdout == word + "\n"


def test_a_program_that_differs_only_in_its_middle_is_another(job):
    ptxas = Path(shutil.copy(toolkits.ptxas_program(), job.folder))
    command = ptxas, "-v", "-arch=sm_90", job.write("k.ptx", ptx_holding(1))
    assert "Compiling entry" in job.run(*command).stderr
    overwrite_keeping_mtime(
        ptxas, ptxas.read_bytes().replace(b"Compiling entry", b"Compiling ENTRY")
    )
    assert "Compiling ENTRY" in job.run(*command).stderr


def test_a_library_that_the_loaders_cache_finds_elsewhere_is_another(job):
    """The other one makes cc1plus say so."""
    job.write("kernel.cu", storing(1))
    cc1plus = processes.output_of("g++", "-print-prog-name=cc1plus").strip()
    name, real = re.search(r"(libz\S+) => (\S+)", processes.output_of("ldd", cc1plus)).groups()
    renamed = job.write("lib/libZ" + name[4:], "")
    renamed.write_bytes(Path(real).read_bytes().replace(name.encode(), renamed.name.encode()))
    text = '#include <unistd.h>\n__attribute__((constructor)) void f() { write(2, "other", 5); }'
    library_from(job.folder / "lib" / name, text, f"-Wl,-soname,{name},--no-as-needed", renamed)
    cache, places = job.folder / "cache", job.write("places", str(renamed.parent))
    apart = users.with_mount("-t", "tmpfs", "none", "/var/cache/ldconfig")
    processes.output_of(*apart, "ldconfig", "-X", "-f", places, "-C", cache)
    command = toolkits.nvcc_program(), *QUICK, "kernel.cu"
    assert job.run(*command).stderr == ""
    job.launcher = *users.with_mount("--bind", cache, "/etc/ld.so.cache"), *job.launcher
    assert "other" in job.run(*command).stderr


def test_a_header_edited_during_the_compile_leaves_no_result(job):
    job.write_kernel()
    header = job.write("value.h", "#define VALUE 1")
    with Gate(job) as gate:
        job.variables |= gate.variables
        process = job.start(toolkits.nvcc_program(), *QUICK, "-I.", "kernel.cu")
        gate.wait_until_reached()
        header.write_text("#define VALUE 2")
    assert "value.h changed during the compile" in Run.of(process).route
    assert job.compile("-I.") == (MISS, 2)


@pytest.mark.parametrize(
    ("link", "why"),
    [
        (["-static"], "it runs a program that cannot be traced, such as a static one"),
        ([], "which cupj does not know"),
    ],
    ids=["static", "unknown"],
)
def test_nothing_is_kept_of_a_compiler_that_cannot_be_followed(job, link, why):
    job.write("kernel.cu", storing(1))
    text = '#include <unistd.h>\nint main(int n, char **w) { *w = "g++"; return execvp(*w, w); }'
    compiler = job.folder / "g++"
    processes.output_of("cc", *link, "-o", job.folder / "launcher", "-x", "c", "-", input=text)
    compiler.symlink_to("launcher")
    for _ in range(2):
        route, number = job.compile("-ccbin", compiler)
        assert (why in route, number) == (True, 1)

"""Using an installed cupj by the steps that docs/install.md gives."""

import os
import re

from harness import processes
from harness.paths import REPOSITORY

PROGRAM = r"""
#include <cupj.h>
#include <stdio.h>
int main(void) {
    cupj_result *result;
    cupj_client *client = cupj_client_new(NULL);
    cupj_status status = cupj_compile(client, "__global__ void k() {}", "90", &result);
    printf("%s", cupj_kernel_name(result, 0, 0));
    return status;
}
"""
PROGRAM_PRINTS = "_Z1kv"


def steps(heading):
    """The commands under that heading, as one script."""
    page = (REPOSITORY / "docs/install.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))


def follow(heading, prefix, folder, **variables):
    """Runs those commands in `folder`, which is also the home, with `prefix` on PATH."""
    variables = {"HOME": folder, "XDG_CONFIG_HOME": None, **variables}
    path = f"{prefix}/bin:{os.environ['PATH']}"
    environment = processes.clean_environment(PATH=path, **variables)
    processes.output_of("bash", "-ec", steps(heading), cwd=folder, env=environment)


def link_program(prefix, folder):
    """Builds PROGRAM with pkg-config, and returns its path."""
    (folder / "program.c").write_text(PROGRAM)
    follow("Linking against the library", prefix, folder)
    return folder / "program"


def files_that_name(prefix, *paths):
    names = [os.fsencode(name) for path in paths for name in (path, path.resolve())]
    files = [file for file in prefix.rglob("*") if file.is_file() and file.suffix != ".md"]
    return [file for file in files if any(name in file.read_bytes() for name in names)]

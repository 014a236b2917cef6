"""Results that are baked into an image serve a container that can keep nothing."""

import re

from harness import users
from harness.cli import Cli
from harness.frameworks import four_compilers


def test_another_user_compiles_nothing_on_a_read_only_root_with_no_network(public, tmp_path):
    program, job = public / "bin/cupj-client", four_compilers(1)
    with Cli(tmp_path, program=program) as image:
        made = image.run("run", "--export", public / "warm.cupj", "--", *job).stdout
    assert len(made.splitlines()) == 4

    with Cli(public, program=program) as container:
        container.sandbox.chmod(0o755)
        scratch = container.variables["TMPDIR"]
        container.variables |= {"HOME": "/nonexistent", "XDG_RUNTIME_DIR": None}
        container.variables |= {"XDG_CACHE_HOME": scratch, "TRITON_CACHE_DIR": scratch / "triton"}
        container.variables["CUPJ_SEED"] = public / "warm.cupj"
        container.wrapper = (
            *users.in_pid_namespace(),
            "--net",
            *users.with_mount("-o", "remount,bind,ro", "/"),
            *users.with_mount("-t", "tmpfs", "-o", "mode=1777", "tmpfs", scratch),
            *users.as_user(users.ALICE),
            # The Python may lie in root's home.
            "--inh-caps=+dac_read_search",
            "--ambient-caps=+dac_read_search",
        )
        done = container.run("run", "--summary", "--", *job)
    assert done.stdout == made
    assert "summary: 1 served (1 seed)" in done.stderr
    runs = dict(re.findall(r"summary: (\w+): 1 served, .*; (\d+) run", done.stderr))
    assert runs == {"nvcc": "0", "triton": "0", "jax": "0"}, done.stderr

"""cupj gives what plain NVRTC gives in a fresh process: status, log, every output, lowered names.

$CUPJ_RELEASES names the releases, $CUPJ_CASES says how many compiles each gets, and $CUPJ_SEED
chooses them."""

import json
import os
import random

import pytest

from differential import cases
from harness import dropin, toolkits

RELEASES = os.environ.get("CUPJ_RELEASES", f"12.1 12.8 13.0 {toolkits.NEWEST}").split()
COUNT = int(os.environ.get("CUPJ_CASES", 120))
SEED = os.environ.get("CUPJ_SEED", "1")


def in_file(path, programs):
    path.write_text(json.dumps(programs))
    return f"@{path}"


@pytest.mark.parametrize("release", RELEASES)
def test_each_compile_gives_what_nvrtc_gives(release, start_daemon, tmp_path):
    nvrtc = toolkits.nvrtc_of(toolkits.release(release))
    chosen = cases.Generator(SEED + release, cases.lay_out(tmp_path)).cases(COUNT)
    # Each in a fork of a process that has compiled nothing.
    alone = in_file(tmp_path / "alone", [["fork", [case.calls()]] for case in chosen])
    expected = [answer for [answer] in dropin.real_answers(alone, nvrtc, timeout=None)]

    # All in one process, and again in another order, which finds them stored.
    order = [*range(COUNT), *random.Random(SEED).sample(range(COUNT), COUNT)]
    daemon = start_daemon("--workers", 2, toolkits=[nvrtc])
    together = in_file(tmp_path / "together", [chosen[i].calls() for i in order])
    got, routes = dropin.run_answers(daemon, together, nvrtc, ["--require"], timeout=None)
    for i, answer in zip(order, got, strict=True):
        assert answer == expected[i], chosen[i]

    # After a failure, only the real library knows what to say of a name.
    routes = [route for route in routes if "a name that was not lowered" not in route]
    # Only those with an option that this release refuses never reach a compiler.
    compiled = sum(each[1 + len(chosen[i].names)] != 5 for i, each in enumerate(expected))
    assert [route.partition(" (")[0] for route in routes] == ["by the daemon"] * 2 * compiled
    assert compiled > COUNT / 2 and routes.count("by the daemon (memory)") > compiled / 2
    has_pch = daemon.call("ping")["toolkits"][0]["pch"]
    assert has_pch == (tuple(map(int, release.split("."))) >= (12, 8))
    assert (daemon.stats()["pch"]["uses"] > 0) == has_pch

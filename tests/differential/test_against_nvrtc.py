"""cupj gives what plain NVRTC gives in a fresh process: status, log, every output, lowered names.

$CUPJ_RELEASES names the releases, $CUPJ_CASES says how many compiles each gets (rounded up to
whole batches), and $CUPJ_RANDOM chooses them."""

import json
import os
import random

import pytest

from differential import cases
from harness import preload, toolkits
from harness.paths import SANITIZED

# Each is a release, and whether the client brings it to the daemon.
RUNS = [
    (release, brought)
    for release in os.environ.get("CUPJ_RELEASES", "").split()
    for brought in (False, True)
] or [("12.1", True), ("12.8", False), ("13.0", False), (toolkits.NEWEST, True)]
if "CUPJ_TEST_ONCE" in os.environ:
    RUNS = RUNS[2:] if SANITIZED else RUNS[:2]
# With 60, the sweeps of some releases' seeds have no precompiled header to share.
COUNT = int(os.environ.get("CUPJ_CASES", 120 if "CUPJ_RELEASES" in os.environ else 60))
# Each batch has a new daemon, as one stops making precompiled headers after many go unused.
BATCH = min(COUNT, 120)
SEED = os.environ.get("CUPJ_RANDOM", "1")


def in_file(path, programs):
    path.write_text(json.dumps(programs))
    return f"@{path}"


def daemon_for(nvrtc, brought, start_daemon):
    """One that has `nvrtc` as its own, or else one that lacks it."""
    if not brought:
        return start_daemon("--workers", 3, toolkits=[nvrtc])
    other = toolkits.release("12.0" if "/12.1/" in str(nvrtc) else "12.1")
    return start_daemon("--workers", 3, toolkits=[toolkits.nvrtc_of(other)])


@pytest.mark.parametrize("batch", range(-(-COUNT // BATCH)))
@pytest.mark.parametrize("release, brought", RUNS)
def test_each_compile_gives_what_nvrtc_gives(release, brought, batch, start_daemon, tmp_path):
    nvrtc = toolkits.nvrtc_of(toolkits.release(release))
    chosen = cases.Generator(f"{SEED} {release} {brought} {batch}", cases.lay_out(tmp_path)).cases(
        BATCH
    )
    # Each in a fork of a process that has compiled nothing.
    alone = in_file(tmp_path / "alone", [["fork", [case.calls()]] for case in chosen])
    expected = [answer for [answer] in preload.real_answers(alone, nvrtc, timeout=None)]

    # All in one process, and again in another order, which finds them stored.
    order = [*range(BATCH), *random.Random(SEED).sample(range(BATCH), BATCH)]
    daemon = daemon_for(nvrtc, brought, start_daemon)
    together = in_file(tmp_path / "together", [chosen[i].calls() for i in order])
    got, routes = preload.run_answers(daemon, together, nvrtc, ["--require"], timeout=None)
    for i, answer in zip(order, got, strict=True):
        assert answer == expected[i], f"case {i}: {chosen[i]}"

    # After a failure, only the real library knows what to say of a name.
    routes = [route for route in routes if "a name that was not lowered" not in route]
    # Only those with an option that this release refuses never reach a compiler.
    compiled = sum(each[1 + len(chosen[i].names)] != 5 for i, each in enumerate(expected))
    assert [route.partition(" (")[0] for route in routes] == ["by the daemon"] * 2 * compiled
    assert compiled > BATCH / 2 and routes.count("by the daemon (memory)") > compiled / 2
    [toolkit] = daemon.stats()["brought"] if brought else daemon.call("ping")["toolkits"]
    has_pch = "pch" not in toolkit["off"]
    assert has_pch == (tuple(map(int, release.split("."))) >= (12, 8))
    print(f"{compiled} compiled, {daemon.stats()['pch']['uses']} with a precompiled header")
    if batch == 0:  # of many batches, a few have no sweep that can share one
        assert (daemon.stats()["pch"]["uses"] > 0) == has_pch

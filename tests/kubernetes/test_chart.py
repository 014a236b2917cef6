"""What Helm makes of the chart and its values. This needs no cluster."""

import json
import re

import pytest

from harness.kubernetes import CHART, IMAGE, helm, trial_pod
from harness.paths import REPOSITORY

JOB = {"tenant": "team-a", "pod": trial_pod()}
NO_COMMAND = {"containers": [{"name": "main", "image": "any"}]}


@pytest.mark.parametrize("mode", ["pod", "node"])
def test_it_passes_helms_lint(tmp_path, mode):
    values = tmp_path / "values.json"
    values.write_text(json.dumps({"mode": mode, "tenants": ["team-a"], "jobs": {"trial": JOB}}))
    done = helm("lint", "--strict", CHART, f"--set=image={IMAGE}", "-f", values)
    assert done.returncode == 0, done.stdout


def test_it_has_cupjs_version():
    [version] = re.findall(r"cupj VERSION (\S+)", (REPOSITORY / "CMakeLists.txt").read_text())
    assert (
        re.findall(r"(?m)^(?:v|appV)ersion: (.*)", helm("show", "chart", CHART).stdout)
        == [version] * 2
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": "", "mode": "node"}, "set `image`"),
        ({"tenants": ["release-name-cupj-store"]}, "the store's Secret"),
        ({"mode": "nodes"}, "'pod', 'node'"),
        ({"tenant": ["team-a"]}, "'tenant' not allowed"),
        ({"tenants": ["Team A"]}, "'Team A' does not match"),
        ({"jobs": {"a": {"pod": trial_pod()}}}, "missing property 'tenant'"),
        ({"jobs": {"a": JOB | {"pod": NO_COMMAND}}}, '"main" needs a `command`'),
        ({"jobs": {"a": JOB | {"containers": ["other"]}}}, "no such container"),
        ({"store": {"url": "redis://cupj:secret@store"}}, "must hold no password"),
        ({"store": {"url": "redis://store"}}, "needs store.existingSecret"),
        ({"store": {"caSecret": "ca"}}, "starts with rediss://"),
        ({"store": {"usePassword": False}}, "needs store.url"),
        ({"node": {"socketFolder": "/run/"}}, "a folder for the chart alone"),
        ({"node": {"socketFolder": "/run/cupj/"}}, "a folder for the chart alone"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, cause):
    done = helm("template", CHART, "-f", "-", input=json.dumps({"image": IMAGE} | values))
    assert done.returncode != 0 and cause in done.stderr

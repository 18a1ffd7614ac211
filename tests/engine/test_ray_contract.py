"""What the engine relies on in Ray beyond its documented behaviour. After an upgrade, these say what broke.

The fake trials that PBT is given are covered by test_searches.py.
"""

import json
import mmap
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray.exceptions import RuntimeEnvSetupError
from ray.tune import PlacementGroupFactory
from ray.tune.schedulers import ResourceChangingScheduler

from support import ROOT, TRIALS
from tuner.engine.cluster import startup
from tuner.engine.controller import remote_processes
from tuner.engine.tune import experiment

RAY = Path(ray.__file__).parent


@pytest.fixture(scope="module")
def ray_probe(tmp_path_factory):
    """With the two settings under which Ray starts its processes by other commands than usual."""
    output = tmp_path_factory.mktemp("probe") / "facts.json"
    settings = {"PYTHONNOUSERSITE": "1", "RAY_enable_autoscaler_v2": "1", "PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run(
        [sys.executable, TRIALS / "ray_probe.py", output],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(output.read_text()) | {"log": done.stdout + done.stderr}


def test_actors_are_forks_of_the_template(ray_probe):
    assert "tuner.engine.cluster.actor_template" in ray_probe["actor's parent"]


def test_the_launcher_skips_the_autoscaler_and_hands_over_the_log_monitor(ray_probe):
    assert len(ray_probe["monitors"]) == 2
    assert all(" -I -S -c " in command for command in ray_probe["monitors"])  # still the launcher


def test_tune_imports_no_trackers(ray_probe):
    assert ray_probe["trackers that Tune has imported"] == []


def test_no_dashboard_starts_and_the_launcher_hands_over_the_agents(ray_probe):
    assert ["dashboard.py --host" in command for command in ray_probe["other daemons"]] == [False, False]
    assert all(" -I -S -c " in command for command in ray_probe["other daemons"])


def test_the_template_imports_tune_only_when_it_is_asked_to(ray_probe):
    assert ray_probe["a new actor has Tune"] == [False, True]


def test_each_nodes_free_resources_can_be_read(ray_probe):
    assert ray_probe["slots left by another program"] == [1]


def test_an_actor_that_waits_for_room_is_demand_for_the_autoscaler(ray_probe):
    assert ray_probe["demand of a waiting actor"] == [{"CPU": 2}]


def test_killing_a_stopped_actor_ends_it_and_fails_its_calls(ray_probe):
    assert ray_probe["call to a stopped actor that is killed"] == "ActorDiedError"


def test_all_log_files_of_an_ended_actor_are_found(ray_probe):
    before, after = ray_probe["an ended actor's files"]
    assert (before >= 3, after) == (True, [])


def test_tune_starts_all_pending_trials_at_once_though_the_scheduler_chooses_none(ray_probe):
    calls = ray_probe["Tune's calls"]
    assert calls[: calls.index("result")].count("started") == 3


def test_tune_asks_the_searcher_in_every_turn_of_its_loop_and_lets_it_wait(ray_probe):
    calls = ray_probe["Tune's calls"]
    assert all(calls[index - 1] == "suggest" for index, call in enumerate(calls) if call == "turn")
    assert "performance bottleneck" not in ray_probe["log"]


def test_a_result_that_is_done_does_not_reach_the_scheduler(ray_probe):
    assert [ray_probe["Tune's calls"].count(call) for call in ("result", "completed")] == [3, 3]


def test_an_ended_tune_trial_leaves_no_folder(ray_probe):
    assert ray_probe["Tune's trial folders"] == []


def test_the_allocation_function_is_called_and_its_answer_is_returned_unreserved():
    calls, two = [], PlacementGroupFactory([{"CPU": 1}, {"CPU": 1}])
    scheduler = ResourceChangingScheduler(None, lambda *arguments: calls.append(arguments) or two)
    trial = SimpleNamespace(placement_group_factory=PlacementGroupFactory([{"memory": 1}]))
    assert scheduler.reallocate_trial_resources_if_needed("controller", trial, "result") is two
    assert calls == [("controller", trial, "result", scheduler)]


def test_the_bootstrap_file_makes_ray_skip_the_cloud_metadata_probe(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib

    probes = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: probes.append(1))
    (file := tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    usage_lib.get_cluster_config_to_report(str(file))
    assert probes == []
    usage_lib.get_cluster_config_to_report(str(tmp_path / "missing"))
    assert probes == [1]
    assert (
        "~/ray_bootstrap_config.yaml"
        in (RAY / "dashboard/modules/usage_stats/usage_stats_head.py").read_text()
    )


def test_pips_output_can_be_found_in_rays_error():
    from ray._private.runtime_env.utils import SubprocessCalledProcessError

    failure = SubprocessCalledProcessError(1, ["pip", "install"], output="No matching distribution")
    error = remote_processes._explain(RuntimeEnvSetupError(str(failure)), None).error
    assert error.split() == [
        "the",
        "sweep's",
        "`requirements`",
        "could",
        "not",
        "be",
        "installed:",
        "No",
        "matching",
        "distribution",
    ]


def test_ray_still_reads_every_setting_that_we_give_it():
    ours = [
        name
        for name in [*startup._ENVIRONMENT, *experiment._TUNE_SETTINGS]
        if name.startswith(("RAY_", "TUNE_"))
    ]
    ours += [*startup._POLLING_PERIODS, "RAY_CHDIR_TO_TRIAL_DIR", "_CACHE_SIZE_GB", "setup_timeout_seconds"]
    folders = ("_private", "_common", "air", "train", "tune")
    source = b"".join(path.read_bytes() for folder in folders for path in (RAY / folder).rglob("*.py"))
    with (RAY / "core/src/ray/raylet/raylet").open("rb") as file:
        raylet = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    names = [name.removeprefix("RAY_").encode() for name in ours]
    assert [name for name in names if name not in source and raylet.find(name) < 0] == []

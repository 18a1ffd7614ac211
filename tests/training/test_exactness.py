"""On real worker processes, no schedule of resizes and pauses changes a bit of the result."""

import math
import random

import pytest

import habits
import mixed
import on_gpu
import tuner
from exactness import RESIZES_AND_RESTARTS, assert_same
from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change


@pytest.mark.parametrize("seed", range(30))
def test_any_schedule_gives_what_run_local_gives(perform, seed):
    rng = random.Random(seed)
    shards = rng.choice([1, 2, 3, 4, 5, 7, 8])
    most = min(shards, 5)
    params = {
        "size": rng.randint(9, 70),
        "batch_size": rng.choice([3, 7, 8, 16, 21]),
        "epochs": rng.randint(2, 3),
    }
    steps = math.ceil(params["size"] / params["batch_size"]) * params["epochs"]
    changes = {
        step: Change(rng.randint(1, most), restart=rng.random() < 0.4)
        for step in rng.sample(range(1, steps), min(4, steps - 1))
    }
    loading = {"processes": rng.choice([0, 1, 2]), "persistent": rng.random() < 0.5}

    result = perform("mixed.py:train", changes, params | loading, rng.randint(1, most), shards, seed)

    assert_same(result, tuner.run_local(mixed.train, params, seed=seed, shards=shards))


@pytest.mark.parametrize(
    "train",
    [
        habits.gan,
        habits.mixed_precision,
        habits.averaged_and_thawed,
        habits.tracked_odds_and_ends,
        habits.schedules,
        habits.tokens,
        habits.channels_last,
        habits.large_gradients,
        habits.early_break,
        habits.weighted_sampler,
        habits.bucket_sampler,
        habits.global_generator,
        habits.growing_buffers,
        habits.stream,
        habits.stream_in_processes,
    ],
)
def test_ordinary_loops_survive_resizes_and_pauses(perform, train):
    result = perform(f"habits.py:{train.__name__}", RESIZES_AND_RESTARTS)

    assert_same(result, tuner.run_local(train, {}))
    assert [(resize.step, resize.workers) for resize in result.resizes] == [
        (1, 3),
        (2, 4),
        (5, 1),
        (8, 3),
    ]


@pytest.mark.parametrize("no_init", [False, True])
@pytest.mark.parametrize("persistent", [False, True])
def test_loader_processes_resize_pause_and_resume_with_and_without_worker_init_fn(
    perform, persistent, no_init
):
    params = {"size": 24, "processes": 2, "persistent": persistent, "no_init": no_init}
    result = perform("mixed.py:train", {1: Change(2), 4: Change(1, restart=True)}, params)
    assert_same(result, tuner.run_local(mixed.train, {"size": 24}))


def test_a_pause_after_every_step_changes_nothing(perform):
    params = {"size": 20, "batch_size": 8, "epochs": 3}
    changes = {step: Change(1, restart=True) for step in range(1, 9)}
    assert_same(perform("mixed.py:train", changes, params), tuner.run_local(mixed.train, params))


def test_the_result_does_depend_on_seed_and_shards():
    options = [{}, {"seed": 1}, {"shards": 2}]
    assert len({tuner.run_local(mixed.train, {}, **option).digest for option in options}) == 3


def test_code_after_a_break_runs_on_one_worker(perform):
    assert perform("habits.py:early_break", {}, workers=3).output.count("after the loop") == 1


@pytest.mark.parametrize("leader", [True, False])
def test_one_workers_exception_is_the_trials_error(perform, tmp_path, leader):
    ended = perform(
        "faults.py:one_worker_raises", {}, {"folder": str(tmp_path), "leader": leader}, workers=3
    ).ended
    assert ended.outcome is Outcome.FAILED
    assert ended.error.endswith("ValueError: bad shard")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("one_worker_breaks", "one worker left the step loop"),
        ("one_worker_evaluates", "took different paths"),
        ("schedule_by_process", "copies of model.0.weight differ"),
        ("unseeded_data", "dataset.tensors[0] is not what it was"),
    ],
)
def test_workers_that_disagree_fail_the_trial_with_the_cause(perform, tmp_path, function, message):
    ended = perform(f"faults.py:{function}", {2: Change(2)}, {"folder": str(tmp_path)}).ended
    assert ended.outcome is Outcome.FAILED
    assert message in ended.error


def test_resuming_on_other_data_is_refused(perform):
    assert (
        "is not what it was" in perform("faults.py:unseeded_data", {2: Change(1, restart=True)}).ended.error
    )


def test_a_file_is_saved_once_and_a_repeated_set_up_does_not_replace_it(perform, tmp_path):
    assert perform("habits.py:saves_files", RESIZES_AND_RESTARTS).ended.outcome is Outcome.COMPLETED
    stored = {path.name: path.read_bytes() for path in (tmp_path / "run-0/files").iterdir()}
    assert stored == tuner.run_local(habits.saves_files, {}).files
    assert stored["latest.txt"] == b"from the loop"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_mixed_precision_on_a_device_that_the_workers_share(perform, device):
    result = perform("on_gpu.py:train", RESIZES_AND_RESTARTS, device=device)
    assert_same(result, tuner.run_local(on_gpu.train, {}, device=device))

"""Under each training method, the result does not depend on the number of workers."""

import pytest
import torch

import habits
import methodical
import tuner
from exactness import RESIZES_AND_RESTARTS, assert_same
from tuner.errors import TrainingError
from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change

ZERO = {"shard_optimizer": True}
LOCAL = {"sync": {"type": "local_sgd", "period": 4, "warmup_steps": 3}}
TOPK = {"sync": {"type": "ok_topk", "density": 0.1, "warmup_steps": 3}}
ADAPTIVE = {"adaptive_batch": {"max": 64, "efficiency": 0.6}}
METHODS = {"zero": ZERO, "local_sgd": LOCAL, "ok_topk": TOPK, "adaptive": ADAPTIVE}
WITH_SHARDED_STATE = ["zero", "local_sgd", "ok_topk"]


def schedule(most):
    """Resize and restart during and after warm-up, in mid-period, between thresholds and after growth."""
    sizes = {1: 2, 2: -3, 3: 5, 5: 3, 6: -2, 9: 1, 11: 5, 13: 4, 17: -5, 21: 2, 23: -3, 25: 4, 37: 2, 38: -1}
    return {step: Change(min(abs(size), most), restart=size < 0) for step, size in sizes.items()}


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("shards", [5, *(pytest.param(n, marks=pytest.mark.isolated) for n in (4, 8))])
@pytest.mark.parametrize("name", METHODS)
def test_the_digest_is_the_same_on_any_number_of_workers_and_across_changes(perform, name, shards, optimizer):
    params, keys, most = {"optimizer": optimizer}, METHODS[name] | {"shards": shards}, min(shards, 5)
    local = tuner.run_local(methodical.train, params, **keys)
    changing = perform("methodical.py:train", schedule(most), params, **keys)
    assert_same(changing, local)
    assert {resize.workers for resize in changing.resizes} == set(range(1, most + 1))
    assert name != "adaptive" or local.reports[-1]["batch_size"] > 16
    fixed = 2 + (shards + (optimizer == "adam")) % (most - 1)  # over the cases, every size
    assert_same(perform("methodical.py:train", {}, params, fixed, **keys), local)


@pytest.mark.parametrize("name", METHODS)
def test_large_gradients_which_use_reduce_scatter_give_the_same_result(perform, name):
    params = {"width": 20_000, "epochs": 1, "optimizer": "adam"}
    result = perform("methodical.py:train", {2: Change(3), 4: Change(2)}, params, 4, **METHODS[name])
    assert_same(result, tuner.run_local(methodical.train, params, **METHODS[name]))


def test_every_method_except_zero_changes_the_digest():
    digests = [tuner.run_local(methodical.train, {}, **keys).digest for keys in ({}, *METHODS.values())]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 4


@pytest.mark.parametrize("keys", [LOCAL, TOPK])
def test_the_warm_up_is_all_reduce(keys):
    plain, theirs = (tuner.run_local(methodical.train, {"epochs": 1}, **each).reports for each in ({}, keys))
    assert [ours == other for ours, other in zip(plain, theirs, strict=True)][:4] == [True] * 3 + [False]


@pytest.mark.parametrize(
    ("function", "params", "keys"),
    [
        *[("habits.gan", {}, METHODS[name]) for name in WITH_SHARDED_STATE],
        *[("methodical.adds_a_group", {}, METHODS[name]) for name in WITH_SHARDED_STATE],
        *[("methodical.train", {"break_at": 9}, METHODS[name]) for name in WITH_SHARDED_STATE],
        *[("methodical.scaled", {"optimizer": "fused"}, METHODS[name]) for name in WITH_SHARDED_STATE],
        *[("methodical.hooked", {}, keys) for keys in (ZERO, LOCAL)],
        *[("habits.tokens", {}, keys) for keys in (ZERO, LOCAL, {"noise_scale": True})],
        ("methodical.scaled", {"optimizer": "sgd"}, LOCAL),
        ("methodical.train", {"optimizer": "adagrad", "epochs": 2}, ZERO),
        ("methodical.train", {"optimizer": "adam"}, ZERO | ADAPTIVE),
        ("methodical.train", {"stream": True, "epochs": 12}, ADAPTIVE),
        ("habits.channels_last", {}, ZERO | TOPK),
        ("habits.mixed_precision", {}, TOPK),
        ("habits.schedules", {}, LOCAL),
    ],
)
def test_ordinary_loops_work_unchanged(perform, function, params, keys):
    module, name = function.split(".")
    local = tuner.run_local(
        getattr({"habits": habits, "methodical": methodical}[module], name), params, **keys
    )
    assert_same(perform(f"{module}.py:{name}", RESIZES_AND_RESTARTS, params, **keys), local)


@pytest.mark.parametrize("name", WITH_SHARDED_STATE)
def test_a_crashed_trial_resumes_from_a_periodic_checkpoint(perform, tmp_path, name):
    params, keys = {"optimizer": "adam", "epochs": 2, "marker": str(tmp_path / "crashed")}, METHODS[name]
    crashed = perform("methodical.py:crashes", {}, params, 3, **keys)
    assert crashed.ended.outcome is Outcome.LOST
    resumed = perform("methodical.py:crashes", {}, params, 2, resumes=tmp_path / "run-0/step-6.pt", **keys)
    assert resumed.ended.digest == tuner.run_local(methodical.train, params, **keys).digest


@pytest.mark.parametrize("leader", [True, False])
@pytest.mark.parametrize("keys", [ZERO, LOCAL])
def test_one_workers_exception_is_still_the_trials_error(perform, tmp_path, leader, keys):
    ended = perform(
        "faults.py:one_worker_raises", {}, {"folder": str(tmp_path), "leader": leader}, 3, **keys
    ).ended
    assert ended.error.endswith("ValueError: bad shard")


def test_a_break_on_only_the_leader_fails_if_it_needs_the_followers_state(perform, tmp_path):
    ended = perform("methodical.py:leader_breaks", {}, {"folder": str(tmp_path)}, 3, **LOCAL).ended
    assert "one worker left the step loop" in ended.error


def test_bytes_and_time_are_recorded_and_the_sparse_methods_send_less(perform, tmp_path):
    rare = {"sync": {"type": "local_sgd", "period": 16}}
    sparse = {"sync": {"type": "ok_topk", "density": 0.01}}
    runs = [
        perform("methodical.py:wide", {}, {"folder": str(tmp_path)}, 2, 2, **keys)
        for keys in ({}, rare, sparse)
    ]
    gradient = 4 * 100_501
    assert runs[0].bytes_sent == pytest.approx((64 * 2 + 1) * gradient, rel=0.01)  # and one copy, to join
    assert all(0 < run.bytes_sent < runs[0].bytes_sent / 10 for run in runs[1:])
    assert all(run.communication_seconds > 0 for run in runs)
    assert perform("methodical.py:flat", {}).bytes_sent == 0


def test_four_workers_send_what_a_ring_would(perform):
    one, five = (perform("methodical.py:square", {}, {"steps": steps}, 4).bytes_sent for steps in (1, 5))
    gradient = 4 * 4 * 256**2
    assert (five - one) / 4 == pytest.approx(2 * 3 * gradient, rel=0.01)  # an all-gather would send 4 * 3


@pytest.mark.parametrize(
    ("keys", "instead"), [(ZERO, "Set shard_optimizer: false"), (LOCAL, "Set sync: {type: all_reduce}")]
)
class TestOptimizersThatCannotBeSplit:
    def test_lbfgs(self, keys, instead):
        with pytest.raises(TrainingError, match=f"cannot work with LBFGS.*{instead}"):
            tuner.run_local(methodical.train, {"optimizer": "lbfgs"}, **keys)

    def test_an_optimizer_with_a_counter_in_its_param_groups(self, monkeypatch, keys, instead):
        class Counting(torch.optim.SGD):
            def step(self):
                self.param_groups[0]["k"] = self.param_groups[0].get("k", 0) + 1
                super().step()

        monkeypatch.setitem(methodical.OPTIMIZERS, "sgd", Counting)
        with pytest.raises(TrainingError, match=f"keeps state that all its parameters share. {instead}"):
            tuner.run_local(methodical.train, {}, **keys)


@pytest.mark.parametrize("has_group", [False, True])
@pytest.mark.parametrize(
    ("wrapper", "setting"), [("zero", "shard_optimizer: true"), ("local", "type: local_sgd")]
)
def test_the_error_for_a_pytorch_wrapper_names_the_setting_to_use(request, wrapper, setting, has_group):
    from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
    from torch.distributed.optim import PostLocalSGDOptimizer, ZeroRedundancyOptimizer

    def train(trial):
        parameters = list(habits.mlp().parameters())
        if wrapper == "zero":
            trial.track(optimizer=ZeroRedundancyOptimizer(parameters, torch.optim.SGD))
        trial.track(optimizer=PostLocalSGDOptimizer(torch.optim.SGD(parameters), PeriodicModelAverager(4)))

    if has_group:
        torch.distributed.init_process_group(
            "fake", rank=0, world_size=2, store=torch.distributed.HashStore()
        )
        request.addfinalizer(torch.distributed.destroy_process_group)
    with pytest.raises(TrainingError, match=setting):
        tuner.run_local(train, {})

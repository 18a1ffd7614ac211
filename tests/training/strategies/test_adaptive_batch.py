import math

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import methodical
import tuner
from tuner.errors import TrainingError
from tuner.runtime.protocol import BatchGrown

DIMENSIONS = 50


def linear(trial):
    """A sample's gradient is the sample: mean 1 and variance `spread`^2 in each of its dimensions.

    So the noise scale is `spread`^2, also for Adam, whose divisor is then the same in every dimension.
    """
    params = trial.params
    samples = 1 + params["spread"] * torch.randn(params.get("size", 12_800), DIMENSIONS)
    model = nn.Linear(DIMENSIONS, 1, bias=False, dtype=torch.float64)
    optimizer = params.get("optimizer", torch.optim.SGD)(model.parameters(), lr=0.01)
    loader = DataLoader(TensorDataset(samples.double()), params.get("batch_size", 32), shuffle=True)
    kinds = torch.optim.lr_scheduler
    per_step, per_epoch = kinds.StepLR(optimizer, 100, 0.9), kinds.StepLR(optimizer, 1, 0.5)
    scaler = torch.amp.GradScaler("cpu", enabled=params.get("scaled", False))
    trial.track(model=model, optimizer=optimizer, per_step=per_step, per_epoch=per_epoch, scaler=scaler)
    for step in trial.steps(loader, **params.get("length", {"epochs": 1})):
        for (x,) in step.shards():
            step.backward(
                model(x).mean(), weight=len(x) * 3 if params.get("weighted") else None, scaler=scaler
            )
        before, rate = model.weight.detach().clone(), optimizer.param_groups[0]["lr"]
        scaler.step(optimizer)
        scaler.update()
        assert optimizer.param_groups[0]["lr"] == rate
        gain = (before - model.weight).norm() / model.weight.grad.norm() / rate
        per_step.step()
        if step.ends_epoch:
            per_epoch.step()
        trial.report(gain=gain, samples=step.batch_size)
    assert {key for state in optimizer.state.values() for key in state} <= {"step", "exp_avg", "exp_avg_sq"}
    trial.report(per_step=per_step.last_epoch, per_epoch=per_epoch.last_epoch)


@pytest.mark.parametrize(
    "params",
    [
        {"spread": 3},
        {"spread": 10, "optimizer": torch.optim.Adam},
        {"spread": 5, "batch_size": 11, "size": 4000},  # shards of 3, 3, 3 and 2
        {"spread": 5, "weighted": True, "scaled": True},
    ],
)
def test_the_noise_scale_is_within_a_tenth_of_the_known_value(params):
    reports = tuner.run_local(linear, params, noise_scale=True).reports
    assert reports[-1]["noise_scale"] == pytest.approx(params["spread"] ** 2, rel=0.1)


def test_measuring_noise_or_a_batch_that_cannot_grow_does_not_change_the_digest():
    options = [{}, {"noise_scale": True}, {"adaptive_batch": {"max": 31}}]
    assert (
        len({tuner.run_local(methodical.train, {"optimizer": "adam"}, **each).digest for each in options})
        == 1
    )


@pytest.mark.parametrize(("spread", "most", "size"), [(3, 4096, 32), (20, 4096, 128), (20, 100, 64)])
def test_the_batch_grows_as_far_as_the_noise_and_the_limit_allow(spread, most, size):
    """A noise scale of 400 leaves a batch of 128 an efficiency of 432/528, and one of 256 only 432/656."""
    params = {"spread": spread, "length": {"epochs": 2}}
    *steps, end = tuner.run_local(linear, params, adaptive_batch={"max": most, "efficiency": 0.72}).reports
    assert end["batch_size"] == max(step["samples"] for step in steps) == size
    assert sum(step["samples"] for step in steps) == 2 * 12_800
    assert (end["per_step"], end["per_epoch"]) == (2 * 400, 2)
    noise, growth = steps[-2]["noise_scale"], size / 32
    assert steps[-2]["gain"] == pytest.approx(growth * (noise + 32) / (noise + size))


def test_with_steps_given_a_scheduler_is_stepped_once_per_step():
    params = {"spread": 20, "length": {"steps": 50}}
    end = tuner.run_local(linear, params, adaptive_batch={"max": 64}).reports[-1]
    assert (end["batch_size"], end["per_step"]) == (64, 50)


def test_adam_gets_the_square_root_of_the_gain():
    def sign_descent(parameters, lr):
        return torch.optim.Adam(parameters, lr=lr, betas=(0.0, 0.0), eps=0)

    def train(trial):
        model = nn.Linear(DIMENSIONS, 1, bias=False, dtype=torch.float64)
        optimizer = sign_descent(model.parameters(), 0.01)
        trial.track(model=model, optimizer=optimizer)
        for step in trial.steps(DataLoader(torch.randn(2000, DIMENSIONS).double(), 32), steps=25):
            for x in step.shards():
                step.backward(model(x).mean())
            before = model.weight[0, 0].item()
            optimizer.step()
        trial.report(moved=abs(model.weight[0, 0].item() - before), gain=trial._worker.methods.noise.gain(2))

    (end,) = tuner.run_local(train, {}, adaptive_batch={"max": 64, "efficiency": 0.5}).reports
    assert end["gain"] > 1.1
    assert end["moved"] == pytest.approx(0.01 * math.sqrt(end["gain"]))


def test_growth_is_announced_with_the_new_last_step(monkeypatch):
    events = []
    monkeypatch.setattr("tuner.training.local._LocalChannel.send", lambda _, event: events.append(event))
    tuner.run_local(linear, {"spread": 20}, adaptive_batch={"max": 64})
    (grown,) = [event for event in events if isinstance(event, BatchGrown)]
    assert (grown.step, grown.before, grown.size, grown.last_step) == (20, 32, 64, 20 + 380 // 2)


def test_a_loader_without_a_batch_size_is_refused():
    with pytest.raises(TrainingError, match="give the loader a batch_size"):
        tuner.run_local(lambda t: t.steps(DataLoader([1], None), epochs=1), {}, adaptive_batch={"max": 8})

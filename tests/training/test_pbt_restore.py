"""After a PBT restore, a trial has the settings that its own parameters would have given it by that step."""

import copy
import math

import pytest
import torch
from torch.optim import lr_scheduler as schedulers

from support import TRIALS
from tuner.metrics import Objective
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Outcome
from tuner.training.state.inheriting import pbt_restore
from tuner.training.state.inheriting.schedules import Schedules

SCHEDULES = {
    "none": lambda optimizer, lr: schedulers.ConstantLR(optimizer, factor=1),
    "step": lambda optimizer, lr: schedulers.StepLR(optimizer, 2, 0.5),
    "cosine": lambda optimizer, lr: schedulers.CosineAnnealingLR(optimizer, 20),
    "one cycle": lambda optimizer, lr: schedulers.OneCycleLR(optimizer, lr, total_steps=20),
    "warm-up from 0": lambda optimizer, lr: schedulers.LambdaLR(optimizer, lambda step: min(step / 8, 1)),
    "in sequence": lambda optimizer, lr: schedulers.SequentialLR(
        optimizer, [schedulers.LinearLR(optimizer, 0.1), schedulers.ExponentialLR(optimizer, 0.9)], [7]
    ),
}


def set_up(schedule, lr, decay):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    optimizer = torch.optim.AdamW([weight], lr=lr, weight_decay=decay, betas=(0.9, 1 - decay))
    return {"optimizer": optimizer, "schedule": SCHEDULES[schedule](optimizer, lr)}


def state_dicts(things):
    return copy.deepcopy({name: thing.state_dict() for name, thing in things.items()})


def advance(things, steps):
    seen = []
    for _ in range(steps):
        group = things["optimizer"].param_groups[0]
        seen += [group["lr"], group["weight_decay"], *group["betas"]]
        things["optimizer"].step()
        things["schedule"].step()
    return seen


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_mutated_rate_takes_effect_at_once_and_the_moments_are_kept(schedule):
    source, target, reference = (
        set_up(schedule, 0.1, 0.01),
        set_up(schedule, 0.3, 0.02),
        set_up(schedule, 0.3, 0.02),
    )
    theirs, ours = (pbt_restore.scalar_settings(state_dicts(things)) for things in (source, target))
    advance(source, 5)
    for name, state in pbt_restore.adapt_state(state_dicts(source), theirs, ours).items():
        target[name].load_state_dict(state)

    (moments,), (expected,) = (things["optimizer"].state.values() for things in (target, source))
    assert all(torch.equal(moments[name], expected[name]) for name in ("step", "exp_avg", "exp_avg_sq"))
    assert advance(target, 10) == pytest.approx(advance(reference, 15)[20:])


OF_LENGTH = {
    "cosine": schedulers.CosineAnnealingLR,
    "polynomial": lambda optimizer, steps: schedulers.PolynomialLR(optimizer, steps, 2),
    "linear to 0": lambda optimizer, steps: schedulers.LambdaLR(optimizer, lambda step: 1 - step / steps),
    "one cycle": lambda optimizer, steps: schedulers.OneCycleLR(optimizer, 0.1, total_steps=steps),
    "warm-up and cosine": lambda optimizer, steps: schedulers.SequentialLR(
        optimizer,
        [schedulers.LinearLR(optimizer, 0.1, 1, 3), schedulers.CosineAnnealingLR(optimizer, steps - 3)],
        [3],
    ),
    "any length": lambda optimizer, steps: schedulers.LambdaLR(optimizer, lambda step: 0.9**step),
}


def of_length(schedule, steps):
    things = set_up("none", 0.1, 0.01)
    return things | {"schedule": OF_LENGTH[schedule](things["optimizer"], steps)}


def take_over(target, source, train):
    theirs, ours = (pbt_restore.scalar_settings(state_dicts(things)) for things in (source, target))
    lengths = Schedules(source.values()).lengths
    train(source)
    with Schedules(target.values()).following_own(lengths):
        for name, state in pbt_restore.adapt_state(state_dicts(source), theirs, ours).items():
            target[name].load_state_dict(state)


@pytest.mark.parametrize("schedule", OF_LENGTH)
def test_a_schedule_that_had_ended_goes_on_as_the_longer_one_would(schedule):
    take_over(target := of_length(schedule, 20), of_length(schedule, 10), lambda source: advance(source, 10))
    assert advance(target, 10) == advance(of_length(schedule, 20), 20)[40:]


@pytest.mark.parametrize("schedule", ["cosine", "any length"])
def test_a_rate_that_other_code_has_set_stays_if_the_schedule_is_the_same(schedule):
    def train(source):
        advance(source, 5)
        source["optimizer"].param_groups[0]["lr"] = 0.007

    take_over(target := of_length(schedule, 20), of_length(schedule, 20), train)
    assert advance(target, 1)[0] == 0.007


def test_tracked_values_follow_their_parameters_and_progress_is_kept():
    def settings(temperature, mode):
        return pbt_restore.scalar_settings(
            {"t": temperature, "rate": torch.tensor(temperature), "mode": mode, "best": 0.0}
        )

    state = {"t": 1.0, "rate": torch.tensor(2.0), "mode": "a", "best": 0.9}
    assert pbt_restore.adapt_state(state, settings(2.0, "a"), settings(3.0, "b")) == {
        "t": 1.5,
        "rate": torch.tensor(3.0),
        "mode": "b",
        "best": 0.9,
    }


@pytest.mark.parametrize("workers", [1, 2])
def test_untracked_state_that_is_taken_over_follows_the_new_parameters(local_cluster, tmp_path, workers):
    def run(params, **options):
        job = Job(0, 0, params, 2, folder=tmp_path, **options)
        done = local_cluster.run(Launch(job, "scored.py:untracked", "scored.py", None, TRIALS), {}, workers)
        assert done.ended.outcome is Outcome.COMPLETED, done.ended.error
        return [report.metrics for report in done.reports]

    run({"rate": 0.125, "steps": 2})
    fork = run({"rate": 0.5, "steps": 4}, checkpoint="final.pt", inherited_at=0, is_fork=True)
    halved_twice = dict.fromkeys(["decayed", "noise", "scale"], 0.125)
    assert fork[0] == halved_twice | {
        "margin": 0.5,
        "weight_decay": 0.5,
        "steps": 2,
        "lr": pytest.approx(0.25),
    }
    assert (fork[1]["dropout"], math.isnan(fork[1]["last_loss"]), len(fork)) == (0.125, False, 4)


def test_a_fork_does_not_take_over_the_weights_of_a_best_report_after_the_loop(local_cluster, tmp_path):
    def best_state(params, **options):
        best, params = (Objective("score", 1, "best"),), params | {"curve": [5, 1, 1], "spoils": True}
        job = Job(0, 0, params, 1, metric="score", objectives=best, folder=tmp_path, **options)
        local_cluster.run(Launch(job, "scored.py:train", "scored.py", None, TRIALS), {})
        checkpoint = torch.load(tmp_path / "final.pt")
        return checkpoint["step"], bool(checkpoint["state"]["model"]["0.weight"].any())

    assert best_state({"epochs": 2, "afterwards": 9}) == (4, False)
    assert best_state({"epochs": 3}, checkpoint="final.pt", inherited_at=0, is_fork=True) == (2, True)

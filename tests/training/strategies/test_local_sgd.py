import io

import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss

import habits
import methodical
import tuner
from tuner.errors import TrainingError
from tuner.metrics import Objective
from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change

SYNC = {"type": "local_sgd", "period": 4, "warmup_steps": 3}


@pytest.mark.parametrize(("optimizer", "shards"), [("sgd", 4), ("adam", 3)])
def test_it_matches_pytorchs_optimizer_on_real_processes(perform, tmp_path, optimizer, shards):
    params = {"optimizer": optimizer, "size": shards, "folder": str(tmp_path), "period": 4, "warmup_steps": 3}
    ended = perform("methodical.py:pytorchs_post_local_sgd", {}, params).ended
    assert ended.outcome is Outcome.COMPLETED, ended.error
    theirs = [torch.load(tmp_path / f"{rank}.pt") for rank in range(shards)]
    saved = tuner.run_local(methodical.ours_in_order, params, shards=shards, sync=SYNC).files["history.pt"]
    *ours, final = torch.load(io.BytesIO(saved))

    torch.testing.assert_close(ours, theirs[0], rtol=0, atol=1e-5)
    assert (theirs[0][-1] - theirs[1][-1]).abs().max() > 1e-3  # it ends in mid-period
    torch.testing.assert_close(final, sum(history[-1] for history in theirs) / shards, rtol=0, atol=1e-5)


def loop(trial, before_update=lambda model: None, after_update=lambda model: None, hook=None):
    model = habits.mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    if hook:
        optimizer.register_step_pre_hook(lambda *_: [hook(model), None][1])
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(habits.shuffled(), epochs=2):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        before_update(model)
        optimizer.step()
        after_update(model)
    trial.report(bias=model[3].bias)


def test_an_evaluation_sees_the_average_and_disturbs_nothing():
    def evaluating(trial):
        def evaluate(model):
            seen = trial.evaluate(habits.shuffled(), lambda batch: {"average": model[3].bias.item()})
            trial.report(seen, shown=model[3].bias)

        loop(trial, after_update=evaluate)

    result = tuner.run_local(evaluating, {}, sync=SYNC)
    assert result.digest == tuner.run_local(loop, {}, sync=SYNC).digest
    assert [report["average"] == report["shown"] for report in result.reports[:6]] == [True] * 4 + [False] * 2
    assert result.reports[5]["average"] == result.reports[6]["bias"]


@pytest.mark.parametrize("evaluates", [True, False])
def test_the_best_weights_are_those_that_were_scored_on_any_number_of_workers(perform, tmp_path, evaluates):
    params, best = {"evaluates": evaluates}, (Objective("score", 1, "best"),)
    changes = {2: Change(3), 5: Change(2, restart=True), 7: Change(1, restart=True)}
    found = []
    for number, each in enumerate(({}, changes)):
        run = perform("scored.py:replicas", each, params, sync=SYNC, objectives=best)
        checkpoint = torch.load(tmp_path / f"run-{number}" / run.ended.checkpoint)
        scored = run.reports[5].metrics
        assert (checkpoint["step"], run.warnings, scored["average"] != scored["own"]) == (6, [], evaluates)
        assert checkpoint["state"]["model"]["bias"].item() == scored["average"]
        found.append((scored, run.ended.digest))
    assert found[0] == found[1]


def test_clip_norm_clips_each_replica():
    def hooked(trial):
        loop(trial, hook=lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.1))

    clipped = tuner.run_local(loop, {}, sync=SYNC | {"clip_norm": 0.1}).digest
    assert (
        clipped
        == tuner.run_local(hooked, {}, sync=SYNC).digest
        != tuner.run_local(loop, {}, sync=SYNC).digest
    )


def test_a_scaler_changes_nothing_while_nothing_overflows():
    digests = {
        tuner.run_local(
            methodical.scaled, {"optimizer": "sgd", "scale": scale}, sync=SYNC | {"clip_norm": 1}
        ).digest
        for scale in (1.0, 1024.0)
    }
    assert len(digests) == 1


@pytest.mark.parametrize("warmup_steps", [0, 100])
@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"before_update": lambda m: nn.utils.clip_grad_norm_(m.parameters(), 1e9)}, "set sync.clip_norm"),
        ({"before_update": lambda m: m[0].weight.grad.data.clamp_(-0.01, 0.01)}, "set sync.clip_norm"),
        ({"before_update": lambda m: setattr(m[0].weight, "grad", None)}, "gradients were changed"),
        ({"after_update": lambda m: m[0].weight.data.clamp_(-0.1, 0.1)}, "model.0.weight was changed"),
    ],
)
def test_edits_that_would_reach_one_replica_are_refused_from_the_first_step(edits, message, warmup_steps):
    with pytest.raises(TrainingError, match=message):
        tuner.run_local(lambda trial: loop(trial, **edits), {}, sync=SYNC | {"warmup_steps": warmup_steps})

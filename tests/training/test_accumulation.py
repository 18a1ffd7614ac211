"""A loop that accumulates gradients over steps is refused, and one that skips batches is not."""

import math

import pytest
import torch
from torch.utils.data import DataLoader

import tuner


def run(updates, in_other_steps=lambda model: None):
    def train(trial):
        model = torch.nn.Linear(1, 1)
        trial.track(model=model, optimizer=(optimizer := torch.optim.SGD(model.parameters(), lr=0.1)))
        for step in trial.steps(DataLoader(torch.ones(8, 1), batch_size=8), steps=20):
            for x in step.shards():
                step.backward(model(x).mean())
            optimizer.step() if step.index in updates else in_other_steps(model)
        trial.report(done=1)

    return tuner.run_local(train, {})


@pytest.mark.parametrize(("first", "period"), [(3, 4), (0, 4), (1, 2)])
def test_a_loop_that_would_drop_most_gradients_is_told_how_to_accumulate(first, period):
    with pytest.raises(tuner.TrainingError, match=f"once in {period} steps.*`shards` by {period}"):
        run(range(first, 20, period))


@pytest.mark.parametrize(
    ("updates", "in_other_steps"),
    [
        (range(5, 20), lambda model: None),
        ([0, 2, 5, 7, 9, 11], lambda model: None),
        ([], lambda model: None),
        (range(1, 20, 2), lambda model: model.zero_grad()),
        (range(1, 20, 2), lambda model: model.weight.grad.fill_(math.inf)),
    ],
)
def test_a_loop_may_skip_updates(updates, in_other_steps):
    assert run(updates, in_other_steps).reports == [{"done": 1}]

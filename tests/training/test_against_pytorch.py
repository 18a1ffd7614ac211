"""Plain PyTorch is the reference for what a step and an evaluation compute."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader

import habits
import tuner


def assert_same_gradients(model, reference):
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-6, rtol=0)


@pytest.mark.parametrize("shards", [1, 3, 4, 8])
def test_gradient_loss_and_records_are_the_whole_batchs(shards):
    def train(trial):
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        trial.track(model=model)
        loader = DataLoader(habits.points(), batch_size=15)  # 15, 15 and 5
        for step, (inputs, targets) in zip(trial.steps(loader, epochs=1), loader, strict=True):
            reference = copy.deepcopy(model)
            loss = mse_loss(reference(inputs), targets)
            loss.backward()
            for x, y in step.shards():
                step.backward(mse_loss(model(x), y))
                step.record(positive=y > 0, mean=y.mean())
            assert_same_gradients(model, reference)
            assert step.loss == pytest.approx(loss.item())
            assert step.metrics == pytest.approx(
                {"positive": (targets > 0).double().mean().item(), "mean": targets.mean().item()}, abs=1e-6
            )
            trial.report(step=step.index)

    assert len(tuner.run_local(train, {}, shards=shards).reports) == 3


@pytest.mark.parametrize("shards", [1, 4])
def test_with_weights_the_gradient_is_the_mean_over_all_tokens(shards):
    tokens = torch.tensor(
        [[1] * length + [0] * (6 - length) for length in (0, 0, 1, 6, 2, 2, 5, 3, 4)]
    ).cumsum(1)
    tokens[:3] = 0  # the first of four shards has no token at all, and a NaN loss
    tokens[4:, 3:] = 0

    def losses(model, batch):
        logits = model(batch)
        return cross_entropy(logits.transpose(1, 2), batch, ignore_index=0), logits.square().mean()

    def train(trial):
        model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7))
        reference = copy.deepcopy(model)
        sum(losses(reference, tokens)).backward()
        trial.track(model=model)
        for step in trial.steps(DataLoader(tokens, batch_size=9), steps=1):
            for batch in step.shards():
                by_token, by_sample = losses(model, batch)
                step.backward(by_token, weight=(batch != 0).sum(), retain_graph=True)
                step.backward(by_sample)
            assert_same_gradients(model, reference)
            trial.report(error=step.loss - sum(losses(reference, tokens)))

    assert tuner.run_local(train, {}, shards=shards).reports == [{"error": pytest.approx(0, abs=1e-6)}]


def test_one_shard_is_plain_pytorch_bit_for_bit():
    model = habits.mlp()
    reference = copy.deepcopy(model)
    loader = DataLoader(habits.points(), batch_size=16)
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.05, momentum=0.9, weight_decay=0.01)
    for _ in range(4):
        for x, y in loader:
            optimizer.zero_grad()
            mse_loss(reference(x), y).backward()
            optimizer.step()
    tuner.run_local(
        lambda trial: habits.fit(trial, loader, model), {}, shards=1, threads=torch.get_num_threads()
    )
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=0, rtol=0)


def test_batchnorm_keeps_the_first_shards_statistics():
    norm, reference = nn.BatchNorm1d(4), nn.BatchNorm1d(4)
    reference(habits.points().tensors[0][:4])

    def train(trial):
        trial.track(norm=norm)
        for step in trial.steps(DataLoader(habits.points(), batch_size=16), steps=1):
            for x, _ in step.shards():
                assert norm.num_batches_tracked == 0
                step.backward(norm(x).sum())

    tuner.run_local(train, {}, threads=torch.get_num_threads())
    torch.testing.assert_close(norm.state_dict(), reference.state_dict(), atol=0, rtol=0)


def test_evaluate_equals_a_plain_loop_and_leaves_the_modes_as_they_were():
    model = nn.Sequential(habits.mlp(), nn.Dropout())
    model[0][1].eval()
    x, y = habits.points().tensors

    def score(batch):
        assert not torch.is_grad_enabled()
        return {
            "per sample": (model(batch[0]) - batch[1]) ** 2,
            "per batch": mse_loss(model(batch[0]), batch[1]),
        }

    def train(trial):
        trial.track(model=model)
        trial.report(trial.evaluate(DataLoader(habits.points(), batch_size=8), score))

    (scores,) = tuner.run_local(train, {}).reports
    assert [layer.training for layer in (model, model[0][0], model[0][1], model[1])] == [
        True,
        True,
        False,
        True,
    ]
    expected = mse_loss(model.eval()(x), y).item()
    assert scores == pytest.approx({"per sample": expected, "per batch": expected})


def test_evaluating_does_not_change_what_is_trained():
    def train(trial):
        model = habits.mlp()

        def after_step(step):
            if trial.params["evaluates"]:
                trial.evaluate(habits.shuffled(), lambda batch: {"x": model(batch[0]) + torch.rand(1)})
            model[3].bias.data += torch.rand(1)

        habits.fit(trial, habits.shuffled(), model, after_step)

    assert tuner.run_local(train, {"evaluates": True}) == tuner.run_local(train, {"evaluates": False})


def test_run_local_leaves_the_callers_generators_and_threads_alone():
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    result = tuner.run_local(
        lambda trial: trial.report(threads=torch.get_num_threads(), x=torch.rand(1)), {}, threads=3
    )
    assert (result.reports[0]["threads"], result.digest) == (3, None)
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)

"""On a GPU, each tensor operation of a step is a kernel launch, and each value that is read is a wait."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

import tuner
from tuner.gpu_check import models
from tuner.training import tensor_lists


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.counts[str(operation)] += 1
        return operation(*args, **(kwargs or {}))


class Done(Exception):
    """Ends a trial on the meta device, whose weights have no digest."""


IMAGES = torch.zeros(4, 3, 8, 8), torch.zeros(4, dtype=torch.long)
TOKENS = torch.zeros(4, 6, dtype=torch.long), torch.zeros(24, dtype=torch.long)
MODELS = {
    "mlp": (lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 8), nn.ReLU(), nn.Linear(8, 2)), IMAGES),
    "cnn": (lambda: models.cnn(4), IMAGES),
    "resnet": (lambda: models.resnet(2), IMAGES),
    "transformer": (lambda: models.Transformer(8, 2, 6), TOKENS),
}


def loss_of(model, shard):
    return cross_entropy(model(shard[0]).flatten(0, -2), shard[1])


@pytest.mark.parametrize("name", MODELS)
def test_four_shards_take_few_more_operations_than_four_plain_passes(name):
    build, shard = MODELS[name]
    ours, plain = Operations(), Operations()

    def train(trial):
        model = trial.track(model=build()).model
        steps = trial.steps(DataLoader(range(32), 16, collate_fn=lambda _: shard), steps=2)
        for counting in (Operations(), ours):
            with counting:
                step = next(steps)
                for each in step.shards():
                    step.backward(loss_of(model, each))
        steps.close()

    tuner.run_local(train, {})
    model = build()
    with plain:
        for _ in range(4):
            loss_of(model, shard).backward()

    with Operations() as one_detach:
        shard[0].detach()
    for counts in (
        ours.counts,
        plain.counts,
    ):  # an old torch shows each detach to this counter more than once
        counts["aten.detach.default"] //= one_detach.counts.total()
    assert 0.5 < ours.counts.total() / plain.counts.total() <= 1.15, ours.counts - plain.counts


def meta_trial(after_shards, weighted=False):
    """A tensor on the meta device has no values, so reading one raises."""

    def train(trial):
        model = models.cnn(4).to(trial.device)
        model.register_buffer("large", torch.ones(2**15, device=trial.device))
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        trial.track(model=model, optimizer=optimizer)
        for step in trial.steps(DataLoader(range(32), 16, collate_fn=lambda _: IMAGES), steps=2):
            for images, labels in step.shards():
                step.backward(loss_of(model, (images, labels)), weight=labels.sum() if weighted else None)
                step.record(correct=labels == 0)
                after_shards.append(step.index)
            if step.index:  # the first step's loss is read, to check the loop's use of the API
                optimizer.step()
        raise Done

    return train


def test_an_ordinary_step_reads_nothing_from_the_device():
    with pytest.raises(Done):
        tuner.run_local(meta_trial(shards := []), {}, device="meta")
    assert shards == [0] * 4 + [1] * 4


@pytest.mark.parametrize(
    ("weighted", "methods"),
    [
        (True, {}),
        (False, {"noise_scale": True}),
        (False, {"sync": {"type": "ok_topk", "warmup_steps": 0}}),
    ],
)
def test_weights_and_methods_read_from_the_device_only_after_the_last_shard(weighted, methods):
    with pytest.raises(NotImplementedError, match="meta tensor"):
        tuner.run_local(meta_trial(shards := [], weighted), {}, device="meta", **methods)
    assert shards == [0] * 4


def test_a_loss_that_is_changed_after_backward_is_reported_as_it_was():
    def train(trial):
        w = trial.track(w=torch.ones((), requires_grad=True)).w
        for step in trial.steps(DataLoader([1.0, 2.0, 3.0, 6.0], batch_size=4), steps=1):
            for x in step.shards():
                step.backward(loss := (w * x).mean())
                loss.detach().zero_()
            trial.report(loss=step.loss)

    assert tuner.run_local(train, {}).reports == [{"loss": 3.0}]


@pytest.mark.parametrize("keep", [False, True])
def test_gradients_are_cleared_by_a_tensors_value_even_if_they_are_nan(keep):
    values = torch.tensor([[1.5, torch.nan], [-torch.inf, -0.0]])
    originals = [values, values.T, values.bfloat16(), values.double(), values.cfloat(), values.to_sparse()]
    tensors = [each.clone() for each in originals]
    tensor_lists.zero_unless(torch.tensor(keep), tensors)
    for tensor, original in zip(tensors, originals, strict=True):
        expected = original.to_dense() if keep else torch.zeros_like(original.to_dense())
        assert repr(tensor.to_dense().tolist()) == repr(expected.tolist())


def test_buffers_are_restored_after_a_module_replaces_their_memory():
    class Rebinding(nn.Linear):
        def forward(self, x):
            self.seen.data = self.seen + len(x)
            return super().forward(x)

    def train(trial):
        model = trial.track(model=Rebinding(1, 1)).model
        model.register_buffer("seen", torch.zeros(()))
        for step in trial.steps(DataLoader(torch.ones(8, 1), 8), steps=3):
            for x in step.shards():
                step.backward(model(x).sum())
            trial.report(seen=model.seen)

    assert [report["seen"] for report in tuner.run_local(train, {}).reports] == [2, 4, 6]

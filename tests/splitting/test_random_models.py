"""Random small models, some of which couple their rows or have side effects."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from split_runs import whole_and_split

WIDTH = 6
CALLS = []
SCHEDULE = {"mix": 0.0}


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.kept, self.count, self.mix = function, [], 0, 0.0
        self.gate = nn.Parameter(torch.zeros(()))
        self.register_buffer("level", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x)


class AddLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, loss):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient, torch.ones(())


def normalized_gradient(layer, x):
    x = x * 1
    x.register_hook(lambda gradient: gradient / gradient.norm())
    return x


def count(layer, x):
    layer.count += 1
    return x * (1 + layer.count / 10)


def count_globally(layer, x):
    CALLS.append(len(x))
    return x * (1 + len(CALLS) / 10)


def keep(layer, x):
    layer.kept.append(x.square().mean())
    return x


def keep_if_open(layer, x):
    if layer.gate != 0:
        layer.kept.append(x.square().mean())
    return x * (1 + layer.gate)


def clamp_weight(layer, x):
    layer.gate.data.add_(0.1)
    return x * layer.gate


def hooked():
    layer = nn.Linear(WIDTH, WIDTH)
    layer.kept = kept = []
    layer.register_forward_hook(lambda module, inputs, output: kept.append(output.mean()))
    return layer


def of(function):
    return lambda: Layer(function)


SAFE = [
    lambda: nn.Linear(WIDTH, WIDTH),
    lambda: nn.LayerNorm(WIDTH),
    lambda: nn.GroupNorm(2, WIDTH),
    lambda: nn.BatchNorm1d(WIDTH).eval(),
    lambda: nn.utils.parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH)),
    nn.GELU,
    nn.PReLU,
    of(lambda layer, x: x + layer.gate * x.sin()),
    of(lambda layer, x: torch.utils.checkpoint.checkpoint(torch.tanh, x, use_reentrant=False)),
    of(lambda layer, x: torch.utils.checkpoint.checkpoint(torch.tanh, x, use_reentrant=True)),
]
UNSAFE = [
    lambda: nn.BatchNorm1d(WIDTH),
    lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH)),
    hooked,
    of(lambda layer, x: x - x.mean(0)),
    of(lambda layer, x: x + 1e-3 * x.roll(1, 0)),
    of(lambda layer, x: x.cumsum(0)),
    of(lambda layer, x: x / x.abs().max()),
    of(lambda layer, x: x / len(x)),
    of(lambda layer, x: x + torch.arange(len(x))[:, None] / 10),
    of(lambda layer, x: (x @ x.T).softmax(1) @ x),
    of(lambda layer, x: x + x.unflatten(0, (-1, 2)).flip(1).flatten(0, 1) if len(x) % 2 == 0 else x),
    of(lambda layer, x: x + layer.gate * x.mean(0)),
    of(lambda layer, x: x + layer.mix * x.mean(0)),
    of(lambda layer, x: x + layer.level * x.mean(0)),
    of(lambda layer, x: x + SCHEDULE["mix"] * x.mean(0)),
    of(lambda layer, x: x + ((mean := x.mean(0)) - mean.detach())),
    of(lambda layer, x: AddLoss.apply(x, x.square().mean() / 100)),
    of(lambda layer, x: x * layer.level.add_(x.mean().detach()).cos()),
    of(lambda layer, x: x * random.uniform(0.5, 1)),
    of(lambda layer, x: x * np.random.uniform(0.5, 1)),
    *map(of, (normalized_gradient, count, count_globally, keep, keep_if_open, clamp_weight)),
]


def gradients(layers, rows):
    """Those of a few steps, between which the program turns on what was off."""
    random.seed(0), np.random.seed(0), CALLS.clear(), SCHEDULE.update(mix=0.0)
    inner = nn.Sequential(*(make() for make in layers))
    model, found = nn.Sequential(nn.Linear(WIDTH, WIDTH), inner, nn.Linear(WIDTH, 3)), []
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for step in range(4):
        x = torch.randn(rows, WIDTH, requires_grad=True)
        loss = model(x).logsumexp(0).square().sum() / 10
        for layer in inner:
            while getattr(layer, "kept", None):
                loss = loss + layer.kept.pop()
        optimizer.zero_grad()
        loss.backward()
        found.append([x.grad, *(each.grad for each in model.parameters())])
        optimizer.step()
        for layer in (each for each in inner if isinstance(each, Layer) and step == 1):
            layer.mix = SCHEDULE["mix"] = 0.5
            layer.level.data.fill_(0.5)
    return found


def compare(layers, rows):
    whole, split, tally = whole_and_split(lambda: gradients(layers, rows))
    torch.testing.assert_close(split, whole, rtol=2e-3, atol=2e-5)
    return tally


@pytest.mark.parametrize("number", range(len(UNSAFE)))
def test_each_unsafe_layer_keeps_the_whole_batchs_gradient(number):
    assert compare([UNSAFE[number]], 16).reasons


@pytest.mark.parametrize("seed", range(40))
def test_no_model_gives_another_gradient_than_the_whole_batchs(seed):
    draw = random.Random(seed)
    layers = draw.choices(SAFE, k=draw.randint(1, 3)) + draw.choices(UNSAFE, k=seed % 3)
    tally = compare(draw.sample(layers, len(layers)), draw.randint(8, 21))
    if seed % 3 == 0:
        assert (tally.split > 0, tally.reasons) == (True, [])

"""Whatever happens to the user's objects can be undone, and repeated on another process's copy of them."""

import copy
import random
from collections import Counter, defaultdict, deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from tuner.training.state.object_graph.holders import Holders
from tuner.training.state.object_graph.roots import Roots
from tuner.training.state.object_graph.variables import Variables


class Meter:
    def __init__(self):
        self.total, self._values = 0, []


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.meter = nn.Dropout(), Meter()
        self.history, self.counts = defaultdict(list, loss=[]), Counter()
        self.losses = self.history["loss"]
        self.window, self.seen, self.long = deque(maxlen=3), set(), [0] * 6000
        self.tensor, self.array, self.generator = torch.zeros(3), np.zeros(3), random.Random(0)


class Process(Roots):
    def __init__(self, folder="/first"):
        calls = 0

        def count(more=0):
            nonlocal calls
            calls += more
            return calls

        self.model, self.loaders = Model(), [DataLoader([0])]
        self.callback = SimpleNamespace(count=count)
        self.roots = {"model": self.model, "callback": self.callback}
        self.variables = Variables(Holders(self), folder)

    def state(self):
        model = self.model
        assert model.losses is model.history["loss"]
        containers = model.history, model.counts, model.window, sorted(model.seen), model.long[5998:]
        arrays = model.tensor.tolist(), model.array.tolist(), model.generator.getstate()
        others = vars(model.meter), model.dropout.p, model.dropout.training, getattr(model, "extra", None)
        return copy.deepcopy([*containers, *arrays, *others, self.callback.count()])


EDITS = [
    lambda model, n: model.losses.append(n),
    lambda model, n: model.losses.clear(),
    lambda model, n: model.history[f"name{n % 3}"].append(n),
    lambda model, n: model.history.pop("name0", None),
    lambda model, n: model.counts.update([n % 3]),
    lambda model, n: model.window.append(n),
    lambda model, n: model.seen.add(n),
    lambda model, n: model.long.append(n),
    lambda model, n: model.tensor.data.add_(n),
    lambda model, n: setattr(model, "tensor", model.tensor + 1),
    lambda model, n: model.array.put(n % 3, n),
    lambda model, n: model.generator.random(),
    lambda model, n: model.meter._values.append(n),
    lambda model, n: setattr(model.meter, "total", model.meter.total + n),
    lambda model, n: setattr(model, "meter", Meter()),
    lambda model, n: setattr(model.dropout, "p", n / 100),
    lambda model, n: model.train(bool(n % 2)),
    lambda model, n: setattr(model, "extra", {"values": model.losses}),
    lambda model, n: vars(model).pop("extra", None),
]


def edit(process, chance):
    process.callback.count(chance.randrange(2))
    for each in chance.choices(EDITS, k=4):
        each(process.model, chance.randrange(100))


@pytest.mark.parametrize("seed", range(20))
def test_a_checkpoint_has_every_change_also_after_an_earlier_state_was_put_in_for_a_while(seed):
    chance, first = random.Random(seed), Process()
    for _ in range(10):
        edit(first, chance)
        earlier, earlier_state = first.variables.copy(), first.state()
        edit(first, chance)
        with (resumed := Process()).variables.as_in(earlier):
            assert resumed.state() == earlier_state
            edit(resumed, chance)
        resumed.variables.load_state_dict(first.variables.state_dict())
        assert resumed.state() == first.state()


def test_paths_move_with_the_trials_folder():
    first, moved = Process(), Process("/other")
    first.callback.best = {"/first/best.ckpt": Path("/first/out"), "elsewhere": "/firstborn/file"}
    moved.variables.load_state_dict(first.variables.state_dict())
    assert moved.callback.best == {"/other/best.ckpt": Path("/other/out"), "elsewhere": "/firstborn/file"}


def test_a_value_that_cannot_be_pickled_is_named_and_the_others_are_kept():
    first, resumed = Process(), Process()
    first.model.items, first.model.meter.total = (n for n in range(3)), 5
    resumed.variables.load_state_dict(first.variables.state_dict())
    assert (first.variables.unsaveable, resumed.model.meter.total) == (["model.items"], 5)

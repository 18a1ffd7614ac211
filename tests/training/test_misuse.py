"""A mistake in a training function gets an error that says what to change."""

import re

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

import habits
import tuner
from tuner.errors import InputError, TrainingError


class Loop:
    """A correct loop, into which a test puts one wrong thing."""

    def __init__(self, before=None, inside=None, update=None, between=None, after=None, backward=True):
        self.hooks = {
            "before": before,
            "inside": inside,
            "update": update,
            "between": between,
            "after": after,
        }
        self.backward = backward

    def hook(self, name):
        return self.hooks[name] and self.hooks[name](self)

    def __call__(self, trial):
        self.trial, self.model = trial, habits.mlp()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
        self.state = trial.track(model=self.model, optimizer=self.optimizer, seen=0, history=[])
        self.hook("before")
        for self.step in trial.steps(habits.shuffled(), epochs=1):
            for x, _ in self.step.shards():
                self.loss = self.model(x).mean()
                if self.hook("inside") == "break":
                    break
                if self.backward:
                    self.step.backward(self.loss)
            self.hook("update")
            self.optimizer.step()
            self.hook("between")
        self.hook("after")


class Shifted(DataLoader):
    def __iter__(self):
        return (batch + 100 for batch in super().__iter__())


class Resampling(DataLoader):
    def __iter__(self):
        self.dataset.reverse()
        return super().__iter__()


class Prefetching(DataLoader):
    def __iter__(self):
        return iter(list(super().__iter__()))


CASES = {
    "Shifted has an `__iter__`": Loop(before=lambda t: t.trial.steps(Shifted([1]), steps=1)),
    "Resampling has an `__iter__`": Loop(before=lambda t: t.trial.evaluate(Resampling([1]), dict)),
    "'a' is too large": Loop(before=lambda t: t.trial.report(a=10**400)),
    "the first step computed no gradient": Loop(backward=False),
    "loss.backward() would reach one worker only": Loop(inside=lambda t: t.loss.backward(), backward=False),
    "remove that zero_grad()": Loop(update=lambda t: t.optimizer.zero_grad()),
    "do not leave the loop early": Loop(inside=lambda t: "break"),
    "optimizer.step() came before": Loop(inside=lambda t: t.optimizer.step()),
    "trial.report came before": Loop(inside=lambda t: t.trial.report(a=1)),
    "trial.evaluate came before": Loop(inside=lambda t: t.trial.evaluate(habits.shuffled(), dict)),
    "step.loss came before": Loop(inside=lambda t: t.step.loss),
    "state.seen changed inside": Loop(inside=lambda t: setattr(t.state, "seen", t.state.seen + 1)),
    "state.history changed inside": Loop(inside=lambda t: t.state.history.append(1)),
    "a tensor of one element": Loop(inside=lambda t: t.step.backward(torch.ones(2))),
    "weight must be a finite number": Loop(inside=lambda t: t.step.backward(t.loss, weight=-1)),
    "GradScaler is not tracked": Loop(
        inside=lambda t: t.step.backward(t.loss, scaler=torch.amp.GradScaler("cpu"))
    ),
    "step.backward belongs inside": Loop(between=lambda t: t.step.backward(t.loss)),
    "this Adam steps but is not tracked": Loop(
        between=lambda t: torch.optim.Adam(habits.mlp().parameters()).step()
    ),
    "call trial.track before": Loop(between=lambda t: t.trial.track(late=1)),
    "state.model was replaced": Loop(between=lambda t: setattr(t.state, "model", habits.mlp())),
    "a trial has one trial.steps loop": Loop(after=lambda t: t.trial.steps(habits.shuffled(), epochs=1)),
    "is over": Loop(after=lambda t: next(t.step.shards())),
    "either epochs=N or steps=N": Loop(before=lambda t: t.trial.steps(habits.shuffled())),
    "epochs must be a whole number": Loop(before=lambda t: t.trial.steps(habits.shuffled(), epochs=1.5)),
    "expected a torch.utils.data.DataLoader": Loop(before=lambda t: t.trial.steps([1], epochs=1)),
    "the loader gave no batch": Loop(
        before=lambda t: next(t.trial.steps(DataLoader([1], 2, drop_last=True), steps=1))
    ),
    "is tracked already": Loop(before=lambda t: t.trial.track(model=1)),
    "wrapped in DataParallel": Loop(before=lambda t: t.trial.track(other=nn.DataParallel(t.model))),
    "nn.ModuleList": Loop(before=lambda t: t.trial.track(models=[t.model])),
    "has lazy layers": Loop(before=lambda t: t.trial.track(lazy=nn.LazyLinear(1))),
    "cannot be saved": Loop(before=lambda t: t.trial.track(function=lambda: 1)),
    "must be one number, not a str": Loop(before=lambda t: t.trial.report(a="high")),
    "not a Tensor of shape (2,)": Loop(before=lambda t: t.trial.report(a=torch.ones(2))),
    "needs a plain file name": Loop(before=lambda t: t.trial.save("../model.pt", b"")),
    "trial.save came before": Loop(inside=lambda t: t.trial.save("a", b"")),
    "gives one rank's part": Loop(
        before=lambda t: t.trial.steps(DataLoader([1, 2], sampler=DistributedSampler([1, 2], 2, 0)), steps=1)
    ),
    "give each metric a name": Loop(before=lambda t: t.trial.report(0.5)),
    "per-sample values by name": Loop(
        before=lambda t: t.trial.evaluate(habits.shuffled(), lambda batch: batch[0])
    ),
}


def test_the_loop_itself_is_correct():
    assert tuner.run_local(Loop(), {}).digest


@pytest.mark.parametrize("message", CASES)
def test_misuse(message):
    with pytest.raises(TrainingError, match=re.escape(message)):
        tuner.run_local(CASES[message], {})


def test_a_failed_run_leaves_no_hook_on_other_optimizers():
    def train(trial):
        steps = trial.steps(habits.shuffled(), epochs=1)
        next(steps)
        raise ValueError(steps)

    with pytest.raises(ValueError, match="StepIterator") as _held:
        tuner.run_local(train, {})
    assert torch.optim.SGD(habits.mlp().parameters()).step() is None


@pytest.mark.parametrize(
    "options", [{"shards": 0}, {"threads": 0}, {"sync": {"type": "gossip"}}, {"sync": "ok_topk"}]
)
def test_run_local_checks_its_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        tuner.run_local(Loop(), {}, **options)


def test_a_model_in_ddp_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        with pytest.raises(TrainingError, match="wrapped in DistributedDataParallel: track the plain model"):
            tuner.run_local(
                lambda trial: trial.track(model=nn.parallel.DistributedDataParallel(habits.mlp())), {}
            )
    finally:
        torch.distributed.destroy_process_group()


def test_a_loader_subclass_that_only_passes_batches_on_is_accepted():
    def train(trial):
        trial.report(trial.evaluate(Prefetching([1.0, 3.0]), lambda batch: {"mean": batch}))

    assert tuner.run_local(train, {}).reports == [{"mean": 2}]

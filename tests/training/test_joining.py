"""What a joiner does before it joins: it compares GPU models, and warms up on copies of its modules."""

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import tuner
from tuner.runtime.launch import Job
from tuner.training.joining import preparing, warm_up
from tuner.training.state.tracking import Tracked

CPU = torch.device("cpu")
SEEN = []


class Caching(nn.Linear):
    """Keeps what it derives from its first input, as a graph convolution with `cached=True` does."""

    cache = None

    def forward(self, x, *, extra):
        self.cache = x.sum() if self.cache is None else self.cache
        result = super().forward(x)
        SEEN.append((x.shape, x.stride(), extra["ids"].dtype, extra["scale"], result.dtype))
        result.register_hook(lambda _: SEEN.append("backward"))
        return {"scores": [result]}


def set_up():
    model = nn.ModuleDict({"part": Caching(3, 2), "unused": nn.Linear(1, 1)})
    tracked = Tracked()
    tracked.add({"model": model, "optimizer": torch.optim.Adam(model.parameters())})
    tracked.freeze()
    return tracked


def leaders_calls(**extra):
    recorder = warm_up.CallRecorder(tracked := set_up(), CPU)
    with torch.autocast("cpu"):
        tracked.state.model.part(torch.rand(3, 5).T, extra={"ids": torch.arange(5), "scale": 2} | extra)
    calls = recorder.finish()
    assert not any(layer._forward_pre_hooks for layer in tracked.layers)
    SEEN.clear()
    return calls


def test_a_joiner_repeats_the_leaders_calls_and_its_own_state_is_untouched():
    calls, tracked = leaders_calls(), set_up()
    before = tracked.digest()
    warm_up.run(tracked, calls, CPU)
    assert [((5, 3), (1, 5), torch.int64, 2, torch.bfloat16), "backward"] == SEEN
    part = tracked.state.model.part
    assert (tracked.digest(), part.cache, part.weight.grad) == (before, None, None)
    assert not tracked.state.optimizer.state


def test_the_warm_up_has_no_second_copy_of_the_weights_and_steps_the_optimizer_on_small_tensors():
    tracked, model, stepped = Tracked(), nn.Linear(100, 100), []
    tracked.add({"model": model, "optimizer": torch.optim.Adam(model.parameters())})
    tracked.freeze()
    recorder = warm_up.CallRecorder(tracked, CPU)
    model(torch.rand(2, 100))
    calls, before, used = recorder.finish(), tracked.digest(), []
    model.register_forward_hook(lambda module, *_: used.append((module is model, module.weight.data_ptr())))
    with register_optimizer_step_post_hook(
        lambda optimizer, *_: stepped.extend(p.shape for p in optimizer.state)
    ):
        warm_up.run(tracked, calls, CPU)
    assert (used, stepped) == ([(False, model.weight.data_ptr())], [(16, 16), (16,)])
    assert (tracked.digest(), model.weight.shape, model.weight.grad) == (before, (100, 100), None)


@pytest.mark.parametrize("argument", [lambda: None, "x" * 100_000], ids=["not picklable", "large"])
def test_a_call_that_cannot_be_sent_is_left_out(argument):
    assert leaders_calls(other=argument) == {}


def test_only_a_lack_of_memory_stops_the_joiner(monkeypatch, capsys):
    def fail_with(error):
        def forward(*_, **__):
            raise error

        monkeypatch.setattr(Caching, "forward", forward)
        warm_up.run(set_up(), calls, CPU)

    calls = leaders_calls()
    fail_with(ValueError("lengths must be sorted"))
    assert "could not be warmed up" in capsys.readouterr().err
    with pytest.raises(torch.OutOfMemoryError):
        fail_with(torch.OutOfMemoryError())


def test_a_joiner_with_another_gpu_model_is_refused():
    job = Job(0, 0, {}, 4, leads=False, leaders_device="NVIDIA A100")
    with pytest.raises(tuner.TrainingError, match="the first worker's is a NVIDIA A100"):
        preparing.prepare(job, set_up())

"""The ways in which programs call their models. Each gives what it gives without splitting."""

import copy
import dataclasses
import gc
import itertools
import threading
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import objectives
import tuner
from split_runs import splitting, whole_and_split
from tuner.training.splitting import check

CASES = {}


def case(reason=None):
    """Without a reason, the outermost module is split."""
    return lambda function: CASES.setdefault(function.__name__, (function, reason))


def net(dropout=0.0):
    return objectives.mlp(4, 4, dropout)


def wrapped(function, **members):
    inner = type("Wrapped", (nn.Module,), {"forward": function})()
    for name, member in ({"net": net()} | members).items():
        setattr(inner, name, member)
    return inner


def gradients(model, loss):
    loss.backward()
    return [each.grad for each in model.parameters()]


def of_sum(model, *shape):
    return gradients(model, model(torch.randn(*shape or (10, 4))).square().sum())


@case()
def two_backward_passes():
    loss = (model := net())(torch.randn(10, 4)).square().sum()
    loss.backward(retain_graph=True)
    return gradients(model, loss)


@case()
def output_fed_back_in():
    model = net()
    return gradients(model, model(model(torch.randn(10, 4)).relu_()).sum())


@case()
def input_without_rows():
    model, scale = wrapped(lambda self, x, *, scale: self.net(x * scale)), torch.randn(4, requires_grad=True)
    return [*gradients(model, model(torch.randn(10, 4), scale=scale).square().sum()), scale.grad]


@case()
def unused_layer_and_output():
    model = wrapped(lambda self, x: {"a": self.net(x), "b": self.other(x), "n": x.argmax(1)}, other=net())
    result = model(torch.randn(10, 4))
    return [*gradients(model, result["a"].sum()), result["n"]]


@case()
def hook_on_a_weight():
    model, seen = net(), []
    model[0].weight.register_hook(lambda gradient: seen.append(gradient) or gradient.sign())
    return [*of_sum(model), *seen]


@case()
def weights_replaced_between_calls():
    of_sum(model := net())
    model[0].weight.data = torch.ones(32, 4) / 9
    return of_sum(model)


@case()
def sparse_embedding():
    model = nn.Sequential(nn.Embedding(9, 4, sparse=True), net())
    return [each.to_dense() for each in gradients(model, model(torch.randint(9, (10,))).sum())]


@case()
def channels_last():
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.MaxPool2d(2)).to(memory_format=torch.channels_last)
    assert model(torch.randn(8, 2, 6, 6)).is_contiguous(memory_format=torch.channels_last)
    return of_sum(model, 8, 2, 6, 6)


@case()
def transformer_layer():
    return of_sum(nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), 8, 8, 4)


@case()
def lazy_layer():
    of_sum(model := nn.Sequential(nn.LazyLinear(4), net()))
    return of_sum(model)


@case()
def deep_copy_of_a_trained_model():
    of_sum(model := net())
    return of_sum(copy.deepcopy(model))


@case()
def second_order_meta_learning():
    model, x = net(), torch.randn(10, 4)
    weights = dict(model.named_parameters())
    inner = torch.autograd.grad(model(x).square().mean(), list(weights.values()), create_graph=True)
    stepped = {name: each - 0.1 * step for (name, each), step in zip(weights.items(), inner, strict=True)}
    return gradients(model, torch.func.functional_call(model, stepped, x).square().mean())


@case()
def attribute_that_the_call_does_not_read():
    model = wrapped(lambda self, x: self.net(x), lock=threading.Lock())
    for step in range(6):
        model.step = step
        found = of_sum(model)
    return found


@case()
def metric_that_the_call_does_not_use():
    import torchmetrics  # at the top, it would take seconds in every process that collects the tests

    model = wrapped(lambda self, x: self.net(x), accuracy=torchmetrics.Accuracy("multiclass", num_classes=4))
    for _ in range(6):
        model.accuracy(torch.randn(10, 4), torch.randint(4, (10,)))
        found = of_sum(model)
    return found


@case()
def attribute_with_a_default():
    return of_sum(wrapped(lambda self, x: self.net(x) * getattr(self, "scale", 1), scale=3))


@case("when it is copied")
def attribute_that_a_copy_misses():
    return of_sum(wrapped(lambda self, x: self.net(x) * self.__dict__.get("scale", 1), scale=3))


@case("keeps changing")
def setting_that_changes_in_each_step():
    model = wrapped(lambda self, x: self.net(x) / self.temperature)
    for step in range(1, 7):
        model.temperature = step
        found = of_sum(model)
    return found


@case("other settings among its arguments")
def argument_that_changes_in_each_step():
    model = wrapped(lambda self, x, step: self.net(x) / step)
    return gradients(model, sum(model(torch.randn(10, 4), step).sum() for step in range(1, 19)))


@case("changes its arguments")
def dict_that_is_filled_in():
    model, features = wrapped(lambda self, f: f.setdefault("y", self.net(f["x"]))), {"x": torch.randn(10, 4)}
    model(features)
    return gradients(model, features["y"].sum())


@case("changes its arguments")
def input_that_is_edited():
    model, x = nn.Sequential(nn.ReLU(inplace=True), net()), torch.randn(10, 4)
    return [*gradients(model, model(x).sum()), x]


@case("changes its own weights")
def embedding_that_is_renormalized():
    model = nn.Sequential(nn.Embedding(9, 4, max_norm=0.5), net())
    return [*gradients(model, model(torch.randint(9, (10,))).sum()), model[0].weight]


@case("affect each other")
def time_major_lstm():
    return of_sum(wrapped(lambda self, x: self.lstm(x)[0], lstm=nn.LSTM(4, 4)), 8, 8, 4)


@case("fails on a part of a batch")
def fixed_batch_size():
    return of_sum(wrapped(lambda self, x: self.net(x).view(10, 2, 2)))


@case("not one result for each row")
def mask_with_as_many_rows_as_the_batch():
    model = wrapped(lambda self, x, mask: self.net(mask @ x))
    return gradients(model, model(torch.randn(8, 8, 4), torch.ones(8, 8).tril()).sum())


@case("changes an attribute")
def cache_that_grows_with_a_later_batch():
    def forward(self, x):
        self.longest = max(self.longest, x.shape[1])
        return self.net(x) / self.longest

    of_sum(model := wrapped(forward, longest=3), 10, 3, 4)
    return [*of_sum(model, 10, 5, 4), model.longest]


@case("affect each other")
def branch_for_a_short_batch():
    of_sum(model := wrapped(lambda self, x: self.net(x) * (2 if len(x) < 4 else 1)), 16, 4)
    return of_sum(model, 6, 4)


@case("affect each other")
def coefficient_that_starts_at_zero():
    model = wrapped(lambda self, x, mix: self.net(x + mix * x.mean(0)))
    return gradients(
        model, sum(model(torch.randn(10, 4), torch.tensor(mix)).square().sum() for mix in (0.0, 0.5))
    )


@case("affect each other")
def gaps_filled_with_the_batchs_mean():
    of_sum(model := wrapped(lambda self, x: self.net(x.where(~x.isnan(), x.nanmean(0)))))
    return gradients(model, model(torch.randn(10, 4).log()).square().sum())


@case("computed from it")
def gradient_of_a_returned_feature():
    model = wrapped(lambda self, x: (features := self.net(x), self.head(features)), head=net())
    features, logits = model(torch.randn(10, 4))
    return torch.autograd.grad(logits.sum(), features)


@case()
def vectorized_jacobian():
    return torch.autograd.functional.jacobian(net(), torch.randn(4, 4), vectorize=True)


@case("by the values in a tensor")
def rare_branch():
    model = wrapped(lambda self, x: self.net(x / x.max() if x.max() > 50 else x))
    return gradients(model, sum(model(torch.randn(10, 4) * scale).square().sum() for scale in (1, 100)))


@case("by the values in a tensor")
def mean_over_the_longest_rows_length():
    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(self.net(x), lengths, batch_first=True)
        return nn.utils.rnn.pad_packed_sequence(packed, batch_first=True)[0].mean(1)

    model, batches = wrapped(forward), torch.tensor([[5, 5, 5, 5], [5, 4, 2, 2]])
    return gradients(model, sum(model(torch.randn(4, 5, 4), each).square().sum() for each in batches))


@case("by the values in a tensor")
def lengths_as_a_list():
    model = wrapped(lambda self, x, lengths: self.net(x[:, : max(lengths.tolist())]).mean(1))
    return gradients(model, model(torch.randn(4, 5, 4), torch.full((4,), 5)).sum())


@case()
def distribution_that_validates_its_arguments():
    return of_sum(wrapped(lambda self, x: torch.distributions.Normal(self.net(x), 1).log_prob(x)))


@dataclasses.dataclass
class Result:
    mean: torch.Tensor


@case()
def result_of_the_users_own_class():
    result = (model := wrapped(lambda self, x: Result(self.net(x))))(torch.randn(10, 4))
    assert type(result) is Result
    return gradients(model, result.mean.sum())


@case("a tracer")
def traced():
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated it
        return torch.jit.trace(net(), x := torch.randn(10, 4)).forward(x)


@case("4 rows or more")
def small_batch():
    return of_sum(net(), 3, 4)


@case("checkpointing")
def checkpointed_from_outside():
    model = net(0.5)
    return gradients(model, checkpoint(model, torch.randn(10, 4), use_reentrant=False).sum())


@case("repeats the random numbers")
def gradient_caching():
    model, x, state = net(0.5), torch.randn(10, 4), torch.get_rng_state()
    with torch.no_grad():
        first = model(x)
    torch.set_rng_state(state)
    return gradients(model, (model(x) * first).sum())


@case("torch.func")
def per_sample_gradients():
    model = net()
    return torch.func.vmap(torch.func.grad(lambda x: model(x).sum()))(torch.randn(3, 10, 4))


@case("is compiled")
def compiled():
    return of_sum(torch.compile(net(), backend="eager"))


@case("reports a metric")
def report_in_the_call():
    return of_sum(wrapped(lambda self, x: tuner.report(size=x.norm()) or self.net(x)))


@case("prints")
def print_in_the_call():
    return of_sum(wrapped(lambda self, x: print(len(x)) or self.net(x)))


@pytest.mark.parametrize("name", CASES)
def test_a_call_gives_what_it_gives_without_splitting(name, capsys):
    function, reason = CASES[name]
    whole, split, tally = whole_and_split(lambda: (function(), torch.rand(1)))
    torch.testing.assert_close(split, whole, rtol=1e-4, atol=1e-5)
    assert reason in tally.reasons[0] if reason else (tally.split > 0, tally.reasons) == (True, [])
    printed = capsys.readouterr().out.splitlines()
    assert printed[: len(printed) // 2] == printed[len(printed) // 2 :]


def test_reentrant_checkpointing_repeats_its_dropout():
    def run():
        model, x = net(0.5), torch.randn(10, 4, requires_grad=True)
        return gradients(model, checkpoint(model, x, use_reentrant=True).sum())

    whole, split, _ = whole_and_split(run)
    torch.testing.assert_close(split, whole, rtol=0, atol=0)


def test_a_compiled_function_still_has_no_graph_break():
    def run():
        model = net()
        step = torch.compile(lambda x: model(x).sum(), backend="eager", fullgraph=True)
        return gradients(model, step(torch.randn(10, 4)))

    whole, split, _ = whole_and_split(run)
    torch.testing.assert_close(split, whole, rtol=0, atol=0)


def test_autocast_applies_in_the_shards():
    def run():
        model = net()
        with torch.autocast("cpu", torch.bfloat16):
            output = model(torch.randn(16, 4))
        return [output, *gradients(model, output.float().square().mean())]

    whole, split, tally = whole_and_split(run)
    torch.testing.assert_close(split, whole, rtol=0.02, atol=0.002)
    assert (split[0].dtype, tally.reasons) == (torch.bfloat16, [])


def test_each_shard_and_call_has_its_own_dropout_and_a_seed_repeats_it():
    model, x = nn.Sequential(nn.Linear(4, 64), nn.Dropout()), torch.randn(8, 4)
    with splitting() as splitter:
        torch.manual_seed(1)
        masks = [*model(x).eq(0), *model(x).eq(0)]
        torch.manual_seed(1)
        assert torch.equal(model(x).eq(0)[0], masks[0])
    assert not any(torch.equal(*pair) for pair in itertools.combinations(masks, 2))
    assert splitter.tally.reasons == []


def test_the_users_own_error_is_raised_as_it_is():
    with splitting(), pytest.raises(RuntimeError, match=r"10x5 and 4x32"):
        net()(torch.randn(10, 5))


def test_rows_that_begin_to_affect_each_other_are_caught_by_a_later_check():
    model = wrapped(lambda self, x: self.net(x - (x.roll(1, 0) - 50).relu()))
    with splitting() as splitter:
        for _ in range(16):
            model(torch.randn(10, 4))
        output = model(x := torch.randn(10, 4) + 100)
    assert torch.equal(output, model(x))
    assert "16 calls were split before" in splitter.tally.reasons[0]


def test_a_resumed_trial_makes_the_checks_that_an_undisturbed_one_would(monkeypatch):
    def checked_steps(resumes_at):
        model, state, steps = wrapped(lambda self, x: self.net(x) / self.temperature), {}, []
        monkeypatch.setattr(check, "check", lambda *args, run=original: (run(*args), steps.append(step))[0])
        for first, last in itertools.pairwise([0, *resumes_at, 20]):
            with splitting() as splitter:
                splitter.load_state_dict(state, {"model": model})
                for step in range(first, last):
                    model.temperature = 1 + step // 10
                    of_sum(model)
                state = splitter.state_dict({id(model): "model"})
        return steps

    original = check.check
    assert checked_steps([]) == checked_steps([1, 2, 3, 10, 11]) == [0, 10, 16]


def test_a_model_that_the_program_drops_is_freed():
    with splitting():
        of_sum(model := net())
        weight = weakref.ref(model[0].weight)
        del model
        gc.collect()
        assert weight() is None


@pytest.mark.parametrize(
    ("rows", "states_shards", "shards"), [(16, False, 2), (16, True, 4), (4096, False, 4)]
)
def test_a_call_with_little_arithmetic_gets_two_shards_unless_more_are_stated(rows, states_shards, shards):
    model = wrapped(lambda self, x: self.net(x), net=nn.Linear(512, 512))
    with splitting(states_shards=states_shards) as splitter:
        model(torch.randn(rows, 512))
        ((_, _, kinds),) = splitter.state_dict({id(model): "model"}).values()
    assert [kind["shards"] for kind in kinds.values()] == [shards]

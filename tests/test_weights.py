import pytest
import torch
from torch import nn

from tuner.client import weights
from tuner.errors import InputError
from tuner.training.state import hashes


@pytest.mark.parametrize("into", ["plain", "whole", "part"])
@pytest.mark.parametrize("saved", ["plain", "whole", "part"])
def test_weights_load_whichever_model_was_compiled(saved, into):
    def build(compiled):
        layer = nn.Linear(3, 1)
        model = nn.Sequential(torch.compile(layer, backend="eager") if compiled == "part" else layer)
        return layer, torch.compile(model, backend="eager") if compiled == "whole" else model

    (trained, source), (fresh, target) = build(saved), build(into)
    weights.load_into(target, {"state": {"net": source.state_dict(), "optimizer": {"state": {}}}}, None)
    assert torch.equal(fresh.weight, trained.weight)


@pytest.mark.parametrize(
    "checksum",
    [
        hashes.checksum,
        lambda weight: int(weight.detach().numpy().view("uint64").sum()),
        lambda weight: int(weight.view(torch.int32).sum()),
    ],
    ids=["today's", "an older one from a CPU", "an older one from a GPU"],
)
def test_a_checkpoint_without_its_frozen_weights_fits_only_a_model_that_has_the_same(checksum):
    source, same, other = nn.Linear(4, 1), nn.Linear(4, 1), nn.Linear(4, 1)
    same.weight.data.copy_(source.weight)
    frozen = {"weight": checksum(source.weight)}
    weights.load_into(same, {"state": {"model": {"bias": source.bias}}, "frozen": frozen}, None)
    assert torch.equal(same.bias, source.bias)
    with pytest.raises(InputError, match="the model's weight is not the trial's"):
        weights.load_into(other, {"state": {"model": {"bias": source.bias}}, "frozen": frozen}, None)


@pytest.mark.slow
def test_weights_load_into_a_model_with_4_bit_layers():
    from bitsandbytes.nn import Linear4bit

    source, target = (nn.Sequential(Linear4bit(64, 64).to("cpu"), nn.Linear(64, 1)) for _ in range(2))
    state = source.state_dict()
    assert "0.weight.absmax" in state
    weights.load_into(target, {"state": {"model": state}}, None)
    assert torch.equal(target[1].weight, source[1].weight)

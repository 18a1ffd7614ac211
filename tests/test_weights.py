import pytest
import torch
from torch import nn

from tuner.client import weights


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

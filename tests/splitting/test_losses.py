"""Models that return their own loss. It is always that of the whole batch."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.functional import cross_entropy

from split_runs import splitting, whole_and_split


class Model(nn.Module):
    def __init__(self, finish, classes=4):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 32))
        self.head, self.finish = nn.Linear(32, classes), finish
        self.criterion = nn.CrossEntropyLoss(label_smoothing=0.1)

    def forward(self, x, targets):
        logits = self.head(self.body(x))
        return logits, self.finish(self, logits, targets)


def batch():
    """The first rows have fewer targets than the others, so a mean of the shards' means would be wrong."""
    targets = torch.randint(4, (10, 3))
    targets[:4, 1:] = -100
    return torch.randn(10, 3, 4), targets


def flat(logits, targets):
    return logits.view(-1, logits.size(-1)), targets.view(-1)


def under_autocast(model, logits, targets):
    with torch.autocast("cpu"):
        return functional.mse_loss(logits.bfloat16(), logits.detach().sin().bfloat16())


def capped(model, logits, targets):
    loss = functional.l1_loss(logits, torch.zeros_like(logits))
    return loss if loss != 0 else logits.sum()


def edited_afterwards(model, logits, targets):
    loss = cross_entropy(*flat(logits, targets))
    logits.mul_(2)
    return loss


IN_ONE_CALL = {
    "masked": lambda _, logits, targets: cross_entropy(*flat(logits, targets)),
    "summed": lambda _, logits, targets: cross_entropy(
        logits.flatten(0, 1), targets.flatten(), reduction="sum"
    ),
    "module": lambda model, logits, targets: model.criterion(*flat(logits, targets)),
    "regression": lambda _, logits, targets: functional.huber_loss(
        logits, targets[..., None].expand(-1, -1, 4) / 9
    ),
}
BY_LAYERS = {
    "scaled": lambda _, logits, targets: cross_entropy(*flat(logits, targets)) / len(logits),
    "by_hand": lambda _, logits, targets: logits.square().mean(),
    "weighted": lambda _, logits, targets: cross_entropy(*flat(logits, targets), torch.arange(1.0, 5)),
    "contrastive": lambda _, logits, targets: cross_entropy(
        logits[:, 0] @ logits[:, 1].T, torch.arange(len(logits))
    ),
    "shifted": lambda _, logits, targets: cross_entropy(
        logits[:, :-1].flatten(0, 1), targets[:, 1:].flatten()
    ),
    "under_autocast": under_autocast,
    "capped": capped,
    "edited_afterwards": edited_afterwards,
}


def train(finish, classes=4):
    model = Model(finish, classes)
    logits, loss = model(*batch())
    logits.retain_grad()
    loss.backward()
    return [loss, logits, logits.grad, *(each.grad for each in model.parameters())]


@pytest.mark.parametrize("name", IN_ONE_CALL)
def test_a_model_that_ends_in_a_loss_function_is_split_in_one_call(name):
    whole, split, tally = whole_and_split(lambda: train(IN_ONE_CALL[name]))
    torch.testing.assert_close(split, whole)
    assert (tally.split > 0, tally.whole, tally.reasons) == (True, 0, [])


@pytest.mark.parametrize("name", BY_LAYERS)
def test_any_other_loss_leaves_the_layers_to_be_split(name):
    whole, split, tally = whole_and_split(lambda: train(BY_LAYERS[name]))
    torch.testing.assert_close(split, whole)
    assert tally.split > tally.whole
    assert tally.reasons[0].startswith("`Model` ")


def test_logits_that_are_larger_than_the_weights_are_not_sent_for_the_loss():
    with splitting() as splitter:
        Model(IN_ONE_CALL["masked"], 1000)(torch.randn(10, 9, 4), torch.randint(1000, (10, 9)))
    assert "such as a loss" in splitter.tally.reasons[0]


def test_a_gradient_penalty_reaches_through_the_loss():
    def run():
        model, (x, targets) = Model(IN_ONE_CALL["masked"]), batch()
        (gradient,) = torch.autograd.grad(model(x.requires_grad_(), targets)[1], x, create_graph=True)
        gradient.square().sum().backward()
        return [each.grad for each in model.parameters()]

    whole, split, tally = whole_and_split(run)
    torch.testing.assert_close(split, whole)
    assert tally.reasons == []


def test_a_target_out_of_range_gives_torchs_own_error():
    model, (x, targets) = Model(IN_ONE_CALL["masked"]), batch()
    with splitting():
        model(x, targets)
        with pytest.raises(IndexError, match="Target 7 is out of bounds"):
            model(x, torch.full_like(targets, 7))

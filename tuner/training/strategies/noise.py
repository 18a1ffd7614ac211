"""The gradient noise scale (McCandlish et al., 2018), estimated from how the shards' gradients differ.

With L the weighted mean of their squared norms and T the squared norm of their mean, n shards give
`signal = (nT - L) / (n - 1)` for the true gradient's squared norm, and `(L - T) / (n - 1)` for the variance
of the batch's. None of this is ever kept in the optimizer's state.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from tuner.training.strategies import optimizer_hooks
from tuner.training.strategies.base import Gradients, Setting, Terms, Weights

Products = dict[tuple[int, int], float]  # of one shard's gradients, for each pair of its losses' terms

_DECAY = 0.999
_LEAST_VARIANCE = 1e-6
_STEPS_TO_TRUST_MOMENTS = 5
# Of a tensor's mean divisor. A unit that comes to life would otherwise outweigh a thousand steps.
_LEAST_DIVISOR = 0.01


class NoiseScale:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._divisors: Gradients = {}
        self._signal = self._variance = self._weight = 0.0
        self.first_batch = 0  # samples
        self.observations = 0

    @property
    def value(self) -> float | None:
        """In samples: the batch size at which noise and signal are equally large."""
        if not self.observations:
            return None
        signal, variance = self._smoothed()
        return self.first_batch * variance / signal if signal else math.inf

    def gain(self, growth: float) -> float:
        """AdaScale's: a step on `growth` times the first batch gets as far as this many steps on that."""
        signal, variance = self._smoothed()
        return (variance + signal) / (variance / growth + signal)

    def prepare(self) -> None:
        """Adam's noise is that of the gradients as it rescales them."""
        tracked, job = self._setting.tracked, self._setting.job
        indices = {parameter: index for index, parameter in enumerate(tracked.parameters())}
        self._divisors = {
            indices[parameter]: divisor
            for optimizer in tracked.optimizers
            if not optimizer_hooks.is_wrapper(optimizer)
            for group in optimizer.param_groups
            for parameter in group["params"]
            if (divisor := _divisor(group, optimizer.state.get(parameter, {}))) is not None
        }
        if job.methods.shard_optimizer:
            everyone = self._setting.group.all_gather("Adam's second moments", self._divisors)
            self._divisors = {index: divisor for theirs in everyone for index, divisor in theirs.items()}

    def measure(self, terms: Terms) -> Products:
        rescaled = {key: self._rescaled(key[1], gradient) for key, gradient in sorted(terms.items())}
        numbers = sorted({term for term, _ in terms})
        return {
            (first, second): _inner(
                [
                    (g, rescaled[second, i])
                    for (term, i), g in rescaled.items()
                    if term == first and (second, i) in terms
                ]
            )
            for first, second in product(numbers, repeat=2)
        }

    def observe(
        self, shards: Sequence[tuple[float, Products]], mean: Gradients, weights: Weights, samples: int
    ) -> None:
        """Each shard comes with its share of the batch's weight, which its gradient was multiplied by."""
        rescaled = [self._rescaled(index, gradient) for index, gradient in sorted(mean.items())]
        self._divisors = {}
        shards, factors = [shard for shard in shards if shard[0]], weights.factors
        whole = _inner([(g, g) for g in rescaled]) / weights.scale**2
        parts = [
            factors[a] * factors[b] * value / share for share, own in shards for (a, b), value in own.items()
        ]
        if (count := len(shards)) < 2 or not all(map(math.isfinite, [whole, *parts])):
            return
        local, growth = math.fsum(parts) / weights.scale**2, samples / self.first_batch
        decay = _DECAY**growth
        self._signal = decay * self._signal + (1 - decay) * (count * whole - local) / (count - 1)
        self._variance = decay * self._variance + (1 - decay) * growth * (local - whole) / (count - 1)
        self._weight = decay * self._weight + (1 - decay)
        self.observations += 1

    def state_dict(self) -> dict[str, Any]:
        averages = [self._signal, self._variance, self._weight]
        return {"averages": averages, "first_batch": self.first_batch, "observations": self.observations}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._signal, self._variance, self._weight = state["averages"]
        self.first_batch, self.observations = state["first_batch"], state["observations"]

    def _smoothed(self) -> tuple[float, float]:
        weight = self._weight or 1.0
        return max(self._signal / weight, 0.0), max(self._variance / weight, _LEAST_VARIANCE)

    def _rescaled(self, index: int, gradient: Tensor) -> Tensor:
        dense = _real(gradient.to_dense())
        return dense / self._divisors[index] if index in self._divisors else dense


def _divisor(group: dict[str, Any], state: dict[str, Any]) -> Tensor | None:
    moment = state.get("exp_avg_sq", state.get("square_avg"))
    if moment is None or (steps := float(state.get("step", math.inf))) < _STEPS_TO_TRUST_MOMENTS:
        return None
    correction = 1 - float(group["betas"][1]) ** steps if "betas" in group else 1.0
    root = (_real(moment) / correction).sqrt_()
    return root.add_(_LEAST_DIVISOR * root.mean() + group.get("eps", 1e-8))


def _real(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor)
    return tensor.float() if tensor.element_size() < 4 else tensor


def _inner(pairs: list[tuple[Tensor, Tensor]]) -> float:
    sums = [(left * right).sum() for left, right in pairs]
    total = 0.0
    for each in sums:
        total += float(each)
    return total

"""Estimates the gradient noise scale (McCandlish et al., 2018) from the differences between shards.

Let L be the weighted mean of the n shard gradients' squared norms, and T the squared norm of their mean. Then
`(nT - L) / (n - 1)` estimates the squared norm of the true gradient (the signal), and `(L - T) / (n - 1)`
estimates the variance of the batch gradient. The estimates are never stored in the optimizer's state.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from tuner.training import tensor_lists
from tuner.training.strategies import optimizer_hooks
from tuner.training.strategies.base import Gradients, LossWeights, StrategyContext, TermGradients

# One shard's gradient inner products, by pair of loss terms. Each is a float after `read_products`. Before
# that it is a list of tensors, one for each parameter.
InnerProducts = dict[tuple[int, int], Any]

_DECAY = 0.999
_MIN_VARIANCE = 1e-6
_MIN_STEPS_FOR_MOMENTS = 5
# The floor for a divisor, relative to its tensor's mean. Without it, the first gradient of a formerly dead
# unit would outweigh a thousand steps.
_MIN_RELATIVE_DIVISOR = 0.01


class NoiseScale:
    def __init__(self, context: StrategyContext) -> None:
        self._context = context
        self._divisors: Gradients = {}
        self._signal = self._variance = self._weight = 0.0
        self.first_batch = 0  # the batch size of the first step, in samples
        self.observations = 0

    @property
    def value(self) -> float | None:
        """The batch size at which the gradient's noise equals its signal, or None before any estimate."""
        if not self.observations:
            return None
        signal, variance = self._smoothed()
        return self.first_batch * variance / signal if signal else math.inf

    def gain(self, growth: float) -> float:
        """Return AdaScale's gain: how many steps at the first batch size equal one at `growth` times it."""
        signal, variance = self._smoothed()
        return (variance + signal) / (variance / growth + signal)

    def prepare(self) -> None:
        """Compute the divisors of Adam or RMSprop, so that noise is measured on preconditioned gradients."""
        tracked, job = self._context.tracked, self._context.job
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
            per_worker = self._context.group.all_gather("Adam's second moments", self._divisors)
            self._divisors = {
                index: divisor for divisors in per_worker for index, divisor in divisors.items()
            }

    def measure(self, terms: TermGradients) -> InnerProducts:
        """Return the inner products of one shard's preconditioned gradients, for each pair of loss terms."""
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
        self,
        shards: Sequence[tuple[float, InnerProducts]],
        mean: Gradients,
        weights: LossWeights,
        samples: int,
    ) -> None:
        """Update the moving averages from one batch.

        Each item of `shards` is a shard's fraction of the batch's weight, and its inner products. The
        shard's gradient has already been multiplied by that fraction.
        """
        rescaled = [self._rescaled(index, gradient) for index, gradient in sorted(mean.items())]
        self._divisors = {}
        shards, factors = [shard for shard in shards if shard[0]], weights.factors
        whole = _total(_inner([(g, g) for g in rescaled])) / weights.scale**2
        parts = [
            factors[a] * factors[b] * value / share
            for share, own in shards
            for (a, b), value in own.items()
            if a in factors and b in factors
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
        return max(self._signal / weight, 0.0), max(self._variance / weight, _MIN_VARIANCE)

    def _rescaled(self, index: int, gradient: Tensor) -> Tensor:
        dense = _real(gradient.to_dense())
        return dense / self._divisors[index] if index in self._divisors else dense


def read_products(products: InnerProducts) -> InnerProducts:
    return {terms: _total(parts) for terms, parts in products.items()}


def _divisor(group: dict[str, Any], state: dict[str, Any]) -> Tensor | None:
    moment = state.get("exp_avg_sq", state.get("square_avg"))
    if moment is None or (steps := float(state.get("step", math.inf))) < _MIN_STEPS_FOR_MOMENTS:
        return None
    correction = 1 - float(group["betas"][1]) ** steps if "betas" in group else 1.0
    root = (_real(moment) / correction).sqrt_()
    return root.add_(_MIN_RELATIVE_DIVISOR * root.mean() + group.get("eps", 1e-8))


def _real(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor)
    return tensor.float() if tensor.element_size() < 4 else tensor


def _inner(pairs: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
    return [(left * right).sum() for left, right in pairs]


def _total(parts: list[Tensor]) -> float:
    total = 0.0
    for part in tensor_lists.read(parts):
        total += part
    return total

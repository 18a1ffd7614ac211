"""One step of the loop: this worker's shards go in, and the whole batch's gradient comes out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from tuner.errors import TrainingError
from tuner.training import means, seeding
from tuner.training.data.batches import Batch
from tuner.training.data.collate import to_device
from tuner.training.distributed import reduction
from tuner.training.state.buffers import Values
from tuner.training.state.tracking import parameters_of
from tuner.training.strategies.base import Round, Terms, Weights
from tuner.training.strategies.noise import Products
from tuner.training.trial_worker import TrialWorker

# Losses weighted by sample count form term 0. A shard's n-th loss with a `weight` belongs to term n,
# which is divided by its own total weight.
_BY_SAMPLES = 0

_USE_BACKWARD = "call step.backward(loss) inside `for ... in step.shards()`"


@dataclass
class _ShardResult:
    number: int
    losses: list[tuple[int, float, float]] = field(default_factory=list)  # term, weight, loss
    records: list[means.Sums] = field(default_factory=list)
    scale: float = 1.0  # a GradScaler's
    products: Products | None = None


@dataclass
class _Contribution:
    """What one worker brings to the end of a shard loop."""

    shards: list[_ShardResult] = field(default_factory=list)
    offer: Any = None
    buffers: Values = field(default_factory=dict)


class Step:
    """One global batch. `trial.steps` makes these."""

    def __init__(
        self, worker: TrialWorker, batch: Batch, is_last: bool, is_idle: bool, device: torch.device
    ) -> None:
        self.index = batch.at.step
        self.epoch = batch.at.epoch
        self.ends_epoch = batch.ends_epoch
        self.is_last = is_last
        self.batch_size = sum(batch.sizes)
        self.metrics: dict[str, float] = {}
        self._sizes = batch.sizes
        self._held = {number: to_device(shard, device) for number, shard in batch.held.items()}
        self._after = batch.after
        self._is_idle = is_idle  # then its shard, if it has one, is a stand-in
        self._worker = worker
        self._tracked = worker.tracked
        self._seed = worker.job.seed
        self._parameters = self._tracked.parameters()
        self._loops = 0
        self._loss: float | None = None
        self._over = False
        self._reached: set[Tensor] = set()  # by the first step's gradients
        self._shard: _ShardResult | None = None
        self._gradients: Terms = {}
        self._pools_losses = False
        self._set_gradients({})
        seeding.seed_all(self._seed, "step", self.index, 0)

    @property
    def loss(self) -> float:
        """The whole batch's loss, from the latest shard loop that called `backward`."""
        self._check_outside_shards("step.loss")
        if not self._loops:
            raise TrainingError("step.loss is known only after the shard loop")
        return math.nan if self._loss is None else self._loss

    def shards(self) -> Iterator[Any]:
        """This worker's part of the batch. When the loop ends, gradients are those of the whole batch."""
        self._check_outside_shards("step.shards()")
        if self._over:
            raise TrainingError(f"step {self.index} is over: use the step that trial.steps has just yielded")
        self._parameters = self._tracked.parameters()
        earlier = {index: p.grad for index, p in enumerate(self._parameters) if p.grad is not None}
        self._set_gradients({})
        signatures = self._tracked.signatures()
        shares_buffers = len(self._sizes) > 1 or self._worker.group.size > 1
        start = self._tracked.buffers.copy() if shares_buffers else {}
        sync = self._worker.methods.sync
        round_, mine = sync.round(self.index, self._loops), _Contribution()
        self._pools_losses = round_.pools_losses and len(self._sizes) > 1
        if noise := self._worker.methods.noise if self._loss is None else None:
            noise.prepare()

        for number, shard in self._held.items():
            round_.enter(number)
            self._shard, self._gradients = _ShardResult(number), {}
            seeding.seed_all(self._seed, "shard", self.index, self._loops, number)
            yield shard
            self._check_no_stray_gradients()
            if not self._is_idle:
                self._shard.products = noise.measure(self._gradients) if noise else None
                mine.shards.append(self._shard)
                round_.add(number, self._gradients)
            self._shard, self._gradients = None, {}
            if shares_buffers:
                if number == 0 and not self._is_idle:
                    mine.buffers = self._tracked.buffers.changes(start)
                self._tracked.buffers.reset(start)

        self._check_values_unchanged(signatures)
        mine.offer = round_.offer()
        topic = f"shard loop {self._loops} of step {self.index}{sync.path()}"
        self._combine(self._worker.group.all_gather(topic, mine), round_, earlier)
        self._loops += 1
        self._worker.position = self._after  # from here the step counts, for reports and after a `break`
        seeding.seed_all(self._seed, "step", self.index, self._loops)

    def backward(
        self,
        loss: Tensor,
        weight: float | Tensor | None = None,
        scaler: torch.amp.GradScaler | None = None,
        *,
        retain_graph: bool = False,
    ) -> None:
        """Add this shard's gradient. `loss` is an unscaled mean, over its samples or over `weight` units."""
        shard = self._current_shard("step.backward")
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise TrainingError("step.backward needs the shard's mean loss, as a tensor of one element")
        if not self._parameters:
            raise TrainingError("no parameter is tracked: call trial.track(model=..., optimizer=...) first")
        if scaler is not None and scaler.is_enabled() and not self._tracked.has(scaler):
            raise TrainingError("the GradScaler is not tracked: add it to trial.track(scaler=scaler)")
        term, units = _BY_SAMPLES, float(self._sizes[shard.number])
        if weight is not None:
            term, units = 1 + sum(term != _BY_SAMPLES for term, _, _ in shard.losses), float(weight)
        if not 0 <= units < math.inf:
            raise TrainingError(f"weight must be a finite number, 0 or more, not {units}")
        shard.losses.append((term, units, float(loss.detach()) if units else 0.0))
        if not units:  # a mean over nothing is NaN, and must not reach the gradient
            return
        if scaler is not None:
            shard.scale = scaler.get_scale()
        if self._pools_losses:
            loss = (loss.float() if loss.element_size() < 4 else loss) * (units / sum(self._sizes))
        self._check_no_stray_gradients()
        (loss if scaler is None else scaler.scale(loss)).backward(retain_graph=retain_graph)
        # Taken out of .grad at once, where a habitual zero_grad() cannot reach them.
        found = {}
        for index, parameter in enumerate(self._parameters):
            if (gradient := parameter.grad) is not None:
                found[term, index] = gradient.coalesce() if gradient.is_sparse else gradient
                parameter.grad = None
        self._gradients = reduction.add(self._gradients, found)

    def record(self, values: dict[str, Any] | None = None, /, **named: Any) -> None:
        """Note per-sample values. After the shard loop, `metrics` has their means over the whole batch."""
        shard = self._current_shard("step.record")
        shard.records.append(means.sums((values or {}) | named, self._sizes[shard.number]))

    def _combine(self, everyone: list[_Contribution], round_: Round, earlier: dict[int, Tensor]) -> None:
        shards = sorted((shard for worker in everyone for shard in worker.shards), key=lambda s: s.number)
        self.metrics |= means.means(record for shard in shards for record in shard.records)
        for worker in everyone:
            self._tracked.buffers.assign(worker.buffers)
        losses = [loss for shard in shards for loss in shard.losses]
        if not losses:
            self._set_gradients(earlier)
            return
        samples = sum(self._sizes)
        totals: dict[int, float] = {}
        for term, units, _ in losses:
            totals[term] = samples if term == _BY_SAMPLES else totals.get(term, 0.0) + units
        self._loss = 0.0
        for term, units, loss in losses:  # not sum(), whose rounding changed with Python 3.12
            self._loss += loss * (units / totals[term]) if units else 0.0
        factors = {
            term: samples / total if self._pools_losses and total else 1.0 for term, total in totals.items()
        }
        weights = Weights(factors, next((shard.scale for shard in shards if shard.scale != 1), 1.0))
        gradients = round_.finish([worker.offer for worker in everyone], weights)
        if self._worker.methods.noise and shards[0].products is not None:
            shares = [math.fsum(units / totals[term] for term, units, _ in s.losses if units) for s in shards]
            whole = math.fsum(shares) or 1.0
            measured = [(share / whole, s.products or {}) for share, s in zip(shares, shards, strict=True)]
            self._worker.methods.noise.observe(measured, gradients, weights, samples)
        self._set_gradients(gradients)
        if self.index == 0:
            self._reached = {self._parameters[index] for index in gradients}

    def _set_gradients(self, gradients: dict[int, Tensor]) -> None:
        for index, parameter in enumerate(self._parameters):
            parameter.grad = gradients.get(index)

    def _current_shard(self, what: str) -> _ShardResult:
        if self._shard is None:
            raise TrainingError(f"{what} belongs inside `for ... in step.shards()`")
        return self._shard

    def _check_outside_shards(self, what: str) -> None:
        if self._shard is not None:
            raise TrainingError(
                f"{what} came before `for ... in step.shards()` had run to its end. Move it after that loop, "
                "and do not leave the loop early: the workers combine their gradients at its end"
            )

    def _check_no_stray_gradients(self) -> None:
        for parameter in self._parameters:
            if parameter.grad is not None:
                if parameter.grad.to_dense().any():
                    raise TrainingError(f"loss.backward() would reach one worker only: {_USE_BACKWARD}")
                parameter.grad = None

    def _check_values_unchanged(self, before: dict[str, Any]) -> None:
        for name, signature in self._tracked.signatures().items():
            if signature != before.get(name):
                raise TrainingError(
                    f"state.{name} changed inside step.shards(), where each worker sees only its own shards. "
                    "Change it after that loop, from step.loss or from values noted with step.record"
                )

    def _check_optimizer(self, optimizer: Optimizer) -> None:
        """Runs before every optimizer's step."""
        if self._shard is not None:
            ours = set(self._parameters)
            if any(p in ours for p in parameters_of(optimizer)):
                self._check_outside_shards("optimizer.step()")
        elif optimizer not in self._tracked.optimizers:
            raise TrainingError(
                f"this {type(optimizer).__name__} steps but is not tracked, so a resize or pause would lose "
                "its state: add it to trial.track(optimizer=optimizer)"
            )
        elif self.index == 0 and self._loss is not None and math.isfinite(self._loss):
            # Later, or after a NaN, clearing the gradients may be how the user skips a batch.
            reached = [p for p in parameters_of(optimizer) if p in self._reached]
            if reached and all(parameter.grad is None for parameter in reached):
                raise TrainingError(
                    "the gradients were cleared between the shard loop and optimizer.step(), so nothing "
                    "would be learnt: remove that zero_grad(), since gradients are cleared for you"
                )

    def _finish(self) -> None:
        self._check_outside_shards("the next step")
        # Later steps may skip a batch on purpose. A function that lacks the call shows it in the first.
        if self.index == 0 and self._loss is None and self._parameters:
            raise TrainingError(f"the first step computed no gradient: {_USE_BACKWARD}")
        self._over = True

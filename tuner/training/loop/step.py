"""`Step`: runs one worker's shards of a batch, and combines the gradients of all workers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from tuner.errors import TrainingError
from tuner.training import tensor_lists
from tuner.training.data.batches import Batch
from tuner.training.data.collate import to_device
from tuner.training.distributed import reduction
from tuner.training.loop import means, shard_results, tracing
from tuner.training.loop.shard_results import BY_SAMPLES, Loss, ShardResult
from tuner.training.reproducibility import seeding
from tuner.training.state import buffers
from tuner.training.state.tracking import parameters_of
from tuner.training.strategies.base import LossWeights, Reducer, TermGradients
from tuner.training.worker.trial_worker import TrialWorker

_USE_BACKWARD = "call step.backward(loss) inside `for ... in step.shards()`"


@dataclass
class _Contribution:
    """What one worker sends to the others at the end of a shard loop."""

    shards: list[ShardResult] = field(default_factory=list)
    message: Any = None
    buffer_values: buffers.Values = field(default_factory=dict)


class Step:
    """One training step on one global batch. `trial.steps` yields these.

    The batch is cut into shards, which are divided among the workers. Run the forward and backward passes
    inside `for ... in step.shards()`, and step the optimizer after that loop. Gradients are cleared at the
    start of every step.

    Attributes:
        index: The step's number in the whole trial, counted from 0.
        epoch: The step's epoch, counted from 0.
        ends_epoch: Whether this is the last step of its epoch.
        is_last: Whether this is the last step of the loop.
        batch_size: The number of samples in the global batch.

    Example:
        >>> import torch, tuner
        >>> from torch.utils.data import DataLoader
        >>> def train(trial):
        ...     model = torch.nn.Linear(3, 1)
        ...     optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        ...     trial.track(model=model, optimizer=optimizer)
        ...     for step in trial.steps(DataLoader(torch.randn(16, 3), batch_size=8), epochs=1):
        ...         for inputs in step.shards():
        ...             step.backward(model(inputs).square().mean())
        ...         optimizer.step()
        ...         trial.report(loss=step.loss)
        >>> tuner.run_local(train, {}).report_steps
        [1, 2]
    """

    def __init__(
        self, worker: TrialWorker, batch: Batch, is_last: bool, is_idle: bool, device: torch.device
    ) -> None:
        self.index = batch.position.step
        self.epoch = batch.position.epoch
        self.ends_epoch = batch.ends_epoch
        self.is_last = is_last
        self.batch_size = sum(batch.sizes)
        self._metrics: dict[str, float] = {}
        self._unread_records: list[list[ShardResult]] = []  # of the shard loops not yet in `_metrics`
        self._sizes = batch.sizes
        self._local_shards = {
            number: to_device(shard, device) for number, shard in batch.local_shards.items()
        }
        self._next_position = batch.after
        self._is_idle = is_idle  # an idle worker may run a duplicate shard, whose results are discarded
        self._worker = worker
        self._tracked = worker.tracked
        self._seed = worker.job.seed
        self._parameters = self._tracked.parameters()
        self._loops = 0
        self._with_losses: list[ShardResult] = []  # of the latest shard loop that called `backward`
        self._scaler: torch.amp.GradScaler | None = None
        self._finished = False
        self._has_gradient: set[Tensor] = set()  # the parameters that got a gradient in step 0
        self._shard: ShardResult | None = None
        self._gradients: TermGradients = {}
        self._scales_by_batch_fraction = False
        self._set_gradients({})
        seeding.seed_all(self._seed, "step", self.index, 0)

    @property
    def loss(self) -> float:
        """The mean loss of the global batch, which is the same on all workers.

        It comes from this step's latest shard loop that called `backward`, and is NaN if none did. The
        class docstring has an example.

        Raises:
            TrainingError: No shard loop of this step has finished yet, or one is still running.
        """
        self._check_outside_shards("step.loss")
        if not self._loops:
            raise TrainingError("step.loss is known only after the shard loop")
        return shard_results.mean_loss(self._with_losses, self.batch_size) if self._with_losses else math.nan

    @property
    def metrics(self) -> dict[str, float]:
        """After the shard loop, the batch mean of each value passed to `record`, which has an example."""
        while self._unread_records:
            self._metrics |= shard_results.mean_records(self._unread_records.pop(0))
        return self._metrics

    @metrics.setter
    def metrics(self, values: dict[str, float]) -> None:
        self._metrics, self._unread_records = values, []

    def shards(self) -> Iterator[Any]:
        """Iterate over this worker's shards of the batch.

        When the loop ends, the workers combine their gradients, and each parameter's `.grad` holds the
        gradient of the global batch. So always run the loop to its end. A step may have several shard loops,
        as for a GAN. Each loop that calls `backward` replaces the gradients.

        Yields:
            Each shard, collated by the loader's `collate_fn` and moved to `trial.device`.

        Raises:
            TrainingError: An earlier shard loop has not finished, or the step is over. It is also raised if
                the loop's body calls `loss.backward()` or `optimizer.step()`, or changes a tracked value.

        Example:
            >>> import tuner
            >>> from torch.utils.data import DataLoader
            >>> def train(trial):
            ...     for step in trial.steps(DataLoader(range(6), batch_size=6), steps=1):
            ...         print([shard.tolist() for shard in step.shards()])
            >>> result = tuner.run_local(train, {}, shards=2)
            [[0, 1, 2], [3, 4, 5]]
        """
        self._check_outside_shards("step.shards()")
        if self._finished:
            raise TrainingError(f"step {self.index} is over: use the step that trial.steps has just yielded")
        was_tracing = tracing.stop()  # the step loop cannot be left from inside a shard loop
        self._parameters = self._tracked.parameters()
        previous_gradients = {index: p.grad for index, p in enumerate(self._parameters) if p.grad is not None}
        self._set_gradients({})
        signatures = self._tracked.signatures()
        shares_buffers = len(self._sizes) > 1 or self._worker.group.size > 1
        start = self._tracked.buffers.copy("start") if shares_buffers else {}
        sync = self._worker.methods.sync
        reducer, contribution = sync.reducer(self.index, self._loops), _Contribution()
        self._scales_by_batch_fraction = reducer.scales_by_batch_fraction and len(self._sizes) > 1
        if noise := None if self._with_losses else self._worker.methods.noise:
            noise.prepare()

        for number, shard in self._local_shards.items():
            reducer.begin_shard(number)
            self._shard, self._gradients = ShardResult(number), {}
            self._worker.shard_begins(self._loops)
            seeding.seed_all(self._seed, "shard", self.index, self._loops, number)
            yield shard
            self._worker.shard_ended()
            self._check_no_stray_gradients()
            if not self._is_idle:
                self._shard.products = noise.measure(self._gradients) if noise else None
                contribution.shards.append(self._shard)
                reducer.add(number, self._gradients)
            self._shard, self._gradients = None, {}
            if shares_buffers:
                if number == 0 and not self._is_idle:
                    contribution.buffer_values = self._tracked.buffers.copy("after shard 0")
                self._tracked.buffers.reset(start)

        self._check_values_unchanged(signatures)
        self._read_for_exchange(contribution, start)
        for result in contribution.shards:
            for term in (loss.term for loss in result.losses if not loss.weight):
                reducer.discard(result.number, term)
        contribution.message = reducer.message()
        topic = f"shard loop {self._loops} of step {self.index}{sync.topic_suffix()}"
        self._combine(self._worker.group.all_gather(topic, contribution), reducer, previous_gradients)
        self._loops += 1
        # The step now counts as completed, for reports and after a `break`.
        self._worker.position = self._next_position
        seeding.seed_all(self._seed, "step", self.index, self._loops)
        if was_tracing:
            tracing.resume()

    def backward(
        self,
        loss: Tensor,
        weight: float | Tensor | None = None,
        scaler: torch.amp.GradScaler | None = None,
        *,
        retain_graph: bool = False,
    ) -> None:
        """Compute the gradient of the current shard. Use this in place of `loss.backward()`.

        The gradients appear in `.grad` after the shard loop. Several calls for one shard add up.

        Args:
            loss: The shard's mean loss, as a tensor of one element. Do not scale it.
            weight: The number of units that `loss` is a mean over, such as the shard's tokens. The default
                is the shard's sample count. A loss with weight 0 is ignored.
            scaler: A tracked GradScaler, which scales the loss for mixed precision.
            retain_graph: Passed on to `Tensor.backward`.

        Raises:
            TrainingError: The call is outside `step.shards()`, `loss` is not a tensor of one element,
                `weight` is negative or not finite, no parameter is tracked, or `scaler` is not tracked.

        Example:
            >>> import torch, tuner
            >>> from torch.utils.data import DataLoader
            >>> def train(trial):
            ...     w = trial.track(w=torch.ones((), requires_grad=True)).w
            ...     for step in trial.steps(DataLoader([1.0, 2.0, 3.0, 6.0], batch_size=4), steps=1):
            ...         for x in step.shards():
            ...             step.backward((w * x).mean())
            ...         print(step.loss, w.grad)
            >>> result = tuner.run_local(train, {})
            3.0 tensor(3.)
        """
        shard = self._current_shard("step.backward")
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise TrainingError("step.backward needs the shard's mean loss, as a tensor of one element")
        if not self._parameters:
            raise TrainingError("no parameter is tracked: call trial.track(model=..., optimizer=...) first")
        if scaler is not None and scaler.is_enabled() and not self._tracked.has(scaler):
            raise TrainingError("the GradScaler is not tracked: add it to trial.track(scaler=scaler)")
        units: Any = float(self._sizes[shard.number])
        if weight is not None:
            on_device = isinstance(weight, Tensor) and not weight.is_cpu and loss.requires_grad
            units = _scalar(weight).double() if on_device else shard_results.checked_weight(float(weight))
        term = BY_SAMPLES if weight is None else shard.next_weighted_term()
        shard.losses.append(Loss(term, units, _scalar(loss)))
        # A mean over zero units is NaN, which must not get into the gradient.
        if not isinstance(units, Tensor) and not units:
            return
        self._scaler = scaler or self._scaler
        fraction = None
        if self._scales_by_batch_fraction:
            loss = loss.float() if loss.element_size() < 4 else loss
            fraction = _fraction_like(loss, units, self.batch_size)
        self._check_no_stray_gradients()
        (loss if scaler is None else scaler.scale(loss)).backward(fraction, retain_graph=retain_graph)
        # Move the gradients out of .grad now, so that a zero_grad() in the shard loop cannot erase them.
        found = {}
        for index, parameter in enumerate(self._parameters):
            if (gradient := parameter.grad) is not None:
                found[term, index] = gradient.coalesce() if gradient.is_sparse else gradient
                parameter.grad = None
        if isinstance(units, Tensor):  # the host does not know yet whether it is 0
            tensor_lists.zero_unless(units != 0, list(found.values()))
        self._gradients = reduction.add(self._gradients, found)

    def record(self, values: dict[str, Any] | None = None, /, **named: Any) -> None:
        """Record per-sample values of the current shard, such as which predictions were correct.

        After the shard loop, `step.metrics` holds the mean of each name over the global batch. To store it
        with the trial, pass it to `trial.report`.

        Args:
            values: Values by name. Use this for names that are not identifiers.
            **named: More values. Each is a tensor, array or list. A scalar counts as the shard's mean.

        Raises:
            TrainingError: The call is outside `step.shards()`, or a value is not numeric.

        Example:
            >>> import tuner
            >>> from torch.utils.data import DataLoader
            >>> def train(trial):
            ...     for step in trial.steps(DataLoader(range(8), batch_size=8), steps=1):
            ...         for labels in step.shards():
            ...             step.record(correct=labels < 6)
            ...         trial.report(step.metrics)
            >>> tuner.run_local(train, {}).reports
            [{'correct': 0.75}]
        """
        shard = self._current_shard("step.record")
        shard.records += means.sums_without_waiting((values or {}) | named, self._sizes[shard.number])

    def _read_for_exchange(self, contribution: _Contribution, start: buffers.Values) -> None:
        """Read from the device what the combination needs now. A lone worker usually needs nothing."""
        shard_results.read_weights(contribution.shards)
        if self._scaler and self._worker.methods.needs_loss_scale:
            scale = self._scaler.get_scale()
            for shard in contribution.shards:
                shard.scale = scale
        self._scaler = None
        if self._worker.group.size > 1:
            shard_results.read_values(contribution.shards)
            contribution.buffer_values = buffers.changes(contribution.buffer_values, start)

    def _combine(
        self, contributions: list[_Contribution], reducer: Reducer, previous_gradients: dict[int, Tensor]
    ) -> None:
        shards = sorted(
            (shard for worker in contributions for shard in worker.shards), key=lambda s: s.number
        )
        self._unread_records.append(shards)
        for worker in contributions:
            if worker.buffer_values:
                self._tracked.buffers.assign(worker.buffer_values)
        samples = self.batch_size
        if not (totals := shard_results.total_weights(shards, samples)):
            self._set_gradients(previous_gradients)
            return
        self._with_losses = shards
        factors = {
            term: samples / total if self._scales_by_batch_fraction else 1.0
            for term, total in totals.items()
            if total
        }
        weights = LossWeights(factors, next((shard.scale for shard in shards if shard.scale != 1), 1.0))
        gradients = reducer.finish([worker.message for worker in contributions], weights)
        if self._worker.methods.noise and shards[0].products is not None:
            shares = shard_results.shares(shards, totals)
            measured = [(share, shard.products or {}) for share, shard in zip(shares, shards, strict=True)]
            self._worker.methods.noise.observe(measured, gradients, weights, samples)
        self._set_gradients(gradients)
        if self.index == 0:
            self._has_gradient = {self._parameters[index] for index in gradients}

    def _set_gradients(self, gradients: dict[int, Tensor]) -> None:
        for index, parameter in enumerate(self._parameters):
            parameter.grad = gradients.get(index)

    def _current_shard(self, what: str) -> ShardResult:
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
                    "Change it after that loop, from step.loss or from values passed to step.record"
                )

    def _check_optimizer(self, optimizer: Optimizer) -> None:
        """Reject a misplaced or untracked `optimizer.step()`. It runs as a pre-hook of every optimizer."""
        if self._shard is not None:
            tracked_parameters = set(self._parameters)
            if any(p in tracked_parameters for p in parameters_of(optimizer)):
                self._check_outside_shards("optimizer.step()")
        elif optimizer not in self._tracked.optimizers:
            if not {*parameters_of(optimizer)} <= {*self._parameters} or self._worker.methods.uses_optimizers:
                raise TrainingError(
                    f"this {type(optimizer).__name__} steps but is not tracked, so the workers cannot share "
                    "its work: add it to trial.track(optimizer=optimizer)"
                )
        elif self.index == 0 and self._with_losses and math.isfinite(self.loss):
            # Check only step 0 with a finite loss. Otherwise the user may be clearing the gradients on
            # purpose, to skip a batch.
            expected = [p for p in parameters_of(optimizer) if p in self._has_gradient]
            if expected and all(parameter.grad is None for parameter in expected):
                raise TrainingError(
                    "the gradients were cleared between the shard loop and optimizer.step(), so nothing "
                    "would be learnt: remove that zero_grad(), since gradients are cleared for you"
                )

    def _finish(self) -> None:
        self._check_outside_shards("the next step")
        # Check only step 0, where a missing step.backward already shows. Later steps may skip a batch on
        # purpose.
        if self.index == 0 and not self._with_losses and self._parameters:
            raise TrainingError(f"the first step computed no gradient: {_USE_BACKWARD}")
        self._finished = True


def _scalar(tensor: Any) -> Tensor:
    """Copy a tensor of one element, which the user's code may change before it is read."""
    with torch.no_grad():
        scalar: Tensor = tensor.clone()
    return scalar.reshape(()) if scalar.dim() else scalar


def _fraction_like(loss: Tensor, units: float | Tensor, samples: int) -> Tensor:
    """Return units / samples as the gradient of the loss, which takes fewer operations than scaling it."""
    if isinstance(units, Tensor):  # a GPU divides by a Python number through its reciprocal, which rounds
        return (units / torch.full_like(units, samples)).to(loss).expand_as(loss)
    return torch.full_like(loss, units / samples)

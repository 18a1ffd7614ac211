"""The object that a training function receives."""

import copy
import operator
import weakref
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import DataLoader

from tuner.errors import TrainingError
from tuner.runtime import reports
from tuner.training.data.batches import Feed, Limits, open_feed
from tuner.training.data.sampling import Position, likely_last_step
from tuner.training.data.sharding import Cutting
from tuner.training.evaluation import Evaluator, Score
from tuner.training.state import hashes
from tuner.training.step import Step
from tuner.training.trial_worker import TrialWorker
from tuner.training.values import TrackedState
from tuner.training.verify.tracing import Tracer

_ABRIDGED_EPOCHS = 3
_ABRIDGED_EVALUATION_BATCHES = 4


class Trial:
    """One run of a training function, on however many workers it has at the moment."""

    def __init__(self, worker: TrialWorker) -> None:
        self.params: dict[str, Any] = copy.deepcopy(worker.job.params)
        self.number = worker.job.number
        self.seed = worker.job.seed
        self.device = torch.device(worker.job.device)
        self._worker = worker
        most_batches = _ABRIDGED_EVALUATION_BATCHES if worker.job.abridged else None
        self._evaluator = Evaluator(worker.tracked, self.seed, self.device, most_batches)
        # Weak, because it is dropping the last reference that closes the loop after a `break`.
        self._loop: weakref.ref[Generator[Step, None, None]] | None = None
        self._step: Step | None = None

    def track(self, **things: Any) -> TrackedState:
        """Name all that must survive a pause or reach a new worker: objects with `state_dict`, and values."""
        if self._loop is not None:
            raise TrainingError("call trial.track before trial.steps, which restores what is tracked")
        self._worker.tracked.add(things)
        return self._worker.tracked.state

    def steps(
        self, loader: DataLoader[Any], *, epochs: int | None = None, steps: int | None = None
    ) -> Iterator[Step]:
        """The one loop. Restores tracked state, then yields a step for each of the loader's batches."""
        if self._loop is not None:
            raise TrainingError(
                "a trial has one trial.steps loop: give it epochs=N, and tell phases apart by step.epoch"
            )
        if (epochs is None) == (steps is None):
            raise TrainingError("trial.steps needs either epochs=N or steps=N")
        job = self._worker.job
        epochs, steps, epoch_batches = _count("epochs", epochs), _count("steps", steps), None
        if job.abridged:
            steps = job.abridged if steps is None else min(steps, job.abridged)
            epoch_batches = -(-steps // min(epochs or _ABRIDGED_EPOCHS, _ABRIDGED_EPOCHS))
            self._worker.tracer = Tracer(self._worker.tracked) if job.leads else None
        feed = open_feed(loader, Cutting(job.shards), Limits(steps, epoch_batches))
        if job.methods.max_batch and loader.batch_sampler is None and not loader.batch_size:
            raise TrainingError(
                "adaptive_batch cannot grow the dataset's own batches: give the loader a batch_size"
            )
        loop = self._run(feed, loader, epochs, steps)
        self._loop = weakref.ref(loop)
        return loop

    def evaluate(self, loader: DataLoader[Any], fn: Score) -> dict[str, float]:
        """The mean of each per-sample value that `fn(batch)` returns, in eval mode without gradients."""
        step = self._completed_steps("trial.evaluate")
        with self._worker.methods.sync.evaluating():
            return self._evaluator.evaluate(loader, fn, self._worker.group, step)

    def report(self, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Record metrics at the present count of completed steps. Early stopping acts on these."""
        values, step = reports.checked(metrics, named), self._completed_steps("trial.report")
        self._worker.reporter.report(values, step, self._worker.methods.metrics())
        if self._step is None:  # within the loop, the step is finished first
            self._worker.stop_if_pruned()

    def save(self, name: str, obj: Any) -> None:
        """Keep a file with the trial, for download. Saving under the same name again replaces it.

        Bytes and text are written as they are, and a `Path` is copied. For anything else the name's
        ending decides: .json, .pt or .pth (torch.save), .npy, and otherwise pickle.
        """
        self._completed_steps("trial.save")
        self._worker.save_file(name, obj)

    def _close(self) -> None:
        if self._loop is not None and (loop := self._loop()) is not None:
            loop.close()

    def _completed_steps(self, what: str) -> int:
        self._worker.check_may_go_on()
        if self._step is not None:
            self._step._check_outside_shards(what)
        return self._worker.position.step

    def _run(
        self, feed: Feed, loader: DataLoader[Any], epochs: int | None, steps: int | None
    ) -> Generator[Step, None, None]:
        def is_end(position: Position) -> bool:
            return position.epoch == epochs or position.step == steps

        worker = self._worker
        if is_end(Position()):
            return

        def last_step() -> int | None:
            growth = batching.growth if batching else 1
            return steps or likely_last_step(loader, worker.position, epochs or 0, growth)

        batching = worker.methods.batch
        worker.enter_loop(hashes.of_loader(loader), last_step)
        first = worker.position.step
        feed.start(self.seed, worker.position)
        hook = register_optimizer_step_pre_hook(
            lambda optimizer, args, kwargs: self._step._check_optimizer(optimizer) if self._step else None
        )
        try:
            while not is_end(worker.position):
                feed.growth = batching.growth if batching else 1
                share = worker.methods.sync.share(first)
                batch = feed.take(share)
                worker.step_begins(batch)
                is_idle = share.is_idle(batch.at.step, len(batch.sizes))
                step = self._step = Step(worker, batch, is_end(batch.after), is_idle, self.device)
                yield step
                step._finish()
                self._step, worker.position = None, batch.after
                if batching and epochs:
                    batching.catch_up_schedules()
                may_grow = (feed.grows_mid_epoch or batch.ends_epoch) and not step.is_last
                if batching and may_grow and batching.consider_growing():
                    worker.batch_grew(last_step())
                worker.step_ended(last=step.is_last)
        finally:
            hook.remove()
            self._step = None
            worker.leave_loop()


def _count(name: str, value: Any) -> int | None:
    if value is None:
        return None
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    if not hasattr(whole, "__index__") or whole < 0:
        raise TrainingError(f"{name} must be a whole number, 0 or more, not {value!r}")
    return operator.index(whole)

"""`Trial`, the object that a training function receives."""

import copy
import operator
import sys
import traceback
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from types import CodeType
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.utils.data import DataLoader

from tuner.errors import TrainingError
from tuner.reporting import reports
from tuner.training.data.batches import Feed, Limits, open_feed
from tuner.training.data.sampling import Position, estimate_last_step
from tuner.training.data.sharding import Cutting
from tuner.training.loop import tracing
from tuner.training.loop.accumulation import AccumulationCheck
from tuner.training.loop.evaluation import Evaluator, Score
from tuner.training.loop.step import Step
from tuner.training.loop.step_iterator import StepIterator
from tuner.training.optuna_calls import OptunaCalls
from tuner.training.state.inheriting.pbt_restore import nothing_left
from tuner.training.state.values import TrackedState
from tuner.training.worker.trial_worker import TrialWorker

_ABRIDGED_EPOCHS = 3
_ABRIDGED_EVALUATION_BATCHES = 4
_LOGGED_IN_A_SHARD = (
    "{} is not reported from inside `step.shards()`, where a worker has only its part of the batch. "
    "Log step.loss after that loop"
)


class Trial(OptunaCalls):
    """The argument of a training function: its hyperparameters, its training loop and its reports.

    The service or `tuner.run_local` creates it. The function runs from the top in every worker that joins or
    resumes the trial, and `steps` then restores its state. Code after the loop runs on one worker.

    It also has the methods and attributes of Optuna's trial, so an Optuna objective runs as it is.

    Attributes:
        params: This trial's hyperparameters, by name: those that the sweep states, and any asked for so far.
        number: The trial's index in its sweep, counted from 0. Under `tuner.optimize`, that in the study.
        repeat: Under `repeats`, which of its configuration's trials this is, counted from 0.
        seed: The trial's seed. Python, NumPy and torch are already seeded from it.
        device: The `torch.device` to put the model on.

    Example:
        >>> import torch, tuner
        >>> from torch.utils.data import DataLoader, TensorDataset
        >>> def train(trial):
        ...     inputs = torch.randn(64, 3)
        ...     loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=16)
        ...     model = torch.nn.Linear(3, 1).to(trial.device)
        ...     optimizer = torch.optim.SGD(model.parameters(), lr=trial.params["lr"])
        ...     trial.track(model=model, optimizer=optimizer)
        ...     for step in trial.steps(loader, epochs=2):
        ...         for x, y in step.shards():
        ...             step.backward(torch.nn.functional.mse_loss(model(x), y))
        ...         optimizer.step()
        ...         if step.ends_epoch:
        ...             trial.report(loss=step.loss)
        >>> tuner.run_local(train, {"lr": 0.1}).report_steps
        [4, 8]
    """

    def __init__(self, worker: TrialWorker, function: CodeType | None = None) -> None:
        super().__init__(worker)
        self.params = copy.deepcopy(worker.job.params)
        self.number = worker.job.study.number if worker.job.study else worker.job.number
        self.repeat = worker.job.repeat
        self.seed = worker.job.seed
        self.device = torch.device(worker.job.device)
        max_batches = _ABRIDGED_EVALUATION_BATCHES if worker.job.abridged else None
        self._evaluator = Evaluator(worker.tracked, self.seed, self.device, max_batches)
        # A weak reference: after a `break`, Python closes the generator only when its last reference is
        # dropped.
        self._loop: weakref.ref[Generator[Step, None, None]] | None = None
        self._step: Step | None = None
        self._function = function
        self._was_left_late = False  # the loop was still open when the function ended
        self._has_logged_in_a_shard = False
        self._trainer_steps: Callable[[], int] | None = None  # while a Trainer takes the place of `steps`

    def track(self, **things: Any) -> TrackedState:
        """Name what `download`, `load`, the digest and the training methods work on.

        Track the modules that `step.backward` trains, and their optimizers. Whatever else the loop carries
        from step to step is kept as well. You may call this several times, but only before `steps`.

        Args:
            **things: Objects with `state_dict` and `load_state_dict`, such as models, optimizers and
                schedulers, and picklable values. Lists, dicts, tensors and random generators are restored
                in place.

        Returns:
            An object with one attribute for each tracked name. Read and assign immutable values, such as
            numbers, through it.

        Raises:
            TrainingError: `steps` was already called, a name is already tracked, a value cannot be pickled,
                a list, tuple or dict holds objects with state dicts, or an object is a distributed wrapper
                such as DistributedDataParallel.

        Example:
            >>> import torch, tuner
            >>> def train(trial):
            ...     state = trial.track(model=torch.nn.Linear(3, 1), best=0.0)
            ...     state.best = max(state.best, 0.9)
            ...     trial.report(best=state.best)
            >>> tuner.run_local(train, {}).reports
            [{'best': 0.9}]
        """
        if self._loop is not None:
            raise TrainingError("call trial.track before trial.steps, which restores what is tracked")
        self._worker.tracked.add(things)
        return self._worker.tracked.state

    def steps(
        self, loader: DataLoader[Any], *, epochs: int | None = None, steps: int | None = None
    ) -> Iterator[Step]:
        """Return the training loop, which yields one `Step` for each batch of `loader`.

        A trial has one such loop. Before the first step it restores your state and the loader's
        position, if the trial is resuming or this worker is joining. Resizing, pausing and pruning happen
        between steps. You may `break`, on a condition that is the same on all workers.

        Args:
            loader: A DataLoader whose `batch_size` is the global batch size, with no `DistributedSampler`.
            epochs: The number of epochs to run. Give either this or `steps`.
            steps: The number of steps to run, over as many epochs as that takes.

        Returns:
            An iterator over the steps.

        Raises:
            TrainingError: This is the second call, not exactly one of `epochs` and `steps` is given, the
                count is negative or fractional, or `loader` is not a suitable DataLoader. The iterator
                raises it if the loader has no batches, or its data differs from when the trial began.

        Example:
            >>> import tuner
            >>> from torch.utils.data import DataLoader
            >>> def train(trial):
            ...     for step in trial.steps(DataLoader(range(10), batch_size=6), steps=3):
            ...         print(step.index, step.epoch, step.batch_size)
            >>> result = tuner.run_local(train, {})
            0 0 6
            1 0 4
            2 1 6
        """
        if self._loop is not None or self._worker.has_entered_loop:
            raise TrainingError(
                "a trial has one trial.steps loop: give it epochs=N, and tell phases apart by step.epoch"
            )
        if (epochs is None) == (steps is None):
            raise TrainingError("trial.steps needs either epochs=N or steps=N")
        job = self._worker.job
        epochs, steps, epoch_batches = (
            _validate_count("epochs", epochs),
            _validate_count("steps", steps),
            None,
        )
        if job.abridged:
            steps = job.abridged if steps is None else min(steps, job.abridged)
            epoch_batches = -(-steps // min(epochs or _ABRIDGED_EPOCHS, _ABRIDGED_EPOCHS))
        feed = open_feed(loader, Cutting(job.shards), Limits(steps, epoch_batches))
        if job.methods.max_batch and loader.batch_sampler is None and not loader.batch_size:
            raise TrainingError(
                "adaptive_batch cannot grow the dataset's own batches: give the loader a batch_size"
            )
        loop = self._run(feed, loader, epochs, steps)
        self._loop = weakref.ref(loop)
        return StepIterator(loop)

    def evaluate(self, loader: DataLoader[Any], fn: Score) -> dict[str, float]:
        """Compute mean metrics over a dataset, with tracked modules in eval mode and gradients off.

        Inside the step loop the workers split the batches among them, so all workers must make the same call.
        Evaluating does not affect training: module modes, buffers and the global generators are restored.

        Args:
            loader: A DataLoader over the evaluation data.
            fn: Takes a batch, already on `trial.device`, and returns per-sample values by name. A scalar
                counts as the mean over its batch.

        Returns:
            The mean of each name over all samples. It is the same on every worker.

        Raises:
            TrainingError: The call is inside `step.shards()`, `loader` is not a suitable DataLoader or has
                no batches, or `fn` does not return a mapping of numeric values.

        Example:
            >>> import tuner
            >>> from torch.utils.data import DataLoader
            >>> def train(trial):
            ...     loader = DataLoader(range(10), batch_size=4)
            ...     trial.report(trial.evaluate(loader, lambda batch: {"accuracy": batch < 7}))
            >>> tuner.run_local(train, {}).reports
            [{'accuracy': 0.7}]
        """
        step = self._completed_steps("trial.evaluate")
        with self._worker.methods.sync.evaluating():
            return self._evaluator.evaluate(loader, fn, self._worker.group, step)

    def predict(self, loader: DataLoader[Any], fn: Score) -> dict[str, torch.Tensor]:
        """Collect per-sample values over a dataset, for a metric that is not a mean, such as F1 or AUC.

        It runs as `evaluate` does, and inside the step loop all workers must make the same call.

        Args:
            loader: A DataLoader over the evaluation data.
            fn: Takes a batch, already on `trial.device`, and returns per-sample values by name: tensors,
                arrays or lists whose first dimension is the batch.

        Returns:
            For each name, the values of all samples as one CPU tensor, in the loader's order. It is the same
            on every worker.

        Raises:
            TrainingError: The call is inside `step.shards()`, `loader` is not a suitable DataLoader or has
                no batches, a value is a single number, or the batches' values cannot be joined.

        Example:
            >>> import tuner
            >>> from torch.utils.data import DataLoader
            >>> def train(trial):
            ...     found = trial.predict(DataLoader(range(5), batch_size=2), lambda x: {"score": x * 2})
            ...     trial.report(median=found["score"].median())
            >>> tuner.run_local(train, {}).reports
            [{'median': 4}]
        """
        step = self._completed_steps("trial.predict")
        with self._worker.methods.sync.evaluating():
            return self._evaluator.predict(loader, fn, self._worker.group, step)

    def report(self, metrics: Any = None, /, *step: int, **named: Any) -> None:
        """Record metrics, together with the number of completed steps.

        The search and early stopping use the reports that hold the sweep's metric. If a report gets the trial
        pruned, the function stops at the end of the current step, or at once outside the step loop. Only the
        first worker's values are recorded.

        `report(value, step)` is Optuna's form. It reports the sweep's metric, and stops nothing until
        `should_prune` is called. In an objective, so does `report(value=value, step=step)`.

        Args:
            metrics: Metrics by name. Use this for names that are not identifiers, such as "val/loss".
            *step: In Optuna's form, the step of the value. A second value for a step is ignored.
            **named: More metrics. Each value is a number, or a tensor or array of one element.

        Raises:
            TrainingError: The call is inside `step.shards()`, there are no metrics or more than 1,000, a
                name is not 1 to 256 printable characters, or a value is not a single number.

        Example:
            >>> import tuner
            >>> tuner.run_local(lambda trial: trial.report({"val/loss": 0.3}, epoch=1), {}).reports
            [{'val/loss': 0.3, 'epoch': 1}]
        """
        reporter = self._worker.reporter
        reporter.count_steps(self._completed_steps("trial.report"))
        self._worker.check_determinism()
        if step or ("step" in named and not isinstance(metrics, Mapping | None)):
            self._optuna.report(metrics, *step, **named)
        elif self._is_objective and metrics is None and named.keys() == {"value", "step"}:
            self._optuna.report(**named)
        else:
            reporter.report(reports.validate(metrics, named), added=self._worker.methods.metrics())
        if self._step is None:  # inside the step loop, a pruned trial finishes its step first
            self._worker.stop_if_pruned()

    def save(self, name: str, obj: Any) -> None:
        """Store a file with the trial, for later download. It replaces any earlier file of that name.

        Args:
            name: A file name without a directory, of at most 200 bytes.
            obj: The contents. Bytes and strings are written as they are, and a `Path` is copied. For other
                objects, the suffix of `name` selects the format: JSON for .json, `torch.save` for .pt and
                .pth, `numpy.save` for .npy, and pickle for the rest.

        Raises:
            TrainingError: The call is inside `step.shards()`, `name` is not a plain file name, or a .json
                file is given a value that JSON cannot hold.
            OSError: `obj` is a path that cannot be read.

        Example:
            >>> import tuner
            >>> tuner.run_local(lambda trial: trial.save("notes.txt", "converged"), {}).files
            {'notes.txt': b'converged'}
        """
        self._completed_steps("trial.save")
        self._worker.save_file(name, obj)

    def _receive(self, kind: str, *arguments: Any) -> None:
        """Handle a call of `tuner.report`, or one that the function has made to a tracker or a Trainer."""
        if kind == "report":
            self.report(*arguments)
            return
        if kind == "evaluation":
            self._worker.note_evaluation(*arguments)
            return
        if self._step is not None and self._step._shard is not None:
            if not self._has_logged_in_a_shard:
                self._has_logged_in_a_shard = True
                what = f"a scalar for {arguments[2]}" if kind == "scalars" else "wandb.log"
                self._worker.warn(_LOGGED_IN_A_SHARD.format(what))
            return
        self._worker.reporter.count_steps(self._completed_steps("wandb.log"))
        self._worker.reporter.receive(kind, *arguments)
        if self._step is None:
            self._worker.stop_if_pruned()

    def _close(self) -> None:
        if self._loop is not None and (loop := self._loop()) is not None:
            loop.close()

    def _completed_steps(self, what: str) -> int:
        self._worker.check_may_go_on()
        if self._step is not None:
            self._step._check_outside_shards(what)
        if self._trainer_steps:
            return self._trainer_steps()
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
            return steps or estimate_last_step(loader, worker.position, epochs or 0, growth)

        batching = worker.methods.batch
        loader_state = worker.enter_loop(loader, feed, last_step)
        if worker.job.is_fork:
            _check_steps_are_left(worker.position, epochs, steps)
            # The original's last step did not consider this. After any other step it changes nothing.
            if (
                batching
                and (feed.grows_mid_epoch or not worker.position.samples)
                and batching.consider_growing()
            ):
                worker.batch_grew(last_step())
        feed.growth = batching.growth if batching else 1
        feed.start(self.seed, worker.position)
        loader_state.start(worker.position)
        accumulation = AccumulationCheck(worker.position.step)

        def check_optimizer(optimizer: Optimizer, *_: Any) -> None:
            if self._step:
                self._step._check_optimizer(optimizer)
                accumulation.optimizer_steps(self._step.index)

        hook = register_optimizer_step_pre_hook(check_optimizer)
        try:
            while not is_end(worker.position):
                feed.growth = batching.growth if batching else 1
                if not worker.position.samples:
                    loader_state.begin_epoch()
                assignment = worker.methods.sync.assignment()
                batch = feed.take(assignment)
                worker.step_begins(batch)
                is_idle = assignment.is_idle(batch.position.step, len(batch.sizes))
                step = self._step = Step(worker, batch, is_end(batch.after), is_idle, self.device)
                yield step
                step._finish()
                accumulation.step_ends(step.index, step._parameters)
                self._step, worker.position = None, batch.after
                if batching and epochs:
                    batching.catch_up_schedules()
                may_grow = (feed.grows_mid_epoch or batch.ends_epoch) and not step.is_last
                if batching and may_grow and batching.consider_growing():
                    worker.batch_grew(last_step())
                worker.step_ended(last=step.is_last)
        except GeneratorExit:
            running = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
            self._was_left_late = self._function is not None and self._function not in running
            raise
        finally:
            tracing.stop()
            hook.remove()
            self._step = None
            worker.leave_loop()


def _check_steps_are_left(position: Position, epochs: int | None, steps: int | None) -> None:
    done, limit, unit = (position.epoch, epochs, "epochs") if epochs else (position.step, steps or 0, "steps")
    if done >= limit:
        raise nothing_left(done, limit, unit)


def _validate_count(name: str, value: Any) -> int | None:
    if value is None:
        return None
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    if not hasattr(whole, "__index__") or whole < 0:
        raise TrainingError(f"{name} must be a whole number, 0 or more, not {value!r}")
    return operator.index(whole)

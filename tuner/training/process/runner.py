"""Calls the user's training function, and returns the trial's outcome."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext

from tuner.errors import TrainingError
from tuner.metrics import Metrics
from tuner.reporting import reports
from tuner.reporting.sources import Source
from tuner.runtime import termination, trainers
from tuner.runtime.imports.recording import Recorder
from tuner.runtime.protocol import Ended
from tuner.training.reproducibility import seeding
from tuner.training.state import unsupported
from tuner.training.state.source import user_code
from tuner.training.trainers.session import Session
from tuner.training.trial import Trial
from tuner.training.worker.trial_worker import Interrupted, TrialWorker

TrainFunction = Callable[[Trial], object]

_LEFT_LATE = (
    "the function left its step loop early without closing it, as after `next(steps)`. Any code after the "
    "loop then runs on every worker, and under local SGD sees one replica. Call `steps.close()` before it"
)


def run(
    train: TrainFunction, worker: TrialWorker, imports: Recorder | None = None, *, is_elastic: bool = False
) -> Ended:
    if inspect.iscoroutinefunction(train) or inspect.isgeneratorfunction(train):
        raise TrainingError("the training function must be a regular function, without `async` or `yield`")
    user_code.note_entrypoint(getattr(train, "__module__", None))
    seeding.seed_all(worker.job.seed, "set-up")
    worker.check_determinism()
    trial, pid = Trial(worker, getattr(train, "__code__", None)), os.getpid()
    if "report" in getattr(trial._function, "co_names", ()):  # it may also give its metric to wandb.log
        worker.reporter.sources.reserve_metric(Source.REPORT)
    exited, returned = False, None
    trainers.session = Session(trial) if is_elastic else None
    if is_elastic and not {"track", "steps"} <= {*getattr(trial._function, "co_names", ())}:
        worker.split_calls.start()
    try:
        with reports.redirect_to(trial._receive), imports.function(trial) if imports else nullcontext():
            returned = train() if _is_for_an_agent(train) else train(trial)  # type: ignore[call-arg]
    except Interrupted:
        pass
    except SystemExit as stop:
        if stop.code not in (None, 0) or os.getpid() != pid:
            raise
        exited = True
    except _pruning_errors() as pruned:
        print(f"TrialPruned: {pruned}" if str(pruned) else "TrialPruned", file=sys.stderr)
        worker.reporter.sources.end_row()
        worker.reporter.pruned = True
    except (RuntimeError, TypeError, ValueError) as error:
        if explained := unsupported.explain(error):
            raise explained from error
        raise
    finally:
        trial._close()
        if worker.job.is_resumable and os.getpid() == pid and termination.was_signalled():
            worker.reporter.flush()
        trainers.session = None
        worker.split_calls.stop()
    if not worker.ending:
        worker.split_calls.finish()
    if trial._was_left_late and not exited and not worker.ending and worker.job.shards > 1:
        worker.warn(_LEFT_LATE)
    if not worker.ending and not termination.was_signalled():  # what it returns then is not its result
        worker.reporter.count_steps(worker.position.step)
        result = {} if worker.reporter.pruned else trial._result(returned)
        metric = worker.reporter.sources.metric
        worker.reporter.finish(_as_metrics(returned, metric) if result is None else result)
    return worker.ending or worker.conclude()


def _pruning_errors() -> tuple[type[Exception], ...]:
    return (sys.modules["optuna.exceptions"].TrialPruned,) if "optuna.exceptions" in sys.modules else ()


def _is_for_an_agent(train: TrainFunction) -> bool:
    """A function that is written for `wandb.agent` takes no argument."""
    code = train.__code__ if inspect.isfunction(train) else None
    if code is None or code.co_argcount or code.co_flags & inspect.CO_VARARGS:
        return False
    return "wandb" in sys.modules or "wandb" in code.co_names


def _as_metrics(returned: object, metric: str | None) -> Metrics:
    """A dict that holds the sweep's metric may hold anything beside it. Another is no report unless all of
    it is numbers, since it may be a model's weights.
    """
    if not isinstance(returned, Mapping):
        return {} if not metric or isinstance(returned, bool) else reports.numbers_in({metric: returned})
    numbers = reports.numbers_in(returned)
    return numbers if metric in numbers or numbers.keys() == returned.keys() else {}

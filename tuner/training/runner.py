"""Calls the user's training function, and returns the trial's outcome."""

import inspect
import os
from collections.abc import Callable

from tuner.errors import TrainingError
from tuner.runtime import reports
from tuner.runtime.protocol import Ended
from tuner.training import seeding, unsupported
from tuner.training.trial import Trial
from tuner.training.trial_worker import Interrupted, TrialWorker
from tuner.training.untracked import user_code

TrainFunction = Callable[[Trial], object]

_LEFT_LATE = (
    "the function left its step loop early while a variable held the loop, as in `bar = "
    "tqdm(enumerate(trial.steps(...)))`. Any code after the loop then runs on every worker, and under local "
    "SGD sees one replica. Leave out `enumerate`, and use step.index"
)


def run(train: TrainFunction, worker: TrialWorker) -> Ended:
    if inspect.iscoroutinefunction(train) or inspect.isgeneratorfunction(train):
        raise TrainingError("the training function must be a regular function, without `async` or `yield`")
    user_code.note_entrypoint(getattr(train, "__module__", None))
    seeding.seed_all(worker.job.seed, "set-up")
    worker.check_determinism()
    trial, pid = Trial(worker, getattr(train, "__code__", None)), os.getpid()
    exited = False
    try:
        with reports.redirect_to(trial.report):
            train(trial)
    except Interrupted:
        pass
    except SystemExit as stop:
        if stop.code not in (None, 0) or os.getpid() != pid:
            raise
        exited = True
    except (RuntimeError, TypeError, ValueError) as error:
        if explained := unsupported.explain(error):
            raise explained from error
        raise
    finally:
        trial._close()
    if trial._was_left_late and not exited and not worker.ending and worker.job.shards > 1:
        worker.warn(_LEFT_LATE)
    return worker.ending or worker.conclude()

"""Calls the user's training function, and returns the trial's outcome."""

import inspect
from collections.abc import Callable

from tuner.errors import TrainingError
from tuner.runtime import reports
from tuner.runtime.protocol import Ended
from tuner.training import seeding, unsupported
from tuner.training.trial import Trial
from tuner.training.trial_worker import Interrupted, TrialWorker
from tuner.training.untracked import user_code

TrainFunction = Callable[[Trial], object]


def run(train: TrainFunction, worker: TrialWorker) -> Ended:
    if inspect.iscoroutinefunction(train) or inspect.isgeneratorfunction(train):
        raise TrainingError("the training function must be a regular function, without `async` or `yield`")
    user_code.note_entrypoint(getattr(train, "__module__", None))
    seeding.seed_all(worker.job.seed, "set-up")
    worker.check_determinism()
    trial = Trial(worker)
    try:
        with reports.redirect_to(trial.report):
            train(trial)
    except Interrupted:
        pass
    except (RuntimeError, TypeError, ValueError) as error:
        if explained := unsupported.explain(error):
            raise explained from error
        raise
    finally:
        trial._close()
    return worker.ending or worker.conclude()

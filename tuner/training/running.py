"""Calls a training function, and works out how it ended."""

import inspect
from collections.abc import Callable

from tuner import reports
from tuner.errors import TrainingError
from tuner.training import foreign, seeding
from tuner.training.member import Interrupted, Member
from tuner.training.protocol import Ended
from tuner.training.trial import Trial

TrainFunction = Callable[[Trial], object]


def run(train: TrainFunction, member: Member) -> Ended:
    if inspect.iscoroutinefunction(train) or inspect.isgeneratorfunction(train):
        raise TrainingError("the training function must be an ordinary one, with no `async` or `yield`")
    seeding.seed_all(member.job.seed, "set-up")
    trial = Trial(member)
    try:
        with reports.going_to(trial.report):
            train(trial)
    except Interrupted:
        pass
    except (RuntimeError, TypeError, ValueError) as error:
        if explained := foreign.explain(error):
            raise explained from error
        raise
    finally:
        trial._close()
    return member.ending or member.conclude()

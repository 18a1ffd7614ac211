"""Calls a training function under the conditions that its result depends on."""

import inspect
from collections.abc import Callable

import torch

from tuner.errors import TrainingError
from tuner.training import seeding
from tuner.training.member import Interrupted, Member
from tuner.training.protocol import Ended
from tuner.training.trial import Trial

TrainFunction = Callable[[Trial], object]


def run(train: TrainFunction, member: Member) -> Ended:
    if inspect.iscoroutinefunction(train) or inspect.isgeneratorfunction(train):
        raise TrainingError("the training function must be an ordinary one, with no `async` or `yield`")
    torch.set_num_threads(member.job.threads)
    if torch.device(member.job.device).type == "cuda":
        torch.cuda.init()  # its generators exist only from here on
    seeding.seed_all(member.job.seed, "set-up")
    trial = Trial(member)
    try:
        train(trial)
    except Interrupted:
        pass
    finally:
        trial._close()
    return member.ending or member.conclude()

"""What a joiner does after its set-up, while the other workers still train, so that they wait less for it."""

import torch

from tuner.errors import TrainingError
from tuner.forking import malloc
from tuner.runtime.launch import Job
from tuner.training.joining import warm_up
from tuner.training.reproducibility import environment
from tuner.training.state.tracking import Tracked

_COPIES = 6  # of the parameters: they and Adam's state arrive, and gradients follow
_ACTIVATION_BYTES = 2**26


def check_device(job: Job) -> None:
    if job.leaders_device not in (None, own := environment.device_name(job)):
        raise TrainingError(
            f"this worker's GPU is a {own}, and the first worker's is a {job.leaders_device}. "
            "Different models compute different bits, so one trial cannot use both"
        )


def prepare(job: Job, tracked: Tracked) -> None:
    check_device(job)
    if job.leaders_calls is not None:
        warm_up.run(tracked, job.leaders_calls, torch.device(job.device))
        torch.cuda.synchronize()
    # Allocate memory for the leader's state and for a first step.
    on_cpu = sum(parameter.nbytes for parameter in tracked.parameters() if parameter.is_cpu)
    malloc.reserve(_COPIES * on_cpu + (_ACTIVATION_BYTES if on_cpu > 2**20 else 0))

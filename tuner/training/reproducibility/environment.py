"""Sets and describes what a trial's bits depend on besides its code and data: threads, device, versions."""

import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from tuner.errors import TrainingError
from tuner.runtime.launch import NUMERICS, Job
from tuner.training.reproducibility import determinism


@contextmanager
def applied(job: Job) -> Iterator[None]:
    if job.numerics > NUMERICS:
        raise TrainingError("this trial began under a newer Elastic Tuner: upgrade this node to run it")
    with ExitStack() as stack:
        if (kind := torch.device(job.device).type) == "cuda":
            if not torch.cuda.is_available():
                raise TrainingError(
                    "the trial is to run on a GPU, and torch finds none: check the driver and torch's build, "
                    "or set `workers: {gpus: 0}`"
                )
            torch.cuda.init()  # its generators exist only from here on
        if kind != "cpu" and job.deterministic:
            stack.enter_context(determinism.enforced())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(job.threads)
        yield


def why_inexact(job: Job) -> str | None:
    """Return why torch's present settings may give other bits in another run, if they may."""
    if job.device == "cpu":
        return None
    return determinism.lapse() if job.deterministic else "it ran on a GPU with `deterministic: false`"


def device_name(job: Job) -> str:
    """Return the GPU's model, or "cpu"."""
    device = torch.device(job.device)
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def look_up() -> None:
    """Cache the facts that are slow to find out, so that forks of this process have them."""
    _own_version()
    _processor()


def describe(job: Job) -> dict[str, str | int]:
    libraries: dict[str, str] = {
        n: str(sys.modules[n].__version__) for n in ("torch", "torchvision", "numpy") if sys.modules.get(n)
    }
    libraries |= _own_version()
    return {
        "python": platform.python_version(),
        **libraries,
        "device": device_name(job),
        "processor": f"{_processor()} ({torch.backends.cpu.get_cpu_capability()})",
        "threads": job.threads,
        "numerics": job.numerics,
    }


@cache
def _own_version() -> dict[str, str]:
    try:
        return {"elastic-tuner": version("elastic-tuner")}
    except PackageNotFoundError:
        return {}


@cache
def _processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()

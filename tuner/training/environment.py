"""Sets and describes what a trial's bits depend on besides its code and data: threads, device, versions."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from tuner.errors import TrainingError
from tuner.runtime.protocol import NUMERICS, Job


@contextmanager
def applied(job: Job) -> Iterator[None]:
    if job.numerics > NUMERICS:
        raise TrainingError("this trial began under a newer Elastic Tuner: upgrade this node to run it")
    threads, benchmark = torch.get_num_threads(), torch.backends.cudnn.benchmark
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    on_gpu = torch.device(job.device).type == "cuda"
    if on_gpu:
        if not torch.cuda.is_available():
            raise TrainingError(
                "the trial is to run on a GPU, and torch finds none: check the driver and torch's build"
            )
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # read when cuBLAS is first used
        torch.cuda.init()  # its generators exist only from here on
        torch.use_deterministic_algorithms(True)
        torch.backends.cudnn.benchmark = False
    torch.set_num_threads(job.threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        if on_gpu:
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
            torch.backends.cudnn.benchmark = benchmark


def look_up() -> None:
    """Cache the facts that are slow to find out, so that forks of this process have them."""
    _own_version()
    _processor()


def describe(job: Job) -> dict[str, str | int]:
    libraries: dict[str, str] = {
        n: str(sys.modules[n].__version__) for n in ("torch", "torchvision", "numpy") if n in sys.modules
    }
    libraries |= _own_version()
    gpu = torch.device(job.device).type == "cuda"
    return {
        "python": platform.python_version(),
        **libraries,
        "device": torch.cuda.get_device_name(job.device) if gpu else "cpu",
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

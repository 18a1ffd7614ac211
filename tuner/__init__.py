"""Elastic Tuner: the SDK and the training library.

`Client` submits sweeps to a service and reads their results. `Trial` and `Step` are what a training
function uses. Each name is imported on first use, so `import tuner` is fast and does not need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuner import moved_modules

if TYPE_CHECKING:
    from tuner.client.client import Client
    from tuner.client.results import Report
    from tuner.client.running import run
    from tuner.client.studies.optimize import optimize
    from tuner.client.sweep import Sweep, SweepTrial
    from tuner.errors import (
        AuthenticationError,
        ConflictError,
        ForbiddenError,
        InputError,
        NotFoundError,
        ServiceError,
        SpecError,
        TooLargeError,
        TrainingError,
        TunerError,
        UnreachableError,
        WaitTimeoutError,
    )
    from tuner.reporting.reports import report
    from tuner.runtime.cache.cached import cached
    from tuner.states import State
    from tuner.training.loader import prepare_data_loader
    from tuner.training.local import LocalResult, run_local
    from tuner.training.loop.step import Step
    from tuner.training.trial import Trial

__all__ = [
    "AuthenticationError",
    "Client",
    "ConflictError",
    "ForbiddenError",
    "InputError",
    "LocalResult",
    "NotFoundError",
    "Report",
    "ServiceError",
    "SpecError",
    "State",
    "Step",
    "Sweep",
    "SweepTrial",
    "TooLargeError",
    "TrainingError",
    "Trial",
    "TunerError",
    "UnreachableError",
    "WaitTimeoutError",
    "cached",
    "optimize",
    "prepare_data_loader",
    "report",
    "run",
    "run_local",
]

_MODULES = {
    "Client": "tuner.client.client",
    "LocalResult": "tuner.training.local",
    "Report": "tuner.client.results",
    "State": "tuner.states",
    "Step": "tuner.training.loop.step",
    "Sweep": "tuner.client.sweep",
    "SweepTrial": "tuner.client.sweep",
    "Trial": "tuner.training.trial",
    "cached": "tuner.runtime.cache.cached",
    "optimize": "tuner.client.studies.optimize",
    "prepare_data_loader": "tuner.training.loader",
    "report": "tuner.reporting.reports",
    "run": "tuner.client.running",
    "run_local": "tuner.training.local",
} | {name: "tuner.errors" for name in __all__ if name.endswith("Error")}

moved_modules.install()


def __getattr__(name: str) -> Any:
    if name == "integrations":
        return import_module("tuner.integrations")
    if name not in _MODULES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    try:
        return getattr(import_module(_MODULES[name]), name)
    except ModuleNotFoundError as error:
        if error.name in ("torch", "numpy"):
            raise ImportError(
                f"tuner.{name} needs PyTorch: install elastic-tuner with its [train] extra"
            ) from error
        if error.name == "optuna":
            raise ImportError(f"tuner.{name} needs Optuna: install optuna") from error
        raise


def __dir__() -> list[str]:
    return __all__

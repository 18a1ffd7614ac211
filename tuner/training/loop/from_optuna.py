"""Says what to write in place of the calls that an Optuna objective makes."""

import re

from tuner.errors import TrainingError

_RANGES = {
    "suggest_float": "`lr: {min: 0.0, max: 1.0}`, with `distribution: log_uniform_values` for log=True",
    "suggest_loguniform": "`lr: {distribution: log_uniform_values, min: 1e-5, max: 1e-1}`",
    "suggest_int": "`layers: {min: 1, max: 4}`",
    "suggest_categorical": "`optimizer: {values: [adam, sgd]}`",
}
_OTHERS = {
    "should_prune": "Remove the check: trial.report stops a poor trial itself, under `early_terminate`",
    "set_user_attr": "Record a number with trial.report(name=value), and anything else with trial.save",
}
_REPORT = re.compile(r"Trial\.report\(\) takes from 1 to 2 positional arguments")


def advice(name: str) -> str:
    """For an attribute that `Trial` lacks."""
    lack = f"'Trial' object has no attribute {name!r}"
    if name.startswith("suggest_"):
        example = _RANGES.get(name, _RANGES["suggest_float"])
        return (
            f'{lack}. Put the range under `parameters` in the sweep, as {example}. Read trial.params["NAME"]'
        )
    return f"{lack}. {_OTHERS[name]}" if name in _OTHERS else lack


def explain(error: Exception) -> TrainingError | None:
    if isinstance(error, TypeError) and _REPORT.match(str(error)):
        return TrainingError("give each metric a name, and no step: trial.report(accuracy=0.9)")
    return None

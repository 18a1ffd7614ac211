"""One round of the time that a `suggest_*` call takes, here and in Optuna, with the same objective."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import optuna

import tuner
from contest.running import Arena

_CALLS = 12


def measure(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    """The mean over all calls of a study includes each trial's first, which sets Optuna's trial up."""
    trials = 3 if abridged else 100
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for kind in (optuna.samplers.RandomSampler, optuna.samplers.TPESampler):
        ours, theirs = (optuna.create_study(sampler=kind(seed=0)) for _ in range(2))
        theirs.optimize(_objective(), n_trials=trials)
        with arena.service() as service:
            settings = {"TUNER_URL": service.client.url, "TUNER_TOKEN": service.token}
            with mock.patch.dict(os.environ, settings):
                tuner.optimize(ours, _objective(), n_trials=trials)
        for name, study in (("Elastic Tuner", ours), ("Optuna in memory", theirs)):
            seconds = statistics.fmean(trial.user_attrs["seconds"] for trial in study.trials)
            yield f"A `suggest_*` call with {kind.__name__}: {name}, ms", 1000 * seconds / _CALLS


def _objective() -> Callable[[Any], float]:
    """It is made here, so that it is sent by value."""

    def objective(trial: Any) -> float:
        began, total = time.perf_counter(), 0.0
        for index in range(_CALLS // 3):
            total += trial.suggest_float(f"rate_{index}", 1e-5, 1, log=True)
            total += trial.suggest_int(f"width_{index}", 4, 128) / 128
            total += trial.suggest_categorical(f"kind_{index}", [0, 1, 2])
        trial.set_user_attr("seconds", time.perf_counter() - began)
        return total

    return objective

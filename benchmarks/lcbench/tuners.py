"""How each tuner does a run. `python -m lcbench.tuners NAME` does those on its standard input, one by one."""

import json
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from contest.journal import Journal
from lcbench.runs import EPOCHS, ETA, SLOTS, SPACE, Run

Tuner = Iterator[Callable[[Run], None]]

_HALVING = {"type": "hyperband", "min_iter": 1, "eta": ETA}
_PROMOTING = {"early_terminate": _HALVING | {"promote": True}, "run_cap": 10_000}
_WHOLE_SWEEP = {"early_terminate": _HALVING, "run_cap": 60}


@contextmanager
def _ours(keys: dict[str, Any], speed_up: float = 1.0) -> Tuner:
    from serving import Service

    def distribution(low: float, high: float, is_log: bool, is_whole: bool) -> dict[str, Any]:
        name = {"distribution": "q_" * is_whole + "log_uniform_values"} if is_log else {}
        return {"min": low, "max": high} | name

    def do(run: Run) -> None:
        parameters = {name: distribution(*bounds) for name, bounds in SPACE.items()}
        spec = {
            "entrypoint": "lcbench.trial:train",
            "method": "bayes",
            "seed": 100 * run.task + run.seed,
            "metric": {"name": "accuracy", "goal": "maximize"},
            "parameters": parameters | {"run": {"value": asdict(run)}, "speed_up": {"value": speed_up}},
        }
        Journal(run.journal).note("ready")
        sweep = service.client.submit(spec | keys, Path(__file__).parent.parent)
        until = time.monotonic() + run.budget
        while not sweep.refresh(wait=1).state.ended:
            if time.monotonic() > until or run.has_reached_its_end:
                sweep.cancel().wait(progress=False)
        if failed := sweep.trials(state="failed"):
            raise RuntimeError(failed[0].error)

    with tempfile.TemporaryDirectory() as home, Service(Path(home), SLOTS) as service:
        yield do


def _suggest(trial: Any) -> dict[str, Any]:
    return {
        name: (trial.suggest_int if is_whole else trial.suggest_float)(name, low, high, log=is_log)
        for name, (low, high, is_log, is_whole) in SPACE.items()
    }


@contextmanager
def _optuna(pruner: str, sampler: str = "TPESampler", **settings: Any) -> Tuner:
    import optuna

    def do(run: Run) -> None:
        def objective(trial: optuna.Trial) -> float:
            for epoch, accuracy in enumerate(run.epochs(_suggest(trial), until), 1):
                trial.report(accuracy, epoch)
                if epoch == EPOCHS:
                    return accuracy
                if trial.should_prune():
                    break
            if run.has_reached_its_end:
                trial.study.stop()
            raise optuna.TrialPruned

        study = optuna.create_study(
            direction="maximize",
            sampler=getattr(optuna.samplers, sampler)(seed=100 * run.task + run.seed),
            pruner=getattr(optuna.pruners, pruner)(**settings),
        )
        Journal(run.journal).note("ready")
        until = time.monotonic() + run.budget
        study.optimize(objective, timeout=run.budget, n_jobs=SLOTS)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    yield do


def _define_space(trial: Any) -> None:
    _suggest(trial)


def _in_ray(run: Run, params: dict[str, Any]) -> None:
    """Ray's clock starts with its first trial, so it is not charged for starting that actor."""
    from ray import tune

    journal = Journal(run.journal)
    if not journal.read("ready"):
        journal.note("ready")
    for accuracy in run.epochs(params, journal.read("ready")[0]["time"] + run.budget):
        tune.report({"accuracy": accuracy})


@contextmanager
def _ray() -> Tuner:
    from tuner.engine.cluster import startup

    def do(run: Run) -> None:
        class Budget(tune.Stopper):
            def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
                return False

            def stop_all(self) -> bool:
                self.began = getattr(self, "began", None) or Journal(run.journal).read("ready")
                is_late = bool(self.began) and time.monotonic() > self.began[0]["time"] + run.budget
                return is_late or run.has_reached_its_end

        search = OptunaSearch(_define_space, "accuracy", "max", seed=100 * run.task + run.seed)
        asha = ASHAScheduler(metric="accuracy", mode="max", max_t=EPOCHS, reduction_factor=ETA)
        tune.Tuner(
            lambda params: _in_ray(run, params),
            tune_config=tune.TuneConfig(
                search_alg=search,
                scheduler=asha,
                num_samples=-1,
                max_concurrent_trials=SLOTS,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=tempfile.gettempdir(), verbose=0, stop=Budget()),
        ).fit()

    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # the paths of Ray's sockets must be short
        options = startup.confine(Path(scratch))
        os.environ.update(TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1", TUNE_GLOBAL_CHECKPOINT_S="1e9")
        os.environ.update(TUNE_DISABLE_STRICT_METRIC_CHECKING="1", TUNE_MAX_PENDING_TRIALS_PG=str(SLOTS))
        import ray
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        ray.init(num_cpus=SLOTS, num_gpus=0, logging_level=logging.ERROR, **options)
        try:
            yield do
        finally:
            ray.shutdown()


TUNERS: dict[str, Callable[[], Any]] = {
    "optuna": partial(_optuna, "SuccessiveHalvingPruner", min_resource=1, reduction_factor=4),
    "optuna-thirds": partial(_optuna, "SuccessiveHalvingPruner", min_resource=1, reduction_factor=3),
    "optuna-gp": partial(_optuna, "SuccessiveHalvingPruner", "GPSampler", min_resource=1, reduction_factor=4),
    "optuna-hyperband": partial(_optuna, "HyperbandPruner", min_resource=1, max_resource=EPOCHS),
    "optuna-median": partial(_optuna, "MedianPruner"),
    "ray": _ray,
    "ours": partial(_ours, _PROMOTING),
    "ours-2.7x": partial(_ours, _PROMOTING, 2.7),
    "whole": partial(_ours, _WHOLE_SWEEP),
    "whole-repeatable": partial(_ours, _WHOLE_SWEEP | {"repeatable": True}),
}

if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        with TUNERS[sys.argv[1]]() as do_run:
            for line in sys.stdin:
                do_run(Run(**json.loads(line)))
                print("done", file=answers, flush=True)

"""Runs one sweep as a Ray Tune experiment."""

import logging
import os
import pkgutil
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune
from ray.air._internal import usage
from ray.train.constants import _get_ray_train_session_dir
from ray.tune.experiment import Trial

from tuner.engine.messages import EngineConfig, History
from tuner.engine.tune.scheduler import ElasticScheduler, allocate_workers
from tuner.engine.tune.searcher import SweepSearcher
from tuner.engine.tune.trainable import LeaseTrainable

_TUNE_SETTINGS = {
    # SQL is the record, so Tune need write none of its own.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The searcher suggests only trials that have a lease, and all of those should start at once.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}

# To count an experiment's callbacks for Ray's usage statistics, this imports wandb and MLflow.
usage.tag_callbacks = lambda callbacks: False


def run(history: History, number: int, config: EngineConfig) -> None:
    """Returns when the coordinator says that the sweep has nothing left to run."""
    os.environ.update(_TUNE_SETTINGS)
    for logger in ("ray.tune.analysis", "ray.tune.search", "ray.tune.tune"):  # they warn of the missing files
        logging.getLogger(logger).setLevel(logging.ERROR)
    # Tune still saves two snapshots, which we never read. Writing the second can break its copy of the first.
    logging.getLogger("ray.tune.execution.experiment_state").disabled = True
    function = config.settings.allocation_function
    allocate = pkgutil.resolve_name(function) if function else allocate_workers
    tracker = _TrialTracker(searcher := SweepSearcher(history, number))
    with tempfile.TemporaryDirectory(dir=config.scratch) as storage:
        tune.Tuner(
            LeaseTrainable,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=ElasticScheduler(allocate),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name=Path(storage).name,
                storage_path=storage,
                verbose=0,
                callbacks=[tracker],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    for folder in _folders_of(Path(storage).name):
        shutil.rmtree(folder, ignore_errors=True)


def _folders_of(name: str) -> Iterator[Path]:
    """The experiment's, in Ray's temporary folder. Tune names it only to trials, and there may be none."""
    return Path(_get_ray_train_session_dir()).glob(f"*/{name}")


@dataclass
class _TrialTracker(tune.Callback):
    """Tells the searcher which trials have an actor, and frees what Tune keeps of trials that have ended."""

    searcher: SweepSearcher

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.searcher.on_trial_start(trial.trial_id)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        trial.metric_analysis.clear()
        trial.metric_n_steps.clear()
        assert trial.storage is not None
        for folder in (trial.storage.trial_working_directory, trial.storage.trial_driver_staging_path):
            shutil.rmtree(folder, ignore_errors=True)

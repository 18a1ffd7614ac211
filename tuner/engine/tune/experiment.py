"""One sweep as a Ray Tune experiment."""

import logging
import os
import tempfile
from pathlib import Path
from typing import Any

import ray
from ray import tune

from tuner.engine.messages import COORDINATOR, History
from tuner.engine.tune.pruners import Rungs
from tuner.engine.tune.roster import Roster
from tuner.engine.tune.scheduler import ElasticScheduler
from tuner.engine.tune.searcher import SweepSearcher
from tuner.engine.tune.trainable import Director

_TUNE_SETTINGS = {
    # SQL is the record, so Tune need write none of its own.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The searcher suggests only trials that have a lease, and all of those should start at once.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


def run(history: History, scratch: Path) -> None:
    """Returns when the coordinator says that the sweep has nothing left to run."""
    os.environ.update(_TUNE_SETTINGS)
    for logger in ("ray.tune.analysis", "ray.tune.search", "ray.tune.tune"):  # they miss those records
        logging.getLogger(logger).setLevel(logging.ERROR)
    roster = Roster(ray.get_actor(COORDINATOR), history.sweep_id, history.spec)
    with tempfile.TemporaryDirectory(dir=scratch) as storage:
        tune.Tuner(
            Director,
            tune_config=tune.TuneConfig(
                search_alg=SweepSearcher(roster, history),
                scheduler=ElasticScheduler(roster, Rungs.of(history.spec, history.judged)),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name=Path(storage).name,
                storage_path=storage,
                verbose=0,
                callbacks=[_Poll(roster)],
                stop=_StopWhenClosed(roster),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False, num_to_keep=None),
            ),
        ).fit()
    if not roster.closed:
        raise RuntimeError("Tune ended the experiment while the sweep still had work")


class _Poll(tune.Callback):
    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._roster.poll()

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        # Tune holds every trial until the experiment ends, and these statistics are most of one.
        trial.metric_analysis.clear()
        trial.metric_n_steps.clear()


class _StopWhenClosed(tune.Stopper):
    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._roster.closed

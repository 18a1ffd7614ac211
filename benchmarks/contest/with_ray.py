"""Stock Ray Tune: function trials that reuse their actors, and TorchTrainer trials that are resized."""

import logging
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from contest.journal import Journal
from contest.plans import CORES, ETA, Plan
from tuner.engine.cluster import startup

_SETTINGS = {
    "RAY_TRAIN_V2_ENABLED": "0",  # Tune cannot run the newer TorchTrainer as a trial
    "RAY_TRAIN_ENABLE_V2_MIGRATION_WARNINGS": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def function_trials(plan: Plan) -> None:
    _start_ray()
    _fit(
        plan,
        lambda config: _function(plan, config),
        lambda trials: trials,
        lambda asha: asha,
        reuse_actors=True,
    )


def trainer_trials(plan: Plan) -> None:
    _start_ray()
    from ray.train import ScalingConfig
    from ray.train.torch import TorchTrainer
    from ray.tune.schedulers.resource_changing_scheduler import DistributeResources, ResourceChangingScheduler

    scaling = ScalingConfig(num_workers=1, trainer_resources={"CPU": 0})
    _fit(
        plan,
        TorchTrainer(lambda config: _worker(plan, config), scaling_config=scaling),
        lambda trials: {"train_loop_config": trials},
        lambda asha: ResourceChangingScheduler(asha, DistributeResources(add_bundles=True)),
        reuse_actors=False,  # which that scheduler refuses
    )


def _start_ray() -> None:
    """Nothing else can be warmed ahead: Tune starts new processes for each sweep, and they import torch."""
    options = startup.confine(Path(tempfile.gettempdir()))
    os.environ.update(_SETTINGS)
    import ray

    ray.init(num_cpus=CORES, num_gpus=0, logging_level=logging.WARNING, **options)


def _fit(
    plan: Plan,
    trainable: Any,
    space: Callable[[Any], Any],
    scheduler: Callable[[Any], Any],
    reuse_actors: bool,
) -> None:
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler

    longest = max(config.reports for config in plan.configs)
    asha = None if plan.target is None else ASHAScheduler(max_t=longest, reduction_factor=ETA)
    Journal(plan.journal).note("ready")
    results = tune.Tuner(
        trainable,
        param_space=space({"trial": tune.grid_search(range(len(plan.configs)))}),
        tune_config=tune.TuneConfig(
            metric="accuracy", mode="max", scheduler=scheduler(asha), reuse_actors=reuse_actors
        ),
        run_config=tune.RunConfig(storage_path=tempfile.gettempdir(), verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]


def _function(plan: Plan, config: dict[str, int]) -> None:
    from ray import tune

    from contest.work import Training

    for accuracy in Training(plan, config["trial"]).reports():
        tune.report({"accuracy": accuracy})


def _worker(plan: Plan, config: dict[str, int]) -> None:
    """A resize restarts it from the last report's checkpoint."""
    import ray.train.torch
    import torch

    from contest.with_pytorch import FAST_DDP
    from contest.work import Training

    context = ray.train.get_context()
    rank = context.get_world_rank()
    training = Training(plan, config["trial"], rank, context.get_world_size())
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            training.step, model, optimizer = torch.load(Path(folder, "state.pt"))
        training.model.load_state_dict(model)
        training.optimizer.load_state_dict(optimizer)
    for accuracy in training.reports(
        partial(ray.train.torch.prepare_model, parallel_strategy_kwargs=FAST_DDP)
    ):
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = None
            if rank == 0 and training.step:
                state = training.step, training.model.state_dict(), training.optimizer.state_dict()
                torch.save(state, Path(folder, "state.pt"))
                checkpoint = ray.train.Checkpoint.from_directory(folder)
            ray.train.report({"accuracy": accuracy}, checkpoint=checkpoint)

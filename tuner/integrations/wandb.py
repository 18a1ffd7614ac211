"""Connects the real wandb to the trial: the sweep's parameters go in, and what it is given comes out."""

import functools
import os
from collections.abc import Callable
from typing import Any

from tuner.integrations import wandb_calls

_LOCAL_MODES = ("disabled", "offline", "dryrun")


def connect(wandb: Any) -> None:
    # That file is for a Python without our hooks. In disabled mode, wandb would not merge nested defaults.
    os.environ.pop("WANDB_SWEEP_PARAM_PATH", None)
    wandb.init = _connecting_its_run(wandb, wandb.init)
    wandb.login = _only_if_online(wandb.login)
    wandb.sweep, wandb.agent = wandb_calls.sweep, wandb_calls.agent


def _connecting_its_run(wandb: Any, init: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(init)
    def call(*args: Any, **kwargs: Any) -> Any:
        os.environ.pop("WANDB_SWEEP_PARAM_PATH", None)
        asked, mode = kwargs.get("mode"), os.environ.get("WANDB_MODE")
        if mode in _LOCAL_MODES and asked not in _LOCAL_MODES:
            kwargs["mode"] = mode
        run = init(*args, **kwargs)
        if not isinstance(run.summary, wandb_calls.Summary):  # `init` can return the current run again
            _connect_run(run)
        if wandb.run is run:
            wandb.log, wandb.summary, wandb.define_metric = run.log, run.summary, run.define_metric
        return run

    return call


def _connect_run(run: Any) -> None:
    run.config.merge_locked(wandb_calls.params(), user="sweep", _allow_val_change=True)
    wandb_calls.end_row()
    summary = wandb_calls.Summary(run.summary.update)
    log, define_metric = run.log, run.define_metric

    @functools.wraps(log)
    def log_to_both(data: Any, step: int | None = None, commit: bool | None = None, **options: Any) -> None:
        log(data, step, commit, **options)
        wandb_calls.log(summary, data, step, commit)

    @functools.wraps(define_metric)
    def define_metric_for_both(*args: Any, **kwargs: Any) -> Any:
        wandb_calls.define_metric(*args, **kwargs)
        return define_metric(*args, **kwargs)

    run.log, run.summary, run.define_metric = log_to_both, summary, define_metric_for_both


def _only_if_online(login: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(login)
    def call(*args: Any, **kwargs: Any) -> bool:
        return os.environ.get("WANDB_MODE") in _LOCAL_MODES or login(*args, **kwargs)

    return call

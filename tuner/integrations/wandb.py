"""Connects the real wandb to the trial: the sweep's parameters go in, and what it is given comes out."""

import functools
import os
from collections.abc import Callable
from typing import Any

from tuner.integrations import wandb_calls
from tuner.reporting import reports

_LOCAL_MODES = ("disabled", "offline", "dryrun")


def connect(wandb: Any) -> None:
    # That file is for a Python without our hooks. In disabled mode, wandb would not merge nested defaults.
    os.environ.pop("WANDB_SWEEP_PARAM_PATH", None)
    os.environ.setdefault("WANDB_SWEEP_ID", reports.sweep_id())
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
        kwargs |= {} if args else wandb_calls.labels(kwargs)
        if (settings := wandb.setup().settings).sweep_id == reports.sweep_id():
            settings.sweep_id = None  # W&B's server knows no such sweep
        run = init(*args, **kwargs)
        if not isinstance(run.summary, wandb_calls.Summary):  # `init` can return the current run again
            _connect_run(run)
        if wandb.run is run:
            wandb.log, wandb.summary, wandb.define_metric = run.log, run.summary, run.define_metric
        return run

    return call


def _connect_run(run: Any) -> None:
    run.config.merge_locked(wandb_calls.params(), user="sweep", _allow_val_change=True)
    calls = vars(run)["_tuner_calls"] = wandb_calls.Calls(run.summary.update)
    type(run).sweep_id = property(lambda _: os.environ.get("WANDB_SWEEP_ID"))
    if run.disabled or run.offline:  # its step would stay 0, or start from 0 in a trial that goes on
        type(run).step = property(lambda run: run._tuner_calls.logged.step)
    if run.disabled:  # its folder would not exist
        type(run).dir = property(lambda run: run._tuner_calls.folder())
    log, define_metric = run.log, run.define_metric

    @functools.wraps(log)
    def log_to_both(data: Any, step: int | None = None, commit: bool | None = None, **options: Any) -> None:
        if not run.disabled:  # it would only assign the row to the summary
            log(data, step, commit, **options)
        calls.log(data, step, commit)

    @functools.wraps(define_metric)
    def define_metric_for_both(*args: Any, **kwargs: Any) -> Any:
        metric = define_metric(*args, **kwargs)
        calls.define_metric(*args, **kwargs)
        return metric

    run.log, run.summary, run.define_metric = log_to_both, calls.summary, define_metric_for_both


def _only_if_online(login: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(login)
    def call(*args: Any, **kwargs: Any) -> bool:
        return os.environ.get("WANDB_MODE") in _LOCAL_MODES or login(*args, **kwargs)

    return call

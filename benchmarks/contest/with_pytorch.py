"""Plain PyTorch with no tuner: the limit for a sweep, and one trial alone or under DDP."""

import multiprocessing
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from typing import Any

import torch._dynamo  # the first optimizer would import it, in seconds
import torch.distributed
from torch.nn.parallel import DistributedDataParallel

from contest.journal import Journal
from contest.plans import CORES, Plan
from contest.work import Training

_FORKS = multiprocessing.get_context("fork")


def on_every_core(work: Callable[[int], None]) -> None:
    processes = [_FORKS.Process(target=work, args=[rank]) for rank in range(CORES)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode:
            raise RuntimeError(f"a process ended with code {process.exitcode}")


def limit(plan: Plan) -> None:
    on_every_core(partial(_time_loops, plan, _FORKS.Value("i", 0)))


def alone(plan: Plan) -> None:
    list(Training(plan, 0).reports())


def ddp(plan: Plan) -> None:
    def rank_of(rank: int) -> None:
        store = f"file://{plan.journal}.store"
        torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=CORES)
        list(Training(plan, 0, rank, CORES).reports(partial(DistributedDataParallel, **FAST_DDP)))

    on_every_core(rank_of)


FAST_DDP: dict[str, Any] = {"gradient_as_bucket_view": True, "broadcast_buffers": False}


def _time_loops(plan: Plan, taken: "Synchronized[int]", rank: int) -> None:
    """Each process first warms up on a filler, and goes back to that until the last trial has ended."""
    journal = Journal(plan.journal)
    filler = replace(plan, configs=[replace(plan.configs[0], steps=3)], journal=os.devnull)
    list(Training(filler, 0).reports())
    while len(journal.read("loop")) < len(plan.configs):
        with taken.get_lock():
            trial, taken.value = taken.value, taken.value + 1
        began = time.monotonic()
        list((Training(plan, trial) if trial < len(plan.configs) else Training(filler, 0)).reports())
        if trial < len(plan.configs):
            journal.note("loop", seconds=time.monotonic() - began)

"""Adds to a trial's error what only the engine knows, and sums an error up in one line."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from tuner.engine.controller.lease import Lease
from tuner.engine.workers.pool import Reservation
from tuner.resources import plain_gpus
from tuner.runtime.protocol import Ended, Event, Outcome

_OUT_OF_GPU_MEMORY = re.compile(
    r"CUDA out of memory|CUDA (driver )?error: out of memory|(CUBLAS|CUDNN|CUSOLVER)_STATUS_ALLOC_FAILED"
)
_ON_TWO_DEVICES = re.compile(r"to be on the same device|\(torch\.cuda\.\w+\) and weight type")
_HAS_GPU = "This trial has a GPU: move the model to `trial.device`, or set `workers: {gpus: 0}`"
_NOTE_START = "The GPU ran out of memory while "
_MAX_SUMMARY_LENGTH, _MAX_RAISED_LENGTH = 500, 200


def with_gpu_sharing(event: Event, worker: Reservation, leases: Callable[[], Iterable[Lease]]) -> Event:
    """If the event says that the worker ran out of GPU memory, add who held that GPU, and what to do."""
    if not (isinstance(event, Ended) and event.outcome is Outcome.FAILED and worker.size.gpus):
        return event
    if _ON_TWO_DEVICES.search(event.error or ""):
        return replace(event, error=f"{event.error}\n{_HAS_GPU}")
    if not _OUT_OF_GPU_MEMORY.search(event.error or ""):
        return event
    trials = workers = 1
    if worker.device is not None:
        held = (lease.reservations.values() for lease in leases())
        counts = [sum(each.place == worker.place for each in reservations) for reservations in held]
        trials, workers = sum(map(bool, counts)), sum(counts)
    remedy = "more `shards` or a smaller batch"
    if workers == 1:
        note = f"1 trial had it to itself, with 1 worker: use {remedy}"
    else:
        who = "1 trial used it" if trials == 1 else f"{trials} trials shared it"
        raised = f"raise `workers.gpus` (now {plain_gpus(worker.size.gpus)}) so that fewer share it"
        note = f"{who}, with {workers} workers: {raised}, or use {remedy}"
    return replace(event, error=f"{event.error}\n{_NOTE_START}{note}")


def summary(error: str) -> str:
    """One line. A traceback's frames are indented, and its last unindented lines say what was raised."""
    lines = error.splitlines() or [""]
    if len(lines) > 1 and lines[-1].startswith(_NOTE_START):
        raised = summary("\n".join(lines[:-1])).partition(". ")[0].rstrip(".")  # torch's goes on for long
        return f"{raised[:_MAX_RAISED_LENGTH]}. {lines[-1]}"[:_MAX_SUMMARY_LENGTH]
    frames_end = max((i + 1 for i, line in enumerate(lines) if line.startswith('  File "')), default=0)
    return next((line for line in lines[frames_end:] if line[:1].strip()), lines[-1])[:_MAX_SUMMARY_LENGTH]

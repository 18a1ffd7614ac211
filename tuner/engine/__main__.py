"""The engine's process: `python -m tuner.engine SCRATCH SLOTS GPUS DEFER_TUNE`.

The last two may be empty. It reads its fencing token from its standard input, before it starts Ray.
SIGTERM and SIGINT checkpoint the trials first. SIGHUP means that the supervisor is gone, and kills all.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from tuner import slurm
from tuner.engine.cluster import actor_template, job_cluster, ray_logs, startup
from tuner.engine.cluster.fork_templates import ForkTemplates
from tuner.errors import TunerError
from tuner.runtime import collector, processes
from tuner.service import logs
from tuner.settings import Settings, for_users_code

_REMOVE_LOGS_SECONDS = 60


def main(scratch: Path, slots: int, gpus: int | None, defer_tune: bool) -> None:
    signal.signal(signal.SIGHUP, lambda *_: _abort(scratch))
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logs.configure()
    settings = Settings.from_environment()
    os.environ.pop("TUNER_DATABASE_URL", None)
    address, environment = settings.ray_address, dict(os.environ)
    job = None if address else slurm.Job.current()
    other_nodes = job.other_nodes() if job and job.has_other_nodes else {}
    host = startup.address_towards(next(iter(other_nodes.values()))) if other_nodes else startup.LOOPBACK
    users_environment = None if address else for_users_code(environment)
    templates = None if users_environment is None else ForkTemplates(scratch, users_environment, host)
    if templates:
        templates.start("")  # first, so that it imports torch while Ray starts
    fencing_token = cache(sys.stdin.read)
    if address:
        fencing_token()
        cluster = startup.joined_cluster(address)
    else:
        gpus = job.gpus if job and gpus is None else gpus
        cluster = startup.embedded_cluster(slots, gpus, scratch, fencing_token, host)
    with cluster as own:
        with collector.paused():
            from tuner.engine.controller.coordinator import start_coordinator
            from tuner.engine.messages import EngineConfig

        if not defer_tune:
            actor_template.preload_tune(scratch)
        if templates:
            (node,) = own.values()
            for gpu in startup.gpu_ids(min(int(node.gpus), node.cpus)):
                templates.start(gpu)
        with job_cluster.with_nodes([*other_nodes], environment, scratch) as others:
            config = EngineConfig(
                own | others, settings, fencing_token(), scratch, users_environment, defer_tune
            )
            coordinator = start_coordinator(config)  # the actor ends with this variable
            _run_until_signal(coordinator, None if address else scratch)
            if not address:
                actor_template.flush_logs(scratch)
                logs.end()  # a job's other nodes leave next, which Ray would report as their crash
        if not address:  # the supervisor kills what is left of Ray, which is faster than `ray.shutdown`
            os._exit(0)


def _run_until_signal(coordinator: Any, embedded_scratch: Path | None) -> None:
    import ray

    stopping = SimpleQueue[bool]()  # a signal handler may put to it at any moment
    for number in (signal.SIGTERM, signal.SIGINT):  # after ray.init, which sets its own
        signal.signal(number, lambda *_: stopping.put(True))
    running = coordinator.run.remote()
    running.future().add_done_callback(lambda _: stopping.put(True))
    _wait(stopping, embedded_scratch)
    coordinator.stop.remote()
    ray.get(running)


def _wait(stopping: SimpleQueue[bool], embedded_scratch: Path | None) -> None:
    removed_at = time.monotonic()
    while True:
        with suppress(Empty):
            stopping.get(timeout=1)  # a signal that reaches one of Ray's threads does not interrupt this
            return
        if embedded_scratch and time.monotonic() - removed_at > _REMOVE_LOGS_SECONDS:
            ray_logs.remove_old(embedded_scratch)
            removed_at = time.monotonic()


def _abort(scratch: Path) -> None:
    # Some of Ray's processes would take a minute to end by themselves.
    processes.adopt_orphans()
    processes.kill_descendants()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    try:
        folder, slot_count, gpu_count, defer = sys.argv[1:]
        main(Path(folder), int(slot_count), int(gpu_count) if gpu_count else None, bool(defer))
    except TunerError as error:
        sys.exit(str(error))

"""The engine's process: `python -m tuner.engine SCRATCH SLOTS GPUS DEFER_TUNE`.

The last two may be empty. It reads its fencing token from its standard input, before it starts Ray.
SIGTERM checkpoints the trials first. SIGHUP means that the supervisor is gone, and kills everything at once.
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

from tuner.engine.cluster import actor_template, ray_logs, startup
from tuner.errors import TunerError
from tuner.forking.fork_client import ForkTemplate
from tuner.runtime import collector, processes
from tuner.service import logs
from tuner.settings import Settings, without_secrets

_REMOVE_LOGS_SECONDS = 60


def main(scratch: Path, slots: int, gpus: int | None, defer_tune: bool) -> None:
    signal.signal(signal.SIGHUP, lambda *_: _abort(scratch))
    logs.configure()
    settings = Settings.from_environment()
    os.environ.pop("TUNER_DATABASE_URL", None)
    address = settings.ray_address
    users_environment = None if address else without_secrets(os.environ)
    templates: dict[str, Path] = {}

    def start_template(gpu: str) -> None:
        if users_environment is not None:
            environment = users_environment | {"CUDA_VISIBLE_DEVICES": gpu}
            templates[gpu] = ForkTemplate(scratch / f"template{len(templates) or ''}", 1, environment).address

    start_template("")  # first, so that it imports torch while Ray starts
    fencing_token = cache(sys.stdin.read)
    if address:
        fencing_token()
        cluster = startup.joined_cluster(address)
    else:
        cluster = startup.embedded_cluster(slots, gpus, scratch, after_imports=fencing_token)
    with cluster as nodes:
        import ray

        if not defer_tune:
            actor_template.preload_tune(scratch)
        with collector.paused():
            from tuner.engine.controller.coordinator import start_coordinator
            from tuner.engine.messages import EngineConfig

        for node in nodes.values():
            for gpu in startup.gpu_ids(min(int(node.gpus), node.cpus)):
                start_template(gpu)
        stopping = SimpleQueue[bool]()  # a signal handler may put to it at any moment
        signal.signal(signal.SIGTERM, lambda *_: stopping.put(True))  # after ray.init, which sets its own
        config = EngineConfig(
            nodes, settings, fencing_token(), scratch, users_environment, templates, defer_tune
        )
        coordinator = start_coordinator(config)
        running = coordinator.run.remote()
        running.future().add_done_callback(lambda _: stopping.put(True))
        _wait(stopping, None if address else scratch)
        coordinator.stop.remote()
        ray.get(running)
        if not address:  # the supervisor kills what is left of Ray, which is faster than `ray.shutdown`
            actor_template.flush_logs(scratch)
            os._exit(0)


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

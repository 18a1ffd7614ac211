"""The engine's process: `python -m tuner.engine SCRATCH FENCING_TOKEN SLOTS GPUS`, where GPUS may be empty.

SIGTERM checkpoints the trials first. SIGHUP means that the supervisor is gone, and kills everything at once.
"""

import itertools
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

from tuner.engine.cluster import ray_logs, startup
from tuner.errors import TunerError
from tuner.runtime import processes
from tuner.runtime.fork_client import ForkTemplate
from tuner.service import logs
from tuner.settings import Settings, without_secrets


def main(scratch: Path, fencing_token: str, slots: int, gpus: int | None) -> None:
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
    cluster = startup.joined_cluster(address) if address else startup.embedded_cluster(slots, gpus, scratch)
    with cluster as nodes:
        import ray

        from tuner.engine.controller.coordinator import start_coordinator
        from tuner.engine.messages import EngineConfig

        for node in nodes.values():
            for gpu in startup.gpu_ids(min(int(node.gpus), node.cpus)):
                start_template(gpu)
        stopping = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())  # after ray.init, which sets its own
        config = EngineConfig(nodes, settings, fencing_token, scratch, users_environment, templates)
        coordinator = start_coordinator(config)
        running = coordinator.run.remote()
        for turn in itertools.count(1):
            if stopping.is_set() or ray.wait([running], timeout=0.5)[0]:
                break
            if not address and not turn % 120:
                ray_logs.remove_old(scratch)
        coordinator.stop.remote()
        ray.get(running)


def _abort(scratch: Path) -> None:
    # Some of Ray's processes would take a minute to end by themselves.
    processes.adopt_orphans()
    processes.kill_descendants()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]) if sys.argv[4] else None)
    except TunerError as error:
        sys.exit(str(error))

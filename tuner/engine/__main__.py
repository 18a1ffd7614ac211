"""The engine's process: `python -m tuner.engine SCRATCH SLOTS GPUS`, where GPUS may be empty.

SIGTERM checkpoints the trials first. SIGHUP, which says that the supervisor is gone, ends all at once.
"""

import os
import shutil
import signal
import sys
import threading
from pathlib import Path

from tuner import processes
from tuner.engine.cluster import embedded_cluster
from tuner.settings import Settings

_SECRETS = ("TUNER_TOKEN", "TUNER_DATABASE_URL")


def main(scratch: Path, slots: int, gpus: int | None) -> None:
    signal.signal(signal.SIGHUP, lambda *_: _abort(scratch))
    settings = Settings.from_environment()
    for name in _SECRETS:
        os.environ.pop(name, None)
    users_environment = dict(os.environ)
    with embedded_cluster(slots, gpus, scratch) as nodes:
        import ray

        from tuner.engine.coordinator import start_coordinator
        from tuner.engine.messages import EngineConfig

        stopping = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())  # after ray.init, which sets its own
        config = EngineConfig(
            nodes, settings.database, settings.storage_root, scratch, users_environment, settings.nccl
        )
        coordinator = start_coordinator(config)
        running = coordinator.run.remote()
        while not stopping.is_set() and not ray.wait([running], timeout=0.1)[0]:
            pass
        coordinator.stop.remote()
        ray.get(running)


def _abort(scratch: Path) -> None:
    # Left to themselves, some of Ray's processes would take a minute to notice.
    processes.adopt_orphans()
    processes.kill_descendants()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) if sys.argv[3] else None)

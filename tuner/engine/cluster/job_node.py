"""Runs on each further node of a SLURM job: `python -m tuner.engine.cluster.job_node SCRATCH HEAD`.

It reads Ray's token from its standard input, and runs `ray start` until that input ends or the head is gone.
"""

import os
import select
import shutil
import socket
import stat
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tuner import slurm
from tuner.artifacts.layout import Storage
from tuner.engine.cluster import startup
from tuner.engine.cluster.fork_templates import ForkTemplates
from tuner.errors import ServiceError, TunerError
from tuner.runtime import cgroups, processes, stop_signals
from tuner.settings import Settings, for_users_code

_CHECK_SECONDS = 1.0
# By default these are fixed numbers, which a second job on the node would find taken.
_PORTS = ("min-worker-port", "max-worker-port", "dashboard-agent-listen-port")


def main(scratch: Path, head: str) -> None:
    stop_signals.block_in_job()
    processes.adopt_orphans()
    job, token = slurm.Job.current(), sys.stdin.readline().strip()
    assert job is not None
    if reason := Storage(Settings.from_environment().storage_root).backend.diagnose():
        raise ServiceError(f"{reason}. TUNER_HOME must be on a file system that all nodes share")
    head_host, _, head_port = head.rpartition(":")
    host, slots = startup.address_towards(head_host), cgroups.usable_cpus()
    with ExitStack() as stack:
        is_shared = _make_private(scratch)
        if not is_shared:
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            templates = ForkTemplates(scratch, for_users_code(os.environ), host)
            for gpu in ("", *startup.gpu_ids(min(job.gpus, slots))):
                templates.start(gpu)
        stack.callback(_kill_ray)
        options = startup.confine(scratch)
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--address={head}"]
        command += [f"--node-ip-address={host}", f"--num-cpus={slots}", f"--num-gpus={job.gpus}"]
        command += [f"--object-store-memory={options['object_store_memory']}"]
        command += [f"--temp-dir={options['_temp_dir']}", *(f"--{port}=0" for port in _PORTS)]
        environment = os.environ | {"RAY_AUTH_TOKEN": token, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
        ray = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        while ray.poll() is None and not select.select([sys.stdin], [], [], _CHECK_SECONDS)[0]:
            if _has_ended(head_host, int(head_port)):
                return


def _kill_ray() -> None:
    """The agents go before the raylet, or they would report its end as a failure."""
    for process in reversed(psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    processes.kill_descendants()


def _make_private(scratch: Path) -> bool:
    """The folder has the same path on all nodes. Returns whether it is the head's own."""
    with suppress(FileExistsError):
        scratch.mkdir(mode=0o700, parents=True)
        return False
    if ((found := scratch.lstat()).st_uid, found.st_mode) != (os.geteuid(), stat.S_IFDIR | 0o700):
        raise ServiceError(f"{scratch} exists, and is no private folder of this user")
    return True


def _has_ended(host: str, port: int) -> bool:
    """Ray would wait a minute for its head, while a new engine may already run the same trials."""
    try:
        socket.create_connection((host, port), _CHECK_SECONDS).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2])
    except TunerError as error:
        sys.exit(f"On {socket.gethostname()}: {error}")

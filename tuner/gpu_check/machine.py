"""The devices that the check runs on, and the worker processes that it starts there."""

import itertools
import os
import queue
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

import tuner
from tuner.errors import InputError
from tuner.runtime.launch import Job, Launch
from tuner.training.verify.local_cluster import Change, LocalCluster, LocalRun, fork_servers

WORKERS = 3
SHARDS = 4

_MAX_TRIALS_AT_ONCE = 6
_GPU_BYTES_PER_TRIAL = 2**32
_HOST_BYTES_PER_TRIAL = 2**33


@dataclass(frozen=True)
class Machine:
    device: str  # as a trial sees it
    description: str
    gpus: Sequence[str] = ()  # those of the first one's model, as values of CUDA_VISIBLE_DEVICES
    gpu_bytes: int = 0

    @classmethod
    def find(cls, kind: str) -> "Machine":
        versions = f"torch {torch.__version__}, {len(os.sched_getaffinity(0))} cores"
        if kind == "cpu":
            return cls("cpu", f"Processors, with small models ({versions})")
        if not torch.cuda.is_available():
            raise InputError(
                f"torch {torch.__version__} finds no GPU: check the driver and torch's build. "
                "To run the check on processors, add --device cpu"
            )
        found = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
        names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(found))))).split(",")
        gpus = [name for name, gpu in zip(names, found, strict=False) if gpu.name == found[0].name]
        return cls("cuda:0", f"{len(gpus)} x {found[0].name} ({versions})", gpus, found[0].total_memory)

    @property
    def trials_at_once(self) -> int:
        host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        limits = [len(os.sched_getaffinity(0)) // 2, host_bytes // _HOST_BYTES_PER_TRIAL, _MAX_TRIALS_AT_ONCE]
        return max(1, min(limits + ([self.gpu_bytes // _GPU_BYTES_PER_TRIAL] if self.gpus else [])))

    def on_one_device(self) -> list[dict[str, str]]:
        """Return the environment variables for each worker of a trial."""
        return [{"CUDA_VISIBLE_DEVICES": self.gpus[0] if self.gpus else ""}] * WORKERS

    def on_separate_gpus(self) -> list[dict[str, str]]:
        """With two GPUs, the third worker shares the first, so that the trial also changes its transport."""
        return [{"CUDA_VISIBLE_DEVICES": self.gpus[rank % len(self.gpus)]} for rank in range(WORKERS)]

    def as_separate_hosts(self) -> list[dict[str, str]]:
        """NCCL accepts these workers on one GPU, and connects them through loopback sockets."""
        sockets = {"NCCL_NET": "Socket", "NCCL_SOCKET_IFNAME": "lo"}
        return [each | sockets | {"NCCL_HOSTID": f"host-{i}"} for i, each in enumerate(self.on_one_device())]


class Runner:
    """Runs the check's training functions. Several threads may call `run`. Each waits for free workers."""

    def __init__(self, machine: Machine, clusters: Sequence[LocalCluster], folder: Path, nccl: bool) -> None:
        self.machine = machine
        self.trials_at_once = len(clusters)
        self.nccl = nccl
        self._folder = folder
        self._numbers = itertools.count()
        self._free: queue.SimpleQueue[LocalCluster] = queue.SimpleQueue()
        for cluster in clusters:
            self._free.put(cluster)

    def new_folder(self) -> Path:
        (folder := self._folder / str(next(self._numbers))).mkdir()
        return folder

    def run(
        self,
        function: str,
        params: dict[str, Any],
        changes: Mapping[int, Change],
        *,
        is_elastic: bool = False,
        **job: Any,
    ) -> LocalRun:
        """`function` is "module:name" in this package. The keyword arguments are fields of the `Job`."""
        folder = self.new_folder()
        base = Job(0, 0, params, SHARDS, device=self.machine.device, folder=folder, nccl=self.nccl)
        launch = Launch(
            replace(base, states_shards=True, **job),
            f"{__package__}.{function}",
            None,
            None,
            folder,
            is_elastic=is_elastic,
        )
        cluster = self._free.get()
        try:
            return cluster.run(launch, changes, crashes=1 if "crash_at" in params else 0)
        finally:
            self._free.put(cluster)


@contextmanager
def runner_on(
    machine: Machine, workers: Sequence[Mapping[str, str]], trials_at_once: int, *, nccl: bool = False
) -> Iterator[Runner]:
    # The workers must find this package too, also if it is not installed.
    paths = [str(Path(tuner.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environments = [{**os.environ, "PYTHONPATH": os.pathsep.join(paths), **each} for each in workers]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tuner-")))
        servers = stack.enter_context(fork_servers(environments * trials_at_once))
        starts = range(0, len(servers), len(workers))
        yield Runner(machine, [LocalCluster(servers[i : i + len(workers)]) for i in starts], folder, nccl)

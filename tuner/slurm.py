"""The SLURM job that this process runs in, from its variables and from SLURM's commands."""

import math
import os
import re
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from tuner.errors import ServiceError

# With these, Lightning, Accelerate and MPI take a process for one rank of the job, and wait for the others.
VARIABLES = ("SLURM_", "SLURMD_", "SRUN_", "PMI_", "PMIX_")

_SERVICE_BYTES = 3 * 2**29  # Ray and the templates on one node
_COMMAND_SECONDS = 20


@dataclass(frozen=True)
class Job:
    """`cpus`, `gpus` and `memory` are what it has on this node."""

    id: str
    restarts: int
    cpus: int
    gpus: int
    memory: int | None
    cpus_of_nodes: tuple[int, ...]
    step_tasks: int  # the copies of this program that `srun` has started

    @classmethod
    def current(cls, variables: Mapping[str, str] = os.environ) -> Self | None:
        """None also in the shell of `salloc`, which is on none of the job's nodes."""
        if not {"SLURM_JOB_ID", "SLURM_CPUS_ON_NODE"} <= variables.keys():
            return None

        def number(name: str) -> int:
            return int(variables.get(f"SLURM_{name}") or 0)

        cpus = number("CPUS_ON_NODE")
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables.get("SLURM_JOB_CPUS_PER_NODE", str(cpus)))
        return cls(
            variables["SLURM_JOB_ID"],
            number("RESTART_COUNT"),
            cpus,
            number("GPUS_ON_NODE"),
            2**20 * (number("MEM_PER_NODE") or cpus * number("MEM_PER_CPU")) or None,
            tuple(int(count) for count, times in runs for _ in range(int(times or 1))),
            number("STEP_NUM_TASKS"),
        )

    @property
    def has_other_nodes(self) -> bool:
        return len(self.cpus_of_nodes) > 1

    def end_time(self) -> float:
        """As `time.time` counts. It changes if the limit does, or if a preemption has a grace time."""
        text = _about(self.id, "%e")
        return float(text) if text and text.isdecimal() else math.inf

    def other_nodes(self) -> dict[str, str]:
        """The address of each, by its name. A node that has failed is no longer among them."""
        names = _about(self.id, "%N")
        listed = names and _output("sinfo", "--all", "--Node", f"--nodes={names}", "--format=%N %o")
        if not listed:
            raise ServiceError(f"`squeue` and `sinfo` do not give the nodes of SLURM job {self.id}")
        own = os.environ.get("SLURMD_NODENAME", socket.gethostname())
        return {name: address for name, address in map(str.split, listed) if name != own}


def slots_of_nodes(slots: int) -> tuple[int, ...]:
    """Those of a service with this many on its own node, before Ray has counted them."""
    job = Job.current()
    return job.cpus_of_nodes if job and job.has_other_nodes else (slots,)


def memory_for_trials(setting: int | None) -> int | None:
    """TUNER_MEMORY, or less if a job has less on this node. Some sites enforce that without a cgroup."""
    job = Job.current()
    of_job = max(job.memory - _SERVICE_BYTES, job.memory // 4) if job and job.memory else None
    return min(filter(None, [setting, of_job]), default=None)


def is_running(job: str) -> bool:
    """False also where SLURM cannot be asked."""
    return _about(job, "%T") in ("RUNNING", "SUSPENDED")


def _about(job: str, field: str) -> str | None:
    """The id of an array's last job also selects the others."""
    lines = (line.partition(" ") for line in _output("squeue", f"--jobs={job}", f"--format=%A {field}"))
    return next((value for listed, _, value in lines if listed == job), None)


def _output(*command: str) -> list[str]:
    own = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_"))}
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            [*command, "--noheader"],
            env=own | {"SLURM_TIME_FORMAT": "%s"},
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=_COMMAND_SECONDS,
        ).splitlines()
    return []

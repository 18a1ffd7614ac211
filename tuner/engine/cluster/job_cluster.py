"""Extends the embedded cluster to the other nodes of a SLURM job, with one `srun` for each."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tuner import slurm
from tuner.errors import ServiceError
from tuner.resources import Resources

_JOIN_SECONDS, _LEAVE_SECONDS, _POLL_SECONDS = 600, 5, 0.2
# The job's other variables describe its own tasks, and `srun` would take them for options.
_FOR_SRUN = ("SLURM_JOB_ID", "SLURM_CONF", "SLURM_CLUSTER_NAME", "SLURM_MEM_PER_")
_SRUN = ("srun", "--nodes=1", "--ntasks=1", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none")


@contextmanager
def with_nodes(
    names: list[str], environment: Mapping[str, str], scratch: Path
) -> Iterator[dict[str, Resources]]:
    """Yields the nodes, by Ray's id, once they have joined the cluster that this process has started."""
    import ray

    variables = {
        name: value
        for name, value in environment.items()
        if name.startswith(_FOR_SRUN) or not name.startswith((*slurm.VARIABLES, "CUDA_VISIBLE_DEVICES"))
    }
    program = [sys.executable, "-P", "-m", "tuner.engine.cluster.job_node"]
    program += [str(scratch), ray.get_runtime_context().gcs_address]
    steps: dict[str, subprocess.Popen[bytes]] = {}
    try:
        for name in names:
            command = [*_SRUN, f"--nodelist={name}", "--job-name=tuner", "--export=ALL", *program]
            steps[name] = step = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, bufsize=0)
            assert step.stdin is not None
            with suppress(BrokenPipeError):  # other users could read a command line
                step.stdin.write(os.environ["RAY_AUTH_TOKEN"].encode() + b"\n")
        yield _await_nodes(steps) if steps else {}
    finally:
        _leave(list(steps.values()))


def _leave(steps: list[subprocess.Popen[bytes]]) -> None:
    """At the end of its input, a node stops Ray and removes its files."""
    deadline = time.monotonic() + _LEAVE_SECONDS
    for step in steps:
        assert step.stdin is not None
        step.stdin.close()
    for step in steps:
        with suppress(subprocess.TimeoutExpired):
            step.wait(deadline - time.monotonic())


def _await_nodes(steps: Mapping[str, subprocess.Popen[bytes]]) -> dict[str, Resources]:
    import ray

    deadline = time.monotonic() + _JOIN_SECONDS
    while len(nodes := {each["NodeID"]: each["Resources"] for each in ray.nodes()}) <= len(steps):
        for name in (name for name, step in steps.items() if step.poll() is not None):
            raise ServiceError(f"Ray could not be started on the job's node {name}")
        if time.monotonic() > deadline:
            raise ServiceError(f"only {len(nodes)} of the job's {len(steps) + 1} nodes have joined Ray")
        time.sleep(_POLL_SECONDS)
    return {name: Resources(int(each["CPU"]), int(each.get("GPU", 0))) for name, each in nodes.items()}

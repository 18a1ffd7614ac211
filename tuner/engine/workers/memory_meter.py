"""Reads the memory of a node and of all the trials on it. Any worker of the node can do so."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

from tuner import slurm
from tuner.allocation.memory import NodeMemory
from tuner.runtime.machine_memory import MachineMemory
from tuner.runtime.trial_memory import TrialMemory


@dataclass(frozen=True)
class Reading:
    node: NodeMemory
    used: dict[int, int]  # by process id
    oom_kills: int


class MemoryMeter:
    def __init__(self) -> None:
        self._machine, self._trials = MachineMemory(), TrialMemory()
        self._lock = threading.Lock()

    def read(self, runners: Mapping[int, int], setting: int | None) -> Reading:
        """`runners` has the pid under which each trial process runs, by process id."""
        with self._lock:
            used, machine = self._trials.read(runners), self._machine.read()
        others = max(0, machine.total - machine.free - sum(used.values()))
        node = NodeMemory(
            machine.total, others, slurm.memory_for_trials(setting), self._machine.kills_whole_cgroup
        )
        return Reading(node, used, self._machine.oom_kills())

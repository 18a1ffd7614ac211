"""An experiment's admitted trials, shared by its searcher and its scheduler."""

from collections import deque

import ray
from ray.tune.experiment import Trial

from tuner.engine.messages import Actor, Admission, Generation
from tuner.engine.tune import pbt
from tuner.spec.sweep import SweepSpec


class Roster:
    def __init__(self, coordinator: Actor, sweep_id: str, spec: SweepSpec) -> None:
        self.coordinator = coordinator
        self.closed = False
        self.to_suggest: deque[Admission] = deque()
        self.to_resume: list[str] = []
        self.leases: dict[str, int] = {}  # by trial id, of the trials that Tune is running
        self.paused: dict[str, Trial] = {}  # Tune's paused trials, by trial id
        self._sweep_id = sweep_id
        self._spec = spec

    def poll(self) -> None:
        if self.closed:
            return
        # With nothing to do, Tune would spin, or ask its searcher once a second. It waits here instead.
        pausing = any(trial.status != Trial.PAUSED for trial in self.paused.values())
        while isinstance(admissions := self._fetch(wait=not (pausing or self.to_suggest)), Generation):
            chosen = pbt.select(self._spec, admissions)
            ray.get(self.coordinator.end_generation.remote(self._sweep_id, admissions, chosen))
        self.closed = admissions is None
        for admission in admissions or ():
            if admission.trial_id in self.paused:
                self.leases[admission.trial_id] = admission.lease
                self.to_resume.append(admission.trial_id)
            else:
                self.to_suggest.append(admission)

    def _fetch(self, wait: bool) -> list[Admission] | Generation | None:
        work: list[Admission] | Generation | None = ray.get(
            self.coordinator.work.remote(self._sweep_id, wait)
        )
        return work

"""An experiment's admitted trials, shared by its searcher and its scheduler."""

from collections import deque

import ray
from ray.tune.experiment import Trial

from tuner.engine.messages import Actor, Admission


class Roster:
    def __init__(self, coordinator: Actor, sweep_id: str) -> None:
        self.coordinator = coordinator
        self.closed = False
        self.to_suggest: deque[Admission] = deque()
        self.to_resume: list[str] = []
        self.leases: dict[str, int] = {}  # by trial id, of the trials that Tune is running
        self.paused: dict[str, Trial] = {}  # Tune's paused trials, by trial id
        self._sweep_id = sweep_id

    def poll(self) -> None:
        if self.closed:
            return
        # With no trial to run, Tune would spin, or ask its searcher once a second. It waits here instead.
        pausing = any(trial.status != Trial.PAUSED for trial in self.paused.values())
        has_nothing = not (self.leases or self.to_suggest or pausing)
        admissions = ray.get(self.coordinator.admissions.remote(self._sweep_id, has_nothing))
        self.closed = admissions is None
        for admission in admissions or ():
            if admission.trial_id in self.paused:
                self.leases[admission.trial_id] = admission.lease
                self.to_resume.append(admission.trial_id)
            else:
                self.to_suggest.append(admission)

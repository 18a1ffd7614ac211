"""A `repeatable` sweep follows from its file alone."""

from contextlib import suppress

import psutil
import pytest

from support import Service, alive, outcome, wait_for

KEYS = {
    "method": "bayes",
    "run_cap": 22,
    "max_concurrent": 4,
    "repeatable": True,
    "metric": {"name": "score", "goal": "maximize"},
    "parameters": {"x": {"min": 0.0, "max": 1.0}},
    "shards": 2,
}


def submit(service):
    """Returns a sweep with the stopping rule, one with promotion, and one under `auto`."""
    halving = {"type": "hyperband", "min_iter": 1, "eta": 2}
    return [
        service.submit("scored.py:train", {"epochs": 5, "jitter": 0.1}, early_terminate=each, **KEYS)
        for each in (halving, halving | {"promote": True}, {"type": "auto"})
    ]


def whole(sweep):
    trials = sweep.wait(200).trials()
    return [(trial.params, trial.state, trial.step, outcome(trial)) for trial in trials], sweep.best().number


@pytest.mark.isolated
def test_the_sweep_is_the_same_on_four_slots_and_after_a_kill_on_one(tmp_path):
    with Service(tmp_path, 4) as service:
        expected = list(map(whole, submit(service)))
        disturbed = submit(service)
        wait_for(lambda: max(len(sweep.trials()) for sweep in disturbed) >= 15)
        processes = [psutil.Process(service.process.pid), *service.processes()]
        for process in alive(processes):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: not alive(processes))
    with Service(tmp_path, 1) as service:
        again = [service.client.sweep(sweep.id) for sweep in disturbed]
        assert not any(sweep.state.ended for sweep in again)
        assert list(map(whole, again)) == expected
    for trials, _ in expected:
        assert {state for _, state, _, _ in trials} == {"completed", "pruned"}

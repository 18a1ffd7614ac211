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
    "early_terminate": {"type": "hyperband", "min_iter": 1, "eta": 2},
    "parameters": {"x": {"min": 0.0, "max": 1.0}},
    "shards": 2,
}


def submit(service):
    return service.submit("scored.py:train", {"epochs": 5, "jitter": 0.1}, **KEYS)


def whole(sweep):
    trials = sweep.wait(200).trials()
    return [(trial.params, trial.state, trial.step, outcome(trial)) for trial in trials], sweep.best().number


@pytest.mark.isolated
def test_the_sweep_is_the_same_on_four_slots_and_after_a_kill_on_one(tmp_path):
    with Service(tmp_path, 4) as service:
        expected = whole(submit(service))
        disturbed = submit(service)
        wait_for(lambda: len(disturbed.trials()) >= 15)
        processes = [psutil.Process(service.process.pid), *service.processes()]
        for process in alive(processes):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: not alive(processes))
    with Service(tmp_path, 1) as service:
        again = service.client.sweep(disturbed.id)
        assert not again.state.ended
        assert whole(again) == expected
    assert {state for _, state, _, _ in expected[0]} == {"completed", "pruned"}

import pytest

import mixed
from support import TRIALS, Gate, Service, events, first_trial, local_outcome, outcome, wait_for


@pytest.mark.isolated
def test_a_trials_sizes_are_those_that_the_allocation_function_returns(tmp_path):
    (size := tmp_path / "size").write_text("1")
    settings = {
        "TUNER_ALLOCATION_FUNCTION": "sizes:from_a_file",
        "PYTHONPATH": str(TRIALS),
        "SIZE_FILE": str(size),
    }
    with Service(tmp_path, 3, **settings) as service:
        sweep = service.submit("mixed.py:train", {"gate": str(tmp_path / "gate"), "size": 1600, "epochs": 1})
        trial, gate = first_trial(sweep), Gate(tmp_path / "gate")
        for workers in ("3", "not a number", "2", "1"):
            (tmp_path / "next").write_text(workers)
            (tmp_path / "next").replace(size)
            if workers.isdigit():
                gate.step_until(lambda: trial.refresh().workers == int(workers))  # noqa: B023
            else:  # a function that raises stops resizes, and nothing else
                assert "invalid literal" in wait_for(lambda: sweep.refresh().reason)
                gate.step(2)
        gate.open()

        assert outcome(sweep.wait(120).trials()[0]) == local_outcome(mixed.train, trial)
        assert [event["workers"] for event in events(trial, "resized")] == [3, 2, 1]
        assert events(trial, "interrupted") == []

"""Trials that do not track all their state, on the running service."""

import paced
from support import events, local_outcome, outcome, wait_for, wait_state


def test_what_it_does_not_track_is_kept_as_it_grows_and_pauses(service, tmp_path):
    sweep = service.submit("paced.py:forgetful", {"go": str(go := tmp_path / "go")}, workers={"max": 2})
    wait_for(lambda: events(sweep, "resized"))
    trial = wait_state(sweep.trials()[0].pause(), "paused")
    go.touch()
    assert trial.data["checkpoint"]
    trial.resume()
    assert (sweep.wait(120).warnings, trial.refresh().exact) == ([], True)
    assert outcome(trial) == local_outcome(paced.forgetful, trial)


def test_one_that_cannot_be_saved_is_not_resized_and_is_sliced_and_paused_in_place(service, tmp_path):
    go = tmp_path / "go"
    # Trials like those that test_last_trials.py slices, and whose last would grow.
    grid = {"parameters": {"steps": {"values": [250, 251]}, "lr": {"values": [1, 2, 3]}}, "run_cap": 4}
    sweep = service.submit("paced.py:counted", {"go": str(go)}, **grid)
    (warning,) = wait_for(lambda: sweep.refresh().warnings)
    assert "`number` counts the steps" in warning
    assert wait_for(lambda: events(sweep, "paused"))[0]["reason"].endswith("so that the sweep ends sooner")

    paused = sweep.trials()[0].pause()
    wait_state(paused, "paused").resume()
    go.touch()
    trials = sweep.wait(120).trials()
    assert [trial.exact for trial in trials] == [True] * 4
    assert events(sweep, "resized", "restarted") == []
    assert paused.replay().wait(120).matched

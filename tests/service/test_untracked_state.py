"""A trial that does not track all its state, on the running service."""

from support import events, wait_for, wait_state


def test_the_allocator_leaves_it_alone_and_a_pause_by_a_user_loses_nothing(service, tmp_path):
    go = tmp_path / "go"
    # Trials like those that test_last_trials.py slices, and whose last would grow.
    grid = {"parameters": {"steps": {"values": [250, 251]}, "lr": {"values": [1, 2, 3]}}, "run_cap": 4}
    sweep = service.submit("paced.py:forgetful", {"go": str(go)}, **grid)
    wait_for(lambda: sum(trial.step > 25 for trial in sweep.trials()) == 3)
    (warning,) = sweep.refresh().warnings
    assert "state = trial.track(best=best)" in warning
    assert events(sweep, "paused", "resized") == []

    paused = sweep.trials()[0].pause()
    wait_state(paused, "paused").resume()
    go.touch()
    trials = sweep.wait(120).trials()
    assert [trial.exact for trial in trials] == [True] * 4
    assert (len(events(paused, "paused")), events(sweep, "resized", "restarted")) == (1, [])
    assert paused.replay().wait(120).matched

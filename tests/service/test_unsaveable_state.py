"""A trial whose state no checkpoint can hold, on the running service."""

from support import events, wait_for, wait_state


def test_it_is_not_resized_and_is_sliced_and_paused_in_place_so_it_loses_nothing(service, tmp_path):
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

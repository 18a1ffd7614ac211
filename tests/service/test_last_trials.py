"""Time-slicing of a sweep's last trials, on the running service."""

from support import events, outcome, wait_for


def test_a_sliced_trial_says_why_it_waits_resumes_by_itself_and_computes_the_same(service, tmp_path):
    go = tmp_path / "go"
    # Four trials on three slots. Only the last has other `steps`, so it may be the longest.
    steps = {"parameters": {"steps": {"values": [250, 251]}, "lr": {"values": [1, 2, 3]}}}
    keys = {"workers": {"max": 1}, "run_cap": 4, **steps}
    sliced = service.submit("paced.py:train", {"go": str(go)}, **keys)
    wait_for(lambda: sorted(trial.state for trial in sliced.trials()) == ["queued", *["running"] * 3])
    assert events(sliced, "paused")[0]["reason"].endswith("so that the sweep ends sooner")

    go.touch()
    trials = sliced.wait(120).trials()
    assert [trial.state for trial in trials] == ["completed"] * 4
    assert (bool(events(sliced, "resumed")), events(sliced, "retried", "interrupted")) == (True, [])
    counts = service.query("SELECT DISTINCT retries, losses FROM trials WHERE sweep_id = ?", sliced.id)
    assert counts == [(0, 0)]

    whole = service.submit("paced.py:train", {"go": str(go)}, max_concurrent=3, **keys).wait(120)
    assert events(whole, "paused") == []
    assert list(map(outcome, trials)) == list(map(outcome, whole.trials()))

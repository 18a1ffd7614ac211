"""The allocator at work on the running service: growing, giving back, and sharing between sweeps."""

import paced
from support import events, first_trial, local_outcome, outcome, wait_for, wait_state


def holders(service, sweep):
    return sum(
        each["workers"] for each in service.client.cluster()["holders"] if each["sweep_id"] == sweep.id
    )


def reasons(handle, kind):
    return [event["reason"] for event in events(handle, kind)]


def test_spare_slots_go_to_a_trial_that_they_help_and_back_to_another_sweep(service, tmp_path):
    go = tmp_path / "go"
    sweep = service.submit("paced.py:train", {"go": str(go)}, shards=3)
    trial = first_trial(sweep)
    wait_for(lambda: trial.refresh().workers == 3)
    (holder,) = service.client.cluster()["holders"]
    assert holder == {
        "sweep_id": sweep.id,
        "trial_id": trial.id,
        "number": 0,
        "workers": 3,
        "slots": 3,
        "gpus": 0,
    }

    newcomer = service.submit("faults.py:by_name", {"kind": "hangs"}, name="newcomer")
    wait_state(first_trial(newcomer), "running")
    go.touch()
    sweep.wait(120)

    # Two workers would be no faster than one on two of three shards, but faster than on all three.
    assert reasons(trial, "resized")[:2] == [
        "1 -> 3: slots were spare, and 3 workers are worth a try",
        "3 -> 2: the sweep 'newcomer' is due a larger share",
    ]
    assert outcome(trial) == local_outcome(paced.train, trial, shards=3)


def test_a_worker_that_slows_a_trial_down_is_taken_back(service, tmp_path):
    go = tmp_path / "go"
    trial = first_trial(
        service.submit("paced.py:train", {"go": str(go), "crowded": True}, workers={"max": 2})
    )
    grown, shrunk = wait_for(lambda: len(found := reasons(trial, "resized")) >= 2 and found)[:2]
    assert grown.startswith("1 -> 2: slots were spare")
    assert shrunk.startswith("2 -> 1: the second worker made steps ")
    assert shrunk.endswith("% slower")


def test_a_second_sweep_gets_its_share_of_a_full_pool_and_the_first_computes_the_same(service, tmp_path):
    go = tmp_path / "go"
    grid = {"parameters": {"steps": {"values": [241, 242, 243, 244]}}, "workers": {"max": 1}}
    first = service.submit("paced.py:train", {"go": str(go)}, **grid)
    wait_for(lambda: [trial.step > 0 for trial in first.trials()] == [True] * 3)
    second = service.submit(
        "faults.py:by_name", {"kind": "hangs"}, method="random", run_cap=9, priority=2, name="b"
    )
    wait_for(lambda: (holders(service, first), holders(service, second)) == (1, 2))
    assert reasons(first, "paused") == ["the sweep 'b' is due a larger share"] * 2
    assert [trial.state for trial in first.trials()] == ["running", "queued", "queued"]

    second.cancel()
    go.touch()
    trials = first.wait(120).trials()
    assert [outcome(trial) for trial in trials] == [local_outcome(paced.train, trial) for trial in trials]


def test_a_trial_that_needs_every_slot_is_not_starved_by_small_ones(service, tmp_path):
    go = tmp_path / "go"
    small = service.submit(
        "paced.py:train", {"go": str(go)}, method="random", run_cap=500, workers={"max": 1}
    )
    wait_for(lambda: holders(service, small) == 3)
    large = service.submit("paced.py:train", {"steps": 5}, workers={"min": 3})
    assert large.wait(120).state == "completed"
    assert [trial.number for trial in small.trials()] == [0, 1, 2]


def test_with_200_trials_waiting_a_resumed_one_goes_first_and_each_point_runs_once(service, tmp_path):
    go, grid = tmp_path / "go", {"a": {"min": 1, "max": 102}, "b": {"values": [True, False]}}
    sweep = service.submit(
        "paced.py:queue_up", {"go": str(go)}, parameters=grid, run_cap=5000, workers={"max": 1}
    )
    trial = first_trial(sweep)
    wait_for(lambda: trial.refresh().step)
    wait_state(trial.pause(), "paused")
    wait_state(first_trial(sweep, 3), "running")
    wait_state(trial.resume(), "queued")
    (tmp_path / "2").touch()
    wait_state(trial, "running")
    assert sweep.refresh().data["planned_trials"] - len(sweep.trials()) == 200

    go.touch()
    trials = sweep.wait(280).trials()
    points = [(each.params["a"], each.params["b"], each.state) for each in trials]
    assert points == [(a, b, "completed") for a in range(1, 103) for b in (True, False)]
    assert outcome(trial) == local_outcome(paced.train, trial)


def test_sweeps_whose_files_have_the_same_names_never_see_each_others_modules(service, tmp_path):
    source = """if True:
    import builtins, lib

    def train(trial):
        trial.report(own=lib.OWN, seen=hasattr(builtins, "mark"))
        builtins.mark = 1
    """
    sweeps = []
    for own in (1, 2):
        folder = tmp_path / str(own)
        folder.mkdir()
        (folder / "train.py").write_text(source)
        (folder / "lib.py").write_text(f"OWN = {own}")
        sweeps.append(
            service.client.submit({"entrypoint": "train.py:train", "method": "random", "run_cap": 4}, folder)
        )
    for own, sweep in enumerate(sweeps, 1):
        assert [trial.metrics for trial in sweep.wait(120).trials()] == [{"own": own, "seen": 0}] * 4


def test_while_trials_are_short_one_commit_ends_a_trial_and_starts_the_next(service):
    def commits():
        return service.query("SELECT commits FROM engine")[0][0]

    before = commits()
    keys = {"parameters": {"x": {"min": 0.0, "max": 1.0}}, "max_concurrent": 1}
    service.submit("paced.py:bowl", method="random", run_cap=60, **keys).wait(120)
    assert commits() - before < 2 * 60

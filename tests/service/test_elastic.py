"""The promise, through the whole service: REST, SQL, Ray Tune and worker processes."""

import os
import signal

import psutil
import pytest
import torch

import mixed
import tuner
from support import Gate, events, first_trial, local_outcome, outcome, wait_for, wait_state

STEPS_PER_EPOCH = 100
LONG = {"size": 8 * STEPS_PER_EPOCH, "batch_size": 8, "epochs": 2, "processes": 2}


def held_trial(service, folder, epochs=1, **keys):
    """A trial on one worker that stands at the end of its first step, though other slots are free."""
    sweep = service.submit("mixed.py:train", LONG | {"gate": str(folder), "epochs": epochs}, **keys)
    trial, gate = first_trial(sweep), Gate(folder)
    gate.await_arrival()
    return sweep, trial, gate


def resize(service, trial, gate, workers):
    trial.resize(workers)
    # Joiners run the set-up while the trial waits at the gate, so few steps pass before they are in.
    wait_for(lambda: sum(psutil.pid_exists(pid) for pid, _ in gate.notes("set-up")) >= workers)
    gate.step_until(lambda: trial.refresh().workers == workers)
    wait_for(lambda: service.client.cluster()["free_slots"] == service.slots - workers)


def test_a_resized_and_paused_trial_equals_an_untouched_one_and_run_local(service, tmp_path):
    untouched = service.submit("mixed.py:train", LONG, workers={"max": 1}).wait(120).trials()[0]
    assert [event["type"] for event in untouched.events()] == ["started", "completed"]

    # Another sweep holds the spare slots until the pin is set, so that only the test resizes the trial.
    blocker = service.submit("faults.py:by_name", {"kind": "hangs"}, workers={"min": 2})
    wait_state(first_trial(blocker), "running")
    sweep, trial, gate = held_trial(service, tmp_path, epochs=2)
    trial.resize(1)
    blocker.cancel().wait(60)
    gate.step(3)

    resize(service, trial, gate, 3)
    gate.step(3)
    resize(service, trial, gate, 2)
    gate.step(3)
    trial.pause()
    gate.step_until(lambda: trial.refresh().state == "paused")
    assert service.client.cluster()["free_slots"] == service.slots
    before_pause = {pid for pid, _ in gate.notes("shard")}
    trial.resume()
    gate.open()
    assert sweep.wait(120).state == "completed"

    assert outcome(trial) == outcome(untouched) == local_outcome(mixed.train, trial)
    assert trial.digest is not None

    history = trial.events()
    assert [(event["type"], event["workers"]) for event in history] == [
        ("started", 1),
        ("resized", 3),
        ("resized", 2),
        ("paused", 0),
        ("resumed", 2),
        ("completed", 0),
    ]
    _, grown, shrunk, paused, resumed, _ = history
    assert 0 < grown["step"] < shrunk["step"] < paused["step"] == resumed["step"] < STEPS_PER_EPOCH

    def computed(step):
        return [pid for pid, index in gate.notes("shard") if index == step]

    steps = [grown["step"] - 1, grown["step"], shrunk["step"], resumed["step"]]
    assert [len(set(computed(step))) for step in steps] == [1, 3, 2, 2]
    assert all(
        len(computed(step)) == 4 for step in range(2 * STEPS_PER_EPOCH)
    )  # no shard twice, none left out
    assert set(computed(0)) < set(computed(shrunk["step"])) < set(computed(grown["step"]))  # nobody restarted
    assert not before_pause & set(computed(resumed["step"]))

    # Each resize names the Tune result with which the scheduler decided it.
    assert 1 <= grown["tune_iteration"] < shrunk["tune_iteration"]
    assert grown["reason"] == "1 -> 3: pinned to 3 on request"
    assert grown["delay_seconds"] > grown["stall_seconds"] > 0


def test_nothing_is_resized_while_the_tune_scheduler_stands_still(service, tmp_path):
    sweep, trial, gate = held_trial(service, tmp_path, workers={"max": 2})
    resize(service, trial, gate, 2)
    (experiment,) = service.processes("ray::Driver.run")
    experiment.suspend()
    try:
        trial.resize(1)
        wait_for(lambda: not service.processes("ray::LeaseTrainable.train"))  # it has returned the prompt
        gate.step(5)
        assert trial.refresh().workers == 2
        assert len({pid for pid, step in gate.notes("shard") if step == gate.at - 1}) == 2
    finally:
        experiment.resume()
    gate.step_until(lambda: trial.refresh().workers == 1)
    gate.open()
    assert outcome(sweep.wait(120).trials()[0]) == local_outcome(mixed.train, trial)


@pytest.mark.parametrize("victim", ["leader", "follower", "worker"])
def test_a_killed_process_changes_nothing(service, tmp_path, victim):
    sweep, trial, gate = held_trial(service, tmp_path, workers={"min": 3})
    gate.step(4)
    trial.pause()
    gate.step_until(lambda: trial.refresh().state == "paused")
    trial.resume()
    gate.step(3)

    leader, follower, _ = (pid for pid, _ in gate.notes("set-up")[-3:])
    pid = {"leader": leader, "follower": follower}.get(victim) or service.processes("ray::Worker")[0].pid
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: events(trial, "interrupted"))
    gate.open()

    assert sweep.wait(120).state == "completed"
    assert outcome(trial) == local_outcome(mixed.train, trial)
    assert len([step for _, step in gate.notes("shard") if step == 0]) == 4  # it went on from its checkpoint


def test_a_trial_trains_on_when_tunes_driver_and_its_trainable_are_killed(service, tmp_path):
    pruner = {"metric": {"name": "accuracy"}, "early_terminate": {"type": "hyperband", "min_iter": 1}}
    sweep, trial, gate = held_trial(service, tmp_path, workers={"max": 2}, **pruner)
    resize(service, trial, gate, 2)
    processes = gate.notes("set-up")
    for title in ("ray::LeaseTrainable.train", "ray::Driver.run"):
        (victim,) = wait_for(lambda: service.processes(title))  # noqa: B023
        victim.kill()
        gate.step(2)
        wait_for(lambda: set(service.processes(title)) - {victim})  # noqa: B023
    resize(service, trial, gate, 1)  # which needs the new experiment
    gate.open()

    assert outcome(sweep.wait(120).trials()[0]) == local_outcome(mixed.train, trial)
    assert [event["type"] for event in trial.events()] == ["started", "resized", "resized", "completed"]
    assert gate.notes("set-up") == processes


def test_a_crash_costs_only_the_steps_since_the_last_periodic_checkpoint(service, tmp_path):
    sweep = service.submit("eager.py:train", {"gate": str(tmp_path)}, workers={"max": 1})
    trial, gate = first_trial(sweep), Gate(tmp_path)
    gate.step(5)
    wait_for(lambda: trial.refresh().data["checkpoint"] == "step-5.pt")
    folder = service.home / "storage/trials" / trial.id
    wait_for(lambda: {path.name for path in folder.iterdir()} == {"step-5.pt", "working"})
    assert torch.load(trial.download(tmp_path), weights_only=True)["step"] == 5

    os.kill(gate.notes("shard")[0][0], signal.SIGKILL)
    wait_for(lambda: events(trial, "interrupted"))
    gate.open()

    assert outcome(sweep.wait(120).trials()[0]) == local_outcome(mixed.train, trial)
    assert events(trial, "resumed")[0]["step"] == 5
    assert [step for _, step in dict.fromkeys(gate.notes("shard"))] == [*range(6), *range(5, 14)]


def test_the_downloaded_checkpoint_holds_the_final_weights(service, tmp_path):
    trial = service.submit("mixed.py:train", metric={"name": "accuracy", "goal": "maximize"}).wait(120).best()
    checkpoint = torch.load(trial.download(tmp_path / "best.pt"), weights_only=True)
    model = mixed.network()
    model.load_state_dict(checkpoint["state"]["model"])

    assert tuner.run_local(lambda local: local.track(model=model), {}).digest == trial.digest
    assert checkpoint["step"] == trial.step == 14
    assert checkpoint["state"]["best"] == trial.metrics["best"]
    assert [path.name for path in (service.home / "storage/trials" / trial.id).iterdir()] == ["final.pt"]


def test_a_worker_with_two_cpus_runs_two_threads(service):
    sweep = service.submit("plain.py:surroundings", workers={"cpus": 2}).wait(120)
    assert sweep.trials()[0].metrics["threads"] == 2
    (trial,) = service.submit("mixed.py:train", workers={"cpus": 2}).wait(120).trials()
    assert outcome(trial) == local_outcome(mixed.train, trial, threads=2)


def test_trainables_and_drivers_are_forks_that_need_no_imports(service, tmp_path):
    resize(service, *held_trial(service, tmp_path, workers={"max": 2})[1:], 2)
    for title in ("ray::LeaseTrainable.train", "ray::Driver.run"):
        (process,) = wait_for(lambda: service.processes(title))  # noqa: B023
        assert "tuner.engine.cluster.actor_template" in process.parent().cmdline()

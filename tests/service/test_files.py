"""Trials' files, signals and `resumable`, through the whole service."""

import os
import signal
import textwrap

import psutil
import pytest

from support import Service, events, first_trial, wait_for, wait_state
from tuner.workspace.keeping import LARGE_BYTES

SAVES_WHEN_STOPPED = """
    import os, signal, sys
    def save(*_):
        open("last.pt", "w").write("stopped")
        print("saved on SIGTERM\\nacc=0", flush=True)
        sys.exit()
    signal.signal(signal.SIGTERM, save)
    os.makedirs(os.environ["TUNER_OUTPUT"] + "/model")
    open(os.environ["TUNER_OUTPUT"] + "/model/weights", "w").write("trained")
    print("acc=0.9", flush=True)
    signal.pause()
"""
RESUMES = """
    import os, pathlib, signal, sys, time
    gate, state = pathlib.Path(os.environ["GATE"]), pathlib.Path("state")
    def train(trial=None):
        import tuner
        stops = []
        signal.signal(signal.SIGTERM, lambda *_: stops.append(print("got SIGTERM")))
        for epoch in range(int(state.read_text()) if state.exists() else 0, 6):
            while epoch >= int(gate.read_text() or 0) and not stops:
                time.sleep(0.02)
            tuner.report(loss=10 - epoch, pid=os.getpid())
            state.write_text(str(epoch + 1))
            if stops:
                sys.exit()
    if __name__ == "__main__":
        train()
"""


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder


def submit(service, project, text, **keys):
    (project / "train.py").write_text(textwrap.dedent(text))
    entry = {} if "entrypoint" in keys else {"program": "train.py"}
    return service.client.submit({"method": "grid"} | entry | keys, project)


def downloaded(trial, folder):
    trial.refresh().download_files(folder)
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def working_folders(service, trial):
    storage = service.home / "storage"
    # A glob would follow the links to the folders beside the project, which other tests remove meanwhile.
    names = [name for _, folders, _ in os.walk(storage / "sweeps") for name in folders]
    return [name for name in names if f".{trial.id}" in name] + [*storage.glob(f"trials/{trial.id}/working")]


def test_each_trial_reads_its_own_best_file_and_equal_large_files_are_stored_once(service, project, tmp_path):
    script = f"""
        import argparse, os, time
        parser = argparse.ArgumentParser()
        parser.add_argument("--quality")
        quality = parser.parse_args().quality
        assert not os.path.exists("best.pt")
        open("best.pt", "w").write(quality)
        open("corpus.bin", "wb").truncate({LARGE_BYTES})
        open({str(tmp_path / "written")!r}, "a").write(".")
        while os.path.getsize({str(tmp_path / "written")!r}) < 2:
            time.sleep(0.02)
        print("score=" + open("best.pt").read())
    """
    keys = {
        "metric": {"name": "score", "goal": "maximize"},
        "parameters": {"quality": {"values": [0.9, 0.1]}},
    }
    sweep = submit(service, project, script, **keys).wait(120)
    assert [(trial.value, trial.files) for trial in sweep.trials()] == [
        (value, {"best.pt": 3, "corpus.bin": LARGE_BYTES}) for value in (0.9, 0.1)
    ]
    copies = [service.home / f"storage/trials/{trial.id}/files/corpus.bin" for trial in sweep.trials()]
    assert copies[0].samefile(copies[1])
    (warning,) = sweep.warnings
    assert ("`corpus.bin`" in warning, "`share`" in warning) == (True, True)
    assert [working_folders(service, trial) for trial in sweep.trials()] == [[], []]
    assert [path.name for path in project.iterdir()] == ["train.py"]


@pytest.mark.parametrize(
    "keys", [{}, {"command": ["sh", "-c", "python train.py; echo done"]}, {"elastic": True}]
)
def test_a_cancelled_script_saves_its_work_and_keeps_it(service, project, tmp_path, keys):
    trial = first_trial(submit(service, project, SAVES_WHEN_STOPPED, **keys))
    wait_for(lambda: trial.refresh().metrics)
    trial.cancel().wait(60)
    assert downloaded(trial, tmp_path / "got") == {"last.pt": "stopped", "model/weights": "trained"}
    assert (trial.state, trial.metrics, "saved on SIGTERM" in trial.logs()) == (
        "cancelled",
        {"acc": 0.9},
        True,
    )


def test_the_files_of_a_trial_that_runs_out_of_time_or_fails_are_kept(service, project):
    function = """
        import signal
        def train(trial):
            with open("best.pt", "w") as file:
                file.write("trained")
            trial.report(acc=1)
            signal.pause() if trial.params["waits"] else 1 / 0
    """
    keys = {"entrypoint": "train.py:train", "parameters": {"waits": {"values": [False, True]}}}
    trials = submit(service, project, function, trial_timeout=6, **keys).wait(120).trials()
    assert [(trial.state, trial.files) for trial in trials] == [("failed", {"best.pt": 7})] * 2
    assert ["ZeroDivisionError" in trials[0].error, "trial_timeout" in trials[1].error] == [True, True]


def test_a_file_that_the_storage_cannot_take_stays_and_the_trial_says_where(service, project):
    script = """
        open("best.pt", "w").write("trained")
        open(b"\\xff" * 200, "w").write("its name is too long once it is escaped")
    """
    (trial,) = submit(service, project, script).wait(120).trials()
    (left,) = events(trial, "files_left")
    place = left["reason"].partition("Look in ")[2].partition(" and ")[0]
    assert (trial.state, trial.files) == ("completed", {"best.pt": 7})
    assert b"\xff" * 200 in os.listdir(os.fsencode(place))  # noqa: PTH208


def resumable(service, project, gate, **keys):
    gate.write_text("2")
    keys |= {"resumable": True, "metric": {"name": "loss"}, "env": {"GATE": str(gate)}}
    trial = first_trial(submit(service, project, RESUMES, **keys))
    wait_for(lambda: len(trial.reports()) == 2)
    return trial


def check_has_lost_nothing(trial, gate):
    gate.write_text("6")
    assert (trial.wait(120).state, trial.files) == ("completed", {"state": 1})
    assert [report.metrics["loss"] for report in trial.reports()] == [10, 9, 8, 7, 6, 5]
    assert "got SIGTERM" in trial.logs()


@pytest.mark.parametrize("keys", [{}, {"entrypoint": "train.py:train"}])
def test_a_resumable_trial_is_paused_and_signalled_and_loses_nothing(service, project, tmp_path, keys):
    trial = resumable(service, project, gate := tmp_path / "gate", **keys)
    assert (wait_state(trial.pause(), "paused").files, len(trial.reports())) == ({"state": 1}, 3)
    gate.write_text("4")
    trial.resume()
    wait_for(lambda: len(trial.reports()) == 4)
    psutil.Process(int(trial.refresh().metrics["pid"])).send_signal(signal.SIGTERM)
    wait_for(lambda: events(trial, "interrupted"))
    check_has_lost_nothing(trial, gate)
    kinds = ["started", "paused", "restarted", "interrupted", "restarted", "completed"]
    assert [event["type"] for event in trial.events()] == kinds


@pytest.mark.isolated
def test_scripts_get_sigterm_when_the_service_stops_and_keep_their_files_when_it_is_killed(project, tmp_path):
    home, gate = tmp_path / "home", tmp_path / "gate"
    with Service(home, 2) as service:
        ids = [
            resumable(service, project, gate).id,
            first_trial(submit(service, project, SAVES_WHEN_STOPPED)).id,
        ]
        wait_for(lambda: service.client.trial(ids[1]).metrics)

    with Service(home, 2) as service:
        goes_on, starts_again = map(service.client.trial, ids)
        check_has_lost_nothing(goes_on, gate)
        wait_for(lambda: events(starts_again, "restarted") and starts_again.refresh().metrics)
        assert [event["type"] for event in starts_again.events()] == ["started", "interrupted", "restarted"]
        assert ("saved on SIGTERM" in starts_again.logs(), starts_again.files) == (True, {})
        starts_again.pause()  # so that the next service does not start it again
        processes = service.processes()
        service.process.kill()
        psutil.wait_procs(processes, timeout=30)

    with Service(home, 2) as service:
        trial = wait_state(service.client.trial(ids[1]), "paused").cancel().wait(60)
        assert downloaded(trial, tmp_path / "got") == {"model/weights": "trained"}
        wait_for(lambda: not working_folders(service, trial))

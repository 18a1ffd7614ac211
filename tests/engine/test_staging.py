"""With a bucket, a trial's own folder follows it from one worker to another."""

import shutil
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tuner.artifacts import layout
from tuner.artifacts.backends import Folder
from tuner.engine.workers import staging
from tuner.engine.workers.staging import Staging
from tuner.runtime import workdir
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Ended, Outcome, Stored

TRIAL = layout.trial_folder("t")
LAUNCH = Launch(Job(0, 0, {}, 1, folder=TRIAL), "a:b", None, None, Path("sweeps/s"), has_own_folder=True)
AGAIN = replace(LAUNCH, has_run=True, resumes=True)


@dataclass
class Remote:
    """Staging treats every backend but a `Folder` as a bucket."""

    folder: Folder

    def __getattr__(self, name):
        return getattr(self.folder, name)


@pytest.fixture
def bucket(tmp_path):
    (backend := Remote(Folder(tmp_path / "bucket"))).write_marker()
    return backend


@pytest.fixture
def workers(bucket):
    with closing(Staging(bucket)) as first, closing(Staging(bucket)) as second:
        yield first, second


def run(worker, launch, **texts):
    """Write as a trial would in its folder, and in TUNER_OUTPUT for the name `output`."""
    folders = workdir.folders_of(local := worker.prepare(launch))
    workdir.prepare(local, folders)
    for name, text in texts.items():
        path = folders.outputs / name if name == "output" else folders.own / "runs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text) if text else path.unlink()
    return local, folders


def texts_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_the_files_in_its_folders_are_restored_with_its_checkpoint(workers):
    local, _ = run(workers[0], LAUNCH, best="kept", output="too")
    (local.job.folder / "step-1.pt").touch()
    workers[0].publish(local, Ended(Outcome.PAUSED, 1, "step-1.pt"))
    _, folders = run(workers[1], replace(AGAIN, job=replace(AGAIN.job, checkpoint="step-1.pt")))
    assert (texts_in(folders.own), texts_in(folders.outputs)) == ({"runs/best": "kept"}, {"output": "too"})


def test_a_folder_that_format_0005_has_stored_is_restored(workers, bucket, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/best").write_text("kept")
    shutil.make_archive(bucket.root / TRIAL / "working/files", "zip", tmp_path / "own")
    assert texts_in(run(workers[0], AGAIN)[1].own) == {"best": "kept"}


def test_a_resumable_trial_moves_with_its_folder_and_the_bucket_has_its_latest_files(workers, bucket):
    job = replace(LAUNCH.job, is_resumable=True)
    local, _ = run(workers[0], replace(LAUNCH, job=job), first="1", last="1")
    assert workers[0].keep(local, (), (), goes_on=True).files == {"runs/first": 1, "runs/last": 1}
    local, _ = run(workers[1], replace(AGAIN, job=job), first=None, best="22")
    assert workers[1].keep(local, (), (), goes_on=False).files == {"runs/best": 2, "runs/last": 1}
    assert texts_in(bucket.root / TRIAL / "files") == {"runs/best": "22", "runs/last": "1"}


def test_files_that_the_bucket_does_not_take_outlast_the_worker(workers, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_LASTING_FOLDER", str(tmp_path))
    local, _ = run(workers[0], LAUNCH, best="kept")
    (local.job.folder / "files").mkdir()
    (local.job.folder / "files/saved").write_text("too")
    shutil.rmtree(bucket.root)
    kept = workers[0].keep(local, (), [Stored("saved", 3, 0)], goes_on=False)
    workers[0].close()
    place = Path(kept.problem.partition("Look in ")[2].rpartition(" on ")[0])
    assert (kept.files, texts_in(place / "files")) == ({}, {"runs/best": "kept", "saved": "too"})


def test_a_suspended_trial_keeps_its_folder_while_its_worker_runs_others(workers):
    suspended, folders = run(workers[0], LAUNCH, best="kept")
    later = replace(LAUNCH, job=replace(LAUNCH.job, folder=TRIAL.with_name("later")))
    workers[0].prepare(later, [suspended])
    assert texts_in(folders.own) == {"runs/best": "kept"}
    workers[0].prepare(later)
    assert not folders.own.exists()

"""With a bucket, a trial's own folder follows it from one worker to another."""

from dataclasses import dataclass, replace
from pathlib import Path

from tuner.artifacts import layout
from tuner.artifacts.backends import Folder
from tuner.engine.workers.staging import Staging
from tuner.runtime.protocol import Ended, Job, Launch, Outcome


@dataclass
class Remote:
    """Staging treats every backend but a `Folder` as a bucket."""

    folder: Folder

    def __getattr__(self, name):
        return getattr(self.folder, name)


def test_the_files_in_its_folder_are_restored_with_its_checkpoint(tmp_path):
    (backend := Remote(Folder(tmp_path))).write_marker()
    first, second = Staging(backend), Staging(backend)
    job = Job(0, 0, {}, 1, folder=layout.trial_folder("t"))
    launch = Launch(job, "a:b", None, None, Path("sweeps/s"), has_own_folder=True)
    try:
        local = first.prepare(launch)
        own = layout.own_working_directory(local.code, job.folder)
        for path in (own / "runs/best.pt", local.job.folder / "step-1.pt"):
            path.parent.mkdir(parents=True)
            path.write_text("kept")
        first.publish(job.folder, Ended(Outcome.PAUSED, 1, "step-1.pt"))
        moved = second.prepare(replace(launch, job=replace(job, checkpoint="step-1.pt")))
        assert (layout.own_working_directory(moved.code, job.folder) / "runs/best.pt").read_text() == "kept"
    finally:
        first.close()
        second.close()

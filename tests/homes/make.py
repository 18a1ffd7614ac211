"""Stores a TUNER_HOME of today's format: `PYTHONPATH=tests python tests/homes/make.py [NAME]`.

NAME is the newest migration's number by default. Never remake a released home. To add one of an earlier
release, run this in a checkout of that release, as was done for `0005-files`. `stored.py` has the format.

The sweep of train.py and the two of project/loops.py each have a completed trial, one paused in mid-epoch,
and one to come. The two sweeps of Trainers each have one paused trial.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from homes.stored import HOMES, results, store
from support import Service, first_trial, wait_for, wait_state

LOOP = {"parameters": {"scale": {"values": [1, 2, 4]}}, "max_concurrent": 1}
TRAINER = {"elastic": True, "parameters": {"unused": {"value": 0}}}
WITH_FILES = {
    "shared": LOOP | {"entrypoint": "loops.py:in_shared_folder", "workdir": "shared"},
    "own": LOOP | {"entrypoint": "loops.py:in_own_folder", "workdir": "trial"},
    "lightning": TRAINER | {"program": "with_lightning.py"},
    "transformers": TRAINER | {"program": "with_transformers.py"},
}
PLAIN = {
    "entrypoint": "train.py:train",
    "method": "grid",
    "parameters": {"lr": {"values": [1, 2, 4]}},
    "metric": {"name": "weight"},
    "early_terminate": {"type": "hyperband", "min_iter": 2},
}


def write_project(project):
    """`local` is not uploaded. Release 0.1.0 links hidden files into a trial's folder, and copies others."""
    shutil.copytree(HOMES / "project", project, ignore=shutil.ignore_patterns("__pycache__"))
    (project / ".gitignore").write_text("/local/\n")
    (project / "local").mkdir()
    names = [
        "kept",
        ".kept",
        "changed",
        "deleted",
        "local/kept",
        "local/.kept",
        "local/.changed",
        "../beside",
    ]
    for power, name in enumerate(names):
        (project / f"{name}.txt").write_text(f"{2**power}\n")
    return project


def pause(service, sweep, is_held):
    def count_orders():
        return (service.home / "service.log").read_text().count("A trial is to pause")

    wait_for(is_held)
    before = count_orders()
    sweep.pause()
    wait_for(lambda: count_orders() > before)
    hold.unlink()
    wait_state(sweep, "paused")


with tempfile.TemporaryDirectory() as folder:
    home, hold, submitter = (Path(folder, name) for name in ("home", "hold", "submitter"))
    home.mkdir()
    project, undisturbed = write_project(submitter / "ada/work/project"), {}
    with Service(home, 1, HOLD=str(hold)) as service:
        hold.touch()
        sweep = service.client.submit(PLAIN, shutil.copy(HOMES / "train.py", project))
        pause(service, sweep, lambda: len(first_trial(sweep, 1).reports()) == 6)
        for name, keys in WITH_FILES.items():
            spec = keys | {"name": name, "method": "grid"}
            sweep = service.client.submit(spec, project).wait(300)
            undisturbed[name] = results(sweep, Path(folder))
            assert {trial["state"] for trial in undisturbed[name]} == {"completed"}, sweep.trials()[0].logs()
            sweep.delete()
            hold.touch()
            sweep = service.client.submit(spec, project)
            trial = first_trial(sweep, 0 if "elastic" in keys else 1)
            pause(service, sweep, lambda trial=trial: "held\n" in trial.logs())
    [(version,)] = service.query("SELECT version_num FROM alembic_version")
    target = HOMES / (sys.argv[1] if sys.argv[1:] else version)
    shutil.rmtree(target, ignore_errors=True)
    store(home, submitter, target)
    (target / "undisturbed.json").write_text(json.dumps(undisturbed) + "\n")

"""Stores a TUNER_HOME of today's format: `PYTHONPATH=tests python tests/homes/make.py`.

Never remake a released one. Its sweep has a completed trial, one paused in mid-epoch, and one to come.
"""

import shutil
import sqlite3
import tempfile
from pathlib import Path

from support import Service, first_trial, wait_for, wait_state

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as folder:
    home, hold = Path(folder, "home"), Path(folder, "hold")
    home.mkdir()
    hold.touch()
    with Service(home, 1, HOLD=str(hold)) as service:
        rates = {"lr": {"values": [1, 2, 4]}}
        spec = {
            "entrypoint": "train.py:train",
            "method": "grid",
            "parameters": rates,
            "metric": {"name": "weight"},
        }
        sweep = service.client.submit(
            spec | {"early_terminate": {"type": "hyperband", "min_iter": 2}}, HERE / "train.py"
        )
        trial = first_trial(sweep, 1)
        wait_for(lambda: len(trial.reports()) == 6)
        sweep.pause()
        wait_for(lambda: "A trial is to pause" in (home / "service.log").read_text())
        hold.unlink()
        wait_state(sweep, "paused")
    database = sqlite3.connect(home / "tuner.db")
    target = HERE / database.execute("SELECT version_num FROM alembic_version").fetchone()[0]
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(home / "storage", target / "storage", ignore=shutil.ignore_patterns("sweeps", "in-use"))
    (target / "tuner.sql").write_text("\n".join(database.iterdump()) + "\n")

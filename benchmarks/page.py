"""How soon the page of 2,000 trials with 100 reports each is usable: `python benchmarks/page.py`."""

import math
import tempfile
import time
from datetime import timedelta
from itertools import islice
from pathlib import Path

from sqlalchemy import insert

import browser
from serving import Service, show
from tuner.db.database import Database
from tuner.db.tables import EventRow, ReportRow, TrialRow, now
from tuner.db.writing import requests
from tuner.spec import loading, sampling
from tuner.states import State

TRIALS, REPORTS, SLOTS, VISITS = 2000, 100, 16, 5
SPEC = """
entrypoint: a:b
method: random
metric: {name: loss}
parameters:
  lr: {distribution: log_uniform_values, min: 1e-5, max: 1}
  dropout: {min: 0.0, max: 0.5}
  layers: {min: 1, max: 8}
  optimizer: {values: [sgd, adam, rmsprop]}
"""
DRAWN = "ids => ids.every(id => document.querySelector(`#chart-${id} .trace`))"


def fill(database: Database) -> str:
    """With made-up results."""
    loaded, start = loading.load_text(SPEC, run_cap=TRIALS), now() - timedelta(hours=3)
    with database.writing() as session:
        sweep = requests.submit(session, loaded)
        for number, params in enumerate(islice(sampling.samples(loaded.spec), TRIALS)):
            began = start + timedelta(seconds=60 * (number // SLOTS) + number % SLOTS)
            floor, ended = (
                abs(math.log10(params["lr"]) + 3) + params["dropout"],
                began + timedelta(seconds=59.5),
            )
            metrics = [{"loss": floor + 3 / (n + 1), "accuracy": 1 / (1 + floor)} for n in range(REPORTS)]
            trial = TrialRow(
                id=requests.new_id(), sweep_id=sweep.id, number=number, seed=0, numerics=1, params=params
            )
            trial.state, trial.metrics, trial.score = State.COMPLETED, dict(metrics[-1]), -metrics[-1]["loss"]
            trial.step, trial.reports, trial.started_at, trial.ended_at = REPORTS, REPORTS, began, ended
            session.add(trial)
            session.flush()
            reports = [
                {"trial_id": trial.id, "number": n, "step": n, "metrics": m} for n, m in enumerate(metrics)
            ]
            session.execute(insert(ReportRow), reports)
            for kind, at, workers in (("started", began, 1), ("completed", ended, 0)):
                event = EventRow(sweep_id=sweep.id, trial_id=trial.id, type=kind, time=at, workers=workers)
                event.step, event.reason, event.details = 0, "", {}
                session.add(event)
        sweep.state, sweep.started_at, sweep.ended_at = State.COMPLETED, start, ended
    return sweep.id


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        database = Database(Path(folder, "tuner.db"))
        database.migrate()
        sweep_id = fill(database)
        with Service(Path(folder), 1) as service, browser.launched() as chromium:
            figures: dict[str, list[float]] = {}
            headers = {"Authorization": f"Bearer {service.token}"}
            for visit in range(2 * VISITS):
                if is_first := visit % 2 == 0:
                    page = chromium.new_page(
                        extra_http_headers=headers, viewport={"width": 1400, "height": 900}
                    )
                began = time.perf_counter()
                page.goto(f"{service.client.url}/sweeps/{sweep_id}", wait_until="domcontentloaded")
                times = {"summary and leaderboard": time.perf_counter() - began}
                page.wait_for_function(DRAWN, arg=["timeline", "curves", "best"])
                times["all charts on the first screen"] = time.perf_counter() - began
                began = time.perf_counter()
                page.locator("th a", has_text="dropout").dispatch_event("click")
                page.locator("th[aria-sort]", has_text="dropout").wait_for()
                times["sorting"] = time.perf_counter() - began
                began = time.perf_counter()
                page.locator("#parallel").evaluate("section => section.scrollIntoView()")
                page.wait_for_function(DRAWN, arg=["parallel", "importance", "against-1", "against-2"])
                times["the parameters' charts, once scrolled to"] = time.perf_counter() - began
                for name, seconds in times.items():
                    figures.setdefault(f"{name}, {'first' if is_first else 'second'} visit", []).append(
                        seconds
                    )
                page.goto("about:blank")
    for name, seconds_each in figures.items():
        show(name, seconds_each)


if __name__ == "__main__":
    main()

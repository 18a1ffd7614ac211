"""A service with much stored, many readers and a long sweep: `python benchmarks/scale.py [--postgres]`."""

import argparse
import random
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
from sqlalchemy import insert, text

from postgres import Postgres
from serving import Service, wait_for
from tuner.db.database import Database
from tuner.db.tables import EventRow, ReportRow, TrialRow
from tuner.db.writing import requests
from tuner.spec import loading
from tuner.states import State

SWEEPS = 10  # the newest holds half of all trials, and is the one that is read
REPORTS = 100
CLIENTS = 32
PARTS = (
    "Driver",
    "Coordinator",
    "LeaseTrainable",
    "Worker",
    "tuner_api",
    "fork_server",
    "raylet/raylet",
    "gcs_server",
)
TINY = "def train(trial):\n    trial.track(done=True)\n    trial.report(score=trial.number % 97)\n"
SPEC = {"entrypoint": "train.py:train", "method": "random", "metric": {"name": "score"}}


def fill(database: Database, trials: int) -> tuple[str, list[str]]:
    rng = random.Random(0)
    database.migrate()
    for count in [
        trials // 2 // (SWEEPS - 1) + (n < trials // 2 % (SWEEPS - 1)) for n in range(SWEEPS - 1)
    ] + [trials // 2]:
        with database.writing() as session:
            sweep = requests.submit(session, loading.load_dict(SPEC | {"run_cap": count}))
            sweep.state, ids = State.COMPLETED, [requests.new_id() for _ in range(count)]
            for number, trial_id in enumerate(ids):
                metrics = {"score": rng.random(), "accuracy": rng.random()}
                row = {"id": trial_id, "sweep_id": sweep.id, "number": number, "seed": 0, "numerics": 1}
                row |= {"params": {"lr": rng.random()}, "state": rng.choice([State.COMPLETED, State.PRUNED])}
                session.execute(insert(TrialRow), [row | {"metrics": metrics, "score": -metrics["score"]}])
                reports = [
                    {"trial_id": trial_id, "number": n, "step": n, "metrics": metrics} for n in range(REPORTS)
                ]
                session.execute(insert(ReportRow), reports)
                event = {
                    "sweep_id": sweep.id,
                    "trial_id": trial_id,
                    "step": 0,
                    "workers": 1,
                    "reason": "",
                    "details": {},
                }
                session.execute(
                    insert(EventRow), [event | {"type": kind} for kind in ("started", "completed")]
                )
    if database.engine.dialect.name == "postgresql":
        with database.engine.connect() as connection:
            connection.execute(text("ANALYZE"))  # as autovacuum would have by now
            connection.commit()
    database.close()
    return sweep.id, ids


def route_times(folder: Path, postgres: Postgres | None, trials: int) -> dict[str, float]:
    """The 95th percentile of 200 requests to each route."""
    folder.mkdir()
    url = postgres.new_database() if postgres else None
    sweep_id, trial_ids = fill(Database(url or folder / "tuner.db"), trials)
    routes = [
        "/sweeps",
        *(f"/sweeps/{{sweep}}{rest}" for rest in ("", "/trials", "/trials?state=pruned", "/events")),
    ]
    routes += [f"/trials/{{trial}}{rest}" for rest in ("", "/reports", "/events")]
    rng, times = random.Random(0), {}
    with Service(folder, 1, {"TUNER_DATABASE_URL": url} if url else {}) as service, service.http() as http:
        for route in routes:
            seconds = []
            for _ in range(210):
                began = time.perf_counter()
                http.get(route.format(sweep=sweep_id, trial=rng.choice(trial_ids))).raise_for_status()
                seconds.append(time.perf_counter() - began)
            times[route] = statistics.quantiles(seconds[10:], n=20)[-1]
    return times


def usage(service: Service) -> str:
    megabytes: Counter[str] = Counter()
    descriptors = 0
    for process in [service.process, *service.descendants()]:
        with suppress(psutil.NoSuchProcess):
            title = " ".join(process.cmdline())
            if process.name() == "tuner-trial":
                continue  # it comes and goes
            part = next((name for name in PARTS if name in title), "rest")
            megabytes[part] += process.memory_full_info().pss >> 20
            descriptors += process.num_fds()
    return f"{megabytes.total()} MiB PSS {dict(megabytes)}, {descriptors} descriptors"


def long_sweep(folder: Path, trials: int) -> None:
    folder.mkdir()
    (folder / "train.py").write_text(TINY)
    with Service(folder / "home", 2) as service:
        sweep = service.client.submit(SPEC | {"run_cap": trials + 100}, folder / "train.py")

        def reach(count: int) -> None:
            wait_for(lambda: sum(sweep.refresh().data["trial_counts"].values()) >= count, seconds=3600)

        def poll(until: float) -> Counter[str]:
            answers: Counter[str] = Counter()
            with service.http() as http:
                while time.monotonic() < until:
                    for route in (f"/sweeps/{sweep.id}", f"/sweeps/{sweep.id}/trials", "/cluster"):
                        try:
                            answers[str(http.get(route).status_code)] += 1
                        except httpx.TransportError as error:
                            answers[type(error).__name__] += 1
            return answers

        reach(10)
        with ThreadPoolExecutor(CLIENTS) as pool:
            answers = sum(pool.map(poll, [time.monotonic() + 15] * CLIENTS), Counter[str]())
        print(f"{CLIENTS} clients polling a live sweep without pause for 15 s: {dict(answers)}")
        for count in (trials // 10, trials // 2, trials * 9 // 10, trials):
            began = time.monotonic()
            reach(count)
            print(f"at {count} trials, {time.monotonic() - began:.0f} s later: {usage(service)}")
        print(f"failed trials: {sweep.cancel().wait().data['trial_counts'].get('failed', 0)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--postgres", action="store_true", help="For the routes. The long sweep is on SQLite."
    )
    parser.add_argument("--stored", type=int, default=10_000, help="0 leaves the routes out.")
    parser.add_argument("--trials", type=int, default=2000, help="0 leaves the long sweep out.")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(Postgres()) if options.postgres else None
        if options.stored:
            tenth, whole = (
                route_times(folder / str(n), postgres, n) for n in (options.stored // 10, options.stored)
            )
            for route, seconds in whole.items():
                print(f"{route}: p95 {seconds * 1000:.1f} ms, {seconds / tenth[route]:.2f}x that at a tenth")
        if options.trials:
            long_sweep(folder / "long", options.trials)


if __name__ == "__main__":
    main()

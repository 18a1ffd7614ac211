"""What several test modules share: waiting on conditions, a real service, and holding trials at steps."""

import json
import os
import signal
import sqlite3
import ssl
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import httpx
import psutil
import pytest

import tuner

ROOT = Path(__file__).parent.parent
TRIALS = ROOT / "tests" / "trials"
TUNER = str(Path(sys.executable).with_name("tuner"))
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # by default each client takes 40 ms to load certificates


def need_network_namespaces():
    need(
        subprocess.run(["env", "unshare", "--map-root-user", "--net", "true"], capture_output=True).returncode
        == 0,
        "network namespaces",
    )


def need(present, what):
    """A user's machine may lack a program. CI may not."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def wait_for(condition, timeout=120):
    """The condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {condition}"
        time.sleep(pause := min(pause * 1.2, 0.2))
    return value


def wait_state(handle, state):
    def reached():
        now = handle.refresh().state
        assert now == state or not now.ended, f"{handle} ended without becoming {state}: {handle.error}"
        return now == state

    wait_for(reached)
    return handle


def environment(home, **settings):
    return (
        {k: v for k, v in os.environ.items() if not k.startswith("TUNER_")}
        | {"TUNER_HOME": str(home)}
        | settings
    )


def command(home, *arguments, cwd=None, **settings):
    return subprocess.run(
        [TUNER, *map(str, arguments)],
        env=environment(home, **settings),
        cwd=cwd,
        capture_output=True,
        text=True,
    )


def http_client(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=60, verify=_TLS)


def ask(processes, question):
    """The answer for each process. One that has ended since it was listed is left out."""
    answers = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            answers[process] = question(process)
    return answers


def having(processes, condition):
    return [process for process, answer in ask(processes, condition).items() if answer]


def alive(processes):
    return having(processes, lambda each: each.is_running() and each.status() != psutil.STATUS_ZOMBIE)


def descendants(pid, title=""):
    """Those with this text in their command line. Parents come before their children."""
    found = psutil.Process(pid).children(recursive=True)
    return having(found, lambda each: title in " ".join(each.cmdline()))


class Service:
    """`tuner serve`, as a user starts it."""

    def __init__(self, home, slots, *options, program=TUNER, **settings):
        self.home = home
        self.slots = slots
        (home / "url").unlink(missing_ok=True)
        self.process = subprocess.Popen(
            [program, "serve", "--port", "0", "--slots", str(slots), *options],
            env=environment(home, **{"TUNER_IDLE_SECONDS": "86400"} | settings),
        )

    def __enter__(self):
        try:
            self.url = wait_for(self._healthy_url)
        except BaseException:
            self.__exit__()
            raise
        self.token = (self.home / "token").read_text().strip()
        self.client = tuner.Client(self.url, self.token)
        self.http = http_client(self.url, self.token)
        return self

    def __exit__(self, *error):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait()

    def submit(self, entrypoint, params=None, **keys):
        """A grid over the trials in tests/trials. `params` are constants; `parameters` may add more."""
        constants = {name: {"value": value} for name, value in (params or {}).items()}
        spec = {"entrypoint": entrypoint, "method": "grid"} | keys
        return self.client.submit(spec | {"parameters": constants | keys.get("parameters", {})}, code=TRIALS)

    def command(self, *arguments, cwd=None):
        return command(self.home, *arguments, cwd=cwd)

    def processes(self, title=""):
        return descendants(self.process.pid, title)

    @property
    def scratch(self):
        return Path((self.home / "engine.scratch").read_text())

    def query(self, sql, *values):
        with closing(sqlite3.connect(self.home / "tuner.db")) as database:
            return database.execute(sql, values).fetchall()

    def _healthy_url(self):
        assert self.process.poll() is None, "the service ended as it started"
        with suppress(FileNotFoundError):
            url = (self.home / "url").read_text().strip()
            return url and httpx.get(f"{url}/healthz", timeout=60, verify=_TLS).status_code == 200 and url


class Gate:
    """The test's side of the gate in trials/mixed.py: a trial takes only the steps that it is allowed."""

    def __init__(self, folder, number=0):
        self.folder = folder / str(number)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.at = 1

    def notes(self, what):
        """The process and step of each note of this kind."""
        with suppress(FileNotFoundError):
            lines = [line.split() for line in (self.folder / "notes").read_text().split("\n")[:-1]]
            return [(int(line[0]), int(line[2]) if line[2:] else None) for line in lines if line[1] == what]
        return []

    def await_arrival(self):
        wait_for(lambda: self.at in [step for _, step in self.notes("gate")])

    def release(self):
        self.await_arrival()
        (self.folder / f"pass-{self.at}").touch()
        self.at += 1

    def step(self, count=1):
        for _ in range(count):
            self.release()
            self.await_arrival()

    def step_until(self, condition):
        """Orders take effect between steps, so let steps through until this one has."""
        while not condition():
            time.sleep(0.1)  # only so that few steps are used up
            self.release()
            wait_for(lambda: condition() or self.at in [step for _, step in self.notes("gate")])

    def open(self):
        (self.folder / "open").touch()


def first_trial(sweep, number=0):
    return wait_for(lambda: sweep.trials()[number:])[0]


def events(trial, *kinds):
    return [event for event in trial.events() if event["type"] in kinds]


def outcome(trial):
    """All that exactness promises about a finished trial."""
    return trial.refresh().digest, [(report.step, report.metrics) for report in trial.reports()]


def local_outcome(train, trial, **options):
    return _local_outcome(train, json.dumps([trial.params | {"gate": None}, options | {"seed": trial.seed}]))


@cache  # many tests disturb the same trial
def _local_outcome(train, settings):
    params, options = json.loads(settings)
    result = tuner.run_local(train, params, **options)
    return result.digest, list(zip(result.report_steps, result.reports, strict=True))

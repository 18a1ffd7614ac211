"""One round of the service's own costs: to start a trial, for each trial, and when idle."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil

from contest.journal import Journal
from contest.plans import CORES, Config, Plan, sweeps, tiny
from contest.running import Arena, submit, sweep_to_end
from serving import Service, wait_for

_MORE_SLOTS = 4
_IDLE_SECONDS = 300


def measure(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    with arena.service(CORES + _MORE_SLOTS) as service:
        larger = service.mebibytes()
    with arena.service() as service:
        yield "Idle service on 2 slots: PSS, MiB", (memory := service.mebibytes())
        yield "Idle service: PSS of a further slot, MiB", (larger - memory) / _MORE_SLOTS
        plan, journal = arena.place(Plan([Config(1)]))
        sweep_to_end(service.client, plan)
        yield "Submit to the end of the CNN's first step, ms", 1000 * journal.since("ready", until="step")
        yield from _keeping_state(service, arena, 3 if abridged else 100)
        yield "Idle service, after a sweep: % of a core", 100 * _cores_used(service, 1 if abridged else 10)
    for arguments in (["-c", "import tuner"], ["-m", "tuner", "--help"]):
        began = time.monotonic()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        yield f"`{' '.join(arguments[1:])}` as a whole process, ms", 1000 * (time.monotonic() - began)


def idle(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    with arena.service() as service:
        sweep_to_end(service.client, arena.place(Plan([Config(1)]))[0])
        time.sleep(0 if abridged else _IDLE_SECONDS)
        yield "After five idle minutes: PSS, MiB", service.mebibytes()
        yield "After five idle minutes: % of a core", 100 * _cores_used(service, 1 if abridged else 20)
        plan, journal = arena.place(Plan([Config(1)]))
        sweep_to_end(service.client, plan)
        yield "Then, submit to the end of the CNN's first step, s", journal.since("ready", until="step")


def own_share(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    even = sweeps(0)["even"]
    plan, _ = arena.place(even.abridged() if abridged else even)
    with arena.service() as service:
        sample = _processor_seconds(service, with_trials=False)
        before, began = sample(), time.monotonic()
        sweep = submit(service.client, plan)
        with ThreadPoolExecutor() as pool:
            ended = pool.submit(sweep.wait, progress=False)
            while not wait([ended], 0.5).done:
                sample()
        share = (sample() - before) / (time.monotonic() - began) / CORES
    yield "The service's own share of the cores during the even sweep, %", 100 * share


def many_trials(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    trials = 40 if abridged else 2000
    plan, journal = arena.place(tiny(trials))
    with arena.service() as service:
        submit(service.client, plan)
        seconds = _processor_seconds_for_each_trial(service, journal, trials)
    yield "A tiny trial's processor time, in all the service's processes, ms", 1000 * seconds
    times, tenth = [report["time"] for report in journal.read("report")], trials // 10
    for name, part in (("first", times[: tenth + 1]), ("last", times[-tenth - 1 :])):
        yield (
            f"A tiny trial's time in its slot, {name} {tenth} of {trials:,}, ms",
            1000 * CORES * (part[-1] - part[0]) / tenth,
        )


def _keeping_state(service: Service, arena: Arena, steps: int) -> Iterator[tuple[str, float]]:
    """Processor time, with the reading of the code and the copying of checkpoints, but not their writing."""
    plan, journal = arena.place(Plan([Config(steps)] * CORES))
    sweep_to_end(service.client, plan)
    seconds = next(entry["seconds"] for entry in journal.read("state") if entry["trial"] == 0)
    trained = sum(each for _, each in journal.step_seconds(0))
    yield f"Finding and saving state, % of the CNN's {steps} steps", 100 * seconds / trained


def _processor_seconds_for_each_trial(service: Service, journal: Journal, trials: int) -> float:
    """From the first tenth of the sweep on."""
    sample = _processor_seconds(service, with_trials=True)
    first = wait_for(lambda: (count := len(journal.read("report"))) >= trials // 10 and count, every=0.1)
    before = sample()
    wait_for(lambda: sample() and len(journal.read("report")) == trials, seconds=trials, every=1)
    return (sample() - before) / (trials - first)


def _processor_seconds(service: Service, *, with_trials: bool) -> Callable[[], float]:
    """Ray's actors leave no account when they end, so call the result often. A trial counts once it ends."""
    used: dict[int, float] = {}

    def sample() -> float:
        for process in [service.process, *service.descendants()]:
            with suppress(psutil.NoSuchProcess):
                if process.name() != "tuner-trial":
                    used[process.pid] = sum(process.cpu_times()[: 4 if with_trials else 2])
        return sum(used.values())

    return sample


def _cores_used(service: Service, seconds: float) -> float:
    time.sleep(2)  # the last sweep's processes are still ending
    everyone = [service.process, *service.descendants()]
    before = sum(sum(each.cpu_times()[:2]) for each in everyone)
    time.sleep(seconds)
    return (sum(sum(each.cpu_times()[:2]) for each in everyone) - before) / seconds

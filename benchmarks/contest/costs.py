"""One round of the service's own costs: to start a trial, for each trial, and when idle."""

import subprocess
import sys
import time
from collections.abc import Iterator

from contest.plans import CORES, Config, Plan, tiny
from contest.running import Arena, sweep_to_end
from serving import Service

_MORE_SLOTS = 4


def measure(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    with arena.service(CORES + _MORE_SLOTS) as service:
        larger = _mebibytes(service)
    with arena.service() as service:
        yield "Idle service on 2 slots: PSS, MiB", (memory := _mebibytes(service))
        yield "Idle service: PSS of a further slot, MiB", (larger - memory) / _MORE_SLOTS
        plan, journal = arena.place(Plan([Config(1)]))
        sweep_to_end(service.client, plan)
        yield "Submit to the end of the CNN's first step, ms", 1000 * journal.since("ready", until="step")
        yield "Idle service, after a sweep: % of a core", 100 * _cores_used(service, 1 if abridged else 10)
    for arguments in (["-c", "import tuner"], ["-m", "tuner", "--help"]):
        began = time.monotonic()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        yield f"`{' '.join(arguments[1:])}` as a whole process, ms", 1000 * (time.monotonic() - began)


def many_trials(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    trials = 20 if abridged else 2000
    plan, journal = arena.place(tiny(trials))
    with arena.service() as service:
        sweep_to_end(service.client, plan)
    times, tenth = [report["time"] for report in journal.read("report")], trials // 10
    for name, part in (("first", times[: tenth + 1]), ("last", times[-tenth - 1 :])):
        yield (
            f"A tiny trial's time in its slot, {name} {tenth} of {trials:,}, ms",
            1000 * CORES * (part[-1] - part[0]) / tenth,
        )


def _mebibytes(service: Service) -> float:
    return sum(each.memory_full_info().pss for each in [service.process, *service.descendants()]) / 2**20


def _cores_used(service: Service, seconds: float) -> float:
    time.sleep(2)  # the last sweep's processes are still ending
    everyone = [service.process, *service.descendants()]
    before = sum(sum(each.cpu_times()[:2]) for each in everyone)
    time.sleep(seconds)
    return (sum(sum(each.cpu_times()[:2]) for each in everyone) - before) / seconds

"""One round of one sweep: every contestant in turn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from contest.plans import CORES, Plan
from contest.running import OURS, Arena

LIMIT = "The limit"
TRAINER = "Ray TorchTrainer"
PEERS = {
    "Optuna": "with_optuna.run",
    "Ray functions": "with_ray.function_trials",
    TRAINER: "with_ray.trainer_trials",
}
CONTESTANTS = [LIMIT, OURS, *PEERS]

# Each of its trials starts several processes, so it is given only so many tiny ones.
TRAINERS_TINY_TRIALS = 2


@dataclass(frozen=True)
class Result:
    contestant: str
    seconds: float
    cold_seconds: float
    stalls: tuple[float, ...] = ()
    remark: str = ""


def contest(arena: Arena, plan: Plan, turn: int) -> Iterator[Result]:
    """Each round has another contestant go first."""
    is_tiny = not plan.configs[0].steps
    for name in CONTESTANTS[turn % len(CONTESTANTS) :] + CONTESTANTS[: turn % len(CONTESTANTS)]:
        if name == LIMIT:
            if plan.target is None and not is_tiny:
                loops = arena.run("with_pytorch.limit", plan).read("loop")
                seconds = sum(loop["seconds"] for loop in loops) / CORES
                yield Result(name, seconds, seconds)
        elif name == TRAINER and is_tiny:
            fewer = replace(plan, configs=plan.configs[:TRAINERS_TINY_TRIALS])
            yield replace(_run(arena, name, fewer), remark=f"{len(fewer.configs)} trials only")
        else:
            yield _run(arena, name, plan)


def _run(arena: Arena, name: str, plan: Plan) -> Result:
    journal = arena.run(PEERS.get(name, name), plan)
    stalls = [seconds for trial in range(len(plan.configs)) for _, seconds in journal.stalls(trial)]
    missed = plan.target is not None and all(
        each["accuracy"] < plan.target for each in journal.read("report")
    )
    remark = "a run ended short of the target" if missed else ""
    return Result(name, journal.since("ready"), journal.since("launched"), tuple(stalls), remark)

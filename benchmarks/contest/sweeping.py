"""One round of one sweep: every contestant in turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from contest.plans import CORES, Plan
from contest.running import FEWER_SHARDS, OURS, Arena

LIMIT = "The limit"
OPTUNA, FUNCTIONS, TRAINER = "Optuna", "Ray functions", "Ray TorchTrainer"
PEERS = {OPTUNA: "with_optuna.run", FUNCTIONS: "with_ray.function_trials", TRAINER: "with_ray.trainer_trials"}
CONTESTANTS = [LIMIT, OURS, *FEWER_SHARDS, *PEERS]

_SWEEPS_WITH_FEWER_SHARDS = ("even", "uneven")

# Each of its trials starts several processes, so it is given only so many tiny ones.
TRAINERS_TINY_TRIALS = 2


@dataclass(frozen=True)
class Result:
    contestant: str
    seconds: float
    cold_seconds: float
    stalls: tuple[float, ...] = ()
    remark: str = ""


def contestants(sweep: str, everyone: bool) -> list[str]:
    """Without `everyone`, leave out the limit and the slower peers, which take most of a round's time."""
    shards = FEWER_SHARDS if sweep in _SWEEPS_WITH_FEWER_SHARDS else {}
    others = [FUNCTIONS, TRAINER, LIMIT] if everyone else [FUNCTIONS] if sweep == "tiny" else []
    # Those whose times are compared most closely run next to each other.
    return [OURS, OPTUNA, *shards, *others]


def contest(arena: Arena, plan: Plan, names: Sequence[str], turn: int) -> Iterator[Result]:
    """Every second round runs in the opposite order."""
    is_tiny = not plan.configs[0].steps
    for name in reversed(names) if turn % 2 else names:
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

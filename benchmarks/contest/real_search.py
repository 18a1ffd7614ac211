"""The time to a target accuracy with real training: `bayes` and `auto`, beside TPE and successive halving."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from contest import searched_cnn
from contest.journal import Journal
from contest.plans import Plan
from contest.running import Arena, peer
from searching import intervals
from serving import wait_for

_SEEDS = range(100, 140)
_TARGET = 0.9013  # what the best 1% of 200 random configurations end with
_BUDGET_SECONDS = 86.0  # 24 of their median training, on two cores


def measure(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    """The tuners take turns at going first. A run that misses the target counts as the budget."""
    ratios = []
    for seed in _SEEDS[:2] if abridged else _SEEDS:
        plan, seconds = Plan([], 0.5 if abridged else _TARGET, seed), {}
        for name, run in [("ours", _ours), ("Optuna", _optuna)][:: -1 if seed % 2 else 1]:
            seconds[name] = run(arena, *arena.place(plan))
            yield f"Searching five parameters: {name}, seconds to the target", seconds[name]
        ratios.append(seconds["Optuna"] / seconds["ours"])
    for which, chosen in (("all seeds", ratios), ("the first ten", ratios[:10])):
        for name, value in intervals.geometric_mean([chosen])._asdict().items():
            yield f"Searching five parameters: Optuna's time over ours, {which}, {name}", value


def _ours(arena: Arena, plan: Plan, journal: Journal) -> float:
    fixed = {"plan": {"value": {"data": plan.data, "journal": plan.journal, "target": plan.target}}}
    spec = {
        "entrypoint": "contest.searched_cnn:train",
        "method": "bayes",
        "run_cap": 1000,
        "seed": plan.seed,
        "metric": {"name": "accuracy", "goal": "maximize", "summary": "best"},
        "parameters": searched_cnn.PARAMETERS | fixed,
        "early_terminate": {"type": "auto"},
    }
    with arena.service() as service:
        journal.note("ready")
        sweep = service.client.submit(spec, Path(__file__).parent.parent)
        seconds = _seconds(journal)
        if failed := sweep.trials(state="failed"):
            raise RuntimeError(failed[0].error)
        sweep.cancel().wait(progress=False)
    return seconds


def _optuna(arena: Arena, plan: Plan, journal: Journal) -> float:
    with peer("with_optuna.search", plan):
        wait_for(lambda: journal.read("ready"))
        return _seconds(journal)


def _seconds(journal: Journal) -> float:
    with suppress(TimeoutError):
        wait_for(lambda: journal.read("ended"), _BUDGET_SECONDS, 0.5)
    return min(journal.since("ready"), _BUDGET_SECONDS) if journal.read("ended") else _BUDGET_SECONDS

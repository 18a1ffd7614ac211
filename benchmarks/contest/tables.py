"""The results as Markdown."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from contest.running import FEWER_SHARDS, OURS
from contest.sweeping import CONTESTANTS, LIMIT, OPTUNA, PEERS, TRAINER, Result

Rounds = Sequence[Mapping[str, Result]]  # each by contestant


def sweep_times(results: Mapping[str, Rounds], cold: bool) -> str:
    def cell(rounds: Rounds, name: str) -> str:
        runs = [each[name] for each in rounds if name in each]
        times = [_spread([run.cold_seconds if cold else run.seconds for run in runs])] if runs else []
        return ", ".join([*times, *{run.remark for run in runs if run.remark}])

    names = [name for name in CONTESTANTS if not (cold and name == LIMIT)]
    rows = [[sweep, *(cell(rounds, name) for name in names)] for sweep, rounds in results.items()]
    return _table([f"seconds, {'from a cold start' if cold else 'when running'}", *names], rows)


def ratios(sweep: str, results: Mapping[str, Result]) -> Iterator[tuple[str, float]]:
    """Within one round, since the machine's speed drifts between rounds."""
    ours = results[OURS].seconds
    for name in (*PEERS, LIMIT):
        if name in results and (name, sweep) != (TRAINER, "tiny"):
            yield f"{sweep}: our time over {name}", ours / results[name].seconds
    for name in FEWER_SHARDS:
        if name in results:
            yield (
                f"{sweep}: our time with {name} over {OPTUNA}",
                results[name].seconds / results[OPTUNA].seconds,
            )
    if sweep == "uneven" and TRAINER in results and results[TRAINER].stalls:
        yield f"{sweep}: {TRAINER}'s stall of a resize, ms", 1000 * statistics.median(results[TRAINER].stalls)


def figures(values: Mapping[str, Sequence[float]]) -> str:
    return _table(["figure", "median (range)"], [[name, _spread(each)] for name, each in values.items()])


def _spread(values: Sequence[float]) -> str:
    middle = statistics.median(values)
    digits = 0 if abs(middle) >= 100 else 1 if abs(middle) >= 10 else 2
    return f"{middle:,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))

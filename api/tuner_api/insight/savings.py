"""What `early_terminate: {type: auto}` would have saved in a sweep that ran without early stopping."""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from tuner.db.reading import overview, queries
from tuner.db.reading.overview import TrialSummary
from tuner.metrics import display
from tuner.spec import durations
from tuner.spec.policies import Metric
from tuner.states import State
from tuner.stopping import replay
from tuner_api.insight.leaderboard import Leaderboard
from tuner_api.insight.lru_cache import LruCache

_WITH_AUTO = "With `early_terminate: {type: auto}`, "
_MOST_TRIALS, _MOST_REPORTS, _FEWEST_CONFIGURATIONS = 200, 200_000, 6


class Savings(BaseModel):
    stopped_trials: int
    share_of_reports: float = Field(
        description="Of the metric's reports, those that would not have been made."
    )
    seconds: float = Field(description="The trials' time after the reports at which they would have stopped.")
    keeps_best: bool
    best_value: float | None = Field(description="Of the best trial that would have kept its value.")
    message: str


class _Rest(NamedTuple):
    """Of a trial after one of its checks."""

    reports: int
    seconds: float
    changes_value: bool


_estimates: LruCache[list[Savings | None]] = LruCache(list, max_size=64)


def estimate(session: Session, sweep_id: str) -> Savings | None:
    """None unless the sweep has completed, could have stopped its trials early, and has curves to judge."""
    sweep = queries.sweep(session, sweep_id)
    is_search = sweep.source_id is None and "pbt" not in sweep.spec and "early_terminate" not in sweep.spec
    if sweep.state is not State.COMPLETED or not is_search:
        return None
    with _estimates.entry((sweep_id, sweep.revision)) as known:
        known += [] if known else [_estimate(session, Leaderboard.of(session, sweep_id))]
        return known[0]


def _estimate(session: Session, board: Leaderboard) -> Savings | None:
    ranked = [trial for trial in board.ranked if trial.score is not None and trial.feasible]
    if not (metric := board.spec.metric) or len(ranked) < 2:
        return None
    trials = _part_with(ranked[0], board)
    counts, curves, rests = zip(*(_read(session, metric, trial) for trial in trials), strict=True)
    if max(counts) < 3:
        return None
    first, last = trials[0].number, trials[-1].number
    lost = {first + n: rests[n][check] for n, check in replay.stops(board.spec, curves).items()}
    keeping = (t for t in ranked if t.number not in lost or not lost[t.number].changes_value)
    kept = next((trial for trial in keeping if first <= trial.number <= last), None)
    share, seconds = (
        sum(r.reports for r in lost.values()) / sum(counts),
        sum(r.seconds for r in lost.values()),
    )
    if kept and kept.score == ranked[0].score:
        outcome = "It would have kept the best result"
    else:
        instead = (
            f", and ended with {display(kept.value)} in place of {display(ranked[0].value)}" if kept else ""
        )
        outcome = f"It would have stopped the best trial{instead}"
    total = durations.display(sum(trial.seconds for trial in trials))
    which = (
        f"these {len(trials):,} trials" if len(trials) == len(board.trials) else f"trials {first} to {last}"
    )
    stopped = f"{len(lost):,} of {which} would have stopped early"
    saved = f"That saves {share:.0%} of their reports, and {durations.display(seconds)} of their {total}"
    return Savings(
        stopped_trials=len(lost),
        share_of_reports=share,
        seconds=seconds,
        keeps_best=bool(kept and kept.score == ranked[0].score),
        best_value=kept.value if kept else None,
        message=_WITH_AUTO
        + (f"{stopped}. {saved}. {outcome}." if lost else "no trial would have stopped early."),
    )


def _part_with(best: TrialSummary, board: Leaderboard) -> list[TrialSummary]:
    """All trials, or of a large sweep as many whole configurations as a request has time for."""
    repeats, longest = board.spec.repeats, max(1, *(trial.reports for trial in board.trials))
    count = repeats * max(min(_MOST_TRIALS, _MOST_REPORTS // longest) // repeats, _FEWEST_CONFIGURATIONS)
    end = max(count, (best.number // repeats + 1) * repeats)
    return board.trials[end - count : end]


def _read(
    session: Session, metric: Metric, trial: TrialSummary
) -> tuple[int, replay.Curve, dict[int, _Rest]]:
    values, times = list[float](), list[datetime]()
    for metrics, time in overview.timed_reports(session, trial.id):
        if metric.name in metrics:
            values.append(float(metrics[metric.name]))
            times.append(time)
    is_complete = trial.state is State.COMPLETED
    curve = replay.Curve.of(metric, values, is_complete=is_complete, is_feasible=trial.feasible is not False)
    rests = {
        check: _Rest(
            len(values) - check,
            min((times[-1] - times[check - 1]).total_seconds(), trial.seconds),
            trial.best_step is None or trial.value not in values[:check],
        )
        for check, _ in curve.checks
    }
    return len(values), curve, rests

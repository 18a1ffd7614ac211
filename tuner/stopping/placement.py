"""Finds the first rung at which a sweep's trials can be told apart, from the curves so far."""

import math
from statistics import median_high

from tuner.spec.policies import AUTO_RUNGS

Scores = dict[int, dict[int, float]]  # by check and trial number

_LONGEST_OVER_FIRST_RUNG = 150
_LEAST_PROGRESS = 0.15
_FEWEST_LEADERS = 2


def top(scores: Scores) -> float:
    return max((max(each.values()) for each in scores.values()), default=-math.inf)


def first_by_length(scores: Scores) -> int:
    """The first rung that is more than a tiny part of the longest curve."""
    return next(rung for rung in AUTO_RUNGS if rung * _LONGEST_OVER_FIRST_RUNG >= max(scores, default=0))


def first_by_progress(scores: Scores, eta: int) -> int:
    """The first from there on at which good trials have begun to learn, as far as the next rung shows."""
    rung = first_by_length(scores)
    while rung in scores and 3 * rung in scores:
        if not (_lacks_progress(scores, rung, eta) or _leads_by_luck(scores, rung)):
            break
        rung *= 3
    return rung


def _lacks_progress(scores: Scores, rung: int, eta: int) -> bool:
    """Whether the cut is little of the way from the median first report to the best value so far."""
    start = median_high(scores.get(1, scores[rung]).values())
    at_cut = sorted(scores[rung].values(), reverse=True)[math.ceil((len(scores[rung]) - 1) / eta)]
    return at_cut - start <= _LEAST_PROGRESS * (top(scores) - start)


def _leads_by_luck(scores: Scores, rung: int) -> bool:
    """Whether most of its best third are no better at the next rung, as when all are still at chance."""
    now, later = scores[rung], scores[3 * rung]
    leaders = sorted(now, key=now.__getitem__, reverse=True)[: math.ceil(len(now) / 3)]
    gains = [later[number] > now[number] for number in leaders if number in later]
    return len(gains) >= _FEWEST_LEADERS and 2 * sum(gains) < len(gains)

"""Changes a table's curves into the kinds that a stopping rule can get wrong. Final values stay the same."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from searching.tables import Array, Table


def _range(scores: Array) -> tuple[float, float]:
    """The median first score, and its distance from a very good last one."""
    start = float(np.nanmedian(scores[:, 0]))
    return start, float(np.nanquantile(scores[:, -1], 0.99)) - start


def _noise(scores: Array, share: float) -> Array:
    return np.random.default_rng(0).normal(0, share * _range(scores)[1], scores.shape)


def _warm_up(scores: Array) -> Array:
    """A further quarter comes first, in which all rows are at chance."""
    flat = _range(scores)[0] + _noise(scores, 0.01)[:, : scores.shape[1] // 4]
    return np.hstack([flat, scores])


def _noisy(scores: Array) -> Array:
    return np.hstack([(scores + _noise(scores, 0.1))[:, :-1], scores[:, -1:]])


def _late_decay(scores: Array) -> Array:
    """Each curve stands still from its first fifth to its last."""
    fifth, held = scores.shape[1] // 5, scores.copy()
    held[:, fifth:-fifth] = scores[:, [fifth]]
    return held


def _three_reports(scores: Array) -> Array:
    return scores[:, [scores.shape[1] // 3, 2 * scores.shape[1] // 3, -1]]


def _many_reports(scores: Array) -> Array:
    """10,000 noisy reports, which start from chance."""
    known = np.arange(scores.shape[1] + 1)
    at, (start, span) = np.linspace(0, known[-1], 10_001)[1:], _range(scores)
    dense = np.array([np.interp(at, known, [start, *row]) for row in scores])
    dense[:, :-1] += np.random.default_rng(0).normal(0, 0.05 * span, (len(dense), len(at) - 1))
    return dense


CURVES: dict[str, Callable[[Array], Array]] = {
    "as they are": lambda scores: scores,
    "a warm-up": _warm_up,
    "noisy": _noisy,
    "a late decay": _late_decay,
    "3 reports": _three_reports,
    "10,000 reports": _many_reports,
}


def changed(table: Table, kind: str) -> Table:
    return replace(table, scores=CURVES[kind](table.scores))

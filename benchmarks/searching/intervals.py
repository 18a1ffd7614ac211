"""Means over tasks and seeds, with 95% intervals that treat the tasks as given and the seeds as a sample."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, variance
from typing import NamedTuple

from scipy.stats import t as student


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def mean(by_task: Iterable[Sequence[float]]) -> Estimate:
    """Each task has a value for each of at least two seeds."""
    tasks = list(by_task)
    error = math.sqrt(sum(variance(values) / len(values) for values in tasks)) / len(tasks)
    margin = error * float(student.ppf(0.975, sum(len(values) - 1 for values in tasks)))
    middle = fmean(map(fmean, tasks))
    return Estimate(middle, middle - margin, middle + margin)


def geometric_mean(by_task: Iterable[Sequence[float]]) -> Estimate:
    return Estimate(*map(math.exp, mean([list(map(math.log, ratios)) for ratios in by_task])))

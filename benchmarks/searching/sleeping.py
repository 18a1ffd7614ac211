"""A trial for the real service, which sleeps through the curve of the row nearest to its parameters."""

import os
import time

import numpy as np

import tuner

TABLE_VARIABLE = "SEARCH_TABLE"
REPORT_SECONDS = 0.15


def train(trial: tuner.Trial) -> None:
    with np.load(os.environ[TABLE_VARIABLE]) as table:
        row = ((table["points"] - list(trial.params.values())) ** 2).sum(axis=1).argmin()
        scores, cost = table["scores"][row], table["costs"][row]
    for score in scores:
        time.sleep(REPORT_SECONDS * cost)
        trial.report(score=score)

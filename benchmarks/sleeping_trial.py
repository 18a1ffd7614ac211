"""A trial that only takes time, so that all the processor time of its sweep is the service's."""

import time

import tuner


def train(trial: tuner.Trial) -> None:
    time.sleep(trial.params["seconds"])
    trial.report(loss=0.0)

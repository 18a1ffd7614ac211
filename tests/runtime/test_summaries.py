"""Which report of a trial counts, in the trial's process and in SQL."""

import math
from unittest.mock import Mock

import pytest

from tuner.db import requests, results, writes
from tuner.runtime.protocol import Job, Reported
from tuner.runtime.reporting import Reporter
from tuner.spec import loading

LOSSES = [math.nan, 0.5, 0.2, 0.2, 0.9, math.nan, 0.3]


def reporter_for(metric, kept, **job):
    channel = Mock()
    reporter = Reporter(Job(0, 0, {}, 1, metric=metric, **job), channel, lambda: kept.append(reporter.step))
    return reporter, lambda: [call.args[0] for call in channel.send.call_args_list]


@pytest.mark.parametrize(
    ("metric", "value", "step"),
    [
        ({"name": "loss"}, 0.3, None),
        ({"name": "loss", "summary": "best"}, 0.2, 3),
        ({"name": "loss.min"}, 0.2, 3),
        ({"name": "loss.max"}, 0.9, 5),
    ],
)
def test_the_kept_state_is_that_of_the_report_that_counts(database, metric, value, step):
    kept, loaded = [], loading.load_dict({"entrypoint": "a:b", "method": "grid", "metric": metric})
    reporter, sent = reporter_for(metric["name"], kept, best_sign=-1 if "summary" in metric else 0)
    for steps, loss in enumerate(LOSSES, 1):
        reporter.load_state_dict(reporter.state_dict())
        reporter.count_steps(steps)
        reporter.report({"loss": loss})
    with database.writing() as session:
        trial = writes.add_trial(session, requests.submit(session, loaded).id, 0, 0, {}, 1)
        results.add_reports(session, trial, sent(), loaded.spec.metric)
    assert (trial.value, trial.best_step, kept[-1:]) == (value, step, [step] if step else [])


def test_a_metric_of_that_very_name_is_not_replaced():
    reporter, sent = reporter_for("loss.min", kept := [])
    for loss in (1, 2):
        reporter.report({"loss": 0, "loss.min": loss})
    assert (sent()[-1], kept) == (Reported(1, 0, {"loss": 0, "loss.min": 2}), [])


def test_the_state_is_kept_when_wandb_is_given_the_value_and_not_when_its_row_ends():
    reporter, _ = reporter_for("loss", kept := [], best_sign=-1)
    for step, loss in enumerate([0.5, 0.2, 0.9], 1):
        reporter.count_steps(step)
        reporter.receive("log", {"loss": loss}, step, None)
    assert kept == [1, 2]

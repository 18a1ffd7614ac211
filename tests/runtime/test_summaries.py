"""Which report of a trial counts, in the trial's process and in SQL."""

import math
import random
from contextlib import closing
from statistics import fmean
from unittest.mock import Mock

import pytest

from tuner.db.database import Database
from tuner.db.reading import queries, warm_start
from tuner.db.writing import lineage, requests, results, writes
from tuner.engine.controller import loading as starting
from tuner.engine.controller.sweep_state import SweepState
from tuner.errors import TunerError
from tuner.reporting import logged
from tuner.reporting.reporter import Reporter
from tuner.runtime.launch import Job
from tuner.runtime.protocol import AtRung, Reported, Summarized, Verdict
from tuner.spec import loading

LOSSES = [math.nan, 0.5, 0.2, 0.2, 0.9, math.nan, 0.3]
SWEEP = {"entrypoint": "a:b", "method": "grid"}


class Trial:
    """A stored trial, and the reporter of its latest run."""

    def __init__(self, session, metric, **keys):
        objectives = {"metrics": metric} if isinstance(metric, list) else {"metric": metric}
        loaded = loading.load_dict(SWEEP | objectives | keys)
        self.session, self.spec, self.kept = session, loaded.spec, []
        self.row = writes.add_trial(session, requests.submit(session, loaded).id, 0, 0, {}, 1)
        self.start(is_new=True)

    def start(self, is_new=False):
        job = starting.start(self.session, self.spec, self.row, False, is_new).launch.job
        self.sent, self.channel = [], Mock(send=self._store, **{"verdict.return_value": Verdict(False)})
        self.reporter = Reporter(job, self.channel, lambda: self.kept.append(self.reporter.step))

    def resume_from_checkpoint(self):
        state = self.reporter.state_dict()
        self.start()
        self.reporter.load_state_dict(state)

    def report(self, *losses, **more):
        for loss in losses:
            self.reporter.report({"loss": loss} | more)

    def log(self, *losses):
        for loss in losses:
            self.reporter.receive("log", {"loss": loss}, None, None)

    def stored(self, name="loss"):
        job = starting._with_earlier_reports(self.session, Job(0, 0, {}, 1), self.row)
        return [each[name] for each in job.earlier_reports if name in each]

    def judged(self):
        """Each rung that the latest run has asked at, with its value."""
        return [(each.rung, each.value) for each in self.sent if isinstance(each, AtRung)]

    def _store(self, event):
        self.sent.append(event)
        if isinstance(event, Reported | Summarized):
            results.add_reports(self.session, self.row, [event], self.spec.metric, self.spec.objectives[1:])


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with closing(Database(tmp_path_factory.mktemp("summaries") / "tuner.db")) as database:
        database.migrate()
        yield database


@pytest.fixture
def new_trial(database, monkeypatch):
    monkeypatch.setenv(logged.FIRST_STEP_VARIABLE, "0")  # so that it is put back afterwards
    with database.writing() as session:
        yield lambda metric="loss", **keys: Trial(
            session, {"name": metric} if isinstance(metric, str) else metric, **keys
        )


@pytest.mark.parametrize(
    ("metric", "value", "step"),
    [
        ({"name": "loss"}, 0.3, None),
        ({"name": "loss", "summary": "best"}, 0.2, 3),
        ({"name": "loss.min"}, 0.2, 3),
        ({"name": "loss.max"}, 0.9, 5),
    ],
)
def test_the_kept_state_is_that_of_the_report_that_counts(new_trial, metric, value, step):
    trial = new_trial(metric)
    for steps, loss in enumerate(LOSSES, 1):
        trial.resume_from_checkpoint()
        trial.reporter.count_steps(steps)
        trial.report(loss)
    assert (trial.row.value, trial.row.best_step, trial.kept[-1:]) == (value, step, [step] if step else [])


def test_a_trainers_loaded_model_counts_until_it_evaluates_again(new_trial):
    trial = new_trial({"name": "loss"})
    for step, loss in enumerate([0.2, 0.9]):
        trial.reporter.receive("trainer", {"loss": loss}, step)
    trial.reporter.receive("model_loaded", {"loss": 0.2, "other": 1})
    assert (trial.row.score, trial.stored()) == (-0.2, [0.2, 0.9])
    trial.reporter.receive("trainer", {"loss": 0.5}, 2)
    assert trial.row.score == -0.5


def test_a_metric_of_that_very_name_is_not_replaced(new_trial):
    trial = new_trial("loss.min")
    for loss in (1, 2):
        trial.reporter.report({"loss": 0, "loss.min": loss})
    assert (trial.sent[-1], trial.kept) == (Reported(1, 0, {"loss": 0, "loss.min": 2}), [])


def test_the_state_is_kept_when_wandb_is_given_the_value_and_not_when_its_row_ends(new_trial):
    trial = new_trial({"name": "loss", "summary": "best"})
    for step, loss in enumerate([0.5, 0.2, 0.9], 1):
        trial.reporter.count_steps(step)
        trial.reporter.receive("log", {"loss": loss}, step, None)
    assert trial.kept == [1, 2]


HALVING = {"early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 2}}


@pytest.mark.parametrize("window", [None, 1, 3, 50])
@pytest.mark.parametrize("metric", [{"name": "loss", "summary": "mean"}, {"name": "loss.mean"}])
def test_a_mean_is_the_value_after_each_report_and_at_each_rung(new_trial, metric, window):
    trial, draw, losses, means = new_trial(metric | {"window": window}, **HALVING), random.Random(0), [], []
    judged = []
    for _ in range(9):
        losses.append(draw.random())
        means.append(pytest.approx(fmean(losses[-(window or 9) :])))
        trial.reporter.report({"other": 1})
        trial.report(losses[-1])
        assert (trial.row.value, trial.row.best_step, trial.row.metrics["loss"]) == (
            means[-1],
            None,
            losses[-1],
        )
        judged += trial.judged()
        trial.resume_from_checkpoint()
    assert judged == [(2, means[1]), (4, means[3]), (8, means[7])]


def test_a_mean_has_no_value_while_it_holds_a_nan(new_trial):
    trial, values = new_trial({"name": "loss", "summary": "mean", "window": 2}), []
    for loss in (1, math.nan, 3, 5):
        trial.report(loss)
        values.append(trial.row.value)
    assert values == [1, None, None, 4]


def test_each_objective_has_its_own_summary(new_trial):
    names = [
        {"name": "loss"},
        {"name": "a", "summary": "mean", "window": 2},
        {"name": "b", "goal": "maximize"},
    ]
    trial = new_trial(names)
    trial.reporter.receive("define_metric", "b", ["max"], False)
    for value in (9, 2, 4):
        trial.report(value, a=value, b=value)
    assert (trial.row.value, trial.row.other_values) == (4, {"a": 3, "b": 9})


def test_a_window_without_a_mean_is_refused():
    with pytest.raises(TunerError, match="add `summary: mean`"):
        loading.load_dict(SWEEP | {"metric": {"name": "loss", "summary": "best", "window": 3}})


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("stated", "name", "kinds", "value"),
    [
        (None, "loss", ["min"], 1),
        (None, "loss", ["max"], 8),
        (None, "loss", ["mean"], 4),
        (None, "loss", ["first"], 4),
        (None, "loss", ["max", "min"], 1),
        (None, "loss", ["best"], 1),
        (None, "loss", ["none"], 3),
        (None, "lo*", ["min"], 1),
        (None, "accuracy", ["min"], 3),
        ("last", "loss", ["min"], 3),
        ("best", "loss", ["max"], 1),
        ("mean", "loss", ["min"], 4),
    ],
)
def test_define_metric_sets_the_value_unless_the_sweep_states_a_summary(
    new_trial, stated, name, kinds, value, is_late
):
    trial = new_trial({"name": "loss", "summary": stated})
    trial.log(*[4, 1, 8, 3] * is_late)
    trial.reporter.receive("define_metric", name, kinds, False)
    trial.resume_from_checkpoint()
    trial.log(*[4, 1, 8, 3] * (not is_late))
    assert (trial.row.value, trial.stored()) == (value, [4, 1, 8, 3])


@pytest.mark.parametrize(("stated", "values"), [(None, [7, 7, 5]), ("last", [3, 3, 5]), ("best", [1, 1, 1])])
def test_an_assignment_to_the_summary_counts_until_the_metric_is_logged_again(new_trial, stated, values):
    trial = new_trial({"name": "loss", "summary": stated})
    trial.reporter.receive("define_metric", "loss", ["min"], False)
    trial.log(1, 3)
    trial.reporter.receive("summary", {"loss": 7})
    found = [trial.row.value]
    trial.reporter.report({"other": 1})
    found.append(trial.row.value)
    trial.log(5)
    trial.reporter.finish({})
    assert ([*found, trial.row.value], trial.stored()) == (values, [1, 3, 5])


PBT = {"method": "pbt", "run_cap": 4, "parameters": {"lr": {"min": 0.1, "max": 1.0}}}


@pytest.mark.parametrize("stated", ["best", None])
def test_under_pbt_a_trial_counts_by_its_best_report_and_is_compared_by_its_latest(new_trial, stated):
    trial = new_trial({"name": "loss", "summary": stated}, **PBT)
    trial.reporter.receive("define_metric", "loss", ["min"], False)
    trial.log(1, 3)
    sweep = SweepState(queries.sweep(trial.session, trial.row.sweep_id))
    (seen,) = starting.observations(trial.session, sweep, None)
    assert (trial.row.value, len(trial.kept), seen.score, seen.latest_score) == (1, 1, -1, -3)


def test_an_heir_takes_over_its_donors_best_report_and_other_results(new_trial):
    objectives = [{"name": "loss", "summary": "best"}, {"name": "size"}]
    donor, heir = new_trial(objectives, **PBT), new_trial(objectives, **PBT)
    for trial, losses, size in ((donor, (5, 2, 3), 10), (heir, (1, 8, 9), 20)):
        trial.row.params = {"lr": 0.1}
        for step, loss in enumerate(losses, 1):
            trial.reporter.count_steps(step)
            trial.report(loss, size=size)
    lineage.inherit(heir.session, heir.spec, heir.row, donor.row, {"lr": 0.2}, "step-3.pt")
    assert (heir.row.value, heir.row.best_step, heir.row.other_values) == (2, 2, {"size": 10})


def test_a_fork_does_not_pause_at_the_generation_that_its_original_ended_at(new_trial):
    original, fork = new_trial(**PBT), new_trial()
    original.report(1)
    fork.reporter.load_state_dict(original.reporter.state_dict())
    assert (original.reporter.generation, fork.reporter.generation) == (1, None)


@pytest.mark.parametrize(("returned", "stored"), [(0.25, [5, 8, 0.25]), (8, [5, 8])])
def test_a_returned_value_is_the_last_report_and_reaches_no_rung(new_trial, returned, stored):
    trial = new_trial(early_terminate={"type": "hyperband", "min_iter": 3})
    trial.report(5, 8)
    trial.reporter.finish({"loss": returned})
    assert (trial.row.value, trial.stored(), trial.judged()) == (returned, stored, [])


RESUMABLE = {"resumable": True, "workdir": "trial"}


@pytest.mark.parametrize("saved", [3, 1, 0])
@pytest.mark.parametrize("way", ["epoch", "wandb's step", "a Trainer's step"])
def test_a_resumable_trial_counts_each_epoch_once(new_trial, saved, way):
    def train(epochs):
        for epoch in epochs:
            if way == "epoch":
                trial.report(2.0**epoch, epoch=epoch)
            elif way == "wandb's step":
                trial.reporter.receive("log", {"loss": 2.0**epoch}, epoch, True)
            else:
                trial.reporter.receive("trainer", {"loss": 2.0**epoch}, 10 * epoch + 10)

    trial = new_trial({"name": "loss", "summary": "mean", "window": 4}, **HALVING, **RESUMABLE)
    train(range(3))
    writes.add_verdict(trial.session, trial.row.id, 2, 1.5, False)
    trial.start()
    train(range(saved, 5))
    trial.reporter.finish({})
    assert (trial.stored(), trial.row.value, trial.judged()) == ([1, 2, 4, 8, 16], 7.5, [(4, 3.75)])


def test_a_rung_that_a_resumable_trial_was_stopped_at_is_judged_when_it_goes_on(new_trial):
    trial = new_trial(**HALVING, **RESUMABLE)
    trial.report(5, 6)
    trial.start()
    trial.channel.verdict.return_value = Verdict(True)
    trial.report(7, 8)
    assert (trial.judged(), trial.reporter.pruned, trial.stored()) == ([(2, 6)], True, [5, 6, 7])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([{}, {}], [{}, {}]),
        ([{"epoch": 0}, {"epoch": 0}, {"epoch": 1}], [{"epoch": 1}, {"epoch": 2}]),
        (
            [{"epoch": 0}, {"epoch": 1}, {"epoch": 2}, {"epoch": 0}],
            [{"epoch": 1}, {"epoch": 2}, {"epoch": 0}],
        ),
        ([{"fold": 0, "epoch": 0}, {"fold": 0, "epoch": 1}], [{"fold": 1, "epoch": 0}]),
    ],
    ids=["no counter", "several in an epoch", "a second training", "the next fold"],
)
def test_a_resumable_trial_loses_no_report_that_only_looks_like_an_earlier_one(new_trial, before, after):
    trial = new_trial(**RESUMABLE)
    for run in (before, after):
        trial.start()
        for counters in run:
            trial.report(1, **counters)
    assert len(trial.stored()) == len(before + after)


def test_a_resumable_trial_that_repeats_its_last_epoch_ends_with_the_new_value(new_trial):
    trial = new_trial(**RESUMABLE)
    trial.report(5, epoch=0)
    trial.report(4, epoch=1)
    trial.start()
    trial.report(3, epoch=1)
    trial.reporter.finish({})
    assert trial.row.value == 3


def test_a_resumable_elastic_trial_counts_each_epoch_once_though_its_steps_start_again(new_trial):
    trial = new_trial(elastic=True, **RESUMABLE)
    for epochs in ([0, 1, 2], [2, 3]):
        for steps, epoch in enumerate(epochs, 1):
            trial.reporter.count_steps(steps)
            trial.report(epoch, epoch=epoch)
        trial.start()
    assert trial.stored() == [0, 1, 2, 3]


def test_a_resumable_trial_keeps_its_summaries_and_wandbs_step(new_trial):
    trial = new_trial(**RESUMABLE)
    for losses in ({0: 5, 10: 1}, {20: 3}):
        trial.start()
        first_step = logged.Logged().step
        trial.reporter.receive("define_metric", "loss", ["min"], False)
        for step, loss in losses.items():
            trial.reporter.receive("log", {"loss": loss}, step, True)
    assert (trial.row.value, trial.row.best_step, first_step) == (1, 10, 11)


def test_a_stop_adds_no_report_of_the_metric_and_loses_no_summary(new_trial):
    trial = new_trial("best", **RESUMABLE)
    trial.report(5, epoch=0)
    trial.report(4, epoch=1)
    trial.start()
    trial.report(5, epoch=0)
    trial.reporter.receive("summary", {"best": 4, "size": 7})
    trial.reporter.flush()
    assert (trial.row.value, trial.stored(), trial.stored("best"), trial.stored("size")) == (
        4,
        [5, 4],
        [],
        [7],
    )
    trial.start()
    trial.reporter.finish({})
    assert (trial.row.value, trial.stored("best")) == (4, [4])


def test_a_warm_start_takes_the_mean_that_the_new_sweep_ranks_by(new_trial):
    mean = {"name": "loss", "summary": "mean", "window": 2}
    earlier = new_trial(mean)
    earlier.report(11, 1, 3)
    later = (new_trial(metric).spec for metric in (mean, mean | {"window": 3}, "loss"))
    found = [warm_start._values(earlier.session, spec, earlier.spec, earlier.row) for spec in later]
    assert found == [{"loss": 2}, {"loss": 5}, {"loss": 3}]

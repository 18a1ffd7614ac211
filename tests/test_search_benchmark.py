"""`benchmarks/search.py` counts time rightly, and treats Optuna fairly."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

from searching import clock, functions, intervals, peers, tables
from searching.clock import Plan
from support import ROOT


def write_tables(folder, reports=10):
    """A loss that is lowest at (0.3, 0.3), and one row that diverges."""
    x = np.random.default_rng(0).random((200, 2))
    losses = ((x - 0.3) ** 2).sum(axis=1, keepdims=True) + 1 / np.arange(1, reports + 1)
    codes = (losses / 1e-4).astype(np.uint16)
    codes[losses[:, 0].argmax(), 1:] = 65535
    arrays = {
        "t/y": codes,
        "t/step": 1e-4,
        "t/goal": "min",
        "t/names": ["a", "b"],
        "t/cost": np.full(200, 2.0),
    }
    np.savez(folder / "bowls.npz", x=x.astype(np.float32), **arrays)
    return tables.read(folder)[0]


class InOrder:
    def __init__(self, table, rows):
        self.rows, self._left = clock.Rows(table), [table.points[row] for row in rows]

    def next_trial(self):
        if not self._left:
            return None
        self.rows.take(self._left.pop(0))
        return len(self.rows.taken) - 1

    def report(self, number, reports, score, is_last):
        return True


def test_a_run_counts_until_a_report_at_the_target_and_a_miss_counts_as_the_budget(tmp_path):
    table = write_tables(tmp_path)
    best, *_, poor, diverging = np.argsort(-table.scores[:, 0])
    assert np.isnan(table.scores[diverging, 1:]).all()
    assert (table.finals >= table.target).sum() == 2
    # On two slots it starts third, after a training that costs double, and takes as long.
    found = clock.run(InOrder(table, [poor, diverging, best]), table, Plan(2))
    assert found == (8, True, table.scores[best, -1], 6)
    assert clock.run(InOrder(table, [best]), table, Plan(1, start_cost=5)).time == 3
    assert clock.run(InOrder(table, [poor]), table, Plan(2))[:2] == (24, False)


def test_optuna_is_told_each_rows_parameters_and_gp_sampler_each_stopped_trials_value(tmp_path):
    table = write_tables(tmp_path)
    for sampler, states in (("tpe", {"COMPLETE", "PRUNED"}), ("gp", {"COMPLETE"})):
        peer = peers.Optuna(sampler, table, plan := Plan(2, trials=10, stops_at_target=False), 0)
        assert clock.run(peer, table, plan).work < 20
        trials = peer._study.trials
        assert {trial.state.name for trial in trials} == states
        assert [list(trial.params.values()) for trial in trials] == table.points[peer.rows.taken].tolist()


def test_an_interval_holds_the_true_mean_19_times_in_20():
    draws = np.random.default_rng(0).normal([[0.0], [2.0]], [[1.0], [1.5]], (1000, 2, 8))
    found = [intervals.geometric_mean(np.exp(each).tolist()) for each in draws]
    assert 930 < sum(each.low < math.e < each.high for each in found) < 970


@pytest.mark.parametrize("name", ["a tree of choices", "a constraint", "two objectives"])
def test_both_searchers_run_a_test_function(name, monkeypatch):
    monkeypatch.setattr(functions, "TRIALS", 14)
    assert all(0 <= functions.regret(tuner, name, 0) < 2 for tuner in ("ours", "tpe"))


def search(folder, *options):
    command = [sys.executable, ROOT / "benchmarks/search.py", folder, "--json", "--seeds", "2", *options]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.slow
def test_the_command_prints_the_ratio_for_any_folder_of_tables(tmp_path):
    write_tables(tmp_path)
    printed = search(tmp_path, "--slots", "8")
    assert (
        printed["interval"][0] <= printed["ratio"] == printed["figures"]["tpe's time over ours"]["value"] > 0
    )


@pytest.mark.isolated
@pytest.mark.bench
def test_the_service_runs_the_same_tables(tmp_path):
    write_tables(tmp_path)
    work, _ = search(tmp_path, "--measure", "service", "--slots", "2")["figures"].values()
    assert 0.5 < work["value"] < 2

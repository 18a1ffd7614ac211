"""Scripts that are written for Optuna run with one line changed, on the real packages."""

import runpy
from pathlib import Path

import optuna
import pytest
import torch
from optuna.trial import TrialState

import tuner

pytestmark = pytest.mark.filterwarnings("ignore:Choices for a categorical")

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture
def run(remote, tmp_path):
    def run(name, keys=""):
        source = (SCRIPTS / name).read_text()
        assert source.count("study.optimize(objective, ") == 1
        changed = source.replace(
            "study.optimize(objective, ", f"sweep = tuner.optimize(study, objective, seed=0, {keys}"
        )
        (script := tmp_path / name).write_text(changed)
        found = runpy.run_path(str(script), {"tuner": tuner}, "__main__")
        return found["study"], found["sweep"], found["objective"]

    return run


def test_a_choice_of_model(run, capsys):
    study, sweep, objective = run("choice_of_model.py")
    assert capsys.readouterr().err.count("runs in place of TPESampler and MedianPruner") == 1
    assert {tuple(trial.params) for trial in study.trials} == {
        ("model", "tree_depth"),
        ("model", "neighbours"),
    }
    assert [trial.value for trial in study.trials] == [objective(trial) for trial in study.trials]
    assert (study.best_params, study.best_value) == (sweep.best().params, sweep.best().value)
    assert study.trials_dataframe()[["params_model", "user_attrs_folds"]].notna().sum().tolist() == [13, 13]
    assert sweep.to_dataframe()["params.tree_depth"].count() == sum(
        "tree_depth" in t.params for t in study.trials
    )
    assert len(optuna.visualization.plot_slice(study).data) == 3
    assert "early_terminate" not in sweep.spec


@pytest.mark.parametrize(
    ("name", "keys", "reports"),
    [
        ("layers.py", "", 4),
        ("layers.py", "elastic=True, shards=2, workers={'min': 2}, ", 4),
        ("with_xgboost.py", "", 10),
        ("with_lightgbm.py", "", 10),
        ("with_lightning.py", "", 6),
        ("with_lightning.py", "elastic=True, shards=1, ", 6),
    ],
)
def test_trials_are_pruned_and_compute_what_they_do_in_optuna(run, name, keys, reports):
    study, sweep, objective = run(name, f"{keys}max_concurrent=1, ")  # so that timing decides no verdict
    assert {trial.state for trial in study.trials} == {TrialState.COMPLETE, TrialState.PRUNED}
    assert (sweep.spec["early_terminate"], sweep.warnings) == ({"type": "auto"}, [])
    own = optuna.create_study(direction=study.direction, pruner=optuna.pruners.NopPruner())
    for trial in study.trials:
        own.enqueue_trial(trial.params)
    with torch.random.fork_rng():
        own.optimize(objective, n_trials=len(study.trials))
    exact = {"rel": 1e-4 if "min" in keys else 1e-7}
    for ours, theirs in zip(study.trials, own.trials, strict=True):
        steps = reports if ours.state is TrialState.COMPLETE else len(ours.intermediate_values)
        assert steps in (1, 3, 9, reports)
        expected = {step: theirs.intermediate_values[step] for step in range(steps)}
        assert (ours.intermediate_values, ours.distributions) == (
            pytest.approx(expected, **exact),
            theirs.distributions,
        )
        assert ours.state is TrialState.PRUNED or ours.value == pytest.approx(theirs.value, **exact)
    assert (sweep.best().value, sweep.best().bytes_sent > 0) == (study.best_value, "min" in keys)


def test_two_objectives(run):
    study, sweep, objective = run("two_objectives.py")
    assert [trial.values for trial in study.trials] == [list(objective(trial)) for trial in study.trials]
    assert {trial.number for trial in study.best_trials} == {trial.number for trial in sweep.pareto()}
    assert optuna.visualization.plot_pareto_front(study).data

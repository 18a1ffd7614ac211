"""The settings that a GPU needs. The meta device gets them too, so they are tested without one."""

import pytest
import torch
from torch.backends import cudnn

import tuner
from tuner.runtime.protocol import Inexact
from tuner.training import local


def settings():
    fills = torch.utils.deterministic.fill_uninitialized_memory
    return torch.are_deterministic_algorithms_enabled(), fills, torch._C._get_cudnn_benchmark()


@pytest.fixture
def reasons(monkeypatch):
    """Why the trial has told the service that it is not exact."""
    found = []
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    monkeypatch.setattr(
        local._LocalChannel,
        "send",
        lambda _, event: isinstance(event, Inexact) and found.append(event.reason),
    )
    return found


def test_benchmarking_cannot_be_turned_on_and_the_settings_are_restored(reasons, capsys):
    before, inside = settings(), []

    def train(trial):
        cudnn.benchmark = True
        cudnn.benchmark = True
        inside.append((*settings(), cudnn.benchmark))

    tuner.run_local(train, {}, device="meta")
    assert (inside, reasons, settings()) == ([(True, False, False, False)], [], before)
    assert capsys.readouterr().err.count("cudnn.benchmark = True is ignored") == 1
    with cudnn.flags(benchmark=True):
        assert cudnn.benchmark


def test_without_determinism_the_users_settings_stand_and_the_trial_is_not_exact(reasons, monkeypatch):
    monkeypatch.setattr(cudnn, "benchmark", True)
    inside = []
    tuner.run_local(lambda _: inside.append(settings()), {}, device="meta", deterministic=False)
    assert (inside, reasons) == ([(False, True, True)], ["it ran on a GPU with `deterministic: false`"])


def test_on_processors_the_key_changes_nothing(reasons):
    before, inside = settings(), []
    for deterministic in (False, True):
        tuner.run_local(lambda _: inside.append(settings()), {}, deterministic=deterministic)
    assert (inside, reasons) == ([before, before], [])


@pytest.mark.parametrize(
    ("undo", "named"),
    [
        (lambda: torch.use_deterministic_algorithms(False), "use_deterministic_algorithms(False)"),
        (lambda: torch.use_deterministic_algorithms(True, warn_only=True), "warn_only=True"),
        (lambda: cudnn.set_flags(_benchmark=True), "benchmarking"),
    ],
)
def test_code_that_undoes_the_settings_makes_the_trial_inexact_once(reasons, undo, named):
    def train(trial):
        undo()
        trial.report(loss=1)

    before = settings()
    tuner.run_local(train, {}, device="meta")
    assert ([named in reason for reason in reasons], settings()) == ([True], before)


def test_an_operation_without_a_deterministic_version_names_the_key(reasons):
    def train(trial):
        torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))

    with pytest.raises(
        tuner.TrainingError, match=r"put_ has no deterministic version.*`deterministic: false`"
    ):
        tuner.run_local(train, {}, device="meta")
    tuner.run_local(train, {}, device="meta", deterministic=False)

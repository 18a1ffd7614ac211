"""What a sweep and its trials note about the code that they ran."""

import subprocess
from importlib.metadata import version

import pytest

from tuner.client import git
from tuner.db.derived.replays import changed_conditions

BODY = "print(); import importlib.util, yaml; importlib.util.find_spec('peft')"


def run_git(folder, *words):
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    return subprocess.check_output(["git", *settings, *words], cwd=folder, text=True).strip()


@pytest.mark.parametrize("entry", [{"program": "script.py"}, {"entrypoint": "function.py:train"}])
def test_a_trial_notes_the_packages_that_it_imports_and_its_sweep_the_commit(service, tmp_path, entry):
    (tmp_path / "script.py").write_text(BODY)
    (tmp_path / "function.py").write_text(f"def train(trial): {BODY}")
    run_git(tmp_path, "init", "--quiet")
    run_git(tmp_path, "commit", "--quiet", "--allow-empty", "--message", "Begin")
    sweep = service.client.submit(entry | {"method": "grid"}, tmp_path).wait(60)
    (trial,), commit = sweep.trials(), run_git(tmp_path, "rev-parse", "HEAD")
    packages = trial.conditions["packages"]
    assert (packages["PyYAML"], "peft" in packages) == (version("PyYAML"), False)
    assert ("torch" in packages, sweep.git) == ("entrypoint" in entry, {"commit": commit, "dirty": True})
    assert f"{commit[:10]}</code> with changes" in service.http.get(f"/sweeps/{sweep.id}").text
    assert f"PyYAML</span> {packages['PyYAML']}" in service.http.get(f"/trials/{trial.id}").text


def test_a_folder_has_no_commit_until_its_repository_has_one(tmp_path):
    run_git(tmp_path, "init", "--quiet")
    assert (git.state_of(tmp_path), git.state_of(tmp_path / "missing")) == (None, None)
    run_git(tmp_path, "commit", "--quiet", "--allow-empty", "--message", "Begin")
    assert git.state_of(tmp_path).dirty is False


def test_only_a_package_that_both_runs_have_imported_can_have_changed():
    before = {"torch": "2.6+cpu", "packages": {"torch": "2.6", "peft": "1", "trl": "1"}}
    now = {"packages": {"torch": "2.6", "peft": "2", "rich": "1"}}
    assert changed_conditions(before, now) == "peft changed from 1 to 2"

"""`python -m tuner.gpu_check`, from a checkout, where only the `train` extra is installed."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from support import ROOT
from tuner.gpu_check.__main__ import main

pytestmark = pytest.mark.slow


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "tuner", tmp_path / "checkout/tuner")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["server"]
    absent = {re.match(r"\w+", requirement)[0] for requirement in declared}
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    return tmp_path / "checkout"


def check(checkout, *options):
    done = subprocess.run(
        [sys.executable, "-m", "tuner.gpu_check", *options],
        cwd=checkout,
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join([str(checkout.parent), os.environ.get("PYTHONPATH", "")])},
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    return done.returncode, done.stdout


@pytest.mark.isolated
def test_it_passes_on_processors(checkout):
    hiding = checkout.parent / "sitecustomize.py"
    hiding.write_text(hiding.read_text().replace("'cloudpickle'", "'absent'"))
    code, output = check(checkout, "--device", "cpu")
    assert (code, len(re.findall(r"( +equal){5} +[0-9a-f]{12}\n", output))) == (0, 30)
    assert len(re.findall(r"split_calls( +equal){4} +- +[0-9a-f]{12}\n", output)) == 6
    assert re.findall(r"(\d -> \d) +Gloo( +\d\.\d+ s){3}", output)[1][0] == "2 -> 3"
    assert len(re.findall(r"ms \(\d+\.\d\dx\)", output)) == 6
    assert re.search(r"\n4 +\d+ +\d+\.\d\dx\n", output)


@pytest.mark.isolated
def test_a_planted_fault_fails_it_from_the_step_that_it_affects(checkout):
    """The fault gives a resumed trial a fresh optimizer."""
    path = checkout / "tuner/training/worker/trial_worker.py"
    restoring = "else snapshots.inherit)(snapshot)\n"
    source = path.read_text()
    assert restoring in source
    path.write_text(
        source.replace(restoring, f"{restoring}{' ' * 8}self.tracked.optimizers[0].state.clear()\n")
    )
    code, output = check(checkout, "--device", "cpu", "--only", "cnn", "fp32", "all_reduce")
    assert (code, "Split calls are not checked" in output) == (1, True)
    assert re.search(r"all_reduce( +equal){3}( +DIFFERS){3}\n\nFAILED: 1 of 1 cases", output)


def test_without_a_gpu_it_says_how_to_run_on_processors(monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert main([]) == 2
    assert "add --device cpu" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["all_reduce", "shard_optimizer", "local_sgd", "ok_topk"])
def test_resizes_over_nccl_change_nothing(checkout, method):
    code, output = check(checkout, "--nccl-on-one-gpu", "--only", "resnet", "bf16", method)
    assert (code, "over NCCL" in output) == (0, True)

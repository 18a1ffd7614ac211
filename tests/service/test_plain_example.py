"""The plain PyTorch example, in a small form, through the whole service."""

import gzip
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from ruamel.yaml import YAML

from support import ROOT, need
from tuner_workloads.fashion import DEBIAN_FOLDER


def test_the_plain_example_trains_on_two_workers_what_it_trains_directly(service, tmp_path):
    need(DEBIAN_FOLDER.is_dir(), "dataset-fashion-mnist")
    project = shutil.copytree(ROOT / "examples/pytorch_cnn", tmp_path / "project", ignore=lambda *_: ["data"])
    (raw := project / "data/FashionMNIST/raw").mkdir(parents=True)
    for archive in DEBIAN_FOLDER.glob("*.gz"):
        (raw / archive.stem).write_bytes(gzip.decompress(archive.read_bytes()))
    # In single precision, Adam magnifies the rounding of the smallest gradients.
    script = (project / "train.py").read_text()
    (project / "train.py").write_text(f"import torch\ntorch.set_default_dtype(torch.float64)\n{script}")
    params = {"samples": 1100, "epochs": 1, "width": 4, "dropout": 0.0, "lr": 0.01}
    spec = YAML(typ="safe").load(project / "sweep.yaml") | {"run_cap": 1, "workers": {"min": 2}}
    spec["parameters"] = {name: {"value": value} for name, value in params.items()}
    sweep = service.client.submit(spec, project).wait(200)
    [trial] = sweep.trials()
    assert (trial.state, trial.exact, sweep.warnings) == ("completed", True, [])
    assert (trial.events()[0]["workers"], trial.bytes_sent > 0) == (2, True)

    command = [sys.executable, "train.py", *(f"--{name}={value}" for name, value in params.items())]
    settings = os.environ | {"OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output(command, cwd=project, env=settings, text=True)
    assert trial.metrics["loss"] == pytest.approx(float(re.search(r"loss=(\S+)", printed)[1]), abs=1e-3)
    ours = torch.load(trial.download(tmp_path / "model.pt", "model.pt"))
    torch.testing.assert_close(ours, torch.load(project / "model.pt"), rtol=0, atol=1e-8)

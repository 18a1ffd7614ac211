import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from uploads import Project

SCRIPTS = Path(__file__).parent / "scripts"
RUN_EACH = """
import gc, json, os, runpy, sys
gc.set_threshold(100_000)  # for quicker imports
script, cases = sys.argv[1], json.loads(sys.argv[2])
for name, params in cases.items():
    os.mkdir(name), os.chdir(name)
    sys.argv = [script, json.dumps(params)]
    runpy.run_path(script, run_name="__main__")
    os.chdir("..")
os._exit(0)  # unloading the libraries takes over a second
"""


@pytest.fixture(scope="module")
def upload(local_cluster, tmp_path_factory):
    """Tests share an upload where they can, because each one's workers import the library again."""

    def upload(script, preloads_followers=True, **keys):
        project = Project(local_cluster, tmp_path_factory.mktemp("upload"), preloads_followers)
        shutil.copy(SCRIPTS / script, project.folder / "train.py")
        command = {} if "entrypoint" in keys else {"command": ["python", "${program}", "${args_json}"]}
        return project.submit(**command | keys)

    return upload


@pytest.fixture(scope="module")
def run_directly(tmp_path_factory):
    def run_directly(script, cases):
        """Returns the weights and the results that the script has saved in each case."""
        folder = tmp_path_factory.mktemp("direct")
        command = [sys.executable, "-c", RUN_EACH, SCRIPTS / script, json.dumps(cases)]
        settings = os.environ | {
            "OMP_NUM_THREADS": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "WANDB_MODE": "disabled",
            "WANDB_ERROR_REPORTING": "false",
        }
        done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return {name: torch.load(folder / name / "result.pt") for name in cases}

    return run_directly

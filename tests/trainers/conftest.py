import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from uploads import Project, workers_that_have_imported

SCRIPTS = Path(__file__).parent / "scripts"
# A plain Python, which makes the imports once, and then runs each script's cases in a fork.
RUN_EACH = """
import contextlib, gc, json, os, runpy, sys, traceback
answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
gc.disable()
with contextlib.suppress(Exception):  # the oldest versions lack some
    runpy.run_path(sys.argv[1])
gc.freeze(), gc.enable()
for script, cases, folder in map(json.loads, sys.stdin):
    if not os.fork():
        try:
            for name, params in cases.items():
                os.mkdir(place := os.path.join(folder, name)), os.chdir(place)
                sys.argv = [script, json.dumps(params)]
                runpy.run_path(script, run_name="__main__")
            print("done", file=answers)
        except BaseException:
            print(repr(traceback.format_exc()), file=answers)
        os._exit(0)
    if os.wait()[1]:
        print("crashed", file=answers)
os._exit(0)  # unloading the libraries takes over a second
"""


@pytest.fixture(scope="session")
def local_cluster(tmp_path_factory):
    with workers_that_have_imported(SCRIPTS / "libraries.py", tmp_path_factory.mktemp("python")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def upload(local_cluster, tmp_path_factory):
    def upload(script, **keys):
        project = Project(local_cluster, tmp_path_factory.mktemp("upload"))
        shutil.copy(SCRIPTS / script, project.folder / "train.py")
        command = {} if "entrypoint" in keys else {"command": ["python", "${program}", "${args_json}"]}
        return project.submit(**command | keys)

    return upload


@pytest.fixture(scope="session")
def run_directly(tmp_path_factory):
    def run_directly(script, cases):
        """Returns the weights and the results that the script has saved in each case."""
        folder = tmp_path_factory.mktemp("direct")
        print(json.dumps([str(SCRIPTS / script), cases, str(folder)]), file=python.stdin, flush=True)
        assert python.stdout.readline() == "done\n"
        return {name: torch.load(folder / name / "result.pt") for name in cases}

    settings = os.environ | {
        "OMP_NUM_THREADS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "WANDB_MODE": "disabled",
        "WANDB_ERROR_REPORTING": "false",
    }
    command, pipe = [sys.executable, "-c", RUN_EACH, SCRIPTS / "libraries.py"], subprocess.PIPE
    with subprocess.Popen(command, env=settings, stdin=pipe, stdout=pipe, text=True) as python:
        yield run_directly

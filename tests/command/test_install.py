"""Builds and installs the package as users do.

The test environments reuse this one's libraries, which take several GB.
"""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

from support import ROOT, Service, environment


def call(*arguments, **options):
    return subprocess.run(
        list(map(str, arguments)), check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository that holds the working tree's files, except those that git ignores."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(
        ROOT,
        folder,
        ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache", "compose"),
        dirs_exist_ok=True,
    )
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "All"]):
        call("git", *arguments, cwd=folder)
    return folder


@pytest.mark.isolated
@pytest.mark.timeout(600)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_a_sweep_from_another_folder(source, tmp_path, origin):
    requirement = f"git+{source.as_uri()}"
    if origin == "wheel":
        # This builds the wheel from the sdist, so it checks both.
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    prefix = tmp_path / "venv"
    venv.create(prefix)
    packages = Path(sysconfig.get_path("purelib", vars={"base": prefix}))
    # Python ignores .pth files inside a folder that a .pth file adds, so the editable install is not
    # visible.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    call(prefix / "bin/python", "-m", "pip", "install", *options, requirement, cwd=tmp_path)
    assert {path.name for path in packages.iterdir() if "." not in path.name} == {
        "tuner",
        "tuner_api",
        "tuner_workloads",
    }
    for data in (
        "tuner/cli/starter/sweep.yaml",
        "tuner_api/templates/sweep.html",
        "tuner_api/static/style.css",
        "tuner_api/static/vendor/idiomorph-0.8.0/idiomorph.esm.js",
        "tuner_api/static/vendor/idiomorph-0.8.0/LICENSE",
        "tuner/py.typed",
    ):
        assert (packages / data).exists()

    project = tmp_path / "project"
    project.mkdir()
    (project / "train.py").write_text(
        "import tuner\nfrom tuner_workloads import digits\n"
        f"assert tuner.__file__.startswith({str(packages)!r})\ntrain = digits.train\n"
    )
    params = {"width": 8, "lr": 0.01, "dropout": 0.1, "batch_size": 128, "epochs": 2}
    spec = {
        "entrypoint": "train.py:train",
        "method": "grid",
        "metric": {"name": "accuracy", "goal": "maximize"},
    }
    (project / "s.json").write_text(
        json.dumps(spec | {"parameters": {k: {"value": v} for k, v in params.items()}})
    )
    if origin == "wheel":
        # Ray copies the service's virtual environment for `requirements`, and this one is small.
        (tmp_path / "home").mkdir()
        with Service(tmp_path / "home", 2, program=prefix / "bin/tuner") as service:
            check_requirements(service, project, tmp_path)
            check_examples(service, prefix, shutil.copytree(source / "examples", tmp_path / "examples"))
        return
    arguments = ["run", "s.json", "--slots", 1, "--json"]
    sweep = json.loads(
        call(prefix / "bin/tuner", *arguments, cwd=project, env=environment(tmp_path / "home"))
    )

    assert (sweep["state"], [trial["step"] for trial in sweep["trials"]]) == ("completed", [24])
    assert sweep["best"]["metrics"]["accuracy"] > 0.5


@pytest.mark.isolated
def test_the_base_install_has_neither_torch_nor_ray_and_submits_and_fetches(source, tmp_path):
    venv.create(prefix := tmp_path / "venv")
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        prefix / "bin/python",
        "install",
        "--constraint",
        source / "constraints.txt",
        source,
    )
    heavy = "import importlib.util as u; print([n for n in ('torch', 'ray', 'numpy') if u.find_spec(n)])"
    assert call(prefix / "bin/python", "-c", heavy, cwd=tmp_path) == "[]\n"
    (home := tmp_path / "home").mkdir()
    with Service(home, 2) as service:
        settings = environment(tmp_path / "elsewhere", TUNER_URL=service.url, TUNER_TOKEN=service.token)
        for arguments in (
            "init",
            "submit sweep.yaml --run-cap 2 --wait",
            "download spirals best.pt",
            "export spirals all.csv",
        ):
            call(prefix / "bin/tuner", *arguments.split(), cwd=tmp_path, env=settings)
    assert (tmp_path / "best.pt").read_bytes()[:2] == b"PK"
    assert len((tmp_path / "all.csv").read_text().splitlines()) == 3


def check_requirements(service, project, tmp_path):
    wheel = tmp_path / "extra-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as file:
        file.writestr("extra.py", "ANSWER = 42")
        file.writestr("extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1\n")
        file.writestr(
            "extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        file.writestr("extra-1.dist-info/RECORD", "")
    (project / "ask.py").write_text(
        "import shutil, sys, tuner_workloads\n"
        "def ask(trial):\n"
        "    trial.report(n=__import__('extra').ANSWER, on_path=shutil.which('python') == sys.executable)"
    )
    spec = {"entrypoint": "ask.py:ask", "method": "grid"}
    wheels = [f"extra @ {wheel.as_uri()}"], [f"extra @ {wheel.as_uri()}".replace("-1-", "-2-")]
    sweeps = [service.client.submit(spec | {"requirements": wanted}, project) for wanted in ([], *wheels)]
    without, given, missing = (sweep.wait(200).trials()[0] for sweep in sweeps)
    assert ("No module named 'extra'" in without.error, given.metrics) == (True, {"n": 42, "on_path": 1})
    assert missing.error.startswith("the sweep's `requirements` could not be installed")
    assert "extra-2-py3-none-any.whl" in missing.error


def check_examples(service, prefix, examples):
    """Each example gives under the service the numbers that it gives when it is run directly."""
    python, settings = prefix / "bin/python", environment(service.home, OMP_NUM_THREADS="1")
    settings |= {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false", "PYTHONPATH": "src"}
    call(python, examples / "data/prepare.py")
    files = "wandb_script/sweep.yaml", "argparse_script/sweep.yaml", "hydra_project/sweeps/sweep.yaml"
    submit = prefix / "bin/tuner", "submit", "--run-cap", 2, "--json"
    ids = [json.loads(call(*submit, examples / file, env=settings))["id"] for file in files]
    sweeps = [service.client.sweep(each).wait(200) for each in ids]
    assert [(sweep.state, sweep.warnings) for sweep in sweeps] == [("completed", [])] * 3

    def compare(trial, metric, printed, *arguments, cwd):
        output = call(python, *arguments, cwd=examples / cwd, env=settings)
        reported = [report.metrics[metric] for report in trial.reports() if metric in report.metrics]
        assert reported == list(map(float, re.findall(rf"{printed}([\d.]+)", output))) != []
        return output

    logged, parsed, configured = (sweep.best() for sweep in sweeps)
    # W&B's agent is the only way to give this script parameters, so they are written into its defaults.
    optimizer = {"momentum": 0.9} | logged.params["optimizer"]
    defaults = f"defaults = {logged.params | {'epochs': 9, 'optimizer': optimizer}}"
    script = re.sub("defaults = .*", defaults, (examples / "wandb_script/train.py").read_text())
    compare(logged, "val_acc", "val_acc=", "-c", script, cwd="wandb_script")
    assert logged.metrics["best_acc"] == max(each.metrics.get("val_acc", 0) for each in logged.reports())

    flags = [f"--{name}={value}" for name, value in parsed.params.items()]
    output = compare(parsed, "val_acc", "val_acc: ", "train.py", *flags, cwd="argparse_script")
    assert f"test_acc={parsed.metrics['test_acc']:.4f}" in output
    kept = parsed.download(examples / "kept.pt", "best.pt")
    assert kept.read_bytes() == (examples / "argparse_script/best.pt").read_bytes()

    groups = configured.params.items()
    overrides = [f"{group}.{name}={value}" for group, values in groups for name, value in values.items()]
    compare(
        configured, "accuracy", "accuracy is ", "src/digits_net/train.py", *overrides, cwd="hydra_project"
    )
    (log,) = (name for name in configured.files if name.endswith("/train.log"))
    assert "Validation accuracy" in configured.download(examples, log).read_text()
    check_notebook(python, examples / "notebook", environment(examples / "home"))


def check_notebook(python, folder, settings):
    """In a kernel of this Python. Its `tuner.run` starts a service, and the later cells read without one."""
    notebook = nbformat.read(folder / "tuning.ipynb", 4)
    kernel = AsyncKernelManager()
    kernel.kernel_spec.argv[0] = str(python)
    NotebookClient(notebook, km=kernel, timeout=200).execute(cwd=folder, env=settings, cleanup_kc=True)
    (bar, table), printed, (frame,) = (cell.outputs for cell in notebook.cells[-3:])
    assert "8 of 8 trials, best accuracy" in bar.data["text/html"]
    assert table.data["text/html"].count("<td>completed</td>") == 8
    in_trial, here = re.findall(r": (0\.\d+)", "".join(each.text for each in printed))
    assert (in_trial, "params.max_depth" in frame.data["text/html"]) == (here, True)

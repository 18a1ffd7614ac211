"""Scripts that are written for W&B, with the real wandb and without it."""

import sys
import venv

import pytest

from tuner.training.verify.local_cluster import Change

EVERYTHING = """
import argparse, wandb

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=9.0)
parser.add_argument("--seed", type=int, default=4)
arguments = parser.parse_known_args([])[0]
wandb.login()
run = wandb.init(project="p", mode="online", config={"net": {"width": 1, "depth": 2}})
wandb.config.update(arguments)
wandb.config.lr = 7
config = run.config
wandb.watch_called = False
wandb.define_metric("loss", step_metric="epoch")
wandb.log({"lr": config.lr, "net": config["net"], "seed": wandb.config.seed, "keys": len(dict(config))})
run.log({"a": 1, "note": "text", "table": wandb.Table(columns=["x"], data=[[1]])}, commit=False)
wandb.log({"b": 2, "html": wandb.Html("<p>"), "list": [1, 2]})
for epoch in (5, 6):
    wandb.log({"epoch": epoch}, step=epoch)
    wandb.log({"loss": 1 / epoch}, step=epoch)
    print(f"epoch={epoch} loss={1 / epoch:.2f}")
run.summary["best"] = wandb.summary["epoch"] + 1
run.summary["test"] = {"acc": 0}
run.summary["test"]["acc"] = 0.5
wandb.finish()
"""
PARAMS = {"lr": 1e-05, "net": {"width": 8}}
REPORTS = [
    (0, {"lr": 1e-05, "net.width": 8, "net.depth": 2, "seed": 4, "keys": 3}),
    (0, {"a": 1, "b": 2}),
    (5, {"epoch": 5, "loss": 1 / 5}),
    (6, {"epoch": 6, "loss": 1 / 6}),
    (6, {"best": 7, "test.acc": 0.5}),
]


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """It has neither wandb nor Elastic Tuner."""
    venv.create(folder := tmp_path_factory.mktemp("bare"))
    return [str(folder / "bin/python"), "${program}"]


@pytest.mark.parametrize("way", ["preloaded", "new python", "offline", "not installed"])
def test_the_config_has_the_parameters_and_each_row_is_one_report(project, bare_python, way):
    keys = {
        "new python": {"preload": False},
        "offline": {"env": {"WANDB_MODE": "offline"}},
        "not installed": {"command": bare_python},
    }.get(way, {})
    project.write({"train.py": EVERYTHING, "wandb/latest-run/notes.txt": ""}).submit(metric="loss", **keys)
    for _ in range(2 if way == "preloaded" else 1):  # the first trial's exit must leave wandb usable
        run = project.run(PARAMS)
        assert (run.error, run.warnings) == (None, [])
        assert [(report.step, report.metrics) for report in run.reports] == REPORTS
    assert len(list(run.folder.glob("files/wandb/offline-run-*"))) == (way == "offline")


@pytest.mark.parametrize("is_installed", [True, False])
def test_an_agent_runs_its_function_once_and_a_summary_alone_gives_the_metric(
    project, bare_python, is_installed
):
    script = """
        import wandb
        def main():
            with wandb.init():
                wandb.run.summary.update({"score": wandb.config.x * 2})
        wandb.agent(wandb.sweep({"method": "random"}, project="p"), function=main, count=50)
    """
    run = project.script(script, {"x": 4}, metric="score", command=None if is_installed else bare_python)
    assert (run.error, run.metrics) == (None, [{"score": 8}])


def test_the_stand_in_refuses_what_it_cannot_fake(project, bare_python):
    script = """
        import wandb
        from wandb.integration.keras import WandbMetricsLogger
        try:
            wandb.init().use_artifact("data:latest")
        except wandb.errors.CommError:
            pass
    """
    assert "use_artifact fetches from W&B" in project.script(script, command=bare_python).error
    assert "call wandb.init()" in project.script("import wandb; wandb.log({})", command=bare_python).error


def test_a_library_that_looks_for_wandb_does_not_find_the_stand_in(project, bare_python):
    library = "import importlib.util\nFOUND = importlib.util.find_spec('wandb') is not None"
    project.write({"site-packages/library.py": library})
    script = "import library; print(f'found={int(library.FOUND)}')"
    run = project.script(script, command=bare_python, env={"PYTHONPATH": "site-packages"})
    assert run.metrics == [{"found": 0}]


def test_another_sitecustomize_still_runs(project, bare_python):
    project.write({"extra/sitecustomize.py": "ANSWER = 42"})
    script = "import sitecustomize, wandb; wandb.init().log({'answer': sitecustomize.ANSWER})"
    assert project.script(script, command=bare_python, env={"PYTHONPATH": "extra"}).metrics == [
        {"answer": 42}
    ]


def test_the_config_is_right_even_if_a_shell_script_replaces_the_python_path(project):
    script = "import wandb; wandb.init(config={'lr': 1}); print(f'lr={wandb.config.lr + 0}')"
    command = ["env", "PYTHONPATH=.", sys.executable, "train.py"]
    assert project.script(script, PARAMS, command=command).metrics == [{"lr": 1e-05}]


def test_a_value_that_does_not_count_gives_a_warning_if_it_differs(project, bare_python):
    script = "import wandb; wandb.init().log({'acc': 0.91234}); print('acc=%s')"
    rounded, other = (project.script(script % x, metric="acc", command=bare_python) for x in ("91.2%", 0.5))
    assert (rounded.metrics, rounded.warnings, other.metrics) == ([{"acc": 0.91234}], [], rounded.metrics)
    assert "from wandb.log and from standard output" in other.warnings[0]


SUMMARIES = """
import os, pathlib, wandb

run = wandb.init(project="the script's")
wandb.define_metric("val.acc", summary="max")
run.define_metric("loss", summary="min,mean")
for acc, loss in ((0.5, 4), (0.9, 1), (0.4, 4)):
    run.log({"val": {"acc": acc}, "loss": loss, "f1": acc}, step=run.step + 10)
run.summary["f1"] = 0.75
run.log({"top": run.summary["val"]["acc"]["max"], "mean": wandb.summary["loss"]["mean"]}, step=run.step + 1)
assert run.sweep_id and run.sweep_id == os.environ["WANDB_SWEEP_ID"]
assert (run.project, run.entity) == ("vision", "lab"), (run.project, run.entity)
pathlib.Path(run.dir, "model.bin").write_text("weights")
run.finish()
"""


@pytest.mark.parametrize("way", ["disabled", "offline", "not installed"])
def test_a_run_has_its_summaries_its_step_its_folder_and_the_sweeps_labels(project, bare_python, way):
    keys = {"offline": {"env": {"WANDB_MODE": way}}, "not installed": {"command": bare_python}}.get(way, {})
    objectives = [{"name": "val.acc", "goal": "maximize"}, {"name": "loss"}, {"name": "f1"}]
    project.write({"train.py": SUMMARIES}).submit(metrics=objectives, project="vision", entity="lab", **keys)
    run = project.run(objectives=tuple(each.objective for each in project.spec.objectives))
    assert (run.error, run.warnings, run.metrics[-1]) == (None, [], {"top": 0.9, "mean": 3})
    assert [data for name, data in run.kept.items() if name.endswith("/model.bin")] == [b"weights"]
    assert [report.step for report in run.reports] == [10, 20, 30, 31]
    assert run.counted == {"val.acc": (0.9, 20), "loss": (1, 20), "f1": (0.75, None)}


LOOP = """
import torch, wandb

def train(trial):
    wandb.init()
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=wandb.config.lr)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(torch.utils.data.DataLoader(torch.ones(16, 1), batch_size=4), epochs=1):
        for x in step.shards():
            step.backward(model(x).square().mean())
            wandb.log({"shard": 1})
        optimizer.step()
        wandb.log({"loss": step.loss}, step=step.index)
        # also
"""


def test_a_function_logs_the_same_through_a_resize_and_a_pause(project):
    straight = project.function(LOOP, {"lr": 0.1}, metric="loss")
    changed = project.run({"lr": 0.1}, {1: Change(2), 2: Change(1, restart=True)})
    assert (straight.error, len(straight.reports), changed.reports) == (None, 4, straight.reports)
    assert "inside `step.shards()`" in straight.warnings[0]


def test_a_function_has_the_same_summaries_through_a_resize_and_a_pause(project):
    loop = LOOP.replace("    model =", "    wandb.define_metric('loss', summary='mean')\n    model =")
    loop += "    wandb.log({'read': wandb.summary['loss']['mean']})"
    straight = project.function(loop, {"lr": 0.1}, metric="loss")
    changed = project.run({"lr": 0.1}, {1: Change(2), 2: Change(1, restart=True)})
    mean = sum(each["loss"] for each in straight.metrics[:4]) / 4
    assert (changed.counted["loss"].value, changed.metrics[-1]["read"]) == (pytest.approx(mean),) * 2
    assert changed.reports == straight.reports


def test_a_function_that_reports_its_metric_keeps_those_reports_and_one_for_an_agent_needs_no_argument(
    project,
):
    reporting = LOOP.replace("# also", "step.is_last and trial.report(loss=step.loss, done=1)")
    assert [list(each) for each in project.function(reporting, {"lr": 0.1}, metric="loss").metrics] == [
        ["loss", "done"]
    ]
    plain = "import wandb\ndef train():\n    wandb.init().log({'loss': wandb.config.lr})"
    assert project.function(plain, {"lr": 3}, metric="loss").metrics == [{"loss": 3}]

"""Scalars for TensorBoard and MLflow are reports, on real worker processes and with the real libraries."""

import sqlite3

import pytest

from trainer_runs import reported
from tuner.metrics import Objective
from tuner.runtime.protocol import Outcome

WRITERS = ["torch.utils.tensorboard", "tensorboardX"]


def scalars(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run.folder / "files/runs")).Reload()
    return {tag: [each.value for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


@pytest.mark.parametrize("module", WRITERS)
def test_scalars_of_one_step_are_one_report_and_are_still_written(project, module):
    run = project.function(
        f"""
        import torch
        from {module} import SummaryWriter

        def train(trial):
            with SummaryWriter("runs") as writer:
                for step in (1, 2):
                    writer.add_scalar("val/loss", torch.tensor(1 / step), step)
                    writer.add_scalar(tag="lr", scalar_value=0.5, global_step=step)
                writer.add_scalars("f1", {{"cat": 0.25, "dog": 1}}, 3)
                writer.add_scalar("val/loss", 0.25)
                writer.add_text("note", "no number")
        """,
        metric="val/loss",
    )
    assert [(each.step, each.metrics) for each in run.reports] == [
        (1, {"val/loss": 1, "lr": 0.5}),
        (2, {"val/loss": 0.5, "lr": 0.5}),
        (3, {"f1/cat": 0.25, "f1/dog": 1}),
        (3, {"val/loss": 0.25}),
    ]
    assert scalars(run) == {"val/loss": [1, 0.5, 0.25], "lr": [0.5, 0.5]}


def test_episodes_that_end_in_one_step_all_count_under_wandbs_sync_and_a_mean_smooths_them(project):
    script = """
        import wandb
        from tensorboardX import SummaryWriter

        wandb.init(project="rl", sync_tensorboard=True)
        writer = SummaryWriter("runs")
        for step, episodic_return in ((8, 10), (8, 30), (16, 80), (24, 10)):
            print(f"global_step={step}, episodic_return={episodic_return}")
            writer.add_scalar("charts/episodic_return", episodic_return, step)
        writer.close()
        """
    project.write({"train.py": script}).submit(metric="charts/episodic_return")
    run = project.run(objectives=(Objective("charts/episodic_return", 1, "mean", 3),))
    assert reported(run, "charts/episodic_return") == [10, 30, 80, 10]
    assert (run.reports[-1].counted["charts/episodic_return"].value, run.warnings) == (40, [])


def test_a_metric_that_is_also_printed_counts_once_as_it_is_printed(project):
    run = project.script(
        """
        from tensorboardX import SummaryWriter

        writer = SummaryWriter("runs")
        for epoch in (1, 2):
            for step in range(3):
                writer.add_scalar("loss", 7, 3 * epoch + step)
            print(f"loss={epoch}")
        """,
        metric="loss",
    )
    assert (run.metrics, "both from standard output and from TensorBoard" in run.warnings[0]) == (
        [{"loss": 1}, {"loss": 2}],
        True,
    )


def test_a_trackers_values_count_in_the_end_if_the_expected_line_never_comes(project):
    source = """
        from tensorboardX import SummaryWriter

        for step in (1, 2):
            SummaryWriter("runs").add_scalar("loss", step, step)
            if step > 2:
                print(f"loss={step}")
        """
    assert project.script(source, metric="loss").metrics == [{"loss": 1}, {"loss": 2}]


def test_mlflows_metrics_are_reports_and_reach_its_store(project, tmp_path):
    run = project.script(
        """
        import mlflow

        with mlflow.start_run():
            mlflow.log_params({"lr": 0.1})
            for epoch in (0, 1):
                mlflow.log_metric("loss", 2 - epoch, step=epoch)
                mlflow.log_metrics({"a": epoch, "b": 5}, step=epoch)
            mlflow.log_metric("loss", 0.5)
            mlflow.log_metric("loss", 0.25)
        """,
        metric="loss",
        env={
            "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "DO_NOT_TRACK": "true",
        },
    )
    assert (run.ended.outcome, run.metrics) == (
        Outcome.COMPLETED,
        [{"loss": 2, "a": 0, "b": 5}, {"loss": 1, "a": 1, "b": 5}, {"loss": 0.5}, {"loss": 0.25}],
    )
    assert sqlite3.connect(tmp_path / "mlflow.db").execute("SELECT count(*) FROM metrics").fetchall() == [
        (8,)
    ]

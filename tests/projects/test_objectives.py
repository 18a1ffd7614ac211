"""An Optuna objective on real worker processes."""

from trainer_runs import reported
from tuner.training.verify.local_cluster import Change


def test_a_loops_scalars_are_the_same_after_a_resize_and_a_pause_and_so_are_its_answers(project):
    source = """
        import torch
        from tensorboardX import SummaryWriter

        def train(trial):
            model, writer = torch.nn.Linear(1, trial.suggest_int("width", 2, 50)), SummaryWriter("runs")
            optimizer = torch.optim.SGD(model.parameters(), lr=trial.suggest_float("lr", 0.01, 0.1))
            trial.track(model=model, optimizer=optimizer)
            trial.set_user_attr("steps", 0)
            for step in trial.steps(torch.utils.data.DataLoader(torch.ones(8, 1), batch_size=4), epochs=3):
                for x in step.shards():
                    step.backward(model(x).square().mean() * trial.suggest_float(f"w_{step.epoch}", 1, 2))
                optimizer.step()
                trial.set_user_attr("steps", trial.user_attrs["steps"] + 1)
                writer.add_scalar("train/loss", step.loss, step.index)
                trial.report(step.loss, step.index // 2)
                assert not trial.should_prune()
            return trial.user_attrs["steps"]
        """
    plain = project.function(source, metric="value")
    changed = project.run(changes={1: Change(2), 3: Change(3, restart=True)})
    assert (changed.error, changed.warnings, changed.ended.digest) == (None, [], plain.ended.digest)
    assert (changed.metrics, len(changed.resizes), changed.metrics[-1]) == (plain.metrics, 1, {"value": 6})
    assert (len(reported(plain, "train/loss")), reported(plain, "step")) == (6, [0, 1, 2])


def test_verify_runs_an_objective_that_asks_whether_to_prune(project):
    source = """
        def train(trial):
            trial.report(trial.suggest_float("x", 0, 1), 0)
            return float(trial.should_prune())
        """
    assert project.write({"train.py": source}).submit(entrypoint="train.py:train").verify({}, 3).reproducible

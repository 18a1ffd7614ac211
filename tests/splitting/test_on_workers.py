"""Plain scripts under `elastic`, on real worker processes."""

import inspect
import io
import shutil

import pytest
import torch

import objectives
from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change
from uploads import Project

SPLIT = [name for name in objectives.OBJECTIVES if name != "batch_norm"]
STATED = {"states_shards": True}  # or such small models would get only two shards
WITH_JSON = {"elastic": True, "command": ["python", "${program}", "${args_json}"]}


@pytest.fixture
def project(local_cluster, tmp_path):
    return Project(local_cluster, tmp_path)


def weights_of(run):
    assert run.ended.outcome is Outcome.COMPLETED, f"{run.error}\n{run.output}"
    assert run.failed_joins == []
    return torch.load(io.BytesIO(run.kept["result.pt"]))


def assert_same_bits(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.fixture(scope="module")
def script(local_cluster, tmp_path_factory):
    project = Project(local_cluster, tmp_path_factory.mktemp("objectives"), preloads_followers=True)
    imports = "import peft\nfrom transformers import GPT2LMHeadModel\n"  # at the top, they are made once
    return project.write({"train.py": imports + inspect.getsource(objectives)}).submit(**WITH_JSON)


@pytest.fixture(scope="module")
def alone(script):
    return script.run({"names": SPLIT, "dropout": 0.2}, **STATED)


def test_without_dropout_a_script_gives_the_direct_runs_weights(script):
    run = script.run({"names": list(objectives.OBJECTIVES), "dropout": 0}, workers=3)
    direct = {name: objectives.train(name) for name in objectives.OBJECTIVES}
    torch.testing.assert_close(weights_of(run), direct, rtol=1e-4, atol=2e-6)
    assert run.bytes_sent > 0
    (warning,) = run.warnings
    assert all(words in warning for words in ("stays on one worker", "BatchNorm", "`shards`"))


@pytest.mark.parametrize("workers", [2, 3])
def test_with_dropout_any_number_of_workers_gives_the_same_bits(script, alone, workers):
    run = script.run({"names": SPLIT, "dropout": 0.2}, workers=workers, **STATED)
    assert_same_bits(weights_of(run), weights_of(alone))
    assert (run.ended.digest, len(run.ended.digest), run.warnings) == (alone.ended.digest, 64, [])
    assert run.bytes_sent > alone.bytes_sent == 0


def test_resizes_change_no_bit(script, alone):
    changes = {step: Change([2, 3, 1, 3][step // 4 % 4]) for step in range(2, alone.ended.step - 8, 4)}
    run = script.run({"names": SPLIT, "dropout": 0.2}, changes, **STATED)
    assert_same_bits(weights_of(run), weights_of(alone))
    assert {each.step: each.workers for each in run.resizes} == {
        s: each.workers for s, each in changes.items()
    }


def test_killed_followers_change_no_bit_and_restart_nothing(script, alone):
    run = script.run({"names": SPLIT, "dropout": 0.2, "kills": [3, 32]}, workers=3, **STATED)
    assert_same_bits(weights_of(run), weights_of(alone))


def test_stated_shards_give_batch_norm_the_same_statistics_on_any_workers(project):
    shutil.copy(objectives.__file__, project.folder / "train.py")
    params = {"names": ["batch_norm"], "dropout": 0.2}
    project.submit(**WITH_JSON)
    one, three = (project.run(params, workers=n, **STATED) for n in (1, 3))
    assert_same_bits(weights_of(three), weights_of(one))
    assert weights_of(three)["batch_norm"][0]["1.num_batches_tracked"] == objectives.STEPS
    assert (three.bytes_sent > 0, three.warnings) == (True, [])


PROJECT = {
    "settings.py": "SCALE = 1.0\nUNUSED = open(__file__)",
    "layers.py": """
        import dataclasses, torch, settings
        @dataclasses.dataclass
        class Batch:
            x: torch.Tensor
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer, self.seen = torch.nn.Linear(4, 4), 0
                self.shift = torch.nn.Parameter(torch.randn(9)[1::2], requires_grad=False)
            def forward(self, batch):
                assert isinstance(batch, Batch)
                return Batch(self.layer(batch.x + self.shift).tanh() * settings.SCALE)
    """,
    "train.py": """
        import torch, layers, settings
        def train(trial):
            print("set-up")
            model = layers.Net()
            for step in range(40):
                settings.SCALE, model.seen = 1.0 + step // 20, step
                result = model(layers.Batch(torch.randn(8, 4)))
                assert type(result) is layers.Batch
                result.x.square().sum().backward()
                for weight in model.layer.parameters():
                    weight.data = weight.data - 0.01 * weight.grad
                    weight.grad = None
            trial.report(size=model.layer.weight.norm())
    """,
}


def test_followers_get_a_projects_code_and_settings_and_run_no_set_up(project):
    project.write(PROJECT)
    direct = project.submit(entrypoint="train.py:train").run()
    run = project.submit(entrypoint="train.py:train", elastic=True).run(changes={5: Change(2), 30: Change(3)})
    assert (run.error, run.warnings, run.failed_joins, run.output.count("set-up")) == (None, [], [], 1)
    assert run.metrics == [{"size": pytest.approx(direct.metrics[0]["size"], rel=1e-5)}]
    assert [(each.step, each.workers) for each in run.resizes] == [(5, 2), (30, 3)]
    assert run.ended.digest == project.run().ended.digest
    assert project.verify({}, 8).reproducible


def test_a_follower_that_computes_other_bits_is_sent_away(project):
    script = """
        import torch
        torch.nn.Tanh.forward = lambda self, x: x.sin()
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(6):
            model(torch.randn(8, 4)).sum().backward()
            optimizer.step()
    """
    alone = project.script(script, elastic=True)
    run = project.run(changes={1: Change(2)})
    assert (run.error, run.ended.digest) == (None, alone.ended.digest)


def test_a_steps_loop_keeps_its_bits_under_elastic(project):
    function = """
        import torch
        def loop(trial):
            model = torch.nn.Linear(4, 1)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            trial.track(model=model, optimizer=optimizer)
            for step in trial.steps(torch.utils.data.DataLoader(torch.randn(64, 4), 32), epochs=2):
                for x in step.shards():
                    step.backward(model(x).square().mean())
                optimizer.step()
        def train(trial):
            loop(trial)
    """
    plain = project.function(function)
    run = project.function(function, changes={1: Change(2), 2: Change(3, restart=True)}, elastic=True)
    assert (run.error, run.ended.digest, run.warnings) == (None, plain.ended.digest, [])


def test_a_program_without_a_model_is_told_so(project):
    (warning,) = project.script("print('hello')", elastic=True).warnings
    assert "had no effect" in warning

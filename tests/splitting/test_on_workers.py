"""Plain scripts under `elastic`, on real worker processes."""

import inspect
import io
import shutil

import pytest
import torch

import objectives
from tuner.metrics import Objective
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
    imports = "import bitsandbytes, peft\nfrom transformers import GPT2LMHeadModel\n"  # so they are preloaded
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


RESUMES = """
    import os, signal, sys, torch
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
    optimizer, first = torch.optim.SGD(model.parameters(), 0.1), 0
    if os.path.exists("state.pt"):
        weights, generator, first = torch.load("state.pt")
        model.load_state_dict(weights), torch.set_rng_state(generator)
    for epoch in range(first, 5):
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.randn(16, 4)).square().mean().backward()
            optimizer.step()
        print(f"epoch={epoch} loss={abs(epoch - int(sys.argv[1]))}")
        if epoch == 3 and not first and sys.argv[2] == "stops":  # a report later than its checkpoint
            signal.raise_signal(signal.SIGTERM)
        torch.save((model.state_dict(), torch.get_rng_state(), epoch + 1), "state.pt")
"""


def test_a_program_that_checkpoints_itself_is_split_and_goes_on_from_its_own_checkpoint(project):
    def run(stops, workers):
        command = ["python", "${program}", "4", stops]
        project.write({"train.py": RESUMES}).submit(elastic=True, resumable=True, command=command)
        return project.run(workers=workers, crashes=1, is_resumable=True, **STATED)

    plain, stopped = run("goes on", 1), run("stops", 2)
    assert (stopped.crashes, stopped.bytes_sent > 0, stopped.failed_joins) == (1, True, [])
    assert (stopped.ended.outcome, stopped.ended.digest) == (Outcome.COMPLETED, plain.ended.digest)


@pytest.mark.parametrize(("best_epoch", "has_weights"), [(0, False), (4, True)])
def test_a_resumable_program_has_best_weights_only_if_its_last_process_had_them(
    project, best_epoch, has_weights
):
    command = ["python", "${program}", str(best_epoch), "goes on"]
    best = (Objective("loss", summary="best"),)
    project.write({"train.py": RESUMES}).submit(elastic=True, resumable=True, command=command, metric="loss")
    earlier = tuple({"epoch": epoch, "loss": abs(epoch - best_epoch)} for epoch in range(3))
    run = project.run(earlier_reports=earlier, earlier_steps=(0, 0, 0), is_resumable=True, objectives=best)
    assert (run.ended.outcome, run.ended.checkpoint is not None) == (Outcome.COMPLETED, has_weights)


def test_pbt_fails_for_a_program_without_checkpoints_when_its_first_generation_ends(project):
    command = ["python", "${program}", "4", "goes on"]
    project.write({"train.py": RESUMES}).submit(elastic=True, command=command, metric="loss")
    run = project.run(generations=[2])
    assert ("`method: pbt` needs checkpoints" in run.error, len(run.reports)) == (True, 2)

"""What users of Optuna and of a debugger do out of habit, and functions that are sent as objects."""

import json
import sys
import threading
from zipfile import ZipFile

import pytest
import torch
from torch.utils.data import DataLoader

import tuner
from homes.stored import HOMES
from tuner.client.submission import Submission
from tuner.runtime import pickled_function
from tuner.training.verify.local_cluster import Change


@pytest.mark.parametrize(
    ("body", "metrics"),
    [
        ("return 0.5", [{"loss": 0.5}]),
        ("trial.report(epoch=1); return torch.tensor([2.0])", [{"epoch": 1}, {"loss": 2}]),
        ("return {'loss': 1, 'acc': 2}", [{"loss": 1, "acc": 2}]),
        ("trial.report(loss=3); return 1", [{"loss": 3}, {"loss": 1}]),
        ("trial.report(loss=3); return 3", [{"loss": 3}]),
        ("trial.report(loss=3); return {'loss': 1, 'acc': 2}", [{"loss": 3}, {"loss": 1, "acc": 2}]),
        ("trial.report(loss=3); return torch.nn.Linear(2, 1).state_dict()", [{"loss": 3}]),
        ("return True", []),
        ("return {'loss': 1, 'model': object()}", [{"loss": 1}]),
    ],
)
def test_a_returned_value_is_the_last_report(project, body, metrics):
    project.write({"train.py": f"import torch\ndef train(trial): {body}"})
    run = project.submit(entrypoint="train.py:train", metric="loss").run(
        rungs=[1] if "=3" not in body else []
    )
    assert (run.metrics, run.error is None) == (metrics, bool(metrics))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("trial.report(0.5)", "give each metric a name"),
        ("breakpoint()", "tuner.run_local"),
        ("import pdb; pdb.set_trace(); pass\n    pass", "tuner.run_local"),
    ],
)
def test_a_call_that_cannot_work_says_what_to_do_instead(project, call, advice):
    assert advice in project.function(f"def train(trial):\n    {call}").error


def test_so_does_a_scripts_breakpoint(project):
    assert "by running the command" in project.script("breakpoint()").error
    assert project.script("breakpoint()", env={"PYTHONBREAKPOINT": 0}).error is None


def test_predict_gives_all_samples_in_order_on_any_number_of_workers(project):
    function = """
        import torch
        from torch.utils.data import DataLoader
        def train(trial):
            for step in trial.steps(DataLoader(range(12), batch_size=4), epochs=1):
                found = trial.predict(DataLoader(range(7), 2), lambda x: {"x": x, "odd": x % 2 > 0})
                assert found["x"].tolist() == list(range(7)) and found["odd"].dtype == torch.bool
                trial.report(odd=found["odd"].sum())
    """
    run = project.function(function, changes={1: Change(3), 2: Change(2)})
    assert (run.error, run.metrics) == (None, [{"odd": 3}] * 3)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda x: {"a": x.float().mean()}, "one number for the whole batch"),
        (lambda x: {"a": torch.zeros(len(x), len(x))}, r"shape \(1,\) in one batch and \(2,\)"),
        (lambda x: x, "by name"),
    ],
)
def test_predict_refuses_what_is_not_per_sample(score, message):
    with pytest.raises(tuner.TrainingError, match=message):
        tuner.run_local(lambda trial: trial.predict(DataLoader(range(3), batch_size=2), score), {})


def defined_in_a_cell(text):
    cell = {"__name__": "__main__"}
    exec(text, cell)
    return cell["train"]


def test_a_function_is_sent_with_its_classes_its_data_and_the_users_modules(project, monkeypatch):
    project.write(
        {"../lib/my_scale.py": "import my_base\nFACTOR = my_base.BASE", "../lib/my_base.py": "BASE = 3"}
    )
    monkeypatch.syspath_prepend(project.folder.parent / "lib")
    train = defined_in_a_cell(
        "import pickle, pandas, my_scale\n"
        "frame = pandas.DataFrame({'x': [1, 2]})\n"
        "class Result: pass\n"
        "def train(trial):\n"
        "    pickle.dumps(Result())\n"
        "    return frame.x.sum() * my_scale.FACTOR"
    )
    project.submit(entrypoint=train, metric="m")
    del sys.modules["my_scale"], sys.modules["my_base"]
    run = project.run()
    assert (run.error, run.metrics) == (None, [{"m": 9}])


def test_a_function_is_sent_with_the_cached_functions_that_it_calls(project):
    train = defined_in_a_cell(
        "import random, tuner\n"
        "@tuner.cached\n"
        "def load(): return random.random()\n"
        "def train(trial): return {'cached': load(), 'own': random.random()}"
    )
    project.submit(entrypoint=train)
    [one], [other] = (project.run(seed=seed).metrics for seed in (1, 2))
    assert (one["cached"] == other["cached"], one["own"] == other["own"]) == (True, False)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the pickle holds Python 3.11's bytecode")
def test_a_function_that_an_earlier_release_uploaded_gives_the_same_reports(project):
    with ZipFile(HOMES / "function-0005.zip") as upload:
        upload.extractall(project.folder)
    run = project.submit(entrypoint="sweep_function.py:train").run()
    assert (run.error, run.metrics) == (None, json.loads((project.folder / "reports.json").read_text()))


def test_an_object_that_cannot_be_pickled_is_named_and_so_is_another_python():
    train = defined_in_a_cell("def helper(): return lock\ndef train(trial): return helper()")
    train.__globals__["lock"] = threading.Lock()
    with pytest.raises(tuner.SpecError, match="refers to `lock`, which cannot be pickled"):
        Submission.prepare({"entrypoint": train, "method": "grid"}, None, None)
    with pytest.raises(
        tuner.TrainingError, match=r"pickled under Python 3\.9, and the service has Python 3\.1"
    ):
        pickled_function.load("", "", "3.9")

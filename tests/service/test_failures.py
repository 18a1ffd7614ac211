"""Whatever users' code does, it costs that trial and nothing else."""

import pytest

from support import events


def test_each_kind_of_failure_is_on_record_and_spares_the_other_trials(service):
    expected = {
        "raises": "RuntimeError: <b>boom</b>",
        "exits": "exited with code 3",
        "sys_exit": "SystemExit: giving up",
        "segfaults": "crashed with SIGSEGV",
        "is_killed": "killed by SIGKILL, perhaps for lack of memory (10 times",
        "misnames": "never reported the sweep's metric, 'score'. It reported 'other'",
    }
    parameters = {"kind": {"values": [*expected, "works"]}}
    sweep = service.submit("faults.py:by_name", parameters=parameters, metric={"name": "score"}).wait(120)
    trials = {trial.params["kind"]: trial for trial in sweep.trials()}

    assert (sweep.state, sweep.error, sweep.best().id) == ("completed", None, trials["works"].id)
    for kind, message in expected.items():
        assert trials[kind].state == "failed"
        assert message in trials[kind].error
        assert message in events(trials[kind], "failed")[0]["reason"]
    first_frame = trials["raises"].error.splitlines()[1]
    assert "faults.py" in first_frame
    assert "in by_name" in first_frame
    assert "RuntimeError" in trials["raises"].logs()
    assert "in by_name" in trials["segfaults"].logs()


@pytest.mark.parametrize(
    ("source", "entrypoint", "message"),
    [
        ("from no_such_package import train", "train.py:train", "No module named 'no_such_package'"),
        ("def train(:", "train.py:train", "SyntaxError"),
        (
            "from os import *\ndef fit(trial): pass",
            "train.py:train",
            "train.py has no function 'train'. It defines: fit",
        ),
        ("def train(): pass", "train.py:train", "takes 0 positional arguments"),
        ("", "no_such_module.deeper:train", "No module named 'no_such_module'"),
    ],
)
def test_an_entrypoint_that_cannot_be_called_fails_the_sweep_and_not_the_service(
    service, tmp_path, source, entrypoint, message
):
    (tmp_path / "train.py").write_text(source)
    sweep = service.client.submit({"entrypoint": entrypoint, "method": "grid"}, code=tmp_path).wait(120)
    assert sweep.state == "failed"
    assert message in sweep.error
    assert message in sweep.trials()[0].error
    assert service.http.get("/healthz").status_code == 200


def test_a_sweep_whose_entrypoint_cannot_be_imported_stops_at_the_first_trial(service, tmp_path):
    (tmp_path / "train.py").write_text("import absent\ndef train(trial): pass")
    spec = {
        "entrypoint": "train.py:train",
        "method": "random",
        "run_cap": 20,
        "max_concurrent": 1,
        "retries": 2,
    }
    sweep = service.client.submit(spec, tmp_path).wait(60)
    assert (sweep.state, sweep.reason) == ("failed", "its entrypoint cannot be imported")
    assert "No module named 'absent'" in sweep.error
    assert [[event["type"] for event in trial.events()] for trial in sweep.trials()] == [
        ["started", "failed"]
    ]

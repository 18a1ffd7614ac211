"""Tests the SDK and the command against the real API, with database rows that the tests write themselves."""

import csv
import json
import math
import os
import pty
import subprocess
import sys

import httpx
import pytest
import torch
from jupyter_client.manager import run_kernel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import tuner
from support import command
from tuner.artifacts import layout
from tuner.db.reading import queries
from tuner.db.writing import results
from tuner.runtime.protocol import Reported
from tuner.states import State

GRID = {"entrypoint": "a:b", "method": "grid"}
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def client(api):
    with tuner.Client(api.url, "secret") as client:
        yield client


def run(api, *arguments, **settings):
    return command(api.storage, *arguments, TUNER_URL=api.url, TUNER_TOKEN="secret", **settings)


def end(api, sweep_id):
    with api.database.writing() as session:
        queries.sweep(session, sweep_id).state = State.COMPLETED


def test_a_sweep_or_trial_is_found_by_id_prefix_name_or_number(api, client):
    one, twin, other = (api.submit(name=name) for name in ("twin", "twin", "a/b 100%"))
    trial = api.add_trial(other, 3)
    wanted = {one[:9]: one, "a/b 100%": other, "a/b 100%/3": trial, f"{other[:9]}/3": trial, trial[:9]: trial}
    assert {text: client.find(text).id for text in wanted} == wanted
    with pytest.raises(tuner.InputError, match=f"more than one.*{twin}.*{one}"):
        client.find("twin")
    for text in ("twi", "%", "_", "", "\0", "a/b 100%/4"):
        with pytest.raises(tuner.NotFoundError):
            client.find(text)
    with pytest.raises(tuner.NotFoundError, match="no sweep"):
        client.find(trial, "sweep")


@on_sqlite
def test_methods_raise_the_errors_that_their_docstrings_name(api, client, tmp_path):
    sweep, deleted = client.submit(GRID, idempotency_key="used"), client.submit(GRID)
    trial = client.trial(api.add_trial(sweep.id))
    deleted_trial = client.trial(api.add_trial(deleted.id))
    end(api, deleted.id)
    deleted.delete()
    named = tuner.Client(api.url, client.create_token("named")["token"])
    calls = {
        tuner.SpecError: [lambda: client.validate({}), lambda: client.submit(GRID | {"code": "0" * 64})],
        tuner.InputError: [
            lambda: tuner.Client("http://host:port"),
            lambda: tuner.Client(api.url, "caf\u00e9"),
            lambda: client.validate(tmp_path / "missing.yaml"),
            lambda: client.submit(GRID | {"seed": 1}, idempotency_key="used"),
            lambda: client.sweeps(state="unknown"),
            lambda: client.create_token("a b"),
            lambda: sweep.trials(-1),
            lambda: sweep.trials(state="unknown"),
            lambda: sweep.extend(time="1m"),
            lambda: trial.resize(0),
            sweep.extend,
        ],
        tuner.NotFoundError: [
            *(deleted.refresh, deleted.events, deleted.trials, deleted.best, deleted.rows, deleted.delete),
            *(deleted_trial.reports, deleted_trial.logs, trial.checkpoint),
            lambda: trial.download(tmp_path, "missing.txt"),
            lambda: client.revoke_token("missing"),
        ],
        tuner.ConflictError: [sweep.delete, trial.replay, lambda: client.create_token("named")],
        tuner.ForbiddenError: [named.tokens, lambda: named.revoke_token("named")],
        tuner.WaitTimeoutError: [lambda: sweep.wait(0), lambda: list(trial.follow_logs(0))],
    }
    for error, failing in calls.items():
        for call in failing:
            with pytest.raises(error):
                call()


@on_sqlite
def test_the_shell_completes_commands_and_plain_names(api):
    for name in ("fashion", "fa $(reboot)"):
        api.submit(name=name)

    def complete(line):
        return run(
            api, _TUNER_COMPLETE="complete_bash", COMP_WORDS=line, COMP_CWORD=str(line.count(" "))
        ).stdout.split()

    assert (complete("tuner exp"), complete("tuner status fas")) == (["export"], ["fashion"])
    assert not any("$" in word for word in complete("tuner status fa"))


@on_sqlite
def test_a_lost_response_never_submits_or_extends_twice(api, client, monkeypatch):
    send, sent = httpx.Client.send, []

    def lossy(self, request, **options):
        response = send(self, request, **options)
        sent.append((request.method, request.url.path))
        if sent.count(sent[-1]) == 1:
            response.close()
            raise httpx.ReadError("the answer was lost")
        return response

    monkeypatch.setattr(httpx.Client, "send", lossy)
    sweep = client.submit(GRID | {"method": "random", "run_cap": 1})
    with pytest.raises(tuner.UnreachableError):
        sweep.extend(5)
    assert [each.data["planned_trials"] for each in client.sweeps()] == [6]
    assert sent.count(("POST", "/api/v1/sweeps")) == 2
    assert len({client.submit(GRID, idempotency_key="caf\u00e9").id for _ in range(2)}) == 1


@on_sqlite
def test_tensorboard_reads_an_export_with_its_scalars_and_hyperparameters(api, tmp_path):
    sweep_id = api.submit(name="x")
    for number, steps in enumerate([(5, 10), (0, 0)]):
        trial_id = api.add_trial(sweep_id, number, {"net": {"sizes": [1, 2]}, "lr": 0.5, "flip": True})
        reports = [Reported(0, steps[0], {"val/é loss": 0.25}), Reported(1, steps[1], {"val/é loss": -1e300})]
        with api.database.writing() as session:
            results.add_reports(session, queries.trial(session, trial_id), reports, None)

    for _ in range(2):  # the second replaces the first
        assert run(api, "export", "x", tmp_path / "runs", "--format", "tensorboard").returncode == 0

    for folder, steps in zip(sorted((tmp_path / "runs").iterdir()), [(5, 10), (0, 1)], strict=True):
        reader = EventAccumulator(str(folder)).Reload()
        scalars = [(event.step, event.value) for event in reader.Scalars("val/é loss")]
        assert scalars == list(zip(steps, [0.25, -math.inf], strict=True))
        session = reader.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        params = metadata.parse_session_start_info_plugin_data(session).hparams
        values = {name: value.ListFields()[0][1] for name, value in params.items()}
        assert values == {"net.sizes": "[1, 2]", "lr": 0.5, "flip": True}
    assert "name a folder" in run(api, "export", "x", "--format", "tensorboard").stderr


@on_sqlite
def test_an_export_holds_no_formula_and_a_data_frame_holds_the_values(api, client, tmp_path):
    sweep_id = api.submit(name="x")
    texts = ["=1+1", "+1", "-x", "@a", " \t=b", "a;=b", "a\n=b", "\u00e9,-1"]
    for number, text in enumerate(texts):
        params = {"=p": text, "net": {"sizes": [1, 2]}}
        api.add_trial(sweep_id, number, params, metrics={"loss": "-Infinity" if number else -0.5})

    assert run(api, "export", "x", tmp_path / "out.csv").returncode == 0

    rows = list(csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8-sig", newline="")))
    assert [row["params.=p"] for row in rows] == [
        "'=1+1",
        "'+1",
        "'-x",
        "'@a",
        "' \t'=b",
        "a;'=b",
        "a\n'=b",
        "\u00e9,-1",
    ]
    assert [(row["metrics.loss"], row["params.net.sizes"]) for row in rows[:2]] == [
        ("-0.5", "[1, 2]"),
        ("'-Infinity", "[1, 2]"),
    ]
    exact = json.loads(run(api, "export", "x", "--json").stdout)
    assert ([row["params.=p"] for row in exact], exact[1]["metrics.loss"]) == (texts, "-Infinity")
    frame = client.sweep(sweep_id).to_dataframe()
    assert (list(frame["params.=p"]), list(frame["metrics.loss"][:2])) == (texts, [-0.5, -math.inf])
    assert list(client.sweep(sweep_id).to_dataframe(reports=True)) == ["number", "id", "step"]
    assert run(api, "export", "x", tmp_path / "out.xlsx").returncode == 2


@on_sqlite
def test_weights_are_loaded_into_the_model_that_they_fit(api, client):
    trial = client.trial(api.add_trial(api.submit(), checkpoint="final.pt"))
    saved = {
        "critic": torch.nn.Sequential(torch.nn.Linear(2, 1)),
        "a": torch.nn.Linear(2, 2),
        "b": torch.nn.Linear(2, 2),
    }
    (folder := api.storage / layout.trial_folder(trial.id)).mkdir(parents=True)
    torch.save({"state": {name: model.state_dict() for name, model in saved.items()}}, folder / "final.pt")
    assert trial.load(torch.nn.Sequential(torch.nn.Linear(2, 1)))[0].weight.equal(saved["critic"][0].weight)
    assert trial.load(torch.nn.Linear(2, 2), "b").weight.equal(saved["b"].weight)
    with pytest.raises(tuner.InputError, match="tracked: critic, a, b"):
        trial.load(torch.nn.Linear(2, 2))
    with pytest.raises(tuner.InputError, match="build it from the trial's params"):
        trial.load(torch.nn.Linear(3, 3), "a")


@on_sqlite
def test_wait_shows_a_bar_in_a_terminal_and_a_notebook_and_nothing_in_a_pipe(api):
    sweep_id = api.submit(name="<b>[red]\x1b[2J")
    end(api, sweep_id)
    code = f"import tuner; tuner.Client({api.url!r}, 'secret').sweep({sweep_id!r}).wait();"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""

    screen, terminal = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", code], stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True
    )
    shown = os.read(screen, 2**16).decode()
    for descriptor in (screen, terminal):
        os.close(descriptor)
    assert ("<b>[red]?[2J" in shown, "completed, 0 of 1 trials" in shown) == (True, True)

    outputs = []
    with run_kernel() as notebook:
        notebook.execute_interactive(code, output_hook=outputs.append, timeout=60)
    (bar,) = [each["content"]["data"]["text/html"] for each in outputs if each["msg_type"] == "display_data"]
    assert bar.startswith("<b>&lt;b&gt;[red]")
    assert '<progress value="0" max="1">' in bar

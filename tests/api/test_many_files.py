"""Lists of trials and of sweeps, where trials have very many files."""

import json

import pytest
from typer.testing import CliRunner

import tuner
from tuner.cli.app import app
from tuner.states import State

FEW = {f"checkpoints/epoch-{number}.pt": 2**30 for number in range(200)}
MANY = {f"images/{number}.png": 1 for number in range(20_000)}


@pytest.fixture
def sweep_id(api):
    sweep_id = api.submit(metric={"name": "loss"})
    for number, files in enumerate([{}, FEW, MANY]):
        api.add_trial(sweep_id, number, state=State.COMPLETED, value=-number, score=number, files=files)
    return sweep_id


def test_a_list_leaves_out_only_very_many_files_and_only_when_asked(api, sweep_id):
    for query, many in [("", MANY), ("?few_files=true", None)]:
        trials = api.http.get(f"/api/v1/sweeps/{sweep_id}/trials{query}").json()["items"]
        assert [trial["files"] for trial in trials] == [{}, FEW, many]
        assert api.http.get(f"/api/v1/sweeps{query}").json()["items"][0]["best"] == trials[2]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_the_sdk_fetches_very_many_files_when_they_are_used_and_json_has_them_all(api, sweep_id):
    with tuner.Client(api.url, "secret") as client:
        (sweep,) = client.sweeps()
        trials = sweep.trials()
        assert sweep.data["best"]["files"] is trials[2].data["files"] is None
        assert [trial.files for trial in trials] == [{}, FEW, MANY]
        assert "and 19,992 more" in sweep.trials()[2]._repr_html_()
    connected = {"TUNER_URL": api.url, "TUNER_TOKEN": "secret"}
    printed = json.loads(CliRunner().invoke(app, ["status", "--json"], env=connected).stdout)
    assert [trial["files"] for trial in [*printed["trials"], printed["best"]]] == [{}, FEW, MANY, MANY]

"""What users see of GPUs, of `exact` and of warnings, over REST, in the SDK, the command and the pages."""

import csv
import json

import pytest

import tuner
from support import command
from tuner.db.tables import EngineRow
from tuner.db.writing import writes
from tuner.states import State

MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def client(api):
    with api.database.writing() as session:
        session.get(EngineRow, 1).nodes = [[8, 2]]
    with tuner.Client(api.url, "secret") as client:
        yield client


def run(api, *arguments):
    return command(api.storage, *arguments, TUNER_URL=api.url, TUNER_TOKEN="secret")


def test_a_sweep_keeps_its_gpus_as_typed_and_is_refused_if_its_fractions_cannot_be_packed(api, client):
    specs = [client.sweep(api.submit(workers={"gpus": gpus})).spec for gpus in (0, 1, 2.0, 0.333)]
    assert json.dumps([spec["workers"]["gpus"] for spec in specs]) == "[0, 1, 2, 0.333]"
    with pytest.raises(tuner.SpecError, match=r"3 GPUs for 3 x 0\.6, each on one GPU, and the service has 2"):
        client.submit({"entrypoint": "a:b", "method": "grid", "workers": {"gpus": 0.6, "min": 3}})


def test_the_cluster_shows_who_holds_how_much_of_its_gpus(api, client):
    for workers, slots in [({"gpus": 0.1, "cpus": 2}, 6), ({"gpus": 1}, 1), ({}, 1)]:
        api.add_trial(api.submit(workers=workers), slots=slots, workers=1)
    cluster = client.cluster()
    held = [cluster["gpus"], cluster["gpus_in_use"], *(each["gpus"] for each in cluster["holders"])]
    assert json.dumps(held) == "[2, 1.3, 0.3, 1, 0]"
    page = api.http.get("/cluster").text
    assert ('1.3 <span class="quiet">of 2</span>' in page, ">0.3</td>" in page) == (True, True)
    assert "tuner_gpus_in_use 1.3" in api.http.get("/metrics").text
    lines = run(api, "cluster").stdout.splitlines()
    assert lines[2].startswith("Memory: ")
    assert (lines[:2], lines[5].split()[-2:]) == (
        ["Slots: 8 of 8 in use", "GPUs: 1.3 of 2 in use"],
        ["6", "0.3"],
    )


def test_only_a_trial_that_is_not_exact_is_marked_and_warnings_stand_beside_the_best(api, client):
    sweep_id = api.submit(method="random", run_cap=3, metric={"name": "m"})
    ids = [
        api.add_trial(sweep_id, n, exact=exact, metrics={"m": n}, score=-n, state=State.COMPLETED)
        for n, exact in enumerate([False, None, True])
    ]
    with api.database.writing() as session:
        writes.add_warning(session, sweep_id, MARKUP)
    sweep = client.sweep(sweep_id)
    assert (sweep.warnings, [trial.exact for trial in sweep.trials()]) == ([MARKUP], [False, None, True])

    compare = "/compare?" + "&".join(f"trial={each}" for each in ids)
    paths = ["/", f"/sweeps/{sweep_id}", compare, *(f"/trials/{each}" for each in ids)]
    pages = [api.http.get(path).text for path in paths]
    assert [page.count(">not exact<") for page in pages] == [1, 2, 1, 1, 0, 0]
    assert "&lt;img src=x" in pages[1].partition('id="best"')[2].partition("</section>")[0]

    status = run(api, "status", sweep_id)
    assert (status.stdout.count("(not exact)"), status.stderr) == (2, f"warning: {MARKUP}\n")
    rows = list(csv.reader(run(api, "export", sweep_id).stdout.splitlines()))
    assert [row[-1] for row in rows] == ["exact", "False", "", "True"]

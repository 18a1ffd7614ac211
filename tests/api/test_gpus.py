"""What users see of GPUs, of `exact` and of warnings, over REST, in the SDK, the command and the pages."""

import csv
import json
import re

import pytest

import tuner
from support import command
from tuner.db.reading import queries
from tuner.db.tables import EngineRow
from tuner.db.writing import gpu_advice, writes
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


def gpus_for(client, tmp_path, files, **keys):
    for name, text in files.items():
        (tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "code" / name).write_text(text)
    keys = keys if keys.keys() & {"entrypoint", "command"} else {"program": "a.py"} | keys
    return client.submit({"method": "grid"} | keys, tmp_path / "code").spec["workers"].get("gpus")


@pytest.mark.parametrize(
    ("files", "keys", "gpus"),
    [
        ({"a.py": "import os, torch.nn as nn"}, {}, 1),
        ({"a.py": "import torch"}, {"workers": {"gpus": 0}}, 0),
        ({"a.py": "import torch"}, {"workers": {"cpus": 2}}, 1),
        ({"a.py": "if True:\n  from tensorflow import keras"}, {}, 1),
        ({"a.py": "import sklearn  # import torch\n'import jax'", "other.py": "import torch"}, {}, 0),
        ({"a.py": "from sklearn import utils", "utils.py": "import torch"}, {}, 0),
        ({"a.py": "from p import m", "src/p/m.py": "from .n import f", "src/p/n.py": "import jax"}, {}, 1),
        ({"a.py": "import p", "p/__init__.py": "from . import m", "p/m.py": "import a, keras"}, {}, 1),
        ({"a.py": "hydra.utils.instantiate(c)", "models.py": "import lightning"}, {}, 1),
        ({"a.py": "def broken(:"}, {}, 0),
        ({"go.sh": "python b.py", "b.py": "import transformers"}, {"command": ["bash", "go.sh"]}, 1),
        ({"p/m.py": "import torch", "p/n.py": ""}, {"entrypoint": "p.m:f"}, 1),
        ({"p/m.py": "import torch", "p/n.py": ""}, {"entrypoint": "p.n:f"}, 0),
        ({"a.py": ""}, {"entrypoint": "tuner_workloads.digits:train"}, 1),
    ],
)
def test_code_that_reaches_a_gpu_framework_gets_a_gpu(client, tmp_path, files, keys, gpus):
    assert gpus_for(client, tmp_path, files, **keys) == gpus


def test_a_function_that_uses_torch_gets_a_gpu(client):
    def with_torch(trial):
        import torch

        return torch.rand(1)

    sweeps = [client.submit({"entrypoint": each, "method": "grid"}) for each in (with_torch, lambda trial: 1)]
    assert [sweep.spec["workers"]["gpus"] for sweep in sweeps] == [1, 0]


def test_a_trial_that_would_not_fit_on_the_gpus_gets_none_and_the_command_says_so(api, client, tmp_path):
    keys = {"entrypoint": "tuner_workloads.digits:train", "method": "grid", "workers": {"min": 3}}
    (tmp_path / "code").mkdir()
    (file := tmp_path / "code/s.json").write_text(json.dumps(keys))
    said = " ".join(run(api, "submit", file).stderr.split())
    assert "Each trial gets 3 to 4 workers, each with 1 CPU and no GPU. To give it one" in said
    assert client.sweeps()[0].warnings == [
        "its trials get no GPU, since a trial would need 3 GPUs, and the service has 2"
    ]


def test_a_repeated_request_gets_the_same_sweep_although_the_gpus_have_changed(api, client):
    def submit():
        keys = {"entrypoint": "tuner_workloads.digits:train", "method": "grid"}
        return api.http.post("/api/v1/sweeps", json=keys, headers={"Idempotency-Key": "k"}).json()

    first = submit()
    with api.database.writing() as session:
        session.get(EngineRow, 1).nodes = [[8, 0]]
    assert (submit(), first["spec"]["workers"]["gpus"]) == (first, 1)


def test_the_advised_fraction_fits_the_largest_trial_so_far(api, client):
    sweep_id, advised = api.submit(method="random", run_cap=9, workers={"gpus": 1}), []
    for number, share in enumerate([0.05, 0.07, 0.06, 0.21, 0.1, 0.41]):
        trial_id = api.add_trial(sweep_id, number)
        with api.database.writing() as session:
            writes.add_event(session, queries.trial(session, trial_id), "completed", "", gpu_share=share)
            gpu_advice.update(session, sweep_id)
        advised.append(re.findall(r"gpus: ([\d.]+)", " ".join(client.sweep(sweep_id).warnings)))
    assert advised == [[], [], ["0.1"], ["0.33"], ["0.33"], []]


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

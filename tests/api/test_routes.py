import json
import math
from datetime import datetime, timedelta

import pytest

import tuner
from tuner import errors
from tuner.db.reading import queries
from tuner.db.tables import EngineRow
from tuner.db.writing import results
from tuner.runtime.protocol import Reported
from tuner.states import State

GRID = {"entrypoint": "a:b", "method": "grid"}


def problem(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    body = response.json()
    assert (body["status"], body["type"], bool(body["title"])) == (status, "about:blank", True)
    return body


def test_health_is_open_and_says_whether_sweeps_can_run(api):
    assert api.anonymous.get("/healthz").status_code == 200
    with api.database.writing() as session:
        session.get(EngineRow, 1).ready = False
    assert "starting" in problem(api.anonymous.get("/healthz"), 503)["detail"]
    with api.database.writing() as session:
        engine = session.get(EngineRow, 1)
        engine.ready, engine.seen_at = True, engine.seen_at - timedelta(hours=2)
    assert "not running" in problem(api.anonymous.get("/healthz"), 503)["detail"]


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"parameters": {"lr": {"min": 2, "max": 1}}}, "parameters.lr.min"),
        ({"shardz": 2}, "shardz"),
        ({"entrypoint": "train.py:train"}, "code"),
        ({"code": "0" * 64}, "code"),
        ({"code": "../../token"}, "code"),
        ({"workers": {"min": 4}}, "workers.min"),
        ({"workers": {"cpus": 4}}, "workers.cpus"),
        ({"workers": {"gpus": 1}}, "workers.gpus"),
        ({"workers": {"memory": "9GiB"}}, "workers.memory"),
        ({"workers": {"memory": "5GiB", "min": 2}}, "workers.memory"),
        ({"name": "\ud800"}, "name"),
        ({"seed": math.nan}, "seed"),
    ],
)
def test_a_bad_sweep_gets_a_422_that_names_the_key_and_nothing_is_stored(api, change, key):
    body = problem(api.http.post("/api/v1/sweeps", content=json.dumps(GRID | change)), 422)
    assert [error["key"] for error in body["errors"]] == [key]
    assert body["detail"].startswith(key)
    assert api.http.get("/api/v1/sweeps").json() == {"items": [], "next": None}


def test_the_entrypoints_file_must_be_in_the_upload(api):
    code = api.http.post("/api/v1/code?filename=other.py", content=b"pass").json()
    response = api.http.post("/api/v1/sweeps", json=GRID | code | {"entrypoint": "train.py:train"})
    assert problem(response, 422)["detail"] == "entrypoint: the uploaded code has no file train.py"


def test_other_errors_are_problem_documents_too(api):
    problem(api.http.post("/api/v1/sweeps", content=b"#" * (2**20 + 1)), 413)
    problem(api.http.post("/api/v1/code", content=b"\0"), 422)
    problem(api.http.get("/api/v1/nothing"), 404)
    problem(api.http.put("/api/v1/sweeps"), 405)
    assert "limit" in problem(api.http.get("/api/v1/sweeps?limit=0"), 422)["detail"]
    assert "cursor" in problem(api.http.get(f"/api/v1/sweeps?cursor={2**70}"), 422)["detail"]
    for path in (
        "sweeps/x",
        "sweeps/x/trials",
        "trials/x",
        "trials/x/reports",
        "trials/x/logs",
        "trials/x/checkpoint",
    ):
        assert "there is no" in problem(api.http.get(f"/api/v1/{path}"), 404)["detail"]
    assert (
        "no checkpoint"
        in problem(api.http.get(f"/api/v1/trials/{api.add_trial(api.submit())}/checkpoint"), 404)["detail"]
    )


def test_a_bad_request_is_explained_in_the_words_that_a_sweep_file_gets(api):
    extend = f"/api/v1/sweeps/{api.submit()}/extend"
    for body, detail in (
        ({"time": "soon"}, "time: must be a time above 0, in seconds or as 90s, 15m or 1h30m, not 'soon'"),
        ({"trials": "2"}, 'trials: must be a whole number, not "2"'),
        ({"trials": -1}, "trials: must be greater than or equal to 0"),
        ({"trails": 1}, "trails: unknown key"),
        (None, "body: is required"),
    ):
        assert problem(api.http.post(extend, json=body), 422)["detail"] == detail


def test_a_sweep_without_a_name_takes_that_of_its_file(api):
    for keys, filename, name in (
        ({}, "configs/small.v2.yaml", "small.v2"),
        ({"name": "own"}, "small.yaml", "own"),
        ({}, "a\0b" + "c" * 300, "ab" + "c" * 198),
        ({}, "", "a:b"),
    ):
        spec = {"entrypoint": "a:b", "method": "grid"} | keys
        assert (
            api.http.post("/api/v1/sweeps", json=spec, params={"filename": filename}).json()["name"] == name
        )
    assert len(api.http.get("/api/v1/sweeps?q=small").json()["items"]) == 1


def test_an_idempotency_key_submits_once(api):
    def post(spec):
        return api.http.post("/api/v1/sweeps", json=spec, headers={"Idempotency-Key": "k"})

    first, second = post(GRID), post(GRID)
    assert (first.status_code, second.status_code, second.json()) == (201, 201, first.json())
    assert api.http.get(first.headers["location"]).json()["state"] == "queued"
    assert "another sweep" in problem(post(GRID | {"seed": 1}), 422)["detail"]
    assert len(api.http.get("/api/v1/sweeps").json()["items"]) == 1


def test_lists_are_paged(api):
    def pages(path, field):
        found, cursor = [], {}
        while True:
            page = api.http.get(path, params={"limit": 2} | cursor).json()
            found.append([item[field] for item in page["items"]])
            if page["next"] is None:
                return found
            cursor = {"cursor": page["next"]}

    ids = [api.submit(name=name) for name in "abcd"]
    for number in range(5):
        api.add_trial(ids[0], number)
    assert pages("/api/v1/sweeps", "name") == [["d", "c"], ["b", "a"]]
    assert pages(f"/api/v1/sweeps/{ids[0]}/trials", "number") == [[0, 1], [2, 3], [4]]


def test_non_finite_metrics_are_strings_in_json_and_floats_in_the_sdk(api):
    trial_id = api.add_trial(api.submit())
    with api.database.writing() as session:
        metrics = {"a": math.nan, "b": math.inf, "c": -math.inf, "d": 3}
        results.add_reports(session, queries.trial(session, trial_id), [Reported(0, 1, metrics)], None)
    (report,) = api.http.get(f"/api/v1/trials/{trial_id}/reports").json()["items"]
    assert repr(report["metrics"]) == repr({"a": "NaN", "b": "Infinity", "c": "-Infinity", "d": 3})
    assert datetime.fromisoformat(report["time"]).utcoffset() == timedelta(0)
    assert repr(tuner.Client(api.url, "secret").trial(trial_id).metrics) == repr(metrics)


@pytest.mark.parametrize(
    "body", [{"workers": 0}, {"workers": 4}, {"workers": 5}, {"workers": "2"}, {"workers": True}, {}]
)
def test_a_size_out_of_bounds_is_refused(api, body):
    trial_id = api.add_trial(api.submit())
    assert "workers" in problem(api.http.post(f"/api/v1/trials/{trial_id}/resize", json=body), 422)["detail"]
    assert api.http.get(f"/api/v1/trials/{trial_id}").json()["pinned_workers"] is None


def test_an_action_that_the_state_does_not_allow_is_a_conflict(api):
    client = tuner.Client(api.url, "secret")
    sweep = client.sweep(api.submit())
    done, waiting = (
        client.trial(api.add_trial(sweep.id, n, state=s))
        for n, s in enumerate([State.COMPLETED, State.QUEUED])
    )
    for action in (done.pause, done.resume, done.cancel, lambda: done.resize(1)):
        with pytest.raises(errors.ConflictError, match="has ended"):
            action()
    sweep.pause().pause()
    with pytest.raises(errors.ConflictError, match="resume the sweep"):
        waiting.resume()
    sweep.cancel().cancel()
    with pytest.raises(errors.ConflictError, match="being cancelled"):
        sweep.resume()


def test_the_sdk_raises_validation_errors_and_an_id_cannot_select_another_route(api):
    client = tuner.Client(api.url, "secret")
    with pytest.raises(errors.SpecError) as caught:
        client.submit(GRID | {"workers": {"min": 4}})
    assert caught.value.mistakes[0].key == "workers.min"
    for odd in ("", "..", "../cluster", "?limit=1"):
        with pytest.raises(errors.NotFoundError):
            client.sweep(odd)


def test_the_stored_token_goes_to_the_local_service_only(api, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/token").write_text("secret\n")
    assert tuner.Client(api.url).sweeps() == []
    assert "authorization" not in tuner.Client("https://tuner.example")._transport._http.headers

"""Authentication, permissions and request size limits."""

import json
import re

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import select

import tuner
from support import command
from tuner import errors
from tuner.db.tables import TokenRow

GRID = {"entrypoint": "a:b", "method": "grid"}


def every_route(api):
    for route in iter_route_contexts(api.app.routes):
        for method in route.methods or ["GET"]:
            yield method, re.sub("{.*?}", "x", route.path)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize(
    "headers", [{}, bearer("wrong"), {"Authorization": b"Bearer \xe9"}, {"Cookie": "tuner_viewer=admin.0"}]
)
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_no_route_is_open_but_health_sign_in_and_static_files(api, headers):
    routes = list(every_route(api))
    assert {
        ("GET", "/metrics"),
        ("GET", "/"),
        ("POST", "/api/v1/tokens"),
        ("GET", "/api/v1/openapi.json"),
    } < set(routes)
    answers = {route: api.anonymous.request(*route, headers=headers) for route in routes}
    assert {path for (_, path), answer in answers.items() if answer.status_code != 401} == {
        "/healthz",
        "/sign-in",
        "/static",
    }
    assert all(a.headers["www-authenticate"] == "Bearer" for a in answers.values() if a.status_code == 401)


def test_a_named_token_is_stored_hashed_owns_its_sweeps_and_is_revoked_with_its_cookie(api, tmp_path):
    def run(*arguments):
        return command(tmp_path, "token", *arguments, TUNER_URL=api.url, TUNER_TOKEN="secret")

    token = run("create", "nightly").stdout.strip()
    client = tuner.Client(api.url, token)
    assert client.submit(GRID).data["submitted_by"] == "nightly"
    with api.database.reading() as session:
        assert token not in repr(vars(session.scalar(select(TokenRow))))
    assert [each["name"] for each in json.loads(run("list", "--json").stdout)] == ["nightly"]
    with pytest.raises(errors.ForbiddenError, match="own token"):
        client.create_token("another")
    cookie = api.anonymous.post("/sign-in", data={"token": token}).headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, token in cookie) == (True, True, False)
    assert api.anonymous.get("/").status_code == 200

    assert run("revoke", "nightly").returncode == 0
    tuner.Client(api.url, "secret").create_token("nightly")
    assert api.anonymous.get("/").status_code == 401
    with pytest.raises(errors.AuthenticationError):
        client.sweeps()


def test_a_read_only_token_can_read_everything_and_change_nothing(api):
    token = tuner.Client(api.url, "secret").create_token("wall", read_only=True)["token"]
    for method, path in every_route(api):
        if path.startswith(("/api/", "/metrics")):
            refused = api.anonymous.request(method, path, headers=bearer(token)).status_code == 403
            assert refused == (method != "GET" or "/tokens" in path), (method, path)


@pytest.mark.parametrize(("name", "status"), [("admin", 409), ("a b", 422), ("", 422), ("a\n", 422)])
def test_an_invalid_or_reserved_token_name_is_rejected(api, name, status):
    assert api.http.post("/api/v1/tokens", json={"name": name}).status_code == status


@pytest.mark.parametrize(
    "headers", [{"Origin": "https://elsewhere.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
)
def test_another_site_cannot_write_even_to_sign_in_or_out(api, headers):
    assert (
        api.anonymous.post("/sign-in", data={"token": "secret"}, headers={"Origin": api.url}).status_code
        == 303
    )
    for path in ("/sign-in", "/sign-out", "/api/v1/sweeps"):
        assert api.anonymous.post(path, json=GRID, headers=headers | bearer("secret")).status_code == 403
    assert api.anonymous.post("/sign-out").status_code == 303
    assert api.anonymous.get("/").status_code == 401


@pytest.mark.parametrize("path", ["/sign-in", "/api/v1/sweeps", "/api/v1/trials/x/resize", "/api/v1/tokens"])
def test_every_body_has_a_limit_whether_or_not_its_length_is_declared(api, path):
    for content in (b" " * (2**20 + 1), iter([b" " * 2**19, b" " * (2**19 + 1)])):
        answer = api.http.post(path, content=content, headers={"Content-Type": "application/json"})
        assert (answer.status_code, "limit of 1,048,576" in answer.json()["detail"]) == (413, True)


@pytest.mark.own_server
def test_prometheus_gets_the_states_and_the_requests(api):
    api.add_trial(api.submit())
    lines = api.http.get("/metrics").text.splitlines()
    assert {'tuner_trials{state="queued"} 1.0', "tuner_slots 3.0", "tuner_engine_up 1.0"} < set(lines)
    assert 'tuner_request_seconds_count{route="submit_sweep",status="201"} 1.0' in lines


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
@pytest.mark.own_server
def test_a_database_outage_gives_503_until_the_database_is_back(api, postgres):
    sweep_id = api.submit(name="nul")
    assert api.http.get("/api/v1/sweeps/a%00b").status_code == 404
    postgres.crash()
    try:
        for answer in (
            api.http.get("/api/v1/sweeps"),
            api.http.post("/api/v1/sweeps", json=GRID),
            httpx.get(f"{api.url}/healthz"),
        ):
            assert (answer.status_code, "database does not answer" in answer.json()["detail"]) == (503, True)
        assert "tuner_database_up 0.0" in api.http.get("/metrics").text
    finally:
        postgres.start()
    assert [sweep["id"] for sweep in api.http.get("/api/v1/sweeps").json()["items"]] == [sweep_id]

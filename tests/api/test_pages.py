import math
import zipfile
from datetime import timedelta

import pytest
from sqlalchemy import event

from tuner.artifacts import layout
from tuner.db.reading import queries
from tuner.db.tables import EventRow, now
from tuner.db.writing import results
from tuner.runtime.protocol import Reported
from tuner.states import State

MARKUP = "<img src=x onerror=alert(1)>"


def order(page, ids):
    return sorted(
        (number for number, each in enumerate(ids) if each in page), key=lambda n: page.rindex(ids[n])
    )


def test_sweeps_are_searched_and_filtered_and_an_empty_list_says_how_to_begin(api):
    assert "tuner submit sweep.yaml" in api.http.get("/").text
    ids = [
        api.submit(name="Fashion 50%"),
        api.submit(name="fashion 500", project="vision"),
        api.submit(name="text", description="Übung (a+b)"),
    ]
    for query, expected in [
        ({}, [2, 1, 0]),
        ({"q": "FASHION"}, [1, 0]),
        ({"q": "übung"}, [2]),
        ({"q": "U\u0308BUNG (A+B)"}, [2]),
        ({"q": ". [ \\"}, []),
        ({"q": "50%"}, [0]),
        ({"q": "vision fash"}, [1]),
        ({"q": ids[2][:8], "state": "queued", "owner": "admin"}, [2]),
        ({"state": "failed"}, []),
        ({"owner": "nobody"}, []),
        ({"q": "\0"}, []),
    ]:
        assert order(api.http.get("/", params=query).text, ids) == expected, query
        assert [s["id"] for s in api.http.get("/api/v1/sweeps", params=query).json()["items"]] == [
            ids[n] for n in expected
        ]


def test_a_search_finds_an_id_only_by_four_or_more_of_its_first_characters(api, monkeypatch):
    ids = ["1abcdef01000", "abcdef010001", "fedcba987654"]
    monkeypatch.setattr("tuner.db.writing.requests.new_id", iter(ids).__next__)
    for name in ("resnet 2", "resnet 3", "resnet 1000"):
        api.submit(name=name)
    for words, expected in (("resnet 1", [2]), ("1000", [2]), ("ABCD", [1]), (ids[0], [0])):
        assert order(api.http.get("/", params={"q": words}).text, ids) == expected, words


@pytest.mark.own_server
def test_pages_read_no_list_of_files_and_rest_reads_them_all_at_once(api):
    sweep_id = api.submit(metric={"name": "loss"})
    for number in range(3):
        api.add_trial(sweep_id, number, state=State.COMPLETED, value=1, score=-1, slots=1, files={"a.pt": 5})
    statements = []
    event.listen(api.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))

    def reads_of_files(address):
        statements.clear()
        assert api.http.get(address).status_code == 200
        return sum("trials.file" in statement for statement in statements)

    for address in ("/", "/cluster", f"/sweeps/{sweep_id}", f"/sweeps/{sweep_id}/charts/curves"):
        assert reads_of_files(address) == 0, address
    assert reads_of_files(f"/api/v1/sweeps/{sweep_id}/trials") == 1
    assert api.http.get(f"/api/v1/sweeps/{sweep_id}").json()["best"]["files"] == {"a.pt": 5}


def test_the_leaderboard_ranks_as_best_does_and_sorts_by_any_column_with_gaps_last(api):
    sweep_id = api.submit(metric={"name": "loss"}, parameters={"a": {"values": [2, 10, "x", [1]]}})
    rows = [
        (State.PRUNED, 0.1, 10),
        (State.COMPLETED, "NaN", [1]),
        (State.COMPLETED, 0.5, 2),
        (State.PAUSED, "-Infinity", "x"),
    ]
    ids = [
        api.add_trial(
            sweep_id,
            n,
            {"a": a},
            state=state,
            metrics={"loss": loss},
            score=None if loss == "NaN" else -float(loss),
        )
        for n, (state, loss, a) in enumerate(rows)
    ]
    for query, expected in [
        ({}, [2, 3, 0, 1]),
        ({"sort": "metric:loss"}, [3, 0, 2, 1]),
        ({"sort": "-metric:loss"}, [2, 0, 3, 1]),
        ({"sort": "param:a"}, [2, 0, 1, 3]),
        ({"sort": "-number", "state": "completed", "page": 9}, [2, 1]),
    ]:
        leaderboard = api.http.get(f"/sweeps/{sweep_id}", params=query).text.partition('id="leaderboard"')[2]
        assert order(leaderboard, ids) == expected, query


def test_every_view_renders_odd_values_and_keeps_users_text_as_text(api):
    sweep_id, ids = api.sweep_with_edge_cases(MARKUP)
    empty = api.submit(metric={"name": "loss"}, parameters={"a": {"values": [1, 2]}})
    both = "&".join(f"trial={each}" for each in ids)
    pages = ["/", "/cluster", f"/sweeps/{sweep_id}", f"/compare?{both}", *(f"/trials/{each}" for each in ids)]
    kinds = ["timeline", "curves", "best", "parallel", "against", "importance"]
    charts = ["/cluster/chart?", f"/trials/{ids[0]}/charts/curve?", f"/compare/chart?{both}&"]
    charts += [f"/sweeps/{sweep_id}/charts/{kind}?" for kind in kinds]
    for address in [
        *pages,
        *(f"{chart}metric={MARKUP}&param={MARKUP}&log={log}" for chart in charts for log in "01"),
    ]:
        answer = api.http.get(address)
        assert (answer.status_code, MARKUP in answer.text) == (200, False), address
        # These are too few trials for the importance chart, whose labels test_importance.py checks.
        assert ("needs 10 ended" if "importance" in address else "&lt;img src=x") in answer.text, address
    assert "No trial has started yet" in api.http.get(f"/sweeps/{empty}").text
    for kind in kinds:
        figure = api.http.get(f"/sweeps/{empty}/charts/{kind}?param=a").json()
        assert (figure["data"], bool(figure["note"])) == ([], True)


@pytest.mark.parametrize(
    ("address", "status"), [("/sweeps/none", 404), ("/compare", 422), ("/?state=x", 422), ("/x", 404)]
)
def test_an_invalid_url_gets_an_html_error_page(api, address, status):
    answer = api.http.get(address, headers={"Accept": "text/html"})
    assert (answer.status_code, "All sweeps" in answer.text) == (status, True)


def test_a_long_curve_is_downsampled_without_losing_its_ends_peaks_or_gaps(api):
    sweep_id = api.submit()
    trial_id = api.add_trial(sweep_id, step=1)
    odd = {777: 50, 1234: -50, 2000: math.nan}
    for steps in (range(1500), range(1500, 3000)):  # the second request extends the cached curve
        with api.database.writing() as session:
            trial = queries.trial(session, trial_id)
            for step in steps:
                results.add_reports(
                    session, trial, [Reported(step, step, {"loss": odd.get(step, math.sin(step))})], None
                )
        (curve,) = api.http.get(f"/sweeps/{sweep_id}/charts/curves").json()["data"]
    points = dict(zip(curve["x"], curve["y"], strict=True))
    assert (curve["x"][0], curve["x"][-1], curve["x"]) == (0, 2999, sorted(points))
    assert 100 < len(points) < 420
    assert [points[step] for step in odd] == [50, -50, None]


def test_log_scaled_parameters_get_log_axes_and_importance_finds_the_one_that_matters(api):
    parameters = {
        "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 1},
        "noise": {"min": 0.0, "max": 1.0},
    }
    sweep_id = api.submit(method="random", run_cap=40, metric={"name": "loss"}, parameters=parameters)
    for n in range(40):
        loss, params = abs(n - 12), {"lr": 10 ** (-n / 8), "noise": n * 17 % 40 / 40}
        api.add_trial(sweep_id, n, params, state=State.COMPLETED, metrics={"loss": loss}, score=-loss)

    def chart(kind):
        return api.http.get(f"/sweeps/{sweep_id}/charts/{kind}").json()

    assert [chart(f"against?param={name}")["layout"]["xaxis"]["type"] for name in parameters] == [
        "log",
        "linear",
    ]
    assert chart("parallel")["data"][-1]["y"][0] == pytest.approx(1 - 12 / 39)  # the best, drawn last
    importance = chart("importance")
    assert (importance["layout"]["yaxis"]["ticktext"][0], importance["data"][0]["x"][0] > 0.7) == ("lr", True)


def test_the_timeline_shows_who_held_each_slot_and_the_share_that_was_used(api):
    ours, other, start = api.submit(), api.submit(), now() - timedelta(seconds=100)

    def at(seconds):
        return start + timedelta(seconds=seconds)

    first = api.add_trial(ours, 0, started_at=at(0), alone_since=at(80), ended_at=at(100))
    second = api.add_trial(ours, 1, started_at=at(0), ended_at=at(20))
    foreign = api.add_trial(other, 0, started_at=at(-50))
    with api.database.writing() as session:
        for seconds, trial_id, kind, workers in [
            (-50, foreign, "started", 1),
            (0, first, "started", 1),
            (0, second, "started", 1),
            (20, second, "pruned", 0),
            (30, first, "resized", 2),
            (40, foreign, "paused", 0),
            (100, first, "completed", 0),
        ]:
            details = {"cluster_slots": 4} if kind == "started" else {}
            sweep_id, reason = other if trial_id == foreign else ours, f"why {kind}"
            session.add(
                EventRow(
                    sweep_id=sweep_id,
                    trial_id=trial_id,
                    type=kind,
                    time=at(seconds),
                    step=0,
                    workers=workers,
                    reason=reason,
                    details=details,
                )
            )
        sweep = queries.sweep(session, ours)
        sweep.started_at, sweep.ended_at = at(0), at(100)

    figure = api.http.get(f"/sweeps/{ours}/charts/timeline").json()

    bars, marks = figure["data"]
    drawn = zip(bars["customdata"], bars["base"], bars["x"], bars["y"], bars["width"], strict=True)
    assert [
        (link[8:], round((base - bars["base"][0]) / 1000), x / 1000, y, round(w))
        for link, base, x, y, w in drawn
    ] == [
        (foreign, 0, 40, 1, 1),
        (first, 0, 30, 2, 1),
        (second, 0, 20, 3, 1),
        (first, 30, 50, 2.5, 2),
        (first, 80, 20, 2, 1),
    ]
    assert figure["note"].startswith("42% of the slot time was used by this sweep, and 10% by others")
    assert "why resized" in marks["hovertext"][0]


def test_a_folder_is_uploaded_file_by_file_as_the_command_would_pack_it(api, tmp_path):
    files = {"train.py": "", "lib/a.py": "", ".gitignore": "*.log", "run.log": "", ".env": "SECRET=1"}
    code = api.http.post("/api/v1/code", files=[("file", pair) for pair in files.items()]).json()["code"]
    assert zipfile.ZipFile(tmp_path / layout.code(code)).namelist() == [".gitignore", "lib/a.py", "train.py"]
    for bad in ("../out.py", "train.py/inner.py"):
        answer = api.http.post("/api/v1/code", files=[("file", ("train.py", "")), ("file", (bad, ""))])
        assert (answer.status_code, repr(bad) in answer.json()["detail"]) == (422, True)


def test_a_browser_signs_in_with_the_token_and_acts_only_with_both_cookie_and_key(api):
    browser, sweep_id = api.anonymous, api.submit(name="private")
    page = f"/sweeps/{sweep_id}"
    for refused in (browser.get("/"), browser.get(page), browser.post("/sign-in", data={"token": "wrong"})):
        assert refused.status_code == 401
        assert 'type="password"' in refused.text
        assert "private" not in refused.text

    signed_in = browser.post("/sign-in", data={"token": "secret", "next": page})

    assert (signed_in.status_code, signed_in.headers["location"]) == (303, page)
    assert "HttpOnly" in signed_in.headers["set-cookie"]
    assert "secret" not in signed_in.headers["set-cookie"]
    assert "private" in browser.get(page).text
    cancel, key = f"/api/v1/sweeps/{sweep_id}/cancel", api.http.post("/sign-in/key").json()["key"]
    assert browser.post("/sign-in/key").status_code == 401
    for headers in (
        {},
        {"X-Page-Key": ""},
        {"X-Page-Key": next(iter(browser.cookies.values())).rpartition(".")[2]},
    ):
        assert browser.post(cancel, headers=headers).status_code == 401
    assert browser.post(cancel, headers={"X-Page-Key": key}).status_code == 200
    browser.cookies.clear()
    assert browser.post(cancel, headers={"X-Page-Key": key}).status_code == 401


@pytest.mark.parametrize(
    "target",
    ["//elsewhere.example", "https://elsewhere.example", "/\\elsewhere.example", "/sweeps/a\r\nX: y"],
)
def test_signing_in_never_leads_to_another_site(api, target):
    assert api.anonymous.post("/sign-in", data={"token": "secret", "next": target}).headers["location"] == "/"

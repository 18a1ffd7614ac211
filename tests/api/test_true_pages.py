"""What the pages say is true, and what they offer works."""

import re
from datetime import timedelta

import pytest
from sqlalchemy import update

from tuner.db.reading import queries
from tuner.db.tables import EngineRow, EventRow, now
from tuner.db.writing import writes
from tuner.states import State
from tuner_api.charts.figure import labels

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def text_of(api, address):
    page = api.http.get(address, headers={"Accept": "text/html"}).text
    return " ".join(re.sub("<[^>]*>", " ", page).split())


def start(api, trial_id, seconds_ago=0):
    with api.database.writing() as session:
        trial = queries.trial(session, trial_id)
        writes.start_trial(session, trial, 1, "slots were free")
        sweep = queries.sweep(session, trial.sweep_id)
        sweep.state, sweep.started_at, trial.slots = State.RUNNING, now() - timedelta(hours=1), 1
        session.flush()
        own = update(EventRow).where(EventRow.trial_id == trial_id)
        session.execute(own.values(time=now() - timedelta(seconds=seconds_ago)))


def test_each_choice_has_its_own_place_and_label_and_what_is_left_out_is_said(api):
    rates, names = [0, 1e-5, 1e-4, 0.1], [f"models/efficientnet_b{n}" for n in range(4)]
    sweep_id = api.submit(
        metric={"name": "loss"}, parameters={"wd": {"values": rates}, "net": {"values": names}}
    )
    for number, loss in enumerate([1.0, 0.0, "NaN", 3.0]):
        params = {"wd": rates[number], "net": names[number]}
        api.add_trial(sweep_id, number, params, state=State.COMPLETED, metrics={"loss": loss}, ended_at=now())

    def chart(kind):
        return api.http.get(f"/sweeps/{sweep_id}/charts/{kind}&log=1").json()

    against = chart("against?param=wd")
    assert sorted(against["data"][0]["x"]) == [0, 1, 3]
    assert against["layout"]["xaxis"]["ticktext"] == ["0", "1e-05", "0.0001", "0.1"]
    assert [label[-2:] for label in chart("against?param=net")["layout"]["xaxis"]["ticktext"]] == [
        name[-2:] for name in names
    ]
    for kind in ("against?param=wd", "best?"):
        assert "1 trial with NaN or infinity; 1 trial at 0 or below" in chart(kind)["note"]
    assert "scale is linear" in chart("parallel?")["note"]


@pytest.mark.parametrize("count", [3, 9])
def test_close_values_get_ticks_that_differ(api, count):
    sweep_id = api.submit(metric={"name": "loss"})
    for number in range(count):
        api.add_trial(sweep_id, number, state=State.COMPLETED, metrics={"loss": 4115 + number / 8})
    ticks = api.http.get(f"/sweeps/{sweep_id}/charts/parallel").json()["layout"]["annotations"]
    heights = [float(tick["text"]) - 4115 for tick in ticks]
    assert heights == pytest.approx([tick["y"] * (count - 1) / 8 for tick in ticks], abs=0.06)
    assert len(set(heights)) == min(count, 5)


def test_different_names_never_get_one_label(database):
    names = ["x" * 30 + a + "y" * 30 + b for a in "12" for b in "12"] + ["x" * 30, "short"]
    assert len(set(labels(names, 16))) == len(names)


def test_close_values_can_be_told_apart_and_seen_in_full(api):
    sweep_id = api.submit(metric={"name": "loss"})
    ids = [
        api.add_trial(sweep_id, n, metrics={"loss": v}, bytes_sent=999_700)
        for n, v in enumerate([12345.678, 12349.9])
    ]
    assert all(text in text_of(api, f"/sweeps/{sweep_id}") for text in ("12346", "12350"))
    assert all(text in text_of(api, f"/trials/{ids[0]}") for text in ("12345.678", "1 MB"))
    assert "12345.678 12349.9" in text_of(api, f"/compare?trial={ids[0]}&trial={ids[1]}")


def test_a_sweep_that_waits_says_so_and_namesakes_differ_in_name_and_colour(api):
    ids = [api.submit(name="cnn") for _ in range(11)]
    for sweep_id in (ids[0], ids[10]):
        start(api, api.add_trial(sweep_id), 5)
    legend = api.http.get("/cluster/chart").json()["data"][2:]
    assert len({each["name"] for each in legend}) == len({each["marker"]["color"] for each in legend}) == 2
    assert f"cnn (admin, {ids[0][:6]})" in text_of(api, "/cluster")
    assert "waiting" not in text_of(api, "/")

    with api.database.writing() as session:
        session.delete(session.get(EngineRow, 1))

    assert "running waiting" in text_of(api, "/")
    assert (
        api.http.get(f"/api/v1/sweeps/{ids[0]}").json()["reason"]
        == "it waits because the engine is not running"
    )


def test_a_trials_time_and_the_time_left_leave_out_a_pause(api):
    sweep_id = api.submit(parameters={"a": {"values": [1, 2]}})
    api.add_trial(sweep_id, 0, state=State.COMPLETED, seconds=36_059)  # the requests take time too
    trial_id = api.add_trial(sweep_id, 1, seconds=3600, started_at=now() - timedelta(days=1))
    start(api, trial_id, 3600)
    assert "in 2 h 0 min" in text_of(api, f"/trials/{trial_id}")
    assert all(text in text_of(api, f"/sweeps/{sweep_id}") for text in ("2 h 0 min", "h 0 min left"))
    assert "about 8 h" in text_of(api, "/")


def test_a_restarted_trials_time_counts_from_its_restart(api):
    trial_id = api.add_trial(api.submit())
    start(api, trial_id, 36_000)
    with api.database.writing() as session:
        writes.add_event(session, queries.trial(session, trial_id), "restarted", "", seconds_before=3600)
    assert "in 1 h 0 min" in text_of(api, f"/trials/{trial_id}")


@pytest.mark.parametrize(("window", "words"), [(20, "its last 20 reports"), (None, "all its reports")])
def test_a_mean_is_shown_in_place_of_the_last_report_and_is_labelled(api, window, words):
    sweep_id = api.submit(metric={"name": "loss", "summary": "mean"} | ({"window": window} if window else {}))
    done = {"state": State.COMPLETED, "metrics": {"loss": 7}, "reports": 30}
    best, spoilt = api.add_trial(sweep_id, value=2.5, score=-2.5, **done), api.add_trial(sweep_id, 1, **done)
    assert f"Best loss 2.5 trial 0 the mean of {words}" in text_of(api, f"/sweeps/{sweep_id}")
    for trial_id, value in ((best, "2.5"), (spoilt, "NaN")):
        page = text_of(api, f"/trials/{trial_id}")
        assert f"loss {value} the mean of {words}" in page
        assert "loss last 7" in page


def test_the_page_says_what_trials_share_who_checkpoints_and_where_files_were_left(api):
    plain, sweep_id = api.submit(), api.submit(share=["data", "<b>"], resumable=True, workdir="trial")
    trial_id = api.add_trial(sweep_id)
    with api.database.writing() as session:
        writes.add_event(session, queries.trial(session, trial_id), "files_left", "they are in /scratch/7")
    assert "resumable · trials share data , &lt;b&gt;" in text_of(api, f"/sweeps/{sweep_id}")
    assert "trials share" not in text_of(api, f"/sweeps/{plain}")
    assert "saves its own, among its files shared data , &lt;b&gt;" in text_of(api, f"/trials/{trial_id}")
    assert re.search('class="notice">[^<]*they are in /scratch/7', api.http.get(f"/trials/{trial_id}").text)


def test_a_replay_is_started_once_and_says_what_became_of_it(api):
    trial_id = api.add_trial(api.submit(), state=State.COMPLETED)
    first, second = (api.http.post(f"/api/v1/trials/{trial_id}/replay").json() for _ in range(2))
    assert first["id"] == second["id"]
    with api.database.writing() as session:
        queries.trial(session, first["id"]).state = State.CANCELLED
        queries.sweep(session, first["sweep_id"]).state = State.CANCELLED
    assert "because the rerun was cancelled" in text_of(api, f"/trials/{trial_id}")
    api.http.delete(f"/api/v1/sweeps/{first['sweep_id']}")
    assert "no result · the rerun has been deleted" in text_of(api, f"/trials/{trial_id}")
    assert api.http.post(f"/api/v1/trials/{trial_id}/replay").json()["id"] != first["id"]


def test_only_actions_that_would_do_something_are_offered(api):
    sweep_id = api.submit()
    stepping, plain = api.add_trial(sweep_id, 0, step=5), api.add_trial(sweep_id, 1)
    assert all(text in text_of(api, f"/trials/{stepping}") for text in ("Resize… Pause", "From 1 to 3."))
    assert "Resize…" not in text_of(api, f"/trials/{plain}")
    api.add_trial(sweep_id, 2, state=State.COMPLETED)
    refused = api.http.post(f"/api/v1/trials/{plain}/resize", json={"workers": 2})
    assert (refused.status_code, "no `trial.steps` loop" in refused.text) == (409, True)
    api.http.post(f"/api/v1/sweeps/{sweep_id}/pause")
    assert "Resize… Its whole sweep is paused. Cancel…" in text_of(api, f"/trials/{stepping}")


def test_failures_beyond_the_commonest_are_counted(api):
    sweep_id = api.submit()
    for number in range(8):
        start(api, trial_id := api.add_trial(sweep_id, number))
        with api.database.writing() as session:
            writes.stop_trial(session, queries.trial(session, trial_id), State.FAILED, f"cause {number}")
    assert "3 more failed for other reasons" in text_of(api, f"/sweeps/{sweep_id}")


def test_messages_are_true_and_fit_the_page(api):
    def error(**keys):
        (found,) = api.http.post("/api/v1/sweeps/validate", json={"entrypoint": "a:b"} | keys).json()[
            "errors"
        ]
        return found["message"]

    assert "4 slots, and the service has 3" in error(method="grid", workers={"min": 4})
    assert "--" not in error(method="random")
    assert "This address cannot be shown Its &#39;state&#39; cannot be &#39;done&#39;." in text_of(
        api, "/?state=done"
    )


def test_signing_out_revokes_that_cookie_alone_and_each_port_has_its_own(api):
    def sign_in(**headers):
        answer = api.anonymous.post("/sign-in", data={"token": "secret"}, headers=headers)
        api.anonymous.cookies.clear()
        return {"Cookie": answer.headers["set-cookie"].partition(";")[0]}

    first, second = sign_in(), sign_in()
    assert api.anonymous.get("/sign-in?next=/cluster", headers=first).headers["location"] == "/cluster"
    api.anonymous.post("/sign-out", headers=first)
    assert [api.anonymous.get("/", headers=each).status_code for each in (first, second)] == [401, 200]
    assert sign_in(Host="127.0.0.1:1")["Cookie"].partition("=")[0] != first["Cookie"].partition("=")[0]

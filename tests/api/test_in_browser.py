"""Tests the page in Chromium, with database rows that the tests write themselves."""

import re

import pytest
from playwright.sync_api import expect

import tuner
from tuner.db.reading import queries
from tuner.db.writing import results, writes
from tuner.runtime.protocol import Reported
from tuner.spec.policies import Metric
from tuner.states import State

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

MARKUP = "<a href=x>--a</a><img src=x onerror=alert(1)>"
SIGNED_IN = {"extra_http_headers": {"Authorization": "Bearer secret"}}


def test_users_text_stays_text_in_charts_and_tooltips_and_no_view_is_wider_than_a_phone(api, visit):
    sweep_id, ids = api.sweep_with_edge_cases(MARKUP)
    page = visit(f"{api.url}/sweeps/{sweep_id}", viewport={"width": 360, "height": 5000}, **SIGNED_IN)
    expect(page.locator(".plot .main-svg .cartesianlayer")).to_have_count(6)  # too few trials for importance
    expect(page.locator("#chart-curves .ytitle")).to_have_text(MARKUP[:39] + "…")
    page.locator("#timeline .scatterlayer .point").first.hover(force=True)
    expect(page.locator("#timeline .hoverlayer")).to_contain_text("<a href=x>--a</a>")
    assert page.locator("main img, svg a").count() == 0
    for address in (page.url, "/", "/cluster", "/submit", f"/compare?trial={ids[0]}", f"/trials/{ids[8]}"):
        page.goto(api.url + address.removeprefix(api.url))
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    expect(page.get_by_role("log")).to_have_text(MARKUP)


def test_updates_keep_sort_scroll_focus_ticks_and_zoom_and_an_outage_shows(api, visit):
    sweep_id = api.submit(metric={"name": "loss"}, parameters={"a": {"min": 0, "max": 99}})

    def add(number):
        trial_id = api.add_trial(sweep_id, number, {"a": number}, step=9)
        with api.database.writing() as session:
            for step in range(3):
                metrics, metric = {"loss": number + step}, Metric(name="loss")
                results.add_reports(
                    session, queries.trial(session, trial_id), [Reported(step, step, metrics)], metric
                )
            # With its reports, since the page takes an ended trial never to change.
            queries.trial(session, trial_id).state = State.COMPLETED

    for number in range(21):
        add(number)
    page = visit(f"{api.url}/sweeps/{sweep_id}", allowed=["ERR_INTERNET_DISCONNECTED"], **SIGNED_IN)
    plot, rows = page.locator("#chart-curves .plot"), page.locator("#trial-table tbody tr")
    plot.locator(".nsewdrag").scroll_into_view_if_needed()
    box = plot.bounding_box()
    page.mouse.move(box["x"] + 150, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 160, steps=3)
    page.mouse.up()
    zoom = plot.evaluate("plot => plot.layout.xaxis.range")
    assert 0 < zoom[0] < zoom[1] < 2
    page.get_by_label("Compare trial 0").check()
    page.get_by_role("link", name="loss", exact=True).press("Enter")
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("loss")
    page.keyboard.press("Enter")
    expect(rows.first).to_contain_text("trial 20")
    page.get_by_label("Compare trial 20").press("Space")
    scrolled = page.evaluate("scrollY")

    add(21)

    expect(rows.first).to_contain_text("trial 21")
    expect(page.get_by_label("Compare trial 20")).to_be_focused()
    assert page.evaluate("scrollY") == scrolled > 0
    plot.scroll_into_view_if_needed()
    page.wait_for_function("() => document.querySelector('#chart-curves .plot').data.length === 22")
    assert plot.evaluate("plot => plot.layout.xaxis.range") == zoom
    assert page.url.endswith("?sort=-metric%3Aloss")

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("The service does not answer")
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
    page.get_by_label("Switch between light and dark").click()
    expect(plot.locator(".main-svg").first).to_have_css("background-color", "rgb(26, 30, 38)")
    page.get_by_role("button", name="Compare 2").click()
    expect(page.locator("#sides thead a")).to_have_text(["trial 0", "trial 20"])
    page.go_back()
    expect(page.get_by_label("Compare trial 20")).to_be_checked()
    expect(page.get_by_role("button", name="Compare 2")).to_be_enabled()


def test_destructive_actions_ask_first_and_a_read_only_token_sees_none(api, visit):
    sweep_id = api.submit()
    trial_id, client = api.add_trial(sweep_id), tuner.Client(api.url, "secret")
    token = client.create_token("wall", read_only=True)["token"]
    page = visit(f"{api.url}/sweeps/{sweep_id}?sort=number", token)
    assert page.url.endswith("?sort=number")
    for address in (f"/sweeps/{sweep_id}", f"/trials/{trial_id}", "/submit"):
        page.goto(api.url + address)
        assert page.locator("[data-act], [data-opens], #submit, a[href='/submit']").count() == 0

    page = visit(f"{api.url}/sweeps/{sweep_id}", "secret", allowed=["409"])
    page.get_by_role("button", name="Extend…").click()
    page.get_by_role("button", name="Extend", exact=True).click()
    expect(page.get_by_role("alert")).to_have_text(re.compile("the grid has no points beyond"))
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_role("button", name="Go back").click()
    assert client.sweep(sweep_id).data["request"] == "run"
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_role("button", name="Cancel the sweep").click()
    expect(page.locator("#heading")).to_contain_text("cancelling…")
    assert client.sweep(sweep_id).data["request"] == "cancel"


def test_the_front_is_drawn_and_trials_are_retried_forked_and_rerun_from_the_page(api, visit):
    parameters = {"lr": {"values": [0.5, 0.25]}, MARKUP: {"value": "7"}}
    sweep_id = api.submit(metrics=[{"name": "a"}, {"name": MARKUP}], parameters=parameters, repeats=2)
    values = {"metrics": {"a": 1, MARKUP: 2}, "other_values": {MARKUP: 2}, "value": 1, "score": -1}
    saved = {"state": State.COMPLETED, "step": 3, "checkpoint": "final.pt", "checkpoint_reports": 0}
    done = api.add_trial(sweep_id, 0, {"lr": 0.5, MARKUP: "7"}, **values, **saved)
    failed = api.add_trial(sweep_id, 1, {"lr": 0.5, MARKUP: "7"}, state=State.FAILED)
    (api.storage / "trials" / done).mkdir(parents=True)
    (api.storage / "trials" / done / "final.pt").touch()
    client, page = tuner.Client(api.url, "secret"), visit(f"{api.url}/sweeps/{sweep_id}", "secret")
    page.locator("#pareto").scroll_into_view_if_needed()
    expect(page.locator("#chart-pareto-1 .scatterlayer .point")).to_have_count(1)
    expect(page.locator("#configurations")).to_contain_text("1 of 2")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(f"#trial-{failed}")).to_contain_text("queued")

    page.get_by_role("button", name="Rerun…").click()
    page.get_by_role("button", name="Rerun", exact=True).click()
    expect(page.locator("h1")).to_contain_text("rerun of")

    page.goto(f"{api.url}/trials/{done}")
    page.get_by_role("button", name="Fork…").click()
    page.get_by_label("lr", exact=True).fill("1.0")
    page.get_by_role("textbox", name=MARKUP).fill("8")
    page.get_by_role("button", name="Fork", exact=True).click()
    expect(page.locator("h1")).to_contain_text("fork of trial 0")
    assert repr(client.sweeps()[0].trials()[0].params) == repr({"lr": 1.0, MARKUP: "8"})


def test_updates_keep_open_details_inner_scroll_and_selected_text_when_a_section_appears(api, visit):
    sweep_id, _ = api.sweep_with_edge_cases("a parameter with a rather long name")
    page = visit(f"{api.url}/sweeps/{sweep_id}", viewport={"width": 360, "height": 700}, **SIGNED_IN)
    page.locator("#file summary").click()
    table = page.get_by_role("region", name="Trials")
    table.evaluate("table => table.scrollLeft = 50")
    page.locator("#file pre").select_text()
    selected = page.evaluate("getSelection().toString()")
    assert "entrypoint" in selected

    for reason, notices in (("it waits for slots", 1), (None, 0)):
        with api.database.writing() as session:
            queries.sweep(session, sweep_id).reason = reason
        expect(page.locator("#reason")).to_have_count(notices)

        expect(page.locator("#file pre")).to_be_visible()
        assert table.evaluate("table => table.scrollLeft") == 50
        assert page.evaluate("getSelection().toString()") == selected


def test_updates_keep_the_log_with_its_scroll_position_and_the_text_in_a_dialog(api, visit):
    trial_id = api.add_trial(api.submit(), step=1)
    with api.database.writing() as session:
        writes.add_output(session, queries.trial(session, trial_id), "a line\n" * 200)
    page = visit(f"{api.url}/trials/{trial_id}", **SIGNED_IN)
    log = page.get_by_role("log")
    expect(log).to_contain_text("a line")
    log.evaluate("log => log.scrollTop = 100")
    page.get_by_role("button", name="Resize…").click()
    page.get_by_label("Workers", exact=True).fill("2")

    with api.database.writing() as session:
        trial = queries.trial(session, trial_id)
        results.add_reports(session, trial, [Reported(0, 1, {"loss": 1.0})], None)
        writes.add_output(session, trial, "the end\n")

    expect(page.locator("#curves")).to_contain_text("loss")
    expect(log).to_have_text("a line\n" * 200 + "the end")
    assert log.evaluate("log => log.scrollTop") == 100
    expect(page.get_by_label("Workers", exact=True)).to_have_value("2")


def test_updates_keep_typed_text_and_going_back_restores_the_filters(api, visit):
    api.submit(name="first")
    page = visit(f"{api.url}/?q=s", **SIGNED_IN)
    search, state, rows = page.get_by_label("Search"), page.get_by_label("State"), page.locator("tbody tr")
    search.focus()
    # Without an input event the URL keeps the old text, as it does between two keystrokes.
    search.evaluate("box => { box.value = 'sec'; box.setSelectionRange(1, 2) }")

    api.submit(name="second")

    expect(rows).to_have_count(2)
    expect(search).to_be_focused()
    assert search.evaluate("box => [box.value, box.selectionStart, box.selectionEnd]") == ["sec", 1, 2]
    state.select_option("failed")
    expect(rows).to_have_count(0)
    for move, text, chosen in ((page.go_back, "s", ""), (page.go_forward, "sec", "failed")):
        move()
        expect(search).to_have_value(text)
        expect(state).to_have_value(chosen)


def test_the_submit_form_opens_utf_8_and_utf_16_and_rejects_other_encodings(api, visit):
    page = visit(f"{api.url}/submit", "secret")

    def choose(content):
        file = {"name": "sweep.yaml", "mimeType": "application/yaml", "buffer": content}
        page.get_by_label("Open a file").set_input_files(file)

    for mark, encoding in (
        ("", "utf-8"),
        *(("\ufeff", each) for each in ("utf-8", "utf-16-le", "utf-16-be")),
    ):
        text = f"name: caf\u00e9 {encoding} {len(mark)}\nentrypoint: a:b\nmethod: grid"
        choose((mark + text).encode(encoding))
        expect(page.get_by_label("or write it here")).to_have_value(text)
    expect(page.locator("#validation")).to_have_text("The sweep file is valid, and plans 1 trial.")
    choose("name: caf\u00e9".encode("latin-1"))
    expect(page.get_by_role("alert")).to_contain_text("save it as UTF-8")


def test_going_back_several_entries_shows_the_filter_that_fits_the_rows(api, visit):
    api.submit(name="first")
    page = visit(f"{api.url}/", **SIGNED_IN)
    state, rows = page.get_by_label("State"), page.locator("tbody tr")
    for chosen, count in (("failed", 0), ("queued", 1), ("paused", 0)):
        state.select_option(chosen)
        expect(rows).to_have_count(count)
    page.evaluate("history.go(-2)")
    expect(state).to_have_value("failed")
    page.get_by_role("link", name="Cluster").click()
    page.wait_for_url("**/cluster")
    page.evaluate("history.go(-2)")
    expect(rows).to_have_count(1)
    expect(state).to_have_value("")


def test_too_many_ticks_cannot_be_compared_and_are_kept(api, visit):
    sweep_id = api.submit()
    for number in range(11):
        api.add_trial(sweep_id, number)
    page = visit(f"{api.url}/sweeps/{sweep_id}", **SIGNED_IN)
    for box in page.get_by_label("Compare trial").all():
        box.check()
    expect(page.get_by_role("button", name="Compare at most 10, not 11")).to_be_disabled()
    page.get_by_label("Compare trial 0").uncheck()
    expect(page.get_by_role("button", name="Compare 10")).to_be_enabled()


def test_the_submit_form_rereads_a_file_keeps_its_draft_and_shows_lines_and_progress(api, visit, tmp_path):
    page, file = visit(f"{api.url}/submit", "secret"), tmp_path / "sweep.yaml"
    box = page.get_by_label("or write it here")
    for method in ("grid", "gird"):
        file.write_text(text := f"entrypoint: train.py:train\n\nmethod: {method}\n" + "# more\n" * 200)
        page.get_by_label("Open a file").set_input_files(file)
        expect(box).to_have_value(text)
        expect(page.get_by_label("Open a file")).to_have_value("")  # or a browser would send no second event
    page.reload()
    expect(box).to_have_value(text)
    box.evaluate("box => box.scrollTop = box.scrollHeight")
    page.get_by_role("button", name="line 3").click()
    assert box.evaluate("box => [box.scrollTop, box.value.slice(box.selectionStart, box.selectionEnd)]") == [
        0,
        "method: gird",
    ]

    box.fill("entrypoint: train.py:train\nmethod: grid")
    (tmp_path / "train.py").write_text("def train(trial): pass")
    page.get_by_label("Python files").set_input_files(tmp_path / "train.py")
    held = []
    page.route("**/api/v1/code", lambda route: held.append(route))
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.unroute("**/api/v1/code")
    expect(page.locator("h1")).to_have_text("sweep")  # as the command names it, even after a reload
    page.goto(f"{api.url}/submit")
    expect(box).to_have_value("")


@pytest.mark.parametrize("where", ["in this tab", "in another tab"])
def test_a_draft_is_gone_once_its_author_has_signed_out(api, visit, where):
    token = tuner.Client(api.url, "secret").create_token("other")["token"]
    page = visit(f"{api.url}/submit", "secret", allowed=["401"])
    box = page.get_by_label("or write it here")
    box.fill("entrypoint: a:b\nmethod: grid\nsecrets: {KEY: hunter2-hunter2}")
    expect(page.locator("#validation")).to_contain_text("is valid")
    assert "hunter2" in page.evaluate("JSON.stringify(sessionStorage)")

    tab = page if where == "in this tab" else page.context.new_page()
    tab.goto(f"{api.url}/cluster")
    tab.get_by_role("button", name="Sign out").click()
    tab.get_by_label("Token").fill(token)
    tab.keyboard.press("Enter")
    tab.get_by_role("button", name="Sign out").wait_for()
    tab.goto(f"{api.url}/submit")

    expect(page.locator("body")).not_to_have_attribute("data-user", "admin")
    page.wait_for_load_state()
    assert "hunter2" not in page.evaluate("JSON.stringify(sessionStorage)") + page.content()
    page.goto(f"{api.url}/submit")
    expect(box).to_have_value("")


def test_the_extend_dialog_says_what_will_run_while_the_user_types(api, visit):
    sweep_id = api.submit(method="random", run_cap=12, time_budget="10m")
    for number in range(6):
        api.add_trial(sweep_id, number, state=State.COMPLETED)
    with api.database.writing() as session:
        queries.sweep(session, sweep_id).state = State.CANCELLED
    page = visit(f"{api.url}/sweeps/{sweep_id}", "secret")
    page.get_by_role("button", name="Extend…").click()
    said = page.get_by_role("status")
    expect(said).to_contain_text("start 10 more trials, for 16 in all")
    page.get_by_label("More trials").fill("1")
    expect(said).to_contain_text("1 more trial, for 7 in all. It had planned 12, and 5 of those will not run")
    page.get_by_label("More time").fill("5 minutes")
    expect(said).to_contain_text("time: must be a time above 0")
    page.get_by_label("More time").fill("5m")
    expect(said).to_contain_text("budget grows to 15 min")
    page.get_by_role("button", name="Extend", exact=True).click()
    expect(page.locator("#summary")).to_contain_text("of a budget of 15 min")

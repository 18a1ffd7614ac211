"""The page in Chromium, over rows that the tests write."""

import re

import pytest
from playwright.sync_api import expect

import tuner
from tuner.db import queries, writes
from tuner.spec.policies import Metric
from tuner.states import State

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

ATTACK = "<a href=x>--a</a><img src=x onerror=alert(1)>"
SIGNED_IN = {"extra_http_headers": {"Authorization": "Bearer secret"}}


def test_users_text_stays_text_in_charts_and_tooltips_and_no_view_is_wider_than_a_phone(api, visit):
    sweep_id, ids = api.odd_sweep(ATTACK)
    page = visit(f"{api.url}/sweeps/{sweep_id}", viewport={"width": 360, "height": 5000}, **SIGNED_IN)
    expect(page.locator(".plot .main-svg .cartesianlayer")).to_have_count(7)
    expect(page.locator("#chart-curves .ytitle")).to_have_text(ATTACK[:39] + "…")
    page.locator("#timeline .scatterlayer .point").first.hover(force=True)
    expect(page.locator("#timeline .hoverlayer")).to_contain_text("<a href=x>--a</a>")
    assert page.locator("main img, svg a").count() == 0
    for address in (page.url, "/", "/cluster", "/submit", f"/compare?trial={ids[0]}", f"/trials/{ids[8]}"):
        page.goto(api.url + address.removeprefix(api.url))
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    expect(page.get_by_role("log")).to_have_text(ATTACK)


def test_updates_keep_sort_scroll_focus_ticks_and_zoom_and_an_outage_shows(api, visit):
    sweep_id = api.submit(metric={"name": "loss"}, parameters={"a": {"min": 0, "max": 99}})

    def add(number):
        trial_id = api.add_trial(sweep_id, number, {"a": number}, state=State.COMPLETED, step=9)
        with api.database.writing() as session:
            for step in range(3):
                metrics, metric = {"loss": number + step}, Metric(name="loss")
                writes.add_report(session, queries.trial(session, trial_id), step, step, metrics, metric)

    for number in range(21):
        add(number)
    page = visit(f"{api.url}/sweeps/{sweep_id}", allowed=["ERR_INTERNET_DISCONNECTED"], **SIGNED_IN)
    plot, rows = page.locator("#chart-curves .plot"), page.locator("#board tbody tr")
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

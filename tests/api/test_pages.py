import pytest

from tuner.states import State

ATTACK = "<script>alert(1)</script>"


def test_the_page_lists_sweeps_and_trials_and_keeps_users_text_as_text(api):
    assert "No sweeps yet" in api.http.get("/").text
    sweep_id = api.submit(name=ATTACK, metric={"name": ATTACK})
    api.add_trial(sweep_id, 0, {ATTACK: [ATTACK]}, state=State.COMPLETED, metrics={ATTACK: 0.123456}, score=1)
    failed = api.add_trial(sweep_id, 1, state=State.FAILED, metrics={"loss": "NaN"}, error=ATTACK)

    index, page = api.http.get("/").text, api.http.get(f"/sweeps/{sweep_id}").text

    assert f'href="/sweeps/{sweep_id}"' in index
    assert "0.1235" in index
    assert all(part in page for part in (failed, "NaN", "Best is trial 0", "Why trial 1 failed"))
    for html in (index, page):
        assert "&lt;script&gt;alert(1)" in html
        assert ATTACK not in html
    assert api.http.get("/sweeps/none").status_code == 404


def test_a_browser_signs_in_with_the_token_and_can_then_only_look(api):
    browser, sweep_id = api.stranger, api.submit(name="private")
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
    assert browser.post(f"/api/v1/sweeps/{sweep_id}/cancel").status_code == 401


@pytest.mark.parametrize("target", ["//elsewhere.example", "https://elsewhere.example", "/sweeps/a\r\nX: y"])
def test_signing_in_never_leads_to_another_site(api, target):
    assert api.stranger.post("/sign-in", data={"token": "secret", "next": target}).headers["location"] == "/"

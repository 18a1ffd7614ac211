"""The page in Chromium, on a real service."""

import re

from playwright.sync_api import expect

from support import TRIALS, first_trial

SWEEP = """\
name: from the browser
entrypoint: paced.py:until_told
method: gird
metric: {name: loss}
workers: {max: 2}
parameters:
  go: {value: GO}
  fails: {values: [false, true]}
"""


def test_a_user_signs_in_submits_watches_resizes_and_reads_a_failure(service, visit, tmp_path):
    page = visit(f"{service.url}/submit", service.token)
    text = SWEEP.replace("GO", str(tmp_path / "go"))
    (tmp_path / "sweep.yaml").write_text(text, "utf-16")
    page.get_by_label("Open a file").set_input_files(tmp_path / "sweep.yaml")
    expect(page.locator("#validation")).to_contain_text(
        "line 3 method: 'gird' is not supported: did you mean 'grid'?"
    )
    page.get_by_label("or write it here").fill(text.replace("gird", "grid"))
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("alert")).to_have_text("Choose the code that holds paced.py.")
    page.get_by_label("or a whole folder").set_input_files(TRIALS)
    page.get_by_role("button", name="Submit").click()

    page.wait_for_url(re.compile("/sweeps/"))
    sweep = service.client.sweep(page.url.rpartition("/")[2])
    first_trial(sweep).resize(1)
    page.locator("#failures").get_by_role("link", name="1 trial").click()
    expect(page.locator("#failure")).to_contain_text(
        re.compile(r"paced.py.*ValueError: <b>told to", re.DOTALL)
    )

    page.go_back()
    page.locator("#leaderboard").get_by_role("link", name="trial 0").click()
    expect(page.locator("#workers")).to_have_text("1")
    page.get_by_role("button", name="Resize…").click()
    page.get_by_label("Workers", exact=True).fill("2")
    page.keyboard.press("Enter")
    expect(page.locator("#workers")).to_have_text("2")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#heading .state").first).to_have_text("paused")
    (tmp_path / "go").touch()
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("log")).to_have_text(re.compile("set up.*done", re.DOTALL))
    expect(page.locator("#facts")).to_contain_text(first_trial(sweep).wait(120).digest)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download final.pt").click()
    assert download.value.path().read_bytes() == first_trial(sweep).download(tmp_path).read_bytes()

    page.get_by_role("link", name="from the browser").click()
    expect(page.locator("#timeline figcaption")).to_contain_text(
        re.compile(r"\d+% of the slot time was used")
    )
    page.locator("#timeline .scatterlayer .point").last.hover(force=True)
    expect(page.locator("#timeline .hoverlayer")).to_contain_text("1 -> 2: ")

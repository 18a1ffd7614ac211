"""Charts and comparisons show the values that rank, label them readably, and count what they leave out."""

import math
import random
import re
from datetime import timedelta
from itertools import combinations

import pytest

from tuner.db.reading import queries
from tuner.db.reading.overview import Move
from tuner.db.tables import EventRow, now
from tuner.db.writing import results
from tuner.metrics import Counted
from tuner.runtime.protocol import Reported
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner_api.insight.axes import text_of
from tuner_api.insight.occupancy import occupancy

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

LOSS = {"name": "loss"}


@pytest.fixture
def sweep(api):
    """Returns the ids of a sweep and its completed trials. Each trial is a list of reports."""

    def sweep(*trials, params=None, counted=None, **keys):
        keys = {"method": "random", "run_cap": 99, "parameters": {"x": {"min": 0, "max": 99}}} | keys
        sweep_id, ids = api.submit(**keys), []
        for number, reports in enumerate(trials):
            own, ended = params[number] if params else {"x": number}, now() + timedelta(seconds=number)
            ids.append(api.add_trial(sweep_id, number, own, state=State.COMPLETED, step=9, ended_at=ended))
            with api.database.writing() as session:
                spec = SweepSpec.model_validate(queries.sweep(session, sweep_id).spec)
                sent = [Reported(i, i + 1, each, counted=counted or {}) for i, each in enumerate(reports)]
                trial = queries.trial(session, ids[-1])
                results.add_reports(session, trial, sent, spec.metric, spec.objectives[1:], spec.bounds)
        return sweep_id, ids

    return sweep


def chart(api, sweep_id, kind, **query):
    return api.http.get(f"/sweeps/{sweep_id}/charts/{kind}", params=query).json()


def losses(*values, **more):
    return [{"loss": value} | more for value in values]


def compared(api, ids):
    """The text of each cell, by the row's name."""
    page = api.http.get("/compare", params={"trial": ids}).text
    rows = (re.split(r"</t[dh]>", row)[:-1] for row in re.findall(r"<tr.*?</tr>", page, re.DOTALL))
    texts = ([" ".join(re.sub("<[^>]*>", " ", cell).split()) for cell in row] for row in rows)
    return {name: cells for name, *cells in texts}


def test_with_repeats_the_front_and_the_best_so_far_are_those_of_the_means(api, sweep):
    # The third configuration has the best trial of all, and the first beats it on average.
    points = [(2, 2), (4, 4), (1, 7), (2, 9), (0, 0), (8, 8), (math.nan, 1), (math.nan, 1)]
    trials = [losses(loss, size=size) for loss, size in points]
    sweep_id, _ = sweep(*trials, metrics=[LOSS, {"name": "size"}], repeats=2)

    figure = chart(api, sweep_id, "pareto", metric="size")

    rest, front = (list(zip(trace["y"], trace["x"], strict=True)) for trace in figure["data"])
    assert (front, rest) == ([(3, 3), (1.5, 8)], [(4, 4)])
    assert "the mean of 2 of 2 repeats" in figure["data"][1]["hovertext"][0]
    assert "Left out: 1 configuration with no result" in figure["note"]
    assert chart(api, sweep_id, "best")["data"][2]["y"] == [3, 1.5]


def test_a_comparison_has_the_value_that_ranks_and_labels_the_last(api, sweep):
    trials = losses(1.0, 9.0, size=1), losses(3.0, 2.0, 8.0, size=1), losses(0.5, 7.0, size=5)
    _, ids = sweep(*trials, metric=LOSS | {"summary": "best"}, constraints=[{"name": "size", "max": 2}])
    table = compared(api, ids)
    assert table["loss"] == [
        "1.0 best, at step 1 last 9.0",
        "2.0 best, at step 2 last 8.0",
        "0.5 best, at step 1 last 7.0",
    ]
    assert table["state"] == ["completed", "completed", "completed not feasible"]
    assert table["size"] == ["1", "1", "5"]


@pytest.mark.parametrize(
    ("keys", "counted", "text"),
    [
        ({"summary": "mean", "window": 2}, Counted(3.5), "3.5 mean of the last 2 last 6.0"),
        ({"summary": "mean"}, Counted(3.0), "3.0 mean last 6.0"),
        ({}, Counted(1.0, 2), "1.0 best, at step 2 last 6.0"),  # wandb.define_metric
        ({}, Counted(0.25), "0.25 summary last 6.0"),  # run.summary
        ({}, Counted(6.0), "6.0"),
    ],
)
def test_charts_and_comparisons_have_the_summary_that_the_trial_computed(api, sweep, keys, counted, text):
    sweep_id, ids = sweep(losses(2.0, 1.0, 6.0), metric=LOSS | keys, counted={"loss": counted})
    assert compared(api, ids)["loss"] == [text]
    for kind in ("best", "against"):
        assert chart(api, sweep_id, kind, param="x")["data"][0]["y"] == [counted.value]


def test_every_chart_counts_the_trials_that_lack_its_metric(api, sweep):
    trials = [losses(n, rare=n, size=1) if n < 13 else losses(n) for n in range(30)]
    sweep_id, ids = sweep(*trials, metrics=[LOSS, {"name": "size"}])
    for kind in ("curves", "parallel", "importance", "against"):
        note = chart(api, sweep_id, kind, metric="rare", param="x")["note"]
        assert "Left out: 17 trials with no report of the metric" in note, kind
    assert "Left out: 17 trials" in chart(api, sweep_id, "pareto", metric="size")["note"]
    figure = api.http.get("/compare/chart", params={"trial": ids[11:16], "metric": "rare"}).json()
    assert (len(figure["data"]), figure["note"]) == (2, "Left out: 3 trials with no report of the metric.")


def test_the_gaps_of_a_long_curve_are_counted_before_it_is_reduced(api, sweep):
    sweep_id, _ = sweep(losses(*[math.nan, 0, 1, 2] * 500), metric=LOSS)
    note = chart(api, sweep_id, "curves", log=1)["note"]
    assert "500 points with NaN or infinity; 500 points at 0 or below" in note


def test_a_comparison_counts_the_metrics_that_get_no_chart(api, sweep):
    _, ids = sweep([{f"m{n}": n for n in range(15)}])
    assert "Showing 12 of 15 metrics" in api.http.get("/compare", params={"trial": ids}).text


def test_thirty_trials_of_nine_parameters_get_a_ranking_unless_they_are_noise(api, sweep):
    rng = random.Random(0)
    params = [{name: rng.random() for name in "abcdefghi"} for _ in range(30)]
    trials = [losses(sum((each[name] - 0.5) ** 2 for name in "beh"), noise=rng.random()) for each in params]
    space = {name: {"min": 0.0, "max": 1.0} for name in params[0]}
    sweep_id, _ = sweep(*trials, params=params, parameters=space, metric=LOSS)
    figure = chart(api, sweep_id, "importance")
    shares = dict(zip(figure["layout"]["yaxis"]["ticktext"], figure["data"][0]["x"], strict=True))
    assert sum(shares[name] for name in "beh") > 0.8
    noise = chart(api, sweep_id, "importance", metric="noise")
    assert (noise["data"], "too few trials to tell" in noise["note"]) == ([], True)


def test_rounding_keeps_typed_numbers_and_makes_no_other_number_1(database):
    values = [0.99999, 0.999999, 1 - 1e-9, 1.0, 1 / 3]
    assert list(map(text_of, values)) == ["0.99999", "0.999999", "0.999999999", "1", "0.3333"]


def test_a_long_list_of_numbers_gets_a_numeric_axis(api, sweep):
    rates = [2.0**-n for n in range(40)]
    keys = {"params": [{"lr": rate} for rate in rates[:3]], "parameters": {"lr": {"values": rates}}}
    sweep_id, _ = sweep(*[losses(1)] * 3, metric=LOSS, **keys)
    figure = chart(api, sweep_id, "against", param="lr")
    assert (figure["layout"]["xaxis"]["type"], sorted(figure["data"][0]["x"])) == ("log", rates[2::-1])


@pytest.mark.parametrize("kind", ["started", "resumed", "restarted"])
def test_a_start_that_was_recorded_before_the_end_that_freed_its_slot_adds_no_row(database, kind):
    start = now()
    events = [(0, "a", 1), (0, "b", 1), (5, "c", 1), (5.001, "b", 0), (8, "a", 0), (9, "c", 0)]
    moves = [
        Move(
            *(name, name, 0, None, kind if workers else "completed", start + timedelta(seconds=seconds)),
            *(0, workers, "", {"cluster_slots": 2} if workers else {}),
        )
        for seconds, name, workers in events
    ]
    used = occupancy(moves, dict.fromkeys("abc", 1), start, start + timedelta(seconds=10), 2)
    drawn = [(i.began.trial_id, *i.slots, (i.start - start).total_seconds()) for i in used.intervals]
    assert (used.slots, drawn) == (2, [("a", 0, 0), ("b", 1, 0), ("c", 1, 5.001)])


def test_a_sweep_keeps_its_colour_however_many_follow(api):
    def colours_after_one_more():
        began = now() - timedelta(seconds=5)
        trial_id = api.add_trial(sweep_id := api.submit(), started_at=began)
        with api.database.writing() as session:
            queries.sweep(session, sweep_id).started_at = began
            columns = {"type": "started", "time": began, "step": 0, "workers": 1, "reason": ""}
            session.add(EventRow(sweep_id=sweep_id, trial_id=trial_id, details={}, **columns))
        return api.http.get("/cluster/chart").json()["data"][0]["marker"]["color"]

    *before, last = (colours_after_one_more() for _ in range(13))
    assert before == [last[:count] for count in range(1, 13)]
    assert len(set(last)) == 13


# Each label's text and box, in the order of the page. A slanted label's box is taken along its slant.
_LABELS = """(figure, selector) => [...figure.querySelectorAll(selector)].map((label) => {
  const {x, y, width, height} = label.getBBox(), {a, b, e, f} = label.getScreenCTM();
  const [left, top] = [x + a * e + b * f, y - b * e + a * f];
  const [box, frame] = [label, figure.querySelector(".plot")].map((each) => each.getBoundingClientRect());
  const isCut = box.left < frame.left - 1 || box.right > frame.right + 1 || box.bottom > frame.bottom + 1;
  return {text: label.textContent, isCut, left, right: left + width, top: top + 2, bottom: top + height - 2};
})"""


def readable_labels(page, figure, selector):
    figure = page.locator(figure)
    figure.scroll_into_view_if_needed()
    # The page listens for clicks once Plotly has finished drawing.
    is_drawn = "figure => figure.querySelector('.plot')?._ev?.listenerCount('plotly_click')"
    page.wait_for_function(is_drawn, arg=figure.element_handle())
    found = figure.evaluate(_LABELS, selector)
    for a, b in combinations(found, 2):
        sides = (("left", "right"), ("top", "bottom"))
        assert any(a[high] <= b[low] or b[high] <= a[low] for low, high in sides), (a["text"], b["text"])
    assert [label["text"] for label in found if label["isCut"]] == []
    return [label["text"] for label in found]


@pytest.mark.parametrize("width", [360, 1400])
def test_every_listed_value_has_a_label_that_nothing_cuts_or_covers(api, sweep, visit, width):
    listed = {
        "model": ["sentence-t/all-mpnet", "bert-base-uncased"],
        "arch": [f"efficientnet_b{n}" for n in range(4)],
        "batch_size": [16, 32, 64, 128, 256, 512],
        "beta": [0.9, 0.99, 0.999, 0.99999, 0.999999],
        "augment": [f"policy_{n}" for n in range(20)],
    }
    params = [{name: values[n % len(values)] for name, values in listed.items()} for n in range(20)]
    space = {name: {"values": values} for name, values in listed.items()}
    space["width"] = {"distribution": "log_uniform_values", "min": 16, "max": 400}
    params = [each | {"width": 20.0 * (n + 1)} for n, each in enumerate(params)]
    sweep_id, _ = sweep(*[losses(1)] * 20, params=params, parameters=space, metric=LOSS)

    page = visit(f"{api.url}/sweeps/{sweep_id}", "secret", viewport={"width": width, "height": 900})

    in_parallel = readable_labels(page, "#chart-parallel", ".annotation-text, .xtick text")
    for place, (name, values) in enumerate(listed.items(), 1):
        assert readable_labels(page, f"#chart-against-{place}", ".xtick text") == list(map(str, values))
        assert {name, *map(str, values)} <= set(in_parallel)
    assert {"50", "100", "200"} <= set(readable_labels(page, "#chart-against-6", ".xtick text"))


def test_trials_of_several_sweeps_are_told_apart_and_a_phone_breaks_no_number(api, sweep, visit):
    ids = [sweep(losses(1 / n), params=[{"x": 1 / n}], name=f"run {n}")[1][0] for n in (3, 7, 9)]
    names = [f"trial 0 of run {n}" for n in (3, 7, 9)]
    assert compared(api, ids)[""] == names

    address = f"{api.url}/compare?trial=" + "&trial=".join(ids)
    page = visit(address, "secret", viewport={"width": 360, "height": 700})

    assert readable_labels(page, "figure", ".legendtext") == names
    count_lines = """(cells) => cells.map((cell) => {
      const range = new Range();
      range.selectNodeContents(cell);
      return range.getClientRects().length;
    })"""
    assert page.get_by_role("cell", name="0.").evaluate_all(count_lines) == [1] * 6

"""A real service whose trials may take 500 MiB together."""

import re

import pytest

import tuner
from support import Service, events, first_trial, wait_for, wait_state
from tuner.sizes import MIB

pytestmark = pytest.mark.isolated


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("home"), 2, TUNER_MEMORY="500MiB") as service:
        yield service


def hungry(service, sizes, until, **keys):
    return service.submit(
        "hungry.py:train", {"until": str(until)}, parameters={"size": {"values": sizes}}, **keys
    )


def test_with_room_for_one_trial_they_run_one_at_a_time_and_small_ones_run_beside_them(service, tmp_path):
    sweep = hungry(service, [300, 301, 302], tmp_path / "end")
    (stop,) = wait_for(lambda: events(first_trial(sweep, 1), "interrupted"))
    assert "lack of memory" in stop["reason"]
    assert "fewer will run at once" in stop["reason"]
    wait_for(lambda: "further trials wait for memory" in (sweep.refresh().reason or ""))
    wait_for(lambda: first_trial(sweep).peak_memory > 290 * MIB)
    assert hungry(service, [1, 2], tmp_path).wait(120).state == "completed"
    (tmp_path / "end").touch()
    sweep.wait(120)
    trials = sweep.trials()
    assert [(trial.state, trial.metrics) for trial in trials] == [("completed", {"adjustment": 1000})] * 3
    assert [len(events(trial, "interrupted")) for trial in trials] == [0, 1, 0]
    assert service.query("SELECT sum(losses) FROM trials WHERE sweep_id = ?", sweep.id) == [(0,)]
    assert trials[0].peak_memory < 400 * MIB


def test_a_trial_that_cannot_fit_fails_with_the_figures(service, tmp_path):
    with pytest.raises(tuner.SpecError, match="need 600 MiB of memory, and the service has 500 MiB"):
        hungry(service, [600], tmp_path / "never", workers={"memory": "600MiB"})
    trial = wait_state(first_trial(hungry(service, [600], tmp_path / "never")), "failed")
    figures = (
        r"reached [\d,]+ MiB with no other trial .* other programs take .* TUNER_MEMORY gives trials 500 MiB"
    )
    assert re.search(figures, trial.error)
    assert len(events(trial, "interrupted")) == 1


def test_a_paused_trial_gives_its_memory_to_one_that_needs_it_and_starts_again(service, tmp_path):
    paused = first_trial(hungry(service, [300], tmp_path / "end"))
    wait_for(lambda: (paused.refresh().peak_memory or 0) > 290 * MIB)
    second = hungry(service, [300], tmp_path / "end of the second", workers={"memory": "350MiB"})
    wait_for(lambda: "it waits for memory: a worker needs about 350 MiB" in (second.refresh().reason or ""))
    paused.pause()
    (dropped,) = wait_for(lambda: events(paused, "interrupted"))
    assert "other trials need the memory" in dropped["reason"]
    for name in ("end", "end of the second"):
        (tmp_path / name).touch()
    assert (second.wait(120).state, paused.refresh().state) == ("completed", "paused")
    paused.resume()
    wait_state(paused, "completed")

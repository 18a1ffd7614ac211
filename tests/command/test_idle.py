"""The embedded cluster stops while nothing needs it."""

import pytest

import mixed
from support import Gate, Service, events, first_trial, local_outcome, outcome, wait_for, wait_state

pytestmark = pytest.mark.isolated


def test_an_idle_service_keeps_only_its_api_and_goes_on_with_a_paused_trial(tmp_path):
    with Service(tmp_path / "home", 2, "--gpus", "1", TUNER_IDLE_SECONDS="0") as service:
        before, gate = service.client.cluster(), Gate(tmp_path / "gates")
        workers = {"max": 1, "gpus": 0}
        sweep = service.submit("mixed.py:train", {"gate": str(tmp_path / "gates")}, workers=workers)
        trial = first_trial(sweep)
        gate.step()
        sweep.pause()
        gate.step_until(lambda: trial.refresh().state == "paused")
        scratch = service.scratch
        wait_for(lambda: service.processes() == service.processes("tuner_api"))
        seen_at = service.query("SELECT seen_at FROM engine")
        wait_for(lambda: service.query("SELECT seen_at FROM engine") != seen_at)
        assert (service.client.cluster(), service.http.get("/healthz").status_code) == (before, 200)
        assert not scratch.exists()
        gate.open()
        sweep.resume()
        wait_state(sweep, "completed")
        assert (outcome(trial), events(trial, "interrupted")) == (local_outcome(mixed.train, trial), [])
        wait_for(lambda: service.processes() == service.processes("tuner_api"))
    assert service.query("SELECT * FROM engine") == []
    assert "died" not in (service.home / "service.log").read_text()

"""Sweeps that arrive while the service's first workers are still importing torch."""

from contextlib import suppress

import pytest

from support import Service, wait_for

pytestmark = pytest.mark.isolated

# The process that imports torch for the GPU's worker never finishes.
HOLD = """
import os, signal, sys
if "tuner.training.process.fork_main" in sys.orig_argv and os.environ["CUDA_VISIBLE_DEVICES"]:
    signal.pause()
"""


class WarmingService(Service):
    def _healthy_url(self):
        with suppress(FileNotFoundError):
            return (self.home / "url").read_text().strip()


def test_a_sweep_replaces_workers_of_another_kind_that_are_not_yet_warm(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HOLD)
    (tmp_path / "met").mkdir()
    with WarmingService(tmp_path / "home", 2, "--gpus", "1", PYTHONPATH=str(tmp_path)) as service:
        both_at_once = {"alone": 0, "together": 2, "folder": str(tmp_path / "met")}
        sweep = service.submit(
            "plain.py:meet", both_at_once, parameters={"copy": {"values": [0, 1]}}, workers={"gpus": 0}
        )
        early = service.submit("on_gpu.py:train").pause()
        assert wait_for(lambda: early.refresh().spec["workers"].get("gpus")) == 1
        early.cancel()
        assert [trial.state for trial in sweep.wait(200).trials()] == ["completed"] * 2
        wait_for(lambda: service.client.cluster()["ready"])
        assert "Traceback" not in (service.home / "service.log").read_text()

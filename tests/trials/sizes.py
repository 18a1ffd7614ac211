"""An allocation function for TUNER_ALLOCATION_FUNCTION: each trial gets as many workers as a file says."""

import os
from pathlib import Path

from ray.tune import PlacementGroupFactory


def from_a_file(tune_controller, trial, result, scheduler):
    return PlacementGroupFactory([{"CPU": 1} for _ in range(int(Path(os.environ["SIZE_FILE"]).read_text()))])

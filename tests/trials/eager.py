"""trials/mixed.py, with a checkpoint after every step in place of every ten seconds."""

import math

from mixed import train
from tuner.training.state import checkpoints

__all__ = ["train"]

checkpoints._LEAST_SECONDS_BETWEEN = 0
checkpoints._LARGEST_SHARE_OF_TIME = math.inf

"""Splits calls in this process, with no followers."""

from contextlib import contextmanager

import torch

from tuner.training.splitting.followers import Followers
from tuner.training.splitting.splitter import Splitter


@contextmanager
def splitting(shards=4, states_shards=False):
    splitter = Splitter(shards, states_shards, Followers(), lambda module: None)
    with splitter.installed():
        yield splitter


def whole_and_split(run, **options):
    """`run` builds and trains something, and returns tensors. Also returns the splitter's tally."""
    torch.manual_seed(0)
    whole = run()
    torch.manual_seed(0)
    with splitting(**options) as splitter:
        return whole, run(), splitter.tally

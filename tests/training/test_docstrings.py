"""The examples in the training API's docstrings run, and print what they show."""

import doctest

import pytest

from tuner.reporting import reports
from tuner.runtime.cache import cached
from tuner.training import loader, local, trial
from tuner.training.loop import step
from tuner.training.state import values
from tuner_workloads import digits


@pytest.mark.parametrize(
    "module",
    [cached, digits, loader, local, reports, step, trial, values],
    ids=lambda module: module.__name__,
)
def test_the_examples_in_docstrings_are_correct(module):
    failed, attempted = doctest.testmod(module, verbose=False)
    assert attempted > 0
    assert failed == 0

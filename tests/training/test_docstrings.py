"""The examples in the training API's docstrings run, and print what they show."""

import doctest

import pytest

from tuner.runtime import caching, reports
from tuner.training import loader, local, step, trial, values
from tuner_workloads import digits


@pytest.mark.parametrize(
    "module",
    [caching, digits, loader, local, reports, step, trial, values],
    ids=lambda module: module.__name__,
)
def test_the_examples_in_docstrings_are_correct(module):
    failed, attempted = doctest.testmod(module, verbose=False)
    assert attempted > 0
    assert failed == 0

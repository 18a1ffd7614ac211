"""Shared code for the tests that compare a run on real worker processes with `run_local`."""

from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change

RESIZES_AND_RESTARTS = {
    1: Change(3),
    2: Change(4),
    3: Change(2, restart=True),
    5: Change(1),
    7: Change(4, restart=True),
    8: Change(3),
}


def assert_same(result, local):
    assert result.ended.outcome is Outcome.COMPLETED, result.ended.error
    assert [report.step for report in result.reports] == local.report_steps
    assert [report.metrics for report in result.reports] == local.reports
    assert result.ended.digest == local.digest
    assert len(local.digest) == 64
    assert (result.warnings, result.failed_joins, result.inexact) == ([], [], None)

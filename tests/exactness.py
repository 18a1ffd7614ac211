"""What the tests of exactness on real worker processes share."""

from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change

RESTLESS = {
    1: Change(3),
    2: Change(4),
    3: Change(2, restart=True),
    5: Change(1),
    7: Change(4, restart=True),
    8: Change(3),
}


def assert_same(performance, local):
    assert performance.ended.outcome is Outcome.COMPLETED, performance.ended.error
    assert [report.step for report in performance.reports] == local.report_steps
    assert [report.metrics for report in performance.reports] == local.reports
    assert performance.ended.digest == local.digest
    assert len(local.digest) == 64

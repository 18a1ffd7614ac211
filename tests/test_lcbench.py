"""The LCBench benchmark reads its journals rightly. Its curves are not part of the project."""

import json

from lcbench.runs import Run


def test_a_run_counts_until_its_first_report_at_the_target_and_within_its_budget(tmp_path):
    reports = [(12, 0.5), (15, 0.8), (17, 0.9), (31, 0.99)]
    entries = [
        {"what": "report", "time": time, "accuracy": accuracy, "seconds": 1} for time, accuracy in reports
    ]
    (tmp_path / "journal").write_text(
        "".join(json.dumps(e) + "\n" for e in [{"what": "ready", "time": 10}, *entries])
    )
    found = [
        Run(1, 0, 1, 20, target, "", str(tmp_path / "journal"), False).result() for target in (0.8, 0.95)
    ]
    assert [(each["seconds"], each["reached"], each["best"]) for each in found] == [
        (5, True, 0.9),
        (20, False, 0.9),
    ]

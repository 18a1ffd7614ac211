"""Exit hooks and memory use in a trial's forked process."""


def test_the_exit_hooks_of_the_users_code_run(perform):
    assert sorted(perform("housekeeping.py:with_exit_hooks", {}).output.splitlines()) == [
        "at exit",
        "finalized",
    ]


def test_memory_that_a_step_frees_is_kept_for_the_next(perform):
    faults = [report.metrics["faults"] for report in perform("housekeeping.py:page_faults", {}).reports]
    assert faults[-1] < 2000  # of 20,480 pages

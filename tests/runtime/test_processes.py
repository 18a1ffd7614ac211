import subprocess
import sys

import pytest

# The kernel lists such a process only for a moment, so here one stays in the list after it was reaped.
WITH_A_REAPED_CHILD = """
import os, pathlib, signal
from tuner.forking import requests
from tuner.runtime import processes

processes.adopt_orphans()
os.waitpid(reaped := os.fork() or os._exit(0), 0)
listed = processes.children_of
processes.children_of = lambda parents: [reaped, *listed(parents)]
child = requests.fork("waits", signal.pause)
print(processes.children() == [child])
{call}
print(pathlib.Path(f"/proc/{{child}}").exists())
"""


@pytest.mark.parametrize(
    "call",
    ["processes.kill_orphans(own=())", "processes.kill_descendants()", "requests.kill_all_but_runners()"],
)
def test_an_orphan_that_the_kernel_has_reaped_is_passed_over_and_the_others_are_killed(call):
    program = [sys.executable, "-c", WITH_A_REAPED_CHILD.format(call=call)]
    assert subprocess.check_output(program, text=True).split() == ["True", "False"]

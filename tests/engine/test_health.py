import psutil
import pytest

from support import wait_for
from tuner.engine.workers.health import StoppedProcesses


@pytest.mark.parametrize("continued", [False, True])
def test_a_process_counts_as_stopped_only_if_it_has_not_run_between_the_checks(continued):
    watcher, process = StoppedProcesses(), psutil.Popen(["sleep", "600"])
    try:
        wait_for(lambda: process.status() == psutil.STATUS_SLEEPING)
        for _ in range(4):
            assert watcher.found is None
            process.suspend()
            wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
            watcher.check(process.pid, runs_a_trial=True)
            if continued:  # as by a tool that limits a program's use of the processor
                process.resume()
                wait_for(lambda: process.status() == psutil.STATUS_SLEEPING)
        assert (watcher.found is None) == continued
        assert continued or process.wait() == -9
    finally:
        if process.poll() is None:
            process.kill()
            process.wait()

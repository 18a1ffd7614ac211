"""What is read from a SLURM job's variables, and which job may use a home. cluster/ has the real SLURM."""

import pytest

from tuner import home_holder, home_lock, slurm
from tuner.client.local_service import slots_for
from tuner.errors import InputError, ServiceError
from tuner.settings import Settings
from tuner.sizes import GIB


@pytest.fixture
def enter(monkeypatch):
    def enter(job, host="n1", **variables):
        monkeypatch.setattr("socket.gethostname", lambda: host)
        for name, value in ({"JOB_ID": job, "CPUS_ON_NODE": 1, "RESTART_COUNT": 0} | variables).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return enter


def test_a_job_has_its_own_cpus_and_memory_and_salloc_has_none(enter, monkeypatch, tmp_path):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)))
    enter(7, CPUS_ON_NODE=1, MEM_PER_CPU=8192, JOB_CPUS_PER_NODE="1(x2),16")
    assert (slots_for(Settings(tmp_path), None), slurm.slots_of_nodes(1)) == (1, (1, 1, 16))
    assert [slurm.memory_for_trials(each) for each in (None, GIB, 9 * GIB)] == [6.5 * GIB, GIB, 6.5 * GIB]
    with pytest.raises(InputError, match="remove --slots"):
        slots_for(Settings(tmp_path), 4)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE")
    assert slurm.Job.current() is None


def test_copies_that_srun_has_started_are_refused(enter, tmp_path):
    enter(7, STEP_NUM_TASKS=4)
    with pytest.raises(InputError, match="without `srun`"):
        slots_for(Settings(tmp_path), None)


def test_a_running_job_keeps_its_home_also_where_locks_do_not_reach_other_nodes(enter, monkeypatch, tmp_path):
    running = {"7"}
    monkeypatch.setattr(slurm, "is_running", running.__contains__)
    enter(7)
    with home_holder.held(tmp_path):
        home_holder.check_may_join(tmp_path)
        enter(8)
        with pytest.raises(ServiceError, match="job 7 on n1 is using"):
            home_holder.check_may_join(tmp_path)
        enter(8, "n2")
        with (
            pytest.raises(ServiceError, match="job 7 on n1"),
            home_lock.for_service(tmp_path, engine=True, api=True),
        ):
            pass
        running.clear()
        with home_lock.for_service(tmp_path, engine=True, api=True):
            home_holder.check_may_join(tmp_path)


def test_a_requeued_job_takes_over_from_its_own_killed_run(enter, monkeypatch, tmp_path):
    monkeypatch.setattr(slurm, "is_running", lambda _: True)
    enter(9)
    with home_holder.held(tmp_path):
        enter(9, "n2", RESTART_COUNT=1)
        with home_holder.held(tmp_path):
            home_holder.check_may_join(tmp_path)
    assert list(tmp_path.iterdir()) == []

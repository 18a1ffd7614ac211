"""How a trial's forked process imports the user's code, uses memory and ends."""

import gzip
from unittest.mock import Mock

import pytest

from tuner.forking import exiting
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Outcome

IMPATIENT = "import tuner.forking.exiting as exiting; exiting.QUIET_SECONDS = 0.1"


@pytest.fixture
def run_function(local_cluster, tmp_path):
    def run_function(text, preload=True):
        (tmp_path / "train.py").write_text(text)
        job = Job(0, 0, {}, 1, folder=tmp_path / "trial")
        return local_cluster.run(
            Launch(job, "train.py:train", "train.py", None, tmp_path, preload=preload), {}
        )

    return run_function


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("sys.exit(0)", Outcome.COMPLETED),
        ("sys.exit()", Outcome.COMPLETED),
        ("sys.exit(3)", Outcome.FAILED),
        ("sys.exit('no data')", Outcome.FAILED),
        ("import joblib; joblib.Parallel(2)(joblib.delayed(abs)(n) for n in range(4))", Outcome.COMPLETED),
        ("trial.pool = multiprocessing.Pool(2)", Outcome.COMPLETED),
        ("trial.manager = multiprocessing.Manager()", Outcome.COMPLETED),
        (f"{IMPATIENT}; multiprocessing.Process(target=signal.pause).start()", Outcome.COMPLETED),
        (f"{IMPATIENT}; threading.Thread(target=threading.Event().wait).start()", Outcome.COMPLETED),
    ],
)
def test_a_function_is_finished_when_it_ends_whatever_it_leaves_running(run_function, ending, outcome):
    run = run_function(f"import multiprocessing, signal, sys, threading\ndef train(trial):\n    {ending}")
    assert (run.ended.outcome, "TimeoutError" in run.output) == (outcome, False), run.output
    assert ("left running is stopped" in run.output) == (IMPATIENT in ending)


def test_what_a_function_is_still_saving_when_it_returns_is_written_whole(run_function, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    run = run_function(f"""
import concurrent.futures, gzip, multiprocessing, pathlib, threading, time
folder = pathlib.Path({str(folder)!r})
log, packed = open(folder / "log", "w"), gzip.open(folder / "packed.gz", "wt")
pool = concurrent.futures.ThreadPoolExecutor(1)
def save(name):
    time.sleep(0.2)
    (folder / name).write_text("whole")
def train(trial):
    log.write("whole"), packed.write("whole")
    multiprocessing.get_context("fork").Process(target=save, args=["process"]).start()
    threading.Thread(target=save, args=["thread"]).start()
    pool.submit(save, "first"), pool.submit(save, "second")
""")
    assert (run.ended.outcome, run.output) == (Outcome.COMPLETED, "")
    assert gzip.decompress((folder / "packed.gz").read_bytes()) == b"whole"
    names = ["log", "process", "thread", "first", "second"]
    assert [(folder / name).read_text() for name in names] == ["whole"] * 5


@pytest.mark.parametrize(("written", "joins"), [([0, 2**20] * 3 + [0, 0], 4), ([0, 100], 1)])
def test_the_wait_for_a_thread_lasts_while_the_trial_writes(monkeypatch, written, joins):
    monkeypatch.setattr(exiting, "_bytes_written", iter(written).__next__)
    thread = Mock()
    thread.name = "saving"
    exiting._wait_for([thread])
    assert thread.join.call_count == joins * exiting._PARTS


@pytest.mark.parametrize("preload", [True, False])
def test_the_users_modules_come_before_loaded_ones_as_under_python(run_function, tmp_path, preload):
    (tmp_path / "statistics.py").write_text("score = 1")
    (tmp_path / "queue").mkdir()
    (tmp_path / "queue/__init__.py").write_text("score = 2")
    (tmp_path / "os.py").write_text("raise SystemExit('python has its own')")
    text = "import os, queue, statistics\ndef train(trial): trial.report(a=statistics.score, b=queue.score)"
    run = run_function(text, preload)
    assert [report.metrics for report in run.reports] == [{"a": 1, "b": 2}], run.ended.error


@pytest.mark.parametrize(
    ("text", "fails_every_trial"),
    [
        ("import absent", True),
        ("def train(:", True),
        ("def trian(trial): pass", True),
        ("raise ConnectionError('the download failed')", False),
        ("def train(trial): import absent", False),
    ],
)
def test_an_error_that_every_trial_would_have_is_marked(run_function, text, fails_every_trial):
    ended = run_function(text).ended
    assert (ended.outcome, ended.fails_every_trial) == (Outcome.FAILED, fails_every_trial)


def test_the_exit_hooks_of_the_users_code_run(perform):
    assert sorted(perform("housekeeping.py:with_exit_hooks", {}).output.splitlines()) == [
        "at exit",
        "finalized",
    ]


def test_memory_that_a_step_frees_is_kept_for_the_next(perform):
    faults = [report.metrics["faults"] for report in perform("housekeeping.py:page_faults", {}).reports]
    assert faults[-1] < 2000  # of 20,480 pages

"""The imports that a sweep's trials have in common are made ahead, and no trial can tell."""

import gzip
import itertools
import os
import textwrap
from dataclasses import replace

import psutil
import pytest

from exactness import RESIZES_AND_RESTARTS
from support import having, wait_for
from tuner.engine.workers.health import StoppedProcesses
from tuner.runtime.launch import Job, Launch
from tuner.runtime.macros import DEFAULT_COMMAND
from tuner.runtime.protocol import (
    Conditions,
    Exited,
    NotSuspended,
    Outcome,
    Output,
    Reported,
    Resume,
    Resumed,
    Suspend,
    Suspended,
)
from tuner.training.verify.local_cluster import LocalCluster, fork_servers

pytestmark = pytest.mark.slow

NUMBERS = itertools.count()
COUNTING = "import os\nwith open(__file__ + '.imports', 'a') as file: file.write('x')\n"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Stands for site-packages."""
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def servers(site):
    paths = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    with fork_servers([os.environ | {"PYTHONPATH": paths}] * 4) as servers:
        yield servers


class Project:
    def __init__(self, site, servers, code):
        self._site, self._servers, self.code = site, servers, code
        code.mkdir()

    def library(self, source=""):
        """Install a module, and return its name."""
        name = f"library{next(NUMBERS)}"
        (self._site / f"{name}.py").write_text(COUNTING + textwrap.dedent(source))
        return name

    def imports_of(self, name):
        return len((self._site / f"{name}.py.imports").read_text())

    def write(self, head, body="trial.report(x=1)"):
        body = textwrap.indent(textwrap.dedent(body), "    ")
        (self.code / "train.py").write_text(f"{textwrap.dedent(head)}\ndef train(trial):\n{body}")

    def launch(self, **fields):
        job = Job(0, 0, {}, 4, folder=self.code / f"trial{next(NUMBERS)}")
        return replace(Launch(job, "train.py:train", "train.py", None, self.code), **fields)

    def run(self, changes=None, seed=None, **fields):
        launch = self.launch(**fields)
        job = launch.job if seed is None else replace(launch.job, seed=seed)
        return LocalCluster(self._servers).run(replace(launch, job=job), changes or {})


@pytest.fixture
def project(site, servers, tmp_path):
    return Project(site, servers, tmp_path / "code")


def templates(server):
    return having(psutil.Process(server.pid).children(), lambda child: child.name() == "tuner-sweep")


def test_libraries_are_imported_ahead_and_own_modules_in_every_trial(project):
    at_top, of_own, inner, late = (project.library("seen = []; print('hello')") for _ in range(4))
    (project.code / "own.py").write_text(f"import {of_own}")
    project.write(
        f"import {at_top}, uuid\nRUN = uuid.uuid4().int % 2**50\nimport own",
        f"from {inner} import seen\nseen.append(1); trial.report(seen=len(seen), run=RUN)\nimport {late}",
    )
    runs = [project.run() for _ in range(4)]
    assert [project.imports_of(name) for name in (at_top, of_own, inner, late)] == [1, 2, 2, 4]
    assert [len({run.reports[0].metrics[name] for run in runs}) for name in ("seen", "run")] == [1, 4]
    assert {run.output for run in runs} == {project.run(preload=False).output}
    assert project.imports_of(at_top) == 2


@pytest.mark.parametrize("kind", ["function", "script", "elastic script"])
@pytest.mark.parametrize(
    ("between", "is_preloaded"),
    [
        ("random.seed(0); numpy.random.seed(0); logging.basicConfig(); numpy.linspace(0, 1)", True),
        ("try: import nowhere\nexcept ImportError: name = sys.argv[0]", True),
        ("os.environ['LEVEL'] = '3'", False),
        ("sys.path.append('..')", False),
        ("os.chdir('/')", False),
        ("early.configure(3)", False),
        ("numpy.linalg.norm = abs", False),
        ("sys.modules['flash_attn'] = type(sys)('flash_attn')", False),
        ("import torch; torch.set_default_dtype(torch.float64)", False),
        ("trial.params if trial else argparse.ArgumentParser().parse_known_args()", False),
        ("os.environ.get('TUNER_PARAMS')", False),
    ],
)
def test_an_import_is_not_preloaded_if_it_may_depend_on_what_the_code_did_before(
    project, kind, between, is_preloaded
):
    early = project.library("_level = 0\ndef configure(level): global _level; _level = level")
    head, late = (
        f"import argparse, logging, numpy, os, random, sys, tuner, {early} as early",
        project.library(),
    )
    project.write(head, f"{between}\nimport {late}\ntuner.report(x=1)")
    script = {"entrypoint": "train.py", "command": DEFAULT_COMMAND, "is_elastic": kind == "elastic script"}
    if kind != "function":
        with (project.code / "train.py").open("a") as file:
            file.write("\ntrain(None)")
    runs = [project.run(**script if kind != "function" else {}) for _ in range(3)]
    assert [run.reports[0].metrics for run in runs] == [{"x": 1}] * 3
    assert [project.imports_of(early), project.imports_of(late)] == [1, 2 if is_preloaded else 3]


def test_a_library_that_only_some_parameters_import_is_in_no_other_trial(project):
    library = project.library()
    project.write(
        "import sys", f"if trial.seed == 0: import {library}\ntrial.report(x={library!r} in sys.modules)"
    )
    assert [project.run(seed=seed).reports[0].metrics["x"] for seed in (0, 1, 0, 1)] == [1, 0, 1, 0]


def test_a_trial_that_is_suspended_has_already_given_its_imports(project, servers):
    library = project.library()
    project.write("import signal", f"import {library}\ntrial.report(x=1)\nif not trial.seed: signal.pause()")
    next_event(process := servers[0].fork(project.launch()), Reported)
    process.send(Suspend())
    next_event(process, Suspended)
    assert [project.run(seed=1).ended.outcome for _ in range(2)] == [Outcome.COMPLETED] * 2
    assert project.imports_of(library) == 2
    process.stop()


def test_a_librarys_own_generator_gets_a_new_seed_in_each_trial_unless_it_was_given_one(project):
    library = project.library("from random import Random; names, fixed = Random(), Random(); fixed.seed(1)")
    project.write(
        f"import {library} as lib", "trial.report(name=lib.names.random(), fixed=lib.fixed.random())"
    )
    first, second = (project.run().reports[0].metrics for _ in range(2))
    assert (project.imports_of(library), first["fixed"]) == (1, second["fixed"])
    assert first["name"] != second["name"]


def test_a_library_sees_what_the_code_did_before_importing_it(project):
    early, late = project.library(), project.library("level = int(os.environ.get('LEVEL', 0))")
    project.write(
        f"import os, {early}\nos.environ['LEVEL'] = '3'\nimport {late}", f"trial.report(x={late}.level)"
    )
    assert [project.run().reports[0].metrics for _ in range(2)] == [{"x": 3}] * 2
    assert [project.imports_of(early), project.imports_of(late)] == [1, 2]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (
            "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
            "a thread",
        ),
        ("import torch; torch.set_num_threads(2); torch.ones(2**20).exp()", "a thread"),
        ("import subprocess; child = subprocess.Popen(['sleep', '600'])", "starts a process"),
        ("log = open(__file__)", ".py open"),
        ("import random; random.seed(0)", "random generator"),
        ("import numpy; numpy.random.seed(0)", "random generator"),
        ("import torch; torch.rand(1)", "random generator"),
        ("import random; drawn = random.random()", "random generator"),
        ("import logging; logging.basicConfig()", "configures logging"),
        ("import own", "own module own"),
    ],
)
def test_an_unsafe_import_is_left_to_each_trial_and_its_log_says_so(project, source, reason):
    safe, unsafe = project.library(), project.library(source)
    (project.code / "own.py").touch()
    draws = "DRAWN = random.random() + numpy.random.rand() + torch.rand(1).item()"
    project.write(f"import random, numpy, torch, {safe}\nimport {unsafe}\n{draws}", "trial.report(x=DRAWN)")
    runs = [project.run() for _ in range(3)]
    assert [project.imports_of(safe), project.imports_of(unsafe)] == [2, 4]
    for run in runs:
        assert f"`import {unsafe}` is not preloaded, because it" in run.output
        assert reason in run.output
    assert runs[-1].reports == project.run(preload=False).reports != []


def test_an_unsafe_import_that_a_trial_has_shown_is_left_to_each_trial_too(project):
    at_top, safe, unsafe = project.library(), project.library(), project.library("log = open(__file__)")
    project.write(f"import {at_top}", f"import {safe}, {unsafe}\ntrial.report(x=1)")
    runs = [project.run() for _ in range(4)]
    assert [project.imports_of(name) for name in (at_top, safe, unsafe)] == [1, 3, 5]
    assert [f"`import {unsafe}` is not preloaded" in run.output for run in runs] == [False, True, True, True]


@pytest.mark.parametrize("script", [{}, {"entrypoint": "train.py", "command": DEFAULT_COMMAND}])
@pytest.mark.parametrize("place", ["top", "module", "function"])
def test_the_number_that_rich_draws_is_drawn_at_the_same_point(project, place, script):
    library = project.library("import rich.console")
    at = {each: f"import {library}" * (each == place) for each in ("top", "module", "function")}
    project.write(
        f"{at['top']}\nimport random, tuner\nA = random.random()\n{at['module']}\nB = random.random()",
        f"c = random.random()\n{at['function']}\ntuner.report(a=A, b=B, c=c, d=random.random())",
    )
    with (project.code / "train.py").open("a") as file:
        file.write("\nif __name__ == '__main__': train(None)")
    runs = [project.run(**script).reports for _ in range(3)]
    assert project.imports_of(library) == (1 if place == "top" else 2)
    assert runs == [project.run(**script, preload=False).reports] * 3 != [[]] * 3


@pytest.mark.parametrize(
    ("source", "error"), [("raise ValueError('no licence')", "no licence"), ("os.abort()", "SIGABRT")]
)
def test_an_import_that_fails_gives_the_trials_own_error(project, source, error):
    project.write(f"import {project.library(source)}")
    ended = project.run().ended
    assert (ended.outcome, error in ended.error) == (Outcome.FAILED, True)
    assert ended == project.run(preload=False).ended


def test_a_trial_can_be_stopped_in_an_import_that_hangs(project, servers, site):
    project.write(f"import {(name := project.library('import signal; signal.pause()'))}")
    process = servers[0].fork(project.launch())
    wait_for((site / f"{name}.py.imports").exists)
    process.stop()
    assert templates(servers[0]) == []
    project.write("")
    assert project.run().ended.outcome is Outcome.COMPLETED


def test_a_template_ends_when_it_is_released_or_another_sweep_needs_the_worker(
    project, servers, site, tmp_path
):
    other = Project(site, servers, tmp_path / "other")
    for each in (project, other):
        each.write("import json")
    project.run()
    (first,) = templates(servers[0])
    other.run()
    servers[0].release(project.code)
    other.run()
    (second,) = templates(servers[0])
    assert (first.is_running(), second.is_running()) == (False, True)
    servers[0].release(other.code)
    wait_for(lambda: not templates(servers[0]))


def test_a_killed_template_takes_its_trial_along_and_the_worker_is_lost(project):
    project.write("import signal", "print('running'); signal.pause()")
    with fork_servers([os.environ]) as (server,):
        process = server.fork(project.launch())
        wait_for(lambda: any(isinstance(event, Output) for event in process.receive(1)))
        (template,) = templates(server)
        _, trial = template.children(recursive=True)
        template.kill()
        wait_for(lambda: Exited(None) in process.receive(1))
        wait_for(lambda: not trial.is_running())


def test_preloading_and_caching_change_no_digest(project, tmp_path):
    head = """
        import pandas, scipy.stats, torch, tuner
        from torch.utils.data import DataLoader

        @tuner.cached
        def load(rows):
            with open("loads", "a") as file:
                file.write("x")
            return torch.randn(rows, 3) + torch.tensor(scipy.stats.norm.rvs(size=3)).float()
    """
    body = """
        data = load(40)
        data *= 2
        model = torch.nn.Linear(3, 1)
        trial.track(model=model, optimizer=(optimizer := torch.optim.Adam(model.parameters())))
        for step in trial.steps(DataLoader(data, 8, shuffle=True), epochs=2):
            for x in step.shards():
                step.backward(model(x).square().mean())
            optimizer.step()
    """
    project.write(head, body)
    fast = project.run(RESIZES_AND_RESTARTS, cache=tmp_path / "cache")
    assert ((project.code / "loads").read_text(), fast.output) == ("x", "")
    assert fast.ended.digest == project.run(preload=False).ended.digest is not None


SCRIPT = """
import {library}
import atexit, gzip, multiprocessing, os, pickle, sys, threading

class Own:
    pass

def square(x):
    return x * x

if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")
    print(sys.argv, sys.path[0], __file__, __spec__, os.getcwd(), sorted(globals()), "torch" in sys.modules)
    print(os.environ["TUNER_TRIAL_NUMBER"], repr(sys.stdin.read()), os.listdir("/proc/self/fd"))
    print(type(pickle.loads(pickle.dumps(Own()))))
    print(multiprocessing.get_context("spawn").Pool(1).map(square, [3]))
    unclosed = gzip.open(os.environ["TUNER_OUTPUT"] + "/unclosed.gz", "wt")
    unclosed.write("kept")
    atexit.register(print, "last=3")
    threading.Thread(target=lambda: (threading.main_thread().join(), print("late=2"))).start()
    {ending}
"""


@pytest.mark.parametrize("ending", ["pass", "sys.exit(3)", "sys.exit('why')", "square(None)"])
def test_a_preloaded_script_behaves_as_under_python(project, ending):
    library = project.library()
    (project.code / "train.py").write_text(SCRIPT.format(library=library, ending=ending))
    script = {"entrypoint": "train.py", "command": DEFAULT_COMMAND}
    forked, _ = (project.run(**script) for _ in range(2))
    assert project.imports_of(library) == 1 + 2  # each spawned process makes its own
    plain = project.run(**script, preload=False)
    assert (forked.ended, forked.reports) == (plain.ended, plain.reports)
    assert sorted(forked.output) == sorted(plain.output)  # stdout and stderr may be mixed within a line
    assert ("False" in forked.output, [report.metrics for report in forked.reports]) == (
        True,
        [{"late": 2}, {"last": 3}],
    )
    kept = [gzip.decompress(path.read_bytes()) for path in project.code.glob("*/files/unclosed.gz")]
    assert kept == [b"kept"] * 3


@pytest.mark.parametrize(
    ("source", "distinct"), [("import rich.console", 3), ("numpy.random.seed(0); torch.manual_seed(0)", 1)]
)
def test_preloaded_scripts_draw_from_their_trials_seeds_unless_a_library_seeds(project, source, distinct):
    library = project.library(f"import numpy, random, torch\n{source}")
    draws = "print(f'a={numpy.random.rand()} b={torch.rand(1).item()} c={random.random()}')"
    (project.code / "train.py").write_text(
        f"import {library}, numpy, random, torch\n{draws}\nimport os; os._exit(0)"
    )
    runs = [project.run(entrypoint="train.py", command=DEFAULT_COMMAND, seed=seed) for seed in range(3)]
    assert [len({run.reports[0].metrics[name] for run in runs}) for name in "abc"] == [distinct, distinct, 3]
    assert project.imports_of(library) == 1


@pytest.mark.parametrize("draw", ["numpy.random.rand()", "torch.rand(1)"])
def test_a_library_that_draws_from_a_generator_that_it_has_imported_is_not_preloaded(project, draw):
    library = project.library(f"import {draw.partition('.')[0]}; {draw}")
    (project.code / "train.py").write_text(f"import {library}\nprint('x=1')")
    assert (
        "uses a global random generator" in project.run(entrypoint="train.py", command=DEFAULT_COMMAND).output
    )


def test_a_script_beside_a_module_named_like_a_standard_one_gets_its_own(project):
    (project.code / "shlex.py").write_text("mine = 1")
    (project.code / "train.py").write_text(
        f"import {project.library()}, shlex\nprint(f'mine={{shlex.mine}}')"
    )
    assert project.run(entrypoint="train.py", command=DEFAULT_COMMAND).reports[0].metrics == {"mine": 1}


def next_event(process, *kinds):
    return wait_for(lambda: [event for event in process.receive(0.1) if isinstance(event, kinds)])[0]


def test_a_suspended_trial_outlasts_its_template_and_is_not_taken_for_a_stuck_one(
    project, servers, site, tmp_path
):
    project.write("import json, signal", "print('running'); signal.pause()")
    next_event(process := servers[0].fork(project.launch()), Output)
    process.send(Suspend())
    next_event(process, Suspended)
    (template,), other = templates(servers[0]), Project(site, servers, tmp_path / "other")
    other.write("import json")
    assert (other.run().ended.outcome, template.is_running()) == (Outcome.COMPLETED, False)
    watcher = StoppedProcesses()
    for _ in range(5):
        watcher.check(servers[0].pid, runs_a_trial=True, suspended={process.runner})
    process.send(Resume())
    assert (watcher.found, next_event(process, Resumed, Exited)) == (None, Resumed())
    process.stop()


def test_a_trial_is_not_suspended_during_its_templates_imports_or_unasked_while_it_holds_a_lock(
    project, servers, tmp_path
):
    go = tmp_path / "go"
    library = project.library(f"import time\nwhile not os.path.exists({str(go)!r}): time.sleep(0.01)")
    body = "fcntl.flock(file := open('data.lock', 'w'), fcntl.LOCK_EX); print('locked'); signal.pause()"
    project.write(f"import fcntl, signal, {library}", body)
    process = servers[0].fork(project.launch())

    def answer(command):
        process.send(command)
        return next_event(process, Suspended, NotSuspended)

    assert answer(Suspend()) == NotSuspended()
    go.touch()
    next_event(process, Output)
    assert [answer(Suspend(is_optional=True)), answer(Suspend())] == [NotSuspended(), Suspended()]
    process.stop()


def test_a_trial_that_is_suspended_in_the_middle_of_a_message_finishes_it_later(project, servers):
    body = "trial.report({f'{n:0250}': n for n in range(1000)}); signal.pause()"
    project.write("import os, signal, time", f"while not os.path.exists('go'): time.sleep(0.01)\n{body}")
    next_event(process := servers[0].fork(project.launch()), Conditions)
    (project.code / "go").touch()
    wait_for(process._connection.poll)  # the report is more than a socket holds by default
    process.send(Suspend())
    wait_for(lambda: psutil.Process(process.runner).children()[0].status() == psutil.STATUS_STOPPED)
    before = next_event(process, Suspended, Reported)  # on a machine with large sockets, it was sent whole
    process.send(Resume())
    assert len((before if isinstance(before, Reported) else next_event(process, Reported)).metrics) == 1000
    process.stop()

"""Real batch jobs, with the script from the manual."""

import json
import os
import re
import shlex
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

import mixed
import tuner
from cluster.slurm_cluster import Slurm
from support import ROOT, TRIALS, Gate, need, outcome, wait_for

pytestmark = [pytest.mark.isolated, pytest.mark.timeout(600)]

SCRIPT = re.search(r"```sh\n(#!/bin/bash.*?)```", (ROOT / "docs/slurm.md").read_text(), re.DOTALL)[1]
SEES = """
import os, pathlib, socket
from lightning.fabric.plugins.environments import SLURMEnvironment

names = sorted(name for name in os.environ if name.startswith(("SLURM", "RAY_")))
gpus, text = os.environ["CUDA_VISIBLE_DEVICES"], pathlib.Path("ignored").read_text()
print(f"{socket.gethostname()} {gpus!r} {names} {SLURMEnvironment.detect()} {text}\\n", end="")
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    need(shutil.which("slurmd", path=f"{os.defpath}:/usr/sbin"), "Debian's slurmctld, slurmd and munge")
    need(os.geteuid() == 0, "root, for slurmd")
    with Slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        cluster.start()
        yield cluster


class Project:
    def __init__(self, slurm, folder, **spec):
        self.slurm, self.folder, self.home, self.jobs = slurm, folder / "project", folder / "home", []
        self.folder.mkdir(parents=True)
        shutil.copy(TRIALS / "mixed.py", self.folder)
        (self.folder / "sweep.yaml").write_text(json.dumps({"method": "grid"} | spec))

    def submit(self, *options, script=SCRIPT):
        (self.folder.parent / "job.sh").write_text(script)
        command = ["sbatch", "--parsable", "--cpus-per-task=1", "--mem=6G", *options, "../job.sh"]
        self.jobs.append(self.run(*command).stdout.strip())
        return self.jobs[-1]

    def run(self, *command, **options):
        return self.slurm.run(*command, cwd=self.folder, TUNER_HOME=str(self.home), **options)

    def output(self, job):
        with suppress(FileNotFoundError):
            return (self.folder / f"slurm-{job}.out").read_text()
        return ""

    def await_end(self, job):
        """Returns its exit code and its output."""
        wait_for(lambda: self.slurm.about(job, "State") in ("COMPLETED", "FAILED"), 300)
        return int(self.slurm.about(job, "exit_code")) >> 8, self.output(job)

    def await_requeue(self, job):
        wait_for(lambda: self.slurm.about(job, "State") == "PENDING")

    def start_again(self, job, *changes):
        """SLURM would wait for two minutes. It refuses a start in the second in which the job has ended."""
        self.run("scontrol", "update", f"job={job}", "StartTime=now+3", "TimeLimit=60", *changes)

    def query(self, sql):
        with closing(sqlite3.connect(self.home / "tuner.db")) as database:
            return database.execute(sql).fetchall()

    def results(self, monkeypatch):
        monkeypatch.setenv("TUNER_HOME", str(self.home))
        (sweep,) = tuner.Client().sweeps()
        return sweep


@pytest.fixture
def project(slurm, tmp_path):
    def project(name="only", **spec):
        made.append(Project(slurm, tmp_path / name, **spec))
        return made[-1]

    made = []
    yield project
    for each in made:
        print(*map(each.output, each.jobs), sep="\n")
        print(*(path.read_text() for path in each.home.glob("service.log")))
        slurm.run("scancel", "--signal=KILL", *each.jobs, check=False)


def gated(tmp_path, lrs, **params):
    params = {"gate": str(tmp_path / "gate"), "size": 800, "epochs": 1} | params
    parameters = {name: {"value": value} for name, value in params.items()} | {"lr": {"values": lrs}}
    return {"entrypoint": "mixed.py:train", "parameters": parameters, "workers": {"gpus": 0}}


def undisturbed(trial):
    result = tuner.run_local(mixed.train, trial.params | {"gate": None}, seed=trial.seed)
    return result.digest, list(zip(result.report_steps, result.reports, strict=True))


def test_a_trial_grows_across_two_nodes_and_goes_on_exactly_after_the_time_limit(
    project, tmp_path, monkeypatch
):
    own, gate = project(**gated(tmp_path, [0.01, 0.02]), max_concurrent=1), Gate(tmp_path / "gate")
    job = own.submit()
    gate.step()
    assert re.search(r"2 workers on 2 nodes.*ssh -N -L \S+ -J login n1\n", own.output(job), re.DOTALL)

    code, output = own.await_end(own.submit("--nodes=1", "--gpus-per-node=0", "--nodelist=n2"))
    assert (code, f"SLURM job {job} on n1 is using" in output) == (1, True)
    refusal = " ".join(own.run("tuner", "status", check=False).stderr.split())
    there = shlex.split(re.search("put `(srun .*)` before", refusal)[1])
    ((trial_id,),) = own.query("SELECT id FROM trials")
    own.run(*there, "tuner", "resize", trial_id, 2)
    wait_for(lambda: len(gate.notes("set-up")) == 2)
    gate.step_until(lambda: own.query("SELECT workers FROM trials") == [(2,)])

    own.run("scontrol", "update", f"job={job}", "EndTime=now+70")  # however long all that has taken
    wait_for(lambda: own.query("SELECT request FROM sweeps") == [("pause",)])
    gate.step_until(lambda: own.query("SELECT state FROM trials") == [("paused",)])
    own.await_requeue(job)
    assert "about to reach its time limit" in own.output(job)
    assert [
        host for host in ("n1", "n2") if own.run("find", "/run", "-name", "tuner-*", host=host).stdout
    ] == []
    for number in (0, 1):
        Gate(tmp_path / "gate", number).open()
    own.start_again(job)
    assert own.await_end(job)[0] == 0
    trials = own.results(monkeypatch).trials()
    assert [event["type"] for event in trials[0].events()] == [
        "started",
        "resized",
        "paused",
        "resumed",
        "completed",
    ]
    assert list(map(outcome, trials)) == list(map(undisturbed, trials))
    assert not re.search("ERROR|unexpected", (own.home / "service.log").read_text())


def test_a_preempted_loop_saves_while_another_job_uses_the_same_nodes(project, slurm, tmp_path, monkeypatch):
    own, gate = project(**gated(tmp_path, [0.01], processes=1)), Gate(tmp_path / "gate")
    job = own.submit("--nodes=1", "--nodelist=n2", "--gpus-per-node=0")
    other = project("other", program="sees.py", method="random", run_cap=2)
    for name, text in {"sees.py": SEES, ".gitignore": "ignored", "ignored": "not uploaded"}.items():
        (other.folder / name).write_text(text)
    script = "#!/bin/sh\ntuner run sweep.yaml --logs"
    beside = other.submit(
        "--nodes=2", "--ntasks=4", "--gpus-per-node=1", "--distribution=block", script=script
    )
    gate.step(3)
    code, output = other.await_end(beside)
    assert (code, "Each trial gets 1 CPU and 1 GPU." in output) == (0, True)
    assert sorted(re.findall(r"(n\d) '0' \[\] False not uploaded\n", output)) == ["n1", "n2"]

    own.run("scontrol", "requeue", job)
    wait_for(lambda: "Pausing" in own.output(job))
    gate.release()
    own.await_requeue(job)
    assert own.query("SELECT state, step, checkpoint IS NULL FROM trials") == [("paused", 4, 0)]
    gate.open()
    own.start_again(job, "ReqNodeList=n1")
    assert own.await_end(job)[0] == 0
    (trial,) = own.results(monkeypatch).trials()
    assert outcome(trial) == undisturbed(trial)


def test_a_job_without_a_gpu_refuses_a_sweep_that_asks_for_one(project):
    own = project(entrypoint="mixed.py:train", workers={"gpus": 1})
    code, output = own.await_end(job := own.submit("--nodes=1", "--gpus-per-node=0"))
    assert (code, f"need a GPU, and SLURM job {job} has none" in output) == (2, True)


def test_the_trials_of_a_lost_node_continue_on_the_other(project, slurm, tmp_path, monkeypatch):
    """The last test, since the node stays down."""
    own, gates = (
        project(**gated(tmp_path, [0.01, 0.02])),
        [Gate(tmp_path / "gate", number) for number in (0, 1)],
    )
    job = own.submit()
    for gate in gates:
        gate.step(2)
    slurm.hosts["n2"].kill()
    own.run("scontrol", "update", "node=n2", "state=down", "reason=test")
    wait_for(lambda: "lost its node n2" in own.query("SELECT warnings FROM sweeps")[0][0])
    for gate in gates:
        gate.open()
    code, output = own.await_end(job)
    assert (code, "the job has lost its node n2" in output) == (0, True)
    trials = own.results(monkeypatch).trials()
    assert list(map(outcome, trials)) == list(map(undisturbed, trials))

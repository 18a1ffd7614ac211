"""`make bench` still runs, and reads its journals rightly. No figure is judged here."""

import json
import re
import subprocess

import pytest

from contest.journal import Journal
from contest.plans import sweeps
from contest.sweeping import CONTESTANTS
from support import ROOT, need, need_network_namespaces
from tuner_workloads.fashion import DEBIAN_FOLDER


def bench(parts):
    need_network_namespaces()
    need(DEBIAN_FOLDER.is_dir(), "dataset-fashion-mnist")
    command = ["make", "--silent", "bench", f"OPTIONS=--abridged --rounds 1 --only {parts}"]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [line.strip("| ").split(" | ") for line in printed.splitlines() if line]


@pytest.mark.isolated
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("sweep", "timed"), [pytest.param("uneven", 7, marks=pytest.mark.bench), ("asha", 4)]
)
def test_every_contestant_runs_a_sweep(sweep, timed):
    head, _, row, *_ = bench(sweep)
    assert head[1:] == CONTESTANTS
    assert sum(bool(re.match(r"[\d.]+ \(", cell)) for cell in row[1:]) == timed


@pytest.mark.isolated
@pytest.mark.bench
@pytest.mark.timeout(900)
def test_the_single_figures_are_measured():
    names = " ".join(
        name for name, _ in bench("imports wandb demo suggest search steps costs share idle many")
    )
    for figure in (
        "functions with late imports",
        "scripts, with pandas",
        "own share",
        "idle minutes",
        "template",
        "W&B example",
        "`make demo`",
        "`suggest_*` call",
        "Searching five parameters",
        "stall to grow",
        "over DDP",
        "over plain PyTorch",
        "% of a core",
        "first step",
        "saving state",
        "tiny trial's time",
        "tiny trial's processor time",
    ):
        assert figure in names


@pytest.mark.isolated
@pytest.mark.bench
@pytest.mark.timeout(900)
def test_the_figures_of_unchanged_scripts_are_measured():
    names = " ".join(name for name, _ in bench("plain trainers preemption"))
    for script in ("Plain CNN", "Plain transformer", "Lightning example"):
        for figure in ("our step on one worker", "our step on two workers", "from the decision to grow"):
            assert f"{script}: {figure}" in names
    assert "until a second sweep's first trial starts" in names


def test_a_stall_is_a_steps_excess_at_its_size_without_the_time_spent_stopped(tmp_path):
    ends = [(1, 0), (1, 4), (1, 8), (2, 21), (2, 23), (2, 25)]
    entries = [
        {"what": "step", "time": time - lead, "trial": 0, "step": step, "workers": workers}
        for step, (workers, time) in enumerate(ends)
        for lead in (0.5, 0)[-workers:]
    ]
    entries.append({"what": "continued", "time": 19, "since": 9})
    (tmp_path / "journal").write_text(
        "".join(json.dumps(entry) + "\n" for entry in entries) + '{"what": "step", "ti'
    )
    journal = Journal(str(tmp_path / "journal"))
    assert journal.step_seconds(0) == [(1, 4), (1, 4), (2, 3), (2, 2), (2, 2)]
    assert journal.stalls(0) == [(2, 1)]


def test_the_uneven_sweep_ends_on_half_of_its_work():
    *others, last = sweeps(0)["uneven"].configs
    assert last.steps == sum(config.steps for config in others)

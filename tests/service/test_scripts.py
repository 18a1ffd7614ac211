"""A W&B sweep file and a plain script, through the whole service."""

import json
import subprocess

import psutil

from support import ROOT, TUNER, alive, environment, first_trial, wait_for

WANDB = """\
program: train.py
project: demo
method: grid
metric:
  name: val_loss
  goal: minimize
parameters:
  offset:
    values: [1e-1, 0.5, 0.9]
  augment:
    value: true
early_terminate:
  type: hyperband
  min_iter: 2
  eta: 2
command:
  - ${env}
  - python
  - ${program}
  - --epochs
  - 5
  - ${args_no_boolean_flags}
max_concurrent: 1
"""

ARGPARSE = """\
import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--offset", type=float)
parser.add_argument("--epochs", type=int)
parser.add_argument("--augment", action="store_true")
args = parser.parse_args()
assert args.augment
print(args)
for epoch in range(args.epochs):
    print(f"epoch={epoch} val_loss={args.offset + 1 / (epoch + 1):.3f}")
"""


def test_they_run_together_and_hyperband_ends_poor_trials_exactly_at_the_rung(service, tmp_path):
    (tmp_path / "sweeps").mkdir()
    (tmp_path / "sweeps/sweep.yaml").write_text(WANDB)
    (tmp_path / "train.py").write_text(ARGPARSE)
    done = service.command("submit", "sweeps/sweep.yaml", "--code", ".", "--wait", "--json", cwd=tmp_path)
    trials = service.client.sweep(json.loads(done.stdout)["id"]).trials()
    assert [(trial.state, len(trial.reports())) for trial in trials] == [
        ("completed", 5),
        ("pruned", 2),
        ("pruned", 2),
    ]
    assert trials[0].metrics == {"epoch": 4, "val_loss": 0.3}
    assert trials[0].logs().startswith("$ /usr/bin/env python train.py --epochs 5 --offset=0.1 --augment\n")


def test_its_log_can_be_followed_and_a_cancel_or_timeout_ends_all_its_processes(service, tmp_path):
    (tmp_path / "run.sh").write_text(
        "#!/bin/sh\nsetsid sleep 600 &\necho pid=$!\nuntil [ -e $1 ]; do sleep 0.05; done\necho on\nwait\n"
    )
    spec = {"method": "grid", "command": ["./run.sh", str(tmp_path / "go")]}
    followed, timed = (
        first_trial(service.client.submit(spec | more, tmp_path)) for more in ({}, {"trial_timeout": 1})
    )
    child = psutil.Process(int(wait_for(lambda: followed.refresh().metrics)["pid"]))
    with subprocess.Popen(
        [TUNER, "logs", followed.id[:9], "--follow"],
        env=environment(service.home),
        stdout=subprocess.PIPE,
        text=True,
    ) as logs:
        assert [logs.stdout.readline()[:4] for _ in range(2)] == ["$ ./", "pid="]
        assert "trial_timeout" in timed.wait(60).error
        (tmp_path / "go").touch()
        assert logs.stdout.readline() == "on\n"
        followed.cancel()
        assert (logs.stdout.read(), logs.wait()) == ("", 0)
    assert not alive([child])


def test_the_scikit_learn_example_runs(service):
    best = service.client.submit(ROOT / "configs/boosting.yaml", run_cap=1).wait(120).best()
    assert (best.metrics["trees"], best.metrics["accuracy"] > 0.9) == (100, True)

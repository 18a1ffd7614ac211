"""Script trials, on a real worker process."""

import json
import math
import sys
from pathlib import Path

import pytest

import tuner
from tuner.runtime import macros
from tuner.runtime.metric_parser import MetricParser
from tuner.runtime.protocol import Outcome

PARAMS = {"lr": 1e-5, "on": True, "off": False, "name": "a b; $(x) ${program}", "net": {"sizes": [1, 2]}}
TEXTS = ["lr=1e-05", "on=True", "off=False", "name=a b; $(x) ${program}", "net={'sizes': [1, 2]}"]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("${env}", ["/usr/bin/env"]),
        ("${interpreter}", [sys.executable]),
        ("${program}", ["train.py"]),
        ("${args}", [f"--{text}" for text in TEXTS]),
        ("${args_no_hyphens}", TEXTS),
        ("${args_no_boolean_flags}", ["--lr=1e-05", "--on", f"--{TEXTS[3]}", f"--{TEXTS[4]}"]),
        ("${args_no_equals}", [part for text in TEXTS for part in f"--{text}".split("=")]),
        ("${args_append_hydra}", [f"+{text}" for text in TEXTS]),
        ("${args_override_hydra}", [f"++{text}" for text in TEXTS]),
        ("${args_json}", [json.dumps(PARAMS)]),
        ("--config=${args_json_file}", ["--config=p.json"]),
        ("${envvar:DATA}/${envvar:DATA}", ["${env}/${env}"]),
        ("dir=${now:%H}/${name}", ["dir=${now:%H}/${name}"]),
    ],
)
def test_macros(word, expected):
    assert macros.expand([word], "train.py", PARAMS, {"DATA": "${env}"}, Path("p.json")) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("loss=0.5", {"loss": 0.5}),
        (
            "[INFO] epoch=3: val/top-1=91.5%, lr = 1e-3 | loss=-.5.",
            {"epoch": 3, "val/top-1": 91.5, "lr": 1e-3, "loss": -0.5},
        ),
        ("final val acc=0.9\r", {"val acc": 0.9}),
        ("loss=tensor(0.25, grad_fn=<Neg>) acc=np.float64(0.5)", {"loss": 0.25, "acc": 0.5}),
        ("\x1b[32mloss=inf\x1b[0m", {"loss": math.inf}),
        ("10% loss=9\r100% loss=2", {"loss": 2}),
        (
            '{"loss": 1e-3, "val": {"acc": 1}, "name": "x", "done": true, "all": [1]}',
            {"loss": 1e-3, "val.acc": 1},
        ),
        ("{'loss': 0.5, 'epoch': 1}", {"loss": 0.5, "epoch": 1}),
        ("epoch=1/10 took=3s size=1,024 version=1.2.3 --lr=0.1 mode=info url?page=2", {}),
        ("Namespace(lr=0.1, epochs=3)", {}),
        ('{"broken": ', {}),
        ("{" * 5000, {}),
    ],
)
def test_what_a_printed_line_reports(line, expected):
    assert MetricParser("val acc").metrics(line) == expected


def test_a_script_reports_in_every_way_in_order_and_its_output_is_the_log(run_script, tmp_path):
    result = run_script(
        """
        import contextlib, io, json, os, pathlib, subprocess, sys, tuner
        subprocess.Popen(["sleep", "600"])  # this child keeps the script's pipes open
        print("name is", sys.argv[1][7:])
        print("loss=3")
        print("half a line, ", end="")
        with contextlib.redirect_stdout(io.StringIO()):
            tuner.report({"val/acc": 0.5}, loss=float("-inf"))
        print("accuracy=1", file=sys.stderr)
        pathlib.Path(os.environ["TUNER_OUTPUT"], "model.txt").write_text(json.load(open(sys.argv[2]))["name"])
        print(json.dumps({k: int(os.environ[f"TUNER_TRIAL_{k}"]) for k in ("NUMBER", "SEED")}), end="")
        """,
        {"name": "a; $(b)"},
        ["python", "${program}", "${args}", "${args_json_file}"],
        metric="loss",
    )
    assert result.ended.outcome is Outcome.COMPLETED, result.ended.error
    assert [report.metrics for report in result.reports] == [
        {"loss": 3},
        {"val/acc": 0.5, "loss": -math.inf},
        {"NUMBER": 7, "SEED": 11},
    ]
    assert all(text in result.output for text in ("name is a; $(b)\nloss=3\n", "half a line, ", "accuracy=1"))
    assert "val/acc" not in result.output
    assert (tmp_path / "trial/files/model.txt").read_text() == "a; $(b)"


@pytest.mark.parametrize(
    ("options", "outcome", "start", "end"),
    [
        (
            {"text": "raise KeyError('x')"},
            Outcome.FAILED,
            "the script exited with code 1\nTraceback",
            "KeyError: 'x'",
        ),
        ({"text": "import os; os.abort()"}, Outcome.FAILED, "the script crashed", "Aborted"),
        (
            {"text": "import os; os.kill(os.getpid(), 9)"},
            Outcome.LOST,
            "a worker's process was killed",
            "memory",
        ),
        ({"text": "print('los=1')", "metric": "loss"}, Outcome.FAILED, "the script never reported", "'los'"),
        ({"command": ["nowhere"]}, Outcome.FAILED, "cannot run nowhere", "directory"),
        ({"command": ["${envvar:UNSET}"]}, Outcome.FAILED, "`command` names the variable UNSET", "run"),
    ],
)
def test_a_failed_scripts_error_names_the_cause(run_script, options, outcome, start, end):
    ended = run_script(**options).ended
    assert (ended.outcome, ended.error[: len(start)], ended.error[-len(end) :]) == (outcome, start, end)


def test_report_reaches_a_function_trial_and_outside_any_trial_prints(capsys):
    assert tuner.run_local(lambda trial: tuner.report(loss=1), {}).reports == [{"loss": 1}]
    tuner.report(loss=2)
    assert capsys.readouterr().out == '{"loss": 2}\n'

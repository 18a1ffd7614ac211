"""Script trials, on a real worker process."""

import json
import math
import os
import re
import sys
from contextlib import closing
from pathlib import Path

import pytest

import tuner
from support import wait_for
from tuner.forking.fork_client import ForkServer
from tuner.reporting.metric_parser import MetricParser
from tuner.runtime import macros, workdir
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import MAX_LOG_LENGTH, AtRung, Outcome, Reported, Verdict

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
        ("{'loss': '0.2965', 'lr': '1e-05', 'name': '3a'}", {"loss": 0.2965, "lr": 1e-5}),
        ("{'a': -inf, 'b': np.float32(0.5), 'c': np.int64(-2)}", {"a": -math.inf, "b": 0.5, "c": -2}),
        ("{'a': tensor(0.5, device='cuda:0', grad_fn=<Mean0>), 'b': tensor([2.])}", {"a": 0.5, "b": 2}),
        ("{'a': array(1., dtype=float32), 'b': array([1, 2]), 'c': <Net object at 0x7f>}", {"a": 1}),
        ("{'a': <tf.Tensor: shape=(), dtype=float32, numpy=0.5>, 'b': np.True_}", {"a": 0.5}),
        ("{'a': Decimal('0.5'), 'b': Fraction(1, 4), 'c': print(1)}", {"a": 0.5, "b": 0.25}),
        ("OrderedDict([('a', 0.5), ('b', 1)])", {"a": 0.5, "b": 1}),
        ("defaultdict(<class 'float'>, {'a': 0.5})", {"a": 0.5}),
        ("mAP50-95(B)=0.5 metrics/precision(B)=1", {"mAP50-95(B)": 0.5, "metrics/precision(B)": 1}),
        ("a='0.5' b=tensor([2.]) c=[3.] sizes=[1, 2] d=array(4)", {"a": 0.5, "b": 2, "c": 3, "d": 4}),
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
        print("epoch=3")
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
        {"epoch": 3},
        {"val/acc": 0.5, "loss": -math.inf},
        {"NUMBER": 7, "SEED": 11},
    ]
    assert "accuracy=1" in result.output  # from another pipe, so it may come anywhere
    assert re.search(r"name is a; \$\(b\).*epoch=3.*half a line, ", result.output, re.DOTALL)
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


def test_a_printed_dict_with_nan_is_a_report(run_script):
    result = run_script("for loss in (0.2, float('nan')): print({'loss': loss})", metric="loss")
    assert [str(report.metrics["loss"]) for report in result.reports] == ["0.2", "nan"]


@pytest.mark.parametrize(
    ("line", "is_mentioned"),
    [
        ("Epoch 3 - loss: 0.25", True),
        ("test results {'loss': nan}", True),
        ("loss 0.25", True),
        ("loss=tensor([0.1, 0.2])", True),
        ("val_loss: 0.25", False),
        ("the loss function is cross entropy", False),
        ("Namespace(loss='l1', lr=0.1)", False),
    ],
)
def test_which_lines_seem_to_give_the_metric(line, is_mentioned):
    assert MetricParser("loss").mentions_metric(line) is is_mentioned


def test_a_line_with_the_metric_that_cannot_be_read_is_named_unless_the_script_calls_report(run_script):
    unread = "print('Epoch 12 - loss 0.25')\n"
    (warning,) = run_script(unread + "print('loss=1')", metric="loss").warnings
    assert "`Epoch # - loss #`" in warning
    assert "`Epoch 12 - loss 0.25`" in run_script(unread, metric="loss").ended.error
    assert run_script(unread + "import tuner; tuner.report(loss=1)", metric="loss").warnings == []


def test_output_past_the_logs_limit_is_still_parsed_and_its_end_arrives(run_script):
    result = run_script("for _ in range(15): print(('x' * 99 + '\\n') * 10_000)\nprint('loss=1')")
    assert (len(result.output) > MAX_LOG_LENGTH, result.output[-10:]) == (True, "x\n\nloss=1\n")
    assert [report.metrics for report in result.reports] == [{"loss": 1}]


SAVES_ON_SIGTERM = """
import os, pathlib, signal, sys

def save(*_):
    print("saving loss=0")
    for folder in (".", os.environ["TUNER_OUTPUT"]):
        pathlib.Path(folder, "last.txt").write_text("saved")
    sys.exit(143)

signal.signal(signal.SIGTERM, save)
print("loss=1")
signal.pause()
"""


def test_a_script_that_is_pruned_or_stopped_gets_sigterm_and_can_save(tmp_path):
    (tmp_path / "train.py").write_text(SAVES_ON_SIGTERM)
    job = Job(0, 0, {}, 1, metric="loss", rungs=[1], folder=tmp_path / "trial")
    launch = Launch(job, "train.py", "train.py", None, tmp_path, macros.DEFAULT_COMMAND, has_run=True)

    def at_its_rung(server):
        process = server.fork(launch)
        wait_for(lambda: any(isinstance(event, AtRung) for event in process.receive(1)))
        return process

    with closing(ForkServer(1, os.environ)) as server:
        at_its_rung(server).stop()
        assert (tmp_path / "last.txt").read_text() == "saved"

        process, events = at_its_rung(server), []
        process.send(Verdict(pruned=True))
        wait_for(lambda: events.extend(process.receive(1)) or any(hasattr(e, "outcome") for e in events))
        process.stop()
    assert events[-1].outcome is Outcome.PRUNED
    assert not any(isinstance(event, Reported) for event in events)
    assert workdir.keep(launch, ()).files == {"last.txt": 5}
    assert (tmp_path / "trial/files/last.txt").read_text() == "saved"

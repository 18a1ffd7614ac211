"""Which uses of a shard loop's variables tie a trial to one worker. Nothing here is run."""

import textwrap

import pytest

from support import ROOT
from tuner.training.state.source import user_code
from tuner.training.state.source.flow import Flow

LOOP = """
def note(value):
    print(value)

def slow_down(optimizer):
    optimizer.param_groups[0]["lr"] /= 2

def train(trial, model, optimizer, schedule, log):
    total = 0.0
    for step in trial.steps():
        for x in step.shards():
            step.backward(loss := model(x))
            total += loss.item()
{}
"""


def found_in(*files):
    codes = [code for file in files for code in user_code.nested(compile(file.read_text(), file, "exec"))]
    return {source.name for source in Flow(codes).found}


@pytest.mark.parametrize(
    ("after", "names"),
    [
        ("print(total); log.info('%f', total / 2)", set()),
        ("mean = total / 2; note(mean)", set()),
        ("if total > 1: note('high')", set()),
        ("trial.report(last=loss.item())", set()),
        ("if loss.isnan(): raise ValueError", set()),
        ("loss = step.loss; schedule.step(loss)", set()),
        ("for x in trial.validation: schedule.step(model(x))", set()),
        ("trial.report(total=total)", {"total"}),
        ("mean = total / 2; wandb.log({'mean': mean})", {"total"}),
        ("if total > 1: trial.report(high=1)", {"total"}),
        ("schedule.step(loss)", {"loss"}),
        ("if loss < 0.1: break", {"loss"}),
        ("if loss > 9: slow_down(optimizer)", {"loss"}),
        ("if step.ends_epoch: loss = step.loss\nschedule.step(loss)", {"loss"}),
        ("model.weight.data[0] = x.mean()", {"x"}),
    ],
)
def test_only_what_reaches_training_or_a_report_counts(tmp_path, after, names):
    (file := tmp_path / "loop.py").write_text(LOOP.format(textwrap.indent(after, " " * 8)))
    assert found_in(file) == names


def test_the_benchmarks_trials_count_their_shards_and_may_still_grow():
    assert found_in(ROOT / "benchmarks/contest" / "trial.py", ROOT / "benchmarks/contest/journal.py") == set()

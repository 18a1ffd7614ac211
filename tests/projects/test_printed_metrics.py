"""Keras's lines, `metric.pattern`, and what a script is told when nothing could be read."""

import re

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from tuner.reporting.metric_parser import MetricParser
from tuner.reporting.pattern_advice import pattern_for
from tuner.runtime import macros
from tuner.spec.policies import Metric


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("469/469 - 1s - 2ms/step - loss: 0.25 - val_loss: 0.5", 0.25),
        ("1/9 - loss: 9\b\b\r\x1b[1m9/9\x1b[0m ━━ 1s - loss: 2.5000e-04", 2.5e-4),
        ("Epoch 3, loss: 0.25, acc: 1", 0.25),
        ("[3] loss: 0.25", 0.25),
        ("Epoch 3\tloss:0.25", 0.25),
        ("loss: 0.25", 0.25),
        ("val_loss: 0.5", None),
        ("best loss: 0.5", None),
        ("train: loss: 1 | test: loss: 2", None),
        ("loss: 3/10", None),
        ("loss: mse", None),
    ],
)
def test_the_value_after_a_colon(line, value):
    assert MetricParser("loss").value_after_colon(line) == value


@pytest.mark.parametrize(
    ("script", "values"),
    [
        ("for x in (3, 2, 1): print(f'9/9 - acc: 5 - loss: {x}')", [3, 2, 1]),
        ("print('loss: 3')", [3]),
        ("for x in (3, 2): print(f'loss: {x}.1'); print(f'loss={x}.12')", [3.12, 2.12]),
        ("for x in (3, 2, 1): print(f'loss: {x}')\nprint('loss=%s' % x)", [1]),
        ("for x in (3, 2): print(f'loss: {x}')\nprint({'loss': x})", [2]),
        ("for x in (3, 2): m = dict(loss=x); print(f'loss: {x}'); print(m)", [3, 2]),
        ("for x in (3, 2): print(f'loss: {x}')\nif not x: print(f'loss={x}')", [3, 2]),
        ("import tuner\nfor x in (3, 2): print(f'loss={x}'); tuner.report(loss=x)", [3, 2]),
    ],
)
def test_a_metric_that_is_given_twice_counts_once_and_a_colon_yields_to_other_forms(project, script, values):
    run = project.script(script, metric="loss")
    assert (run.metrics, run.warnings) == ([{"loss": value} for value in values], [])


def test_a_colon_line_that_does_not_count_and_differs_gives_a_warning(project):
    (warning,) = project.script("print('loss: 0.25'); print('loss=0.5')", metric="loss").warnings
    assert "from standard output and from `name: value` lines" in warning


def test_a_pattern_reads_both_streams_and_replaces_the_other_forms(project):
    script = """
        import logging
        print("acc=0 epoch=1")
        for score in (85.5, 91):
            logging.warning("Accuracy is %s%%.", score)
    """
    run = project.script(script, metric={"name": "acc", "pattern": r"Accuracy is (\S+)"})
    assert sorted(run.metrics, key=list) == [{"acc": 85.5}, {"acc": 91}, {"epoch": 1}]


@pytest.mark.parametrize(
    "line", ["Test set: Average loss: 0.0312, Accuracy: 98.5 (of 100)", "epoch 3 | accuracy 98.5 | lr 0.1"]
)
def test_the_error_shows_the_closest_line_and_a_pattern_that_reads_it(project, line):
    script = f"print('loading 3 files'); print({line!r}); print('done in 4 s')"
    error = project.script(script, metric="accuracy").error
    assert f"`{line}`" in error
    metric = {"name": "accuracy", "pattern": re.search("pattern: '(.*?)'`", error)[1]}
    assert project.script(script, metric=metric).metrics == [{"accuracy": 98.5}]


@pytest.mark.parametrize(
    ("metric", "line"),
    [
        ("accuracy", "epoch {e}: {{'accuracy': {v}, 'f1': 0.{e}}}"),
        ("accuracy", 'INFO:root:step_{e} {{"f1": 0.{e}, "accuracy": "{v}"}}'),
        ("accuracy", "2031-01-0{e} 10:00:{e:02} INFO Epoch[{e}/100] Accuracy {v:>8}"),
        ("accuracy", "Accuracy after {e} epochs: {v}%"),
        ("accuracy", "accuracy of the network on the 10000 test images: {v} %"),
        ("accuracy", "accuracy at epoch {e} is {v}"),
        ("accuracy", "accuracy@epoch{e}: {v}"),
        ("accuracy", "[{e:>3}] score -> {v}"),
        ("val_loss", "epoch{e} train loss 0.{e} | val loss {v} | {e}s"),
        ("loss", "| epoch {e:3d} | {e}ms/batch | loss {v:>7} | ppl {e}.5"),
        ("loss", "[{e}]\tloss:{v}\tval_loss:0.{e}"),
        ("loss", "ep{e}: loss=tensor({v}, device='cuda:0')"),
        ("acc@1", " * Epoch {e} Acc@1 {v} Acc@5 9{e}.0"),
        ("f1", "round {e} of 100, F1 (macro): {v}."),
    ],
)
def test_the_pattern_that_is_suggested_from_any_epoch_reads_every_epoch(metric, line):
    values = {0: "0.7", 1: "12.25", 9: "1e-05", 10: "-3.5", 99: "100.0"}
    lines = [line.format(e=epoch, v=value) for epoch, value in values.items()]
    for seen in lines:
        pattern = Metric(name=metric, pattern=pattern_for(seen, metric)).pattern
        found = [float(re.search(pattern, each)[1].rstrip(".")) for each in lines]
        assert found == list(map(float, values.values())), pattern


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("print(f'epoch {x}:', {'loss': x, 'f1': 0})", [3, 2]),
        ("print(f'train.py:9 INFO', json.dumps({'loss': x}), '(3 s)')", [3, 2]),
        ("print({'loss': x}, 'saved')", [3, 2]),
        ("print('config', {'lr': 1}); print('step', {'loss': x})", [3, 2]),
        ("print('train', {'loss': 9}); print('val', {'loss': x})", [3, 2]),
        ("print('train', {'loss': x})", [3, 2]),
        ("print(f'loss: {x}'); print('epoch', {'loss': x})", [3, 2]),
        ("print('epoch', {'loss': x}); print(f'loss={x}.0')", [3, 2]),
        ("print('epoch', {'loss': x}); tuner.report(loss=x)", [3, 2]),
    ],
)
def test_a_dict_within_a_line_is_read_once(project, body, values):
    run = project.script(f"import json, tuner\nfor x in (3, 2): {body}", metric="loss")
    assert ([each["loss"] for each in run.metrics], run.warnings) == (values, [])
    assert all(("f1" in each) == ("f1" in body) for each in run.metrics)


def test_the_dicts_of_another_split_are_not_mixed_in(project):
    script = "for x in (3, 2): print('val', {'loss': x})\nprint('test', {'loss': 9})"
    run = project.script(script, metric="loss.min")
    assert [each["loss.min"] for each in run.metrics] == [3, 2]
    run = project.script(script, metric="loss")
    metric = {
        "name": "loss",
        "pattern": re.search("pattern: '(.*?)'`", run.warnings[0])[1].replace("''", "'"),
    }
    assert (run.metrics, project.script(script, metric=metric).metrics) == (
        [{"loss": 3}, {"loss": 2}],
        [{"loss": 9}],
    )


def test_the_error_says_if_the_metric_went_to_standard_error_or_the_pattern_missed(project):
    script = "import sys; print('acc=0.5', file=sys.stderr)"
    assert "line in standard error is `acc=0.5`" in project.script(script, metric="acc").error
    error = project.script(script, metric={"name": "acc", "pattern": r"acc: (\d+)"}).error
    assert "`metric.pattern` found no number" in error


@pytest.mark.parametrize(
    "value",
    [
        1e-05,
        3,
        True,
        None,
        "relu",
        "a b, c",
        "1e-3",
        "null",
        "",
        "it's",
        "c:\\x\\",
        "a\\'b",
        "é=1",
        [1, "2", [3]],
        [{"a": 1}],
        {},
    ],
)
def test_hydra_reads_a_dotted_argument_as_the_same_value(value):
    (argument,) = macros.expand(["${args_dotted}"], "", {"a": {"b": value}}, {}, None)
    override = OverridesParser.create().parse_override(argument)
    assert (override.key_or_group, override.value(), type(override.value())) == ("a.b", value, type(value))


def test_a_hydra_script_gets_dotted_names_from_wandbs_macro_too(project):
    script = """
        import hydra
        @hydra.main(version_base=None, config_path=".", config_name="config")
        def main(config):
            print(dict(config.optim))
        main()
    """
    project.write({"config.yaml": "optim: {lr: 1, decay: 2}"})
    run = project.script(
        script, {"optim": {"lr": 0.5}}, command=["python", "${program}", "${args_no_hyphens}"]
    )
    assert run.metrics == [{"lr": 0.5, "decay": 2}]


SETTINGS = [
    "Overriding config with small.py:",
    "# a tiny model",
    "out_dir = 'out'",
    "n_layer = 6 # deep",
    "",
    "lr = 1e-3",
]


@pytest.mark.parametrize(
    ("lines", "metrics"),
    [
        (
            [
                *SETTINGS,
                "Overriding: lr = 0.05",
                "Overriding: max_iters = 20",
                "training",
                "size = 9",
                "loss=2",
            ],
            [{"size": 9}, {"loss": 2}],
        ),
        (
            ["lr = 0.05", "epochs = 3", "epoch=1 loss=2", "epochs = 3"],
            [{"epoch": 1, "loss": 2}, {"epochs": 3}],
        ),
        (["lr = 0.05", "recall = 1", "loss = 2"], [{"recall": 1}, {"loss": 2}]),
        (["lr = 0.5", "recall = 1", "done", "loss = 2"], [{"lr": 0.5}, {"recall": 1}, {"loss": 2}]),
    ],
)
def test_settings_that_a_script_echoes_as_it_starts_are_no_metrics(project, lines, metrics):
    assert project.script(f"print(*{lines}, sep=chr(10))", {"lr": 0.05}, metric="loss").metrics == metrics

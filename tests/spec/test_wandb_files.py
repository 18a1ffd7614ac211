"""Files that W&B accepts run here, with a warning wherever something means less or means another thing."""

import json

import pytest

from support import command
from tuner.errors import SpecError
from tuner.spec import entry_check, loading, reader

BASE = {"program": "fit.py", "method": "random", "run_cap": 2, "metric": {"name": "loss"}}


def warned_keys(**keys):
    return [warning.partition(":")[0] for warning in loading.load_dict(BASE | keys).warnings]


@pytest.mark.parametrize("more", [{"s": 2}, {"max_iter": 27, "s": 2}])
def test_min_iter_sets_the_rungs_whatever_else_is_given(more):
    stopping = {"type": "hyperband", "min_iter": 2} | more
    assert loading.load_dict(BASE | {"early_terminate": stopping}).spec.rungs[:4] == [2, 6, 18, 54]
    assert warned_keys(early_terminate=stopping) == [f"early_terminate.{key}" for key in more]


def test_keys_without_effect_are_accepted_with_a_warning():
    metric = {"name": "loss", "impute": "best", "impute_while_running": "false"}
    found = warned_keys(metric=metric, controller={"type": "local"}, apiVersion="1", kind="sweep")
    assert found == ["controller", "apiVersion", "kind", "metric.impute", "metric.impute_while_running"]


@pytest.mark.parametrize(
    ("parameter", "warning"),
    [
        (
            {"distribution": "categorical_w_probabilities", "values": [1, 2], "probabilities": [0.9, 0.1]},
            None,
        ),
        ({"values": [1, 2, 3], "probabilities": [0.33] * 3}, "add up to 0.99"),
        ({"value": "${envvar:DATA}/train"}, "only in `command`"),
        ({"values": ["a", {"path": "${program}"}]}, "only in `command`"),
        ({"value": "${data.root}/${name}"}, None),
        ({"distribution": "q_uniform", "min": 0, "max": 4, "q": 2}, "W&B's would have 2 points"),
        ({"distribution": "q_uniform", "min": 1, "max": 6, "q": 2}, "from 1 to below 6"),
        ({"distribution": "q_uniform", "min": 2, "max": 6.5, "q": 2}, None),
    ],
)
def test_warnings_about_a_parameter_of_a_grid(parameter, warning):
    found = loading.load_dict(BASE | {"method": "grid", "parameters": {"a": parameter}}).warnings
    assert [warning in each for each in found] == [True] * bool(warning)


def test_a_file_without_a_program_says_how_to_give_one_and_a_flag_does(tmp_path):
    (file := tmp_path / "sweep.yaml").write_text("method: grid")
    (tmp_path / "fit.py").touch()
    refused = command(tmp_path, "validate", file).stderr
    assert all(text in refused for text in ("W&B", "`program: train.py`", "--program"))
    accepted = command(tmp_path, "validate", file, "--program", "fit.py", "--json").stdout
    assert json.loads(accepted)["spec"]["program"] == "fit.py"


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("def trian(trial): pass", "Did you mean 'trian'?"),
        ("class Net:\n    def train(self): pass", "It defines: Net"),
        ("from loops import train", None),
        ("from loops import *", None),
        ("if True:\n    train = print", None),
        ("def __getattr__(name): return print", None),
        ("syntax of a later Python", None),
    ],
)
def test_a_function_that_the_file_cannot_have_is_refused(source, error):
    spec = loading.load_dict({"entrypoint": "train.py:train", "method": "grid"}).spec
    found = entry_check.missing_function(spec, source.encode())
    assert found.message.endswith(error) if error else found is None


@pytest.mark.parametrize(
    "text",
    [
        "a: &x {b: [1e-4, no, 0o17, 010, 2024-01-01, ~, '1']}\nc: {<<: *x, d: 1, d: 2}\n",
        "e:\n- ${args}\n- 1:30\n",
        "a: [s3://bucket/data, 1:30, why?]\n",
        "%YAML 1.1\n---\na: [010, no]\n",
    ],
)
def test_a_large_file_is_read_as_a_small_one_is(text):
    small, large = reader.read(text), reader.read(text + "#" * 2**16)
    assert (large.data, large.lines, large.warnings) == (small.data, small.lines, small.warnings)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a: " + "[" * 100_000, "nested over"), ("a: [" + "1," * 200_001 + "]", "over 200,000 values")],
    ids=["deep", "long"],
)
def test_a_large_file_is_held_to_the_limits(text, message):
    with pytest.raises(SpecError, match=message):
        reader.read(text)

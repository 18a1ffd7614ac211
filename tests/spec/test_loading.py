import json

import jsonschema
import numpy as np
import pytest

from support import ROOT
from tuner.errors import InputError, SpecError
from tuner.runtime.methods import Methods
from tuner.spec import loading, reader, sampling, schema

HEAD = "entrypoint: train.py:train\nmethod: random\nrun_cap: 5\n"

FULL = """\
name: caf\u00e9
entrypoint: train.py:train        # a comment
method: random
metric: {name: val/top 1, goal: maximize}
run_cap: 24
seed: 3
parameters:
  lr: &rate {distribution: log_uniform_values, min: 1e-4, max: 1e-1}
  decay: {<<: *rate, max: 1.e-2}
  batch-size:
    values: [64, 128]
  nothing: {value: null}
early_terminate: {type: hyperband, min_iter: 1, eta: 3}
workers: {min: 1, max: 4, cpus: 1, gpus: 0}
shards: 4
sync: {type: all_reduce}
shard_optimizer: false
project: vision
"""


def errors_in(text):
    with pytest.raises(SpecError) as caught:
        loading.load_text(text)
    return caught.value.mistakes


def typed(values):
    return [(type(value), value) for value in values]


def test_scalars_follow_yaml_1_2():
    choices = """[9e-6, 1.e-3, 1E3, 010, "1e-3", "true", true, no, on, null, 2024-01-01, 1:30, [1], {a: 1}]"""
    values = loading.load_text(f"{HEAD}parameters: {{x: {{values: {choices}}}}}").spec.parameters["x"].values
    expected = [
        9e-6,
        1e-3,
        1000.0,
        10,
        "1e-3",
        "true",
        True,
        "no",
        "on",
        None,
        "2024-01-01",
        "1:30",
        [1],
        {"a": 1},
    ]
    assert typed(values) == typed(expected)


def test_defaults_and_merge_keys_are_applied():
    spec = loading.load_text(FULL).spec
    assert spec.parameters["decay"].keys == {"min": 1e-4, "max": 1e-2}
    minimal = loading.load_text(HEAD + "shards: 6\nmetric: {name: loss}").spec
    assert (minimal.seed, minimal.workers.min, minimal.workers.max, minimal.metric.goal) == (
        0,
        1,
        6,
        "minimize",
    )


@pytest.mark.parametrize(
    "content",
    [
        FULL.encode("utf-8-sig"),
        FULL.encode("utf-16"),
        f"\ufeff{FULL}".encode("utf-16-be"),
        FULL.replace("\n", "\r\n").encode(),
        f"---\n{FULL}...\n",
    ],
)
def test_other_encodings_and_line_ends_give_the_same_sweep(content):
    assert loading.load_text(content) == loading.load_text(FULL)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_byte_that_cannot_be_decoded_is_reported_with_its_line(encoding):
    (error,) = errors_in(HEAD.encode(encoding) + b"\xe9")
    assert str(error) == "line 4: the sweep file is not UTF-8: save it as UTF-8"


def test_a_stored_spec_reads_back_the_same():
    stored = loading.load_text(FULL.replace("caf\u00e9", "\U0001f680")).spec.to_json()
    assert stored["parameters"]["nothing"] == {"distribution": "constant", "value": None}
    assert json.dumps(loading.load_text(json.dumps(stored, indent="\t")).spec.to_json()) == json.dumps(stored)


def test_a_methods_numbers_are_swept_like_parameters_and_survive_storing():
    sync = {"type": "local_sgd", "period": {"values": [2, 8]}, "clip_norm": 1}
    keys = {"entrypoint": "a.b:c", "method": "grid", "parameters": {"a": {"value": 1}}, "sync": sync}
    spec = loading.load_dict(loading.load_dict(keys).spec.to_json()).spec
    trials = list(sampling.samples(spec))
    assert trials == [{"a": 1, "sync.period": 2}, {"a": 1, "sync.period": 8}]
    assert spec.methods(trials[1]) == Methods("local_sgd", warmup_steps=0, period=8, clip_norm=1.0)


def test_a_dict_may_hold_numpy_values_and_ranges():
    parameters = {
        "a": {"values": np.array([0.5, 1.5])},
        "b": {"values": range(2)},
        "c": {"value": np.int64(3)},
    }
    spec = loading.load_dict({"entrypoint": "a.b:c", "method": "grid", "parameters": parameters}).spec
    assert typed(sampling.Sampler(spec).suggest(3).values()) == typed([1.5, 1, 3])
    with pytest.raises(SpecError, match="only plain data"):
        loading.load_dict({"entrypoint": print})


@pytest.mark.parametrize(
    ("text", "key", "line", "message"),
    [
        ("metrc: {name: a}", "metrc", 4, "did you mean 'metric'?"),
        ("metric: accuracy", "metric", 4, "must be a mapping"),
        ("metric:\n  name: a\n  goal: as high as possible", "metric.goal", 6, "one of minimize, maximize"),
        ("metric: {name: a, goal: maximise}", "metric.goal", 4, "did you mean 'maximize'?"),
        ("shards: 0", "shards", 4, "greater than or equal to 1"),
        ("shards: true", "shards", 4, "must be a whole number, not true"),
        ("workers: {max: 5}", "workers.max", 4, "above `shards` (4)"),
        ("workers: {min: 3, max: 2}", "workers.min", 4, "above `max`"),
        ("workers: {cpus: 0.5}", "workers.cpus", 4, "whole number"),
        ("workers: {memory: 4}", "workers.memory", 4, "at least 1MiB, such as 4GiB or 500MB, not 4"),
        ("workers: {memory: 4 gigs}", "workers.memory", 4, "such as 4GiB or 500MB, not '4 gigs'"),
        ("workers: {memory: true}", "workers.memory", 4, "such as 4GiB"),
        ("workers: {gpus: 1.5}", "workers.gpus", 4, "nor a fraction of one GPU: use 1 or 2"),
        ("workers: {gpus: 1e-5}", "workers.gpus", 4, "below the smallest fraction, 0.01"),
        ("workers: {gpus: -0.5}", "workers.gpus", 4, "greater than or equal to 0"),
        ("workers: {gpus: 1/4}", "workers.gpus", 4, "must be a number"),
        ("workers: {gpus: true}", "workers.gpus", 4, "must be a number"),
        ("workers: {gpus: .nan}", "workers.gpus", 4, "finite"),
        ("deterministic: no", "deterministic", 4, "true or false"),
        ("sync: {type: localsgd}", "sync.type", 4, "did you mean 'local_sgd'?"),
        ("sync: {type: ok_topk, density: 0}", "sync.density", 4, "above 0 and at most 1, not 0"),
        ("sync: {type: ok_topk, density: 1.5}", "sync.density", 4, "at most 1, not 1.5"),
        ("sync: {type: ok_topk, density: true}", "sync.density", 4, "not True"),
        ("sync: {type: ok_topk, density: {min: 0, max: 0.5}}", "sync.density", 4, "could be 0.0"),
        ("sync: {type: ok_topk, density: {values: [0.1, a]}}", "sync.density", 4, "could be 'a'"),
        ("sync: {type: ok_topk, density: {vales: [0.1]}}", "sync.density.vales", 4, "did you mean 'values'?"),
        ("sync: {type: ok_topk, period: 2}", "sync.period", 4, "belongs to type: local_sgd"),
        ("sync: {type: local_sgd, period: 0}", "sync.period", 4, "1 or more, not 0"),
        ("sync: {type: local_sgd, period: 2.5}", "sync.period", 4, "a whole number"),
        ("sync: {type: local_sgd, period: [2, 4]}", "sync.period", 4, "write {values: [...]}"),
        ("sync: {type: local_sgd, period: {min: 1.0, max: 4.0}}", "sync.period", 4, "use whole bounds"),
        ("sync: {type: local_sgd, warmup_steps: -1}", "sync.warmup_steps", 4, "0 or more"),
        ("sync: {type: local_sgd}\nshard_optimizer: true", "shard_optimizer", 5, "combined with local_sgd"),
        ("sync: {type: ok_topk}\nnoise_scale: true", "noise_scale", 5, "which ok_topk never computes"),
        ("shards: 1\nadaptive_batch: {max: 64}", "adaptive_batch", 5, "`shards` of 2 or more"),
        ("adaptive_batch: {}", "adaptive_batch.max", 4, "is required"),
        ("adaptive_batch: {max: null}", "adaptive_batch.max", 4, "not null"),
        (
            "adaptive_batch: {max: {values: [8]}}\nparameters: {adaptive_batch.max: {value: 1}}",
            "parameters.adaptive_batch.max",
            5,
            "rename it",
        ),
        ("early_terminate: {type: hyperband, min_iter: 1}", "metric", None, "required by `early_terminate`"),
        ("early_terminate: {type: hyperband}", "early_terminate.min_iter", 4, "is required"),
        ("early_terminate: {type: hyperband, max_iter: 9}", "early_terminate.s", 4, "is required"),
        ("parameters:\n  lr: 0.1", "parameters.lr", 5, "{value: ...}"),
        ("parameters:\n  lr: [1, 2]", "parameters.lr", 5, "under `values`"),
        ("parameters:\n  lr: {values: []}", "parameters.lr.values", 5, "cannot be empty"),
        ("parameters:\n  lr:\n    min: 2\n    max: 1", "parameters.lr.min", 6, "above max (1): swap them"),
        ("parameters:\n  lr: {min: 1}", "parameters.lr.max", 5, "is required"),
        ("parameters:\n  lr: {min: '1e-3', max: 1}", "parameters.lr.min", 5, "must be a number"),
        ("parameters:\n  lr: {value: 1, values: [1]}", "parameters.lr.values", 5, "not a key of constant"),
        ("parameters:\n  lr: {values: [1, .inf]}", "parameters.lr.values[1]", 5, "finite"),
        ("parameters:\n  lr: {distribution: loguniform}", "parameters.lr.distribution", 5, "'log_uniform'?"),
        (
            "parameters:\n  x: {distribution: log_uniform_values, min: 0, max: 1}",
            "parameters.x.min",
            5,
            "above 0",
        ),
        (
            "parameters:\n  x: {distribution: log_uniform, min: 1, max: 1000}",
            "parameters.x.max",
            5,
            "overflows",
        ),
        (
            "parameters:\n  x: {values: [1, 2], probabilities: [1, 1]}",
            "parameters.x.probabilities",
            5,
            "add up",
        ),
        (
            "parameters:\n  a:\n    value: 1\n    b:\n      value: 2",
            "parameters.a.b",
            7,
            "indented under 'a'",
        ),
        ("parameters:\n\tlr: {value: 1}", "", 5, "a tab"),
        ("name:\u00a0x\nseed: 1", "", 4, "no-break space"),
        ("```", "", 4, "Markdown fence"),
        ("parameters: {a: [}", "", 4, "not valid YAML"),
        ("name: !!python/object/apply:os.getcwd []", "name", 4, "tag"),
        ('name: "a\\0b"', "name", 4, "NUL"),
    ],
)
def test_an_error_has_its_key_and_line(text, key, line, message):
    (error,) = errors_in(HEAD + text)
    assert (error.key, error.line) == (key, line)
    assert message in error.message


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("entrypoint: a.py:f\nmethod: random", "run_cap", "number of trials"),
        ("entrypoint: a.py:f\nmethod: hyperband", "method", "`early_terminate`"),
        ("entrypoint: a.py\nmethod: grid", "entrypoint", "train.py:train"),
        ("entrypoint: x/../../a.py:f\nmethod: grid", "entrypoint", "outside the uploaded folder"),
        (
            "entrypoint: a.py:f\nmethod: grid\nparameters: {x: {min: 0.1, max: 1}}",
            "parameters.x",
            "a grid cannot",
        ),
        (
            "entrypoint: a.py:f\nmethod: grid\nparameters: {x: {min: 0, max: 100000000000000000000}}",
            "parameters",
            "over",
        ),
        (
            "entrypoint: a:b\nmethod: pbt\nrun_cap: 2\nmetric: {name: a}\n"
            "pbt: {mutate: [sync.warmup_steps]}\nsync: {type: ok_topk, warmup_steps: {values: [1, 9]}}",
            "pbt.mutate",
            "cannot begin again",
        ),
        ("", "", "is empty"),
        ("- a", "", "is a mapping"),
        (b"name: \xe9", "", "not UTF-8"),
        ("a: &a [*a]", "", "nested"),
        pytest.param("[" * 100_000, "", "nested", id="deep"),
        pytest.param(
            "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)),
            "",
            "expands",
            id="aliases",
        ),
    ],
)
def test_a_file_that_is_invalid_as_a_whole_is_rejected(text, key, message):
    (error,) = errors_in(text)
    assert error.key == key
    assert message in error.message


def test_several_errors_are_listed_at_once():
    assert [error.key for error in errors_in("method: grid\nseed: x\nshardz: 1")] == [
        "entrypoint",
        "seed",
        "shardz",
    ]
    text = """\
program: train.py
method: bayes
parameters:
  lr: {min: 2, max: 1}
  depth: {vales: [1]}
  rate: {value: 1, when: {depth: 1}}
workers: {max: 2}
"""
    assert [(error.key, error.line) for error in errors_in(text)] == [
        ("metric", None),
        ("run_cap", None),
        ("parameters.lr.min", 4),
        ("parameters.depth.vales", 5),
        ("workers.max", 7),
    ]
    assert [error.key for error in errors_in("entrypiont: a:b\nmethod: grid")] == ["entrypiont"]


def test_an_error_in_a_json_file_has_its_line():
    (error,) = errors_in(json.dumps({"entrypoint": "a:b", "method": "grid", "sede": 1}, indent="\t"))
    assert (error.key, error.line) == ("sede", 4)


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("entrypoint: a:b\nprogram: a.py", "program", "combined with `entrypoint`"),
        ("entrypoint: a.py", "entrypoint", "write program: a.py"),
        ("program: ../a.py", "program", "project's root"),
        ("command: python a.py", "command", "one argument on each line"),
        ("command: ['${program}']", "program", "is required"),
        ("program: a.py\ncommand: [python, '${arg}']", "command[1]", "did you mean 'args'?"),
        ("program: a.py\ncommand: ['x ${args}']", "command[0]", "a line of its own"),
        ("program: a.py\nshard_optimizer: true", "shard_optimizer", "as `entrypoint`"),
    ],
)
def test_a_script_that_could_not_run_is_refused(text, key, message):
    (error,) = errors_in(f"method: grid\n{text}")
    assert (error.key, message in error.message) == (key, True)


def test_the_published_schema_is_current_and_takes_what_the_service_takes():
    assert (ROOT / "docs/sweep.schema.json").read_text() == schema.text(), (
        "tuner schema > docs/sweep.schema.json"
    )
    editor = jsonschema.Draft202012Validator(json.loads(schema.text()))
    for text in [FULL, *(path.read_text() for path in (ROOT / "configs").glob("*.yaml"))]:
        editor.validate(reader.read(text).data)
    for wrong in ("metrc: {name: a}", "parameters: {a: {distribution: gauss}}", "sync: {type: gossip}"):
        assert not editor.is_valid(reader.read(HEAD + wrong).data)


def test_run_cap_can_be_overridden():
    assert loading.load_text("entrypoint: a.py:f\nmethod: random", run_cap=3).spec.run_cap == 3


def test_a_missing_file_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        loading.load_file(tmp_path / "none.yaml")


def test_what_is_legal_but_probably_unintended_gets_a_warning():
    text = "parameters:\n  a: {distribution: log_uniform, min: 0.001, max: 0.04}\n  b: {values: [1, 1]}\n"
    key, bounds, choice = loading.load_text(HEAD + text + "run_cap: 2").warnings
    assert key == "run_cap (line 7): the key is repeated; the last one counts"
    assert "from 1.001 to 1.041" in bounds
    assert "log_uniform_values" in bounds
    assert choice.startswith("parameters.b.values (line 6): a choice is repeated")


@pytest.mark.parametrize(
    ("keys", "rungs"),
    [
        ("min_iter: 2", [2, 6, 18, 54]),
        ("min_iter: 1, eta: 1.5", [1, 2, 3, 5]),
        ("max_iter: 27, s: 2", [3, 9]),
    ],
)
def test_hyperband_keys_determine_the_rungs(keys, rungs):
    text = f"{HEAD}metric: {{name: a}}\nearly_terminate: {{type: hyperband, {keys}}}"
    assert loading.load_text(text).spec.rungs[:4] == rungs

"""Typing slips that are valid YAML."""

import json
import re

import pytest

from tuner.errors import SpecError
from tuner.spec import loading, reader
from tuner.spec.sweep import SweepSpec

HEAD = "entrypoint: fit.py:fit\nmethod: random\nrun_cap: 2\nparameters:\n  x:\n    "

REFUSED = {
    "values: [(2, 2), (4, 4)]": "YAML has no tuples",
    "values: [(64,), (32,32)]": "a comma ends `(64`",
    "values: [none, Pool(2, 2)]": "a comma ends `Pool(2`",
    "{value: (2, 2)}": "a comma ends `(2`",
    "values: [1e-3 1e-4]": "write the list as [1e-3, 1e-4]",
    "values: [16 32 64]": "write the list as [16, 32, 64]",
    "values: [0.5, 0.6 0.7]": "put commas",
    "values: [1; 2]": "write the list as [1, 2]",
    "values: [1\uff0c2]": "write the list as [1, 2]",
    "values: [10 000]": "write 10000",
    "values: [1, 2, ..., 9]": "list every number",
    "value: 0,05": "write 0.05",
    "value: 2,5e-4": "write 2.5e-4",
    "value: 50,000": "write 50000 or 50.000",
    "value: 1,000,000": "write 1000000.",
    "values: [0,01, 0,1]": "`0,01` is two values: write 0.01",
    "values: [0,1, 0,2]": "`0,1` is two values: write 0.1",
    "values: [500, 1,000]": "write 1000 or 1.000",
    "{min: 0,1, max: 0,5}": "`0,1` is two values: write 0.1",
    "min: 0,01\n    max: 1": "write 0.01",
    "values:\n    - 0.1,\n    - 0.2": "write 0.1.",
    "value: 0.1#best": "write 0.1.",
    "values: [\u201csgd\u201d, \u201cadam\u201d]": "typographic quotes",
    "value: \u2018sgd\u2019": "typographic quotes",
    "values: [\u201ca, b\u201d]": 'Write " for each quote',
    "value: {\u201ca\u201d: 1}": "typographic quotes",
    "value: \u22120.5": "write -0.5",
    "values: [1e-3, 1e\u20134]": "write 1e-4",
    "value: [[1, \u22122]]": "write -2",
    "value: \uff11\uff12": "write 12",
    "value: 10\u202f000": "write 10000",
    "value: 10\u00b3": "not computed",
    "value: 0.5\u00a0": "no-break space",
    "values: [sgd, \u200badam]": "zero width space",
}
DOUBTED = {
    "value: 0,5": "write 0.5",
    "values: [1,5, 2,7]": "`1,5` is two values",
    "value: (2, 2)": "YAML has no tuples",
    "values: [None, 3]": "write null",
    "values: [yes, no]": "write true",
    "value: off": "write false",
    "value: 10**-3": "not computed",
    "value: 1x10^-3": "not computed",
    "value: 20%": "not computed",
    "values: [500, 10k]": "among numbers",
    "values: [64, 64 64]": "put commas",
    "values: [sgd adam]": "the only choice",
    "values:\n    - 1, 2, 3": "write the list as [1, 2, 3]",
    "values:\n    - sgd,\n    - adam": "ends in a comma",
}
MEANT = [
    "values: [[2, 2], [4, 4]]",
    "values: ['(2, 2)', \"0,05\", '1 2', '\u22121', '\u201ca\u201d', 'None', 1]",
    "values: [16,32,64]",
    "values: [16,32, 64]",
    "values: [16,32, 64,128]",
    "value: !!str 12",
    "values: [0,1]",
    "values: [0,0.5,1]",
    "values: [01,02,10]",
    "values: [[0,1], [0,2]]",
    "values: [64 64, 128 128]",
    "values:\n    - 64,128\n    - 0.9,0.999\n    - 0,1,2,3",
    "values: [sqrt, 0.5, null, inf]",
    "values: [no, fp16]",
    "values: [relu(), f(x), a), b)]",
    "values: [(, )]",
    "values: [3x3, 5x5, 7b, 2024-01-01, 1.2.3, 1\u20135]",
    "values: [a photo of a cat, a dog]",
    "value: \u201cHi\u201d, she said, \u201cit\u2019s me\u201d",
    "value: >-\n      0,05",
    "value: {a: 1,b: 2}",
    "value: []",
]


def mistakes(text):
    with pytest.raises(SpecError) as refused:
        loading.load_text(text)
    return refused.value.mistakes


@pytest.mark.parametrize(("typed", "fix"), REFUSED.items())
def test_a_slip_is_refused_with_its_line_and_its_fix(typed, fix):
    (mistake,) = mistakes(HEAD + typed)
    assert (mistake.key.startswith("parameters.x"), mistake.line in (5, 6)) == (True, True)
    assert fix in mistake.message


@pytest.mark.parametrize(("typed", "fix"), DOUBTED.items())
def test_what_may_be_meant_runs_as_it_is_written_with_a_warning(typed, fix):
    loaded = loading.load_text(HEAD + typed)
    assert [fix in warning for warning in loaded.warnings] == [True]


@pytest.mark.parametrize("typed", MEANT)
def test_what_users_mean_gets_no_message(typed):
    assert loading.load_text(HEAD + typed).warnings == []


@pytest.mark.parametrize("padding", ["", "#" * 2**16], ids=["small", "large"])
def test_all_slips_are_listed_with_the_other_errors(padding):
    text = f"""\
program: fit.py
method: gird
metric: {{name: \u201closs\u201d}}
command: [python, fit.py, \u2013fast, '${{args}}']
description: \u201ca first try\u201d
env: {{DEVICES: '0,1'}}
parameters:
  a: {{values: [0,01, 0,1]}}
  b: {{values: ['0,01', 1]}}
try_first:
  - b: 0,01
{padding}"""
    assert [(each.line, each.key) for each in mistakes(text)] == [
        (2, "method"),
        (3, "metric.name"),
        (4, "command"),
        (8, "parameters.a.values"),
        (11, "try_first[0].b"),
    ]


def test_no_message_quotes_a_secret():
    loaded = loading.load_text(HEAD + "value: 1\nsecrets: {KEY: \u201chush\u201d}")
    assert (loaded.warnings, loaded.secrets) == ([], {"KEY": "\u201chush\u201d"})


@pytest.mark.parametrize("write", [json.dumps, loading.as_yaml])
def test_a_sweep_that_was_stored_with_slips_loads_and_can_be_submitted_again(write):
    typed = [each for each in [*REFUSED, *DOUBTED] if not re.search("min|values: .0,|values: .1,5", each)]
    parameters = {f"p{n}": reader.read(HEAD + each).data["parameters"]["x"] for n, each in enumerate(typed)}
    del parameters[f"p{typed.index('{value: (2, 2)}')}"]  # it has an unknown key, so was never stored
    stored = SweepSpec.model_validate(reader.read(HEAD).data | {"parameters": parameters})
    again = loading.load_text(write(stored.to_json()))
    assert (again.spec.to_json(), again.warnings) == (stored.to_json(), [])


def test_a_number_may_begin_with_its_point():
    assert reader.read("[.5e3, -.5E3, .5e-3, '.5e3']").data == [500, -500, 0.0005, ".5e3"]


def test_a_value_from_the_command_line_is_checked_as_one_in_a_file():
    assert [reader.read_value(text) for text in ("1e-3", "[1, 2]", "")] == [
        (0.001, []),
        ([1, 2], []),
        (None, []),
    ]
    value, (warning,) = reader.read_value("0,5")
    assert (value, warning.startswith("`0,5` is a text")) == ("0,5", True)
    with pytest.raises(SpecError, match=r"write 0\.001"):
        reader.read_value("0,001")


@pytest.mark.parametrize(("text", "line"), [('// note\n{\n"a": 1}', 1), ('{\n  // note\n  "a": 1}', 2)])
def test_a_comment_in_json_is_named(text, line):
    (mistake,) = mistakes(text)
    assert (mistake.line, "// comments" in mistake.message) == (line, True)

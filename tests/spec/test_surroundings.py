"""`env`, `secrets` and `metric.pattern` in a sweep file."""

import pytest

import tuner
from tuner.client.submission import Submission
from tuner.spec import loading

SCRIPT = {"program": "train.py", "method": "grid"}


def with_pattern(pattern):
    return SCRIPT | {"metric": {"name": "m", "pattern": pattern}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (with_pattern(r"acc: \d+"), "must have one group"),
        (with_pattern(r"(val|test) (\d+)"), r"write the others as \(\?:"),
        (with_pattern("acc: ([0-9.]+"), "not a regular expression"),
        *(
            (with_pattern(slow), "backtrack without end")
            for slow in (
                "(a+)+$",
                r"acc: (?:\d+\.?)+ of (\d)",
                r"^(?:\w+\s?)*: (\d+)",
                "(x|xx)*y",
                "(?:ab|ab)*c(d)",
            )
        ),
        (with_pattern(".*" * 9 + "x(1)"), "backtrack without end"),
        (with_pattern("(1)") | {"program": None, "entrypoint": "a:b"}, "reads a script's output"),
        ({"env": ["A=1"]}, "must be a mapping"),
        ({"env": {"A B": "1"}}, "must be a variable's name"),
        ({"env": {"A": None}}, "env.A: must be text"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "workers.gpus"),
        ({"env": {"A": "x" * 20_000}}, "over 16,000 bytes"),
        ({"env": {"A": "1"}, "secrets": ["A"]}, "also one of the `secrets`"),
        ({"secrets": "hush"}, "must be a list"),
        ({"secrets": ["A=hush"]}, "must be a variable's name"),
        ({"secrets": {"A": ["hush"]}}, "must be text"),
        ({"secrets": {"TUNER_TOKEN": "hush"}}, "reserved"),
        ({"workdir": "own"}, "expected one of shared, trial"),
    ],
)
def test_bad_input_is_refused_and_no_secret_is_quoted(keys, message):
    with pytest.raises(tuner.SpecError, match=message) as caught:
        loading.load_dict(SCRIPT | keys)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    "pattern",
    [
        r"val_acc: ([0-9.]+)",
        r".*acc.*?(\d+(?:\.\d+)?)",
        r"(?:\w+ )*acc (\S+)",
        r"((?:\d+,)*\d+) right",
        r"[(]+(\d)",
    ],
)
def test_a_usual_pattern_is_accepted(pattern):
    assert loading.load_dict(with_pattern(pattern)).spec.metric.pattern == pattern


def test_values_of_secrets_are_taken_out_of_the_sweep_and_variables_become_text():
    loaded = loading.load_dict(
        SCRIPT | {"secrets": {"A": "hush"}, "env": {"N": 4, "B": True, "HF_TOKEN": "$X"}}
    )
    assert (loaded.secrets, "hush" in repr(loaded), loaded.spec.to_json()["secrets"]) == (
        {"A": "hush"},
        False,
        ["A"],
    )
    assert (loaded.spec.env["N"], loaded.spec.env["B"], len(loaded.warnings)) == ("4", "true", 2)


@pytest.mark.parametrize(
    ("secrets", "message"), [("[UNSET_KEY]", "UNSET_KEY is not set"), ("{A: x}", "only names")]
)
def test_a_file_names_secrets_that_are_set(tmp_path, secrets, message):
    (tmp_path / "sweep.yaml").write_text(f"entrypoint: a:b\nmethod: grid\nsecrets: {secrets}")
    with pytest.raises(tuner.SpecError, match=message):
        Submission.prepare(tmp_path / "sweep.yaml", None, None)

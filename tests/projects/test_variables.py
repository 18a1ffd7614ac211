"""`env` and `secrets`, in a trial's process."""

import itertools

import pytest

from tuner.runtime.masking import Masker

SECRET = "s3cr'et/4711 x"


@pytest.mark.parametrize("kind", ["script", "function"])
def test_variables_are_set_before_any_import_and_reach_no_later_sweep(project, monkeypatch, kind):
    monkeypatch.setenv("KEY", "hush")
    code = """
        import os, sys, tuner
        def train(trial=None):
            at_start = sys.flags.warn_default_encoding
            tuner.report(a=int(os.getenv("A", 0)), key=len(os.getenv("KEY", "")), o=at_start)
        __name__ == "__main__" and train()
    """
    run = getattr(project, kind)
    assert run(code, env={"A": 5, "PYTHONWARNDEFAULTENCODING": 1}, secrets=["KEY"]).metrics == [
        {"a": 5, "key": 4, "o": 1}
    ]
    assert run(code, env={"A": 6}, preload=False).metrics == [{"a": 6, "key": 0, "o": 0}]
    assert run(code).metrics == [{"a": 0, "key": 0, "o": 0}]


def test_a_secret_is_masked_in_the_log_the_command_the_error_and_the_metrics(project, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    monkeypatch.setenv("PIN", "90210777")
    script = """
        import os, sys, urllib.parse
        key = os.environ["KEY"]
        print(key, repr(key + '"'), urllib.parse.quote(key, safe=""), f"pin={os.environ['PIN']} n=1")
        print(key[:3], end="")
        raise ValueError(key)
    """
    run = project.script(script, secrets=["KEY", "PIN"], command=["python", "${program}", "${envvar:KEY}"])
    assert "4711" not in run.output + run.error
    assert run.output.startswith("$ python train.py '***'\n*** '***\"' *** pin=*** n=1\ns3c")
    assert (run.error[-15:], run.metrics) == ("ValueError: ***", [{"n": 1}])


def test_a_secret_is_masked_however_the_log_is_cut():
    log = f"s3{SECRET}{SECRET} s3cr"
    for first, second in itertools.combinations(range(len(log)), 2):
        masker = Masker([SECRET, "xs3cret"])
        pieces = [masker.stream(log[:first]), masker.stream(log[first:second])]
        assert "".join(pieces) + masker.stream(log[second:], is_last=True) == "s3****** s3cr"

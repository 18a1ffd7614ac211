"""What `tuner verify` says for a sweep with `deterministic: false`."""

import json

import pytest

from tuner.cli import verifying
from tuner.spec import loading
from tuner.training.verify.verification import Verification

DIFFERED = Verification(False, 4, None, [], "a private random generator")
EQUAL = Verification(True, 4, None, [], None)


@pytest.fixture
def show(tmp_path, capsys):
    def show(result, gpus, as_json=False):
        keys = {"workers": {"gpus": gpus}, "deterministic": False}
        spec = loading.load_dict({"entrypoint": "a:b", "method": "grid"} | keys).spec
        job = verifying.job_for(spec, 0, {}, tmp_path)
        assert job.deterministic is False
        return verifying.show(result, spec, job, as_json), capsys.readouterr().out

    return show


@pytest.mark.parametrize(("result", "code"), [(DIFFERED, 1), (EQUAL, 0)])
def test_on_a_gpu_equal_results_are_not_promised_and_the_code_is_not_blamed(show, result, code):
    exit_code, text = show(result, gpus=0.5)
    assert (exit_code, "are not promised" in text, "generator" in text) == (code, True, False)
    assert json.loads(show(result, gpus=0.5, as_json=True)[1])["promised"] is False


def test_on_processors_the_key_changes_nothing(show):
    assert show(DIFFERED, gpus=0) == (
        1,
        "Not reproducible. The likely cause is a private random generator.\n",
    )

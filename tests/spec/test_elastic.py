"""`elastic` in a sweep file."""

from pathlib import Path

import pytest

import tuner
from tuner.runtime.launch import Job
from tuner.spec import loading
from tuner.spec.sweep import SweepSpec

ELASTIC = {"program": "train.py", "method": "grid", "elastic": True}


def test_it_gives_a_script_workers_and_a_folder_of_its_own():
    spec = loading.load_dict(ELASTIC).spec
    assert (spec.workers.max, spec.workdir) == (4, "trial")
    assert loading.load_dict(spec.to_json()).spec == spec
    assert loading.load_dict(ELASTIC | {"workdir": "shared"}).spec.workdir == "shared"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": ["torchrun", "${program}", "${args}"]}, "needs no launcher"),
        ({"program": "train.sh"}, "must give a Python file"),
        ({"shard_optimizer": True}, "an `elastic` program cannot use it"),
        ({"sync": {"type": "local_sgd"}}, "an `elastic` program cannot use it"),
        ({"method": "pbt", "elastic": False}, "add `elastic: true` if it has a Lightning"),
        ({"elastic": False, "workers": {"max": 2}}, "add `elastic: true`"),
    ],
)
def test_what_cannot_work_is_refused(keys, message):
    with pytest.raises(tuner.SpecError, match=message):
        loading.load_dict(ELASTIC | keys)


@pytest.mark.parametrize(("keys", "is_stated"), [({}, False), ({"shards": 4}, True)])
def test_a_stored_sweep_still_knows_whether_it_has_stated_shards(keys, is_stated):
    spec = SweepSpec.model_validate(ELASTIC | keys)
    stored = SweepSpec.model_validate(spec.to_json())
    assert stored.launch(Job(0, 0, {}, stored.shards), Path()).job.states_shards is is_stated
    assert stored.shards == stored.workers.max == 4

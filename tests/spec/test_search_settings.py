"""The keys that say how trials are compared, and the combinations of them that cannot work."""

from itertools import islice

import pytest

from tuner.errors import SpecError
from tuner.spec import loading, sampling

BASE = {"entrypoint": "a:b", "method": "bayes", "run_cap": 6, "parameters": {"x": {"min": 0.0, "max": 1.0}}}
M, N = {"name": "m"}, {"name": "n", "goal": "maximize"}
HALVING = {"type": "hyperband", "min_iter": 1}


def load(**keys):
    return loading.load_dict(BASE | ({} if "metrics" in keys else {"metric": M}) | keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metric": N, "metrics": [M, N]}, "metrics: replaces `metric`"),
        ({"metrics": [M, M]}, "is listed twice"),
        ({"metrics": [M, N | {"target": 1}]}, "only for the first"),
        ({"metrics": [M, N | {"gaol": "maximize"}]}, "did you mean 'goal'"),
        ({"metric": M | {"summary": "max"}}, "expected one of last, best"),
        ({"constraints": [M]}, "needs `min`, `max` or both"),
        ({"constraints": [M | {"min": 2, "max": 1}]}, "is above `max`"),
        ({"warm_start": ["a"], "method": "random"}, "needs method: bayes"),
        ({"early_terminate": {"type": "median", "eta": 2}}, "not a key of median"),
        ({"method": "pbt", "repeats": 2}, "change their parameters"),
        ({"method": "pbt", "early_terminate": {"type": "auto"}}, "wait for every trial"),
        ({"early_terminate": {"type": "auto", "min_iter": 2}}, "not a key of auto, which takes none"),
        ({"method": "pbt", "early_terminate": HALVING | {"promote": True}}, "wait for every trial"),
        ({"repeatable": True, "time_budget": 60}, "depends on the clock"),
        ({"repeatable": True, "metric": M | {"target": 0}}, "depends on timing"),
        ({"repeatable": True, "deterministic": False, "workers": {"gpus": 1}}, "results may vary"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(keys, message):
    with pytest.raises(SpecError, match=message) as refused:
        load(**keys)
    assert len(refused.value.mistakes) == 1


def test_a_stored_sweep_with_several_objectives_loads_again():
    spec = load(metrics=[N, M], constraints=[M | {"max": 1}], warm_start=2024).spec
    assert (spec.metric.name, spec.warm_start) == ("n", ["2024"])
    assert loading.load_dict(spec.to_json()).spec.to_json() == spec.to_json()


@pytest.mark.parametrize("method", ["grid", "random"])
def test_repeats_run_each_configuration_of_the_plain_search_on_the_same_seeds(method):
    plain, repeated = (
        load(method=method, parameters={"x": {"values": [1, 2, 3]}}, repeats=n).spec for n in (1, 2)
    )
    expected = [params for params in islice(sampling.samples(plain), 3) for _ in range(2)]
    assert (repeated.trial_count, list(islice(sampling.samples(repeated), 6))) == (6, expected)
    assert [sampling.trial_seed(repeated, n) for n in range(4)] == [
        sampling.trial_seed(plain, n) for n in (0, 1)
    ] * 2


def test_settings_that_fall_short_give_a_warning():
    assert "gets 2 of its 4 repeats" in load(repeats=4).warnings[0]

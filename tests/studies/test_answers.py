"""What an objective is told, and what the search learns from it, with no process."""

import copy
import enum
import math
import pickle
import random
from collections import Counter
from statistics import median

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import tuner
from tuner.engine.messages import History, Observation
from tuner.engine.search.asked_space import AskedSpace
from tuner.engine.search.branches import Branches
from tuner.engine.search.evidence import Evidence
from tuner.engine.search.suggestions import Suggestions
from tuner.spec import loading, sampling
from tuner.states import State
from tuner.suggesting import plain_data, ranges
from tuner.suggesting.answers import Answers, Proposal

pytestmark = pytest.mark.filterwarnings(
    "ignore:Choices for a categorical", "ignore:The distribution is specified"
)


class Colour(enum.Enum):
    RED = 1


def test_every_answer_lies_in_optunas_distribution_and_its_share_gives_it_again():
    rng = random.Random(0)
    for _ in range(500):
        low, width = rng.choice([1, 3, 1000]), rng.choice([0, 1, 7, 10**6])
        distribution = rng.choice(
            [
                lambda a, b: IntDistribution(-a, b, step=rng.choice([1, 2, 5])),
                lambda a, b: IntDistribution(a, b, log=True),
                lambda a, b: FloatDistribution(-a / 10, b / 10, step=rng.choice([None, 0.1, 0.25])),
                lambda a, b: FloatDistribution(a / 1e6, b, log=True),
            ]
        )(low, low + width)
        of_range = ranges.of(distribution)
        assert ranges.distribution(of_range) == distribution
        for share in (0, rng.random(), 1):
            value = ranges.value_at(of_range, share)
            assert (distribution._contains(value), ranges.contains(of_range, value)) == (True, True)
            assert type(value) is type(distribution.low)
            assert ranges.value_at(of_range, ranges.share_of(of_range, value)) == pytest.approx(value)


@pytest.mark.parametrize(
    ("distribution", "chances"),
    [
        (IntDistribution(0, 6, step=3), [1 / 3] * 3),
        (FloatDistribution(0.1, 0.3, step=0.2), [0.5, 0.5]),
        (IntDistribution(1, 3, log=True), [math.log((n + 0.5) / (n - 0.5), 7) for n in (1, 2, 3)]),
    ],
)
def test_random_answers_have_optunas_chances(distribution, chances):
    counts = Counter(Answers(seed=seed).to("x", ranges.of(distribution)) for seed in range(3000))
    assert [counts[value] / 3000 for value in sorted(counts)] == pytest.approx(chances, abs=0.03)


def test_choices_of_any_type_are_stored_as_json_and_come_back():
    choices = [None, True, 1.5, "NaN?", math.inf, (1, (2, 3)), {"a": [1]}, np.int64(4), Counter, math.sqrt]
    of_range = ranges.of(CategoricalDistribution(choices))
    assert of_range["choices"][4:] == [
        "Infinity",
        [1, [2, 3]],
        {"a": [1]},
        4,
        "collections.Counter",
        "math.sqrt",
    ]
    assert list(ranges.distribution(of_range).choices) == choices
    others = [lambda: 1, lambda: 2, object(), Colour.RED]
    of_range = ranges.of(CategoricalDistribution(others))
    assert (len({*of_range["choices"]}), of_range["choices"][2]) == (4, "<object object>")
    assert list(ranges.distribution(of_range, others).choices) == others
    assert plain_data.restored("x", "__import__('os').getpid()") == "x"


def test_an_earlier_answer_holds_while_the_range_has_it():
    answers = Answers(Proposal(values={"n": 7, "kind": "b"}, shares={"n": 0}))
    assert [answers.to("n", ranges.of(IntDistribution(1, high))) for high in (9, 5)] == [7, 1]
    assert [answers.to("kind", ranges.of(CategoricalDistribution(each))) for each in ("abc", "c")] == [
        "b",
        "c",
    ]


def test_an_objective_gets_what_optuna_would_give_it():
    def objective(trial):
        assert trial.suggest_categorical("flag", [1, True]) is True
        first = trial.suggest_float("x", 0, 1)
        with pytest.warns(RuntimeWarning, match="Inconsistent parameter values"):
            assert trial.suggest_float("x", 5, 6) == first
        with pytest.warns(FutureWarning):
            trial.suggest_loguniform("old", 1, 2)
        trial.report(value=1, step=0)
        with pytest.warns(UserWarning, match="already reported"):
            trial.report(2, 0)
        with pytest.warns(UserWarning, match="holds a type, which is stored as text"):
            trial.set_user_attr("kind", Counter)
        assert [each.params for each in trial.study.trials] == [trial.params]
        assert (trial.user_attrs, list(trial.params), list(trial.distributions)) == (
            {"kind": Counter},
            *[["flag", "x", "old"]] * 2,
        )
        assert (copy.deepcopy([trial])[0], pickle.loads(pickle.dumps(trial)).suggest_float("x", 0, 1)) == (
            trial,
            first,
        )
        return np.float32(3)

    assert tuner.run_local(objective, {"flag": True}).reports == [{"value": 1, "step": 0}, {"value": 3}]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.suggest_int("a", 2, 1), ValueError, "`low <= high` must hold"),
        (lambda t: t.suggest_categorical("a", []), ValueError, "one or more elements"),
        (lambda t: t.suggest_float("a", 0, math.inf), ValueError, "a range must be finite"),
        (
            lambda t: t.suggest_int("a", 1, 2) + t.suggest_float("a", 1, 2),
            ValueError,
            "different distribution kind",
        ),
        (lambda t: t.suggest_categorical("stated", ["a", "b"]), ValueError, "'c' not in"),
        (lambda t: t.report("high", 1), TypeError, "supposed to be a float"),
        (lambda t: t.suggest_int("a", 1, 2) * math.nan, tuner.TrainingError, "nan is not acceptable"),
        (lambda t: t.report(1, 1), tuner.TrainingError, "it has returned nothing"),
        (
            lambda t: (t.report(1, 1), 2)[1:] * 2,
            tuner.TrainingError,
            "did not match the number of the objectives",
        ),
        (lambda t: t.suggest_anything("a"), AttributeError, "no attribute 'suggest_anything'"),
    ],
)
def test_bad_input_gets_optunas_error_or_a_clearer_one(call, error, message):
    with pytest.raises(error, match=message):
        tuner.run_local(call, {"stated": "c"})


def test_a_grid_refuses_what_it_cannot_enumerate_and_a_condition_is_kept():
    for answers, high, message in (
        (Answers(is_grid=True), 1, "give it a `step`"),
        (Answers(is_grid=True, is_repeatable=True), 0, "must know 'x' before it starts"),
        (Answers(left_out=frozenset("x")), 1, "which `when` leaves out"),
    ):
        with pytest.raises(ValueError, match=message):
            answers.to("x", ranges.of(FloatDistribution(0, high)))


def spec_of(**keys):
    return loading.load_dict(
        {"entrypoint": "a:b", "optuna": True, "method": "bayes", "run_cap": 99} | keys
    ).spec


class Asking:
    """A trial that is answered as in its process."""

    def __init__(self, spec, number, suggestion):
        self.asked, self.suggestion, self.number = {}, suggestion, number
        self.answers = sampling.answers(spec, number, *suggestion)

    def __call__(self, name, distribution):
        self.asked[name] = self.answers.to(name, of_range := ranges.of(distribution)), of_range
        return self.asked[name][0]

    def seen(self, loss, state=State.COMPLETED):
        params, proposal = self.suggestion
        return Observation(self.number, params, state, -loss, 1, asked=self.asked, proposal=proposal)


def conditional(ask):
    if ask("kind", CategoricalDistribution(["a", "b", "c"])) != "b":
        return 1 + ask("other", FloatDistribution(0, 1))
    rate, count = ask("rate", FloatDistribution(1e-5, 1, log=True)), ask("count", IntDistribution(1, 2))
    high = ask("high", FloatDistribution(1, 5))
    below = [ask(f"below_{n}", FloatDistribution(0, high)) for n in range(count)]
    return abs(math.log10(rate) + 2) / 4 + abs(below[0] / high - 0.2) / 2


def search(spec, count, trials=(), warm=()):
    trials = list(trials)
    suggestions = Suggestions(History("s", spec, len(trials), trials[:], list(warm)))
    for number in range(len(trials), count):
        trial = Asking(spec, number, suggestions.take())
        trials.append(trial.seen(conditional(trial)))
        suggestions.observe(trials[-1:])
    return trials


def test_bayes_learns_an_objectives_conditions_and_ranges_and_goes_on_alike_after_a_restart():
    found = {
        method: [search(spec_of(method=method, seed=seed), 40) for seed in range(3)]
        for method in ("bayes", "random")
    }
    late = {method: median(-t.score for trials in found[method] for t in trials[25:]) for method in found}
    assert late["bayes"] < 0.3 < 1 < late["random"]
    trials = found["bayes"][0]
    assert search(spec_of(), 40, trials[:33]) == trials
    keys = AskedSpace(spec_of(), Evidence(spec_of()).for_trial(40, trials)).keys
    assert {name: keys[name].get("when") for name in ("kind", "other", "rate", "below_1")} == {
        "kind": None,
        "other": {"kind": ["a", "c"]},
        "rate": {"kind": ["b"]},
        "below_1": {"count": [1]},
    }


@pytest.mark.parametrize("seed", range(6))
def test_bayes_answers_whatever_an_objective_asks_for(seed):
    """Names come and go, and change their kinds, ranges and choices. Some trials fail, or still run."""
    rng = random.Random(seed)
    kinds = [
        lambda: CategoricalDistribution(rng.sample([None, 1, "a", (1, 2), True, 2.5], rng.randint(1, 3))),
        lambda: IntDistribution(1, rng.choice([1, 3, 500]), log=seed % 2 == 0),
        lambda: FloatDistribution(0, rng.choice([0, 1]), step=rng.choice([None, 0.5])),
    ]
    usual = {name: rng.choice(kinds)() for name in ("a", "b.c", "d", "e")}
    spec = spec_of(seed=seed, parameters={"s": {"values": [0, 1]}}, try_first=[{"a": "?"}, {"z": 3}])
    suggestions, learnt = Suggestions(History("s", spec, 0, [])), 0
    for number in range(36):
        trial = Asking(spec, number, suggestions.take())
        learnt += bool(trial.suggestion.proposal.shares or trial.suggestion.proposal.values)
        for name, distribution in usual.items() if number else ():
            if name == "a" or rng.random() < 0.9 - trial.suggestion.params["s"] * (name == "e"):
                value = trial(name, rng.choice(kinds)() if rng.random() < seed / 20 else distribution)
                assert ranges.contains(trial.asked[name][1], value)
        suggestions.observe(
            [trial.seen(rng.random(), rng.choice([State.COMPLETED] * 5 + [State.FAILED, State.RUNNING]))]
        )
    assert learnt > 10


def test_a_configurations_repeats_get_the_same_answers_also_after_a_restart():
    trials = search(spec := spec_of(repeats=2), 26)
    assert [t.asked for t in trials[::2]] == [t.asked for t in trials[1::2]]
    assert (search(spec, 26, trials[:23]), bool(trials[23].proposal.to_json())) == (trials, True)


def test_earlier_results_count_by_the_range_that_the_objective_now_gives():
    narrow, wide = (ranges.of(FloatDistribution(0, high)) for high in (1, 10))
    evidence = Evidence(spec_of())
    earlier = evidence.before_sweep([Observation(-1, {}, State.COMPLETED, 0, 1, asked={"x": (0.5, narrow)})])
    own = evidence.for_trial(1, [Observation(0, {}, State.COMPLETED, 0, 1, asked={"x": (5.0, wide)})])
    assert [each.params["x"] for each in AskedSpace(spec_of(), earlier).outcomes] == [0.5]
    assert [each.params["x"] for each in AskedSpace(spec_of(), earlier + own).outcomes] == [0.05, 0.5]


@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize("seed", range(5))
def test_a_grid_takes_every_branch_once_however_trials_overlap_and_the_service_restarts(seed, repeats):
    def objective(ask):
        depth = ask("depth", IntDistribution(0, 2))
        return sum(ask(f"x{n}", FloatDistribution(0, depth - n, step=1)) for n in range(depth))

    spec, rng = (
        spec_of(method="grid", repeats=repeats, parameters={"s": {"values": [0, 1]}}),
        random.Random(seed),
    )
    suggestions, branches = Suggestions(History("s", spec, 0, [])), Branches(repeats)
    planned, seen, running = spec.grid_trials, [], []
    while running or len(seen) < planned:
        if running and (len(seen) == planned or rng.random() < 0.5):
            trial = running.pop(rng.randrange(len(running)))
            seen[trial.number] = trial.seen(objective(trial))
            new = [r for name, (_, r) in trial.asked.items() if name not in trial.suggestion.proposal.values]
            planned += sum(ranges.count(each) - 1 for each in new) * repeats * (trial.number % repeats == 0)
            continue
        branches = Branches(repeats) if rng.random() < 0.2 else branches
        branches.observe(seen[number] for number in branches.awaited(len(seen)))
        suggestion = suggestions.take() if len(seen) < spec.grid_trials else branches.take(len(seen))
        running.append(Asking(spec, len(seen), suggestion))
        seen.append(running[-1].seen(0, State.RUNNING))
    counts = Counter((t.params["s"], *(value for value, _ in t.asked.values())) for t in seen)
    assert (len(counts), {*counts.values()}) == (2 * (1 + 2 + 6), {repeats})


def test_a_sweep_file_needs_no_parameters_or_metric_if_its_code_has_an_objective(tmp_path):
    (file := tmp_path / "sweep.yaml").write_text(
        "entrypoint: a.py:f\nmethod: bayes\nrun_cap: 2\nmetric: {name: m}"
    )
    (tmp_path / "a.py").write_text("from models import f")
    with pytest.raises(tuner.SpecError, match=r"nothing to search.*`optuna: true`"):
        loading.load(file)
    (tmp_path / "models.py").write_text("def f(trial): return trial.suggest_float('x', 0, 1)")
    file.write_text("entrypoint: a.py:f\nmethod: bayes\nrun_cap: 2\ntry_first: [{x: 0.5}]")
    spec = loading.load(file).spec
    assert (spec.metric.name, sampling.first_proposal(spec, 0).fixed) == ("value", {"x": 0.5})
    keys = {"method": "bayes", "run_cap": 2, "metric": {"name": "m"}}
    assert loading.load(keys | {"entrypoint": f"{optuna.__name__}.testing:f"}).spec.optuna
    for entry in ({"entrypoint": "tuner_workloads.digits:train"}, {"program": "a.py"}):
        with pytest.raises(tuner.SpecError, match="nothing to search"):
            loading.load(keys | entry)

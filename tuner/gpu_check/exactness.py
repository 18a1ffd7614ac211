"""Trains each case twice, once undisturbed and once with resizes, a pause and a kill, and compares them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from tuner.gpu_check.machine import Runner
from tuner.runtime.methods import Methods
from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change, LocalRun

METHODS = {
    "all_reduce": Methods(),
    "shard_optimizer": Methods(shard_optimizer=True),
    "local_sgd": Methods("local_sgd", warmup_steps=1, period=3),
    "ok_topk": Methods("ok_topk", warmup_steps=1, density=0.05),
    # At this efficiency, the batch doubles as soon as the noise scale has been measured for long enough.
    "adaptive_batch": Methods(noise_scale=True, max_batch=128, efficiency=0.5),
}
_STEPS_BEFORE_GROWTH = 24

# What is done after each number of steps. The run starts on one worker, and resumes on two.
_CHANGES = {2: Change(2), 4: Change(3), 6: Change(2), 7: Change(2, restart=True), 11: Change(1)}
_CRASH_AT, _STEPS = 9, 12
# Each column of the table, with the last step that it covers.
PHASES = {"1 worker": 2, "2 workers": 4, "3 workers": 7, "pause": _CRASH_AT, "kill": _STEPS}

# A program whose calls are split has no checkpoint, so it is suspended in place, and is not killed.
SPLIT_CALLS = "split_calls"
_SPLIT_CHANGES = _CHANGES | {7: Change(2, suspends=True)}


@dataclass(frozen=True)
class Case:
    model: str
    precision: str
    method: str


_MODELS, _PRECISIONS = ("cnn", "resnet", "transformer"), ("fp32", "bf16")
CASES = [Case(*each) for each in product(_MODELS, _PRECISIONS, [*METHODS, SPLIT_CALLS])]


@dataclass(frozen=True)
class Verdict:
    """`equal` has an item for each phase. If a run did not do what it should, `error` says so."""

    case: Case
    equal: Sequence[bool] = ()
    digests: tuple[str | None, str | None] = (None, None)
    error: str | None = None

    @property
    def passed(self) -> bool:
        return not self.error and all(self.equal) and self.digests[0] == self.digests[1]


def check(runner: Runner, cases: Sequence[Case]) -> Iterator[Verdict]:
    threads = ThreadPoolExecutor(runner.trials_at_once)
    try:
        yield from threads.map(partial(_check_one, runner), cases)
    finally:
        threads.shutdown(cancel_futures=True)


def _check_one(runner: Runner, case: Case) -> Verdict:
    is_split, methods = case.method == SPLIT_CALLS, METHODS.get(case.method, Methods())
    lead = _STEPS_BEFORE_GROWTH if methods.max_batch else 0
    params = {"model": case.model, "precision": case.precision, "steps": lead + _STEPS}
    function = "checked_trial:train_plainly" if is_split else "checked_trial:train"
    run = partial(runner.run, function, is_elastic=is_split, methods=methods)
    expected = run(params, {})
    if expected.ended.outcome is not Outcome.COMPLETED:
        return Verdict(case, error=expected.ended.error)
    changes = _SPLIT_CHANGES if is_split else {lead + step: change for step, change in _CHANGES.items()}
    found = run(params if is_split else params | {"crash_at": lead + _CRASH_AT}, changes)
    # Compare the text of the numbers, so that NaN equals NaN.
    reports = [[repr(report.metrics) for report in each.reports] for each in (expected, found)]
    ends = [0, *(lead + last for last in PHASES.values())]
    equal = [reports[0][span] == reports[1][span] for span in map(slice, ends, ends[1:])]
    verdict = Verdict(case, equal, (expected.ended.digest, found.ended.digest))
    return replace(verdict, error=found.ended.error or _what_was_not_tested(found, is_split, runner.nccl))


def _what_was_not_tested(run: LocalRun, is_split: bool, nccl: bool) -> str | None:
    """Equal results prove nothing about a disturbance that did not take place."""
    if (sizes := [resize.workers for resize in run.resizes]) != [2, 3, 2, 1]:
        return ". ".join([f"the trial was resized to {sizes}, which is not the plan", *run.warnings])
    if is_split and (run.suspensions != 1 or run.failed_joins or not run.bytes_sent):
        return ". ".join(["the calls were not split and suspended", *run.failed_joins, *run.warnings])
    if not is_split and run.crashes != 1:
        return "no worker was killed"
    if nccl and not is_split and run.resizes[0].transport != "NCCL":
        return "the workers did not use NCCL"
    if len({report.metrics["weights"] for report in run.reports}) < len(run.reports) / 2:
        return "most steps did not change the weights"
    return None

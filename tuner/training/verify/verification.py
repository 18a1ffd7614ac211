"""`tuner verify`: runs a short trial uninterrupted, resized and resumed, and compares the runs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count

from tuner.errors import TrainingError
from tuner.metrics import first_difference
from tuner.runtime.launch import Launch
from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change, LocalCluster, LocalRun

MAX_WORKERS = 3


@dataclass(frozen=True)
class Difference:
    """The first difference between two runs.

    `step` is the number of completed steps. It is None if that is not known.
    """

    step: int | None
    what: str


@dataclass(frozen=True)
class Comparison:
    run: str
    description: str
    difference: Difference | None


@dataclass(frozen=True)
class Verification:
    reproducible: bool
    steps: int
    digest: str | None
    runs: list[Comparison]
    cause: str | None
    warnings: list[str] = field(default_factory=list)  # as the service would give them


def verify(
    cluster: LocalCluster, launch: Launch, steps: int, announce: Callable[[str], None] = lambda _: None
) -> Verification:
    """Check that resizing and resuming do not change the first `steps` steps of a trial.

    Epochs and a method's warm-up are shortened, so that the code which follows them also runs.
    """
    folder = launch.job.folder
    assert folder is not None
    runs, methods = count(), replace(launch.job.methods, warmup_steps=min(launch.job.methods.warmup_steps, 1))

    def run_with(description: str, changes: dict[int, Change]) -> LocalRun:
        announce(description)
        job = replace(launch.job, abridged=steps, methods=methods, folder=folder / str(next(runs)))
        return cluster.run(replace(launch, job=job), changes)

    baseline = run_with("straight through, on one worker", {})
    if baseline.ended.outcome is not Outcome.COMPLETED:
        raise TrainingError(f"the trial fails even without a resize or a pause:\n{baseline.ended.error}")
    total_steps = baseline.ended.step or 0
    comparisons, warnings = [], list(baseline.warnings)

    def compare(run: str, description: str, changes: dict[int, Change]) -> None:
        found = run_with(description, changes)
        comparisons.append(Comparison(run, description, _compare(baseline, found)))
        warnings.extend(text for text in found.warnings if text not in warnings)
        unexplained = [error for error in found.failed_joins if error not in "".join(warnings)]
        warnings.extend(f"a worker could not join: {error}" for error in unexplained[:1])

    max_workers = min(launch.job.shards, MAX_WORKERS)
    # Interrupt the run after the first step, at the end of the first epoch, and in later epochs.
    change_steps = sorted(
        {
            stop
            for stop in (1, total_steps // 3, total_steps // 2, total_steps * 3 // 4)
            if 0 < stop < total_steps
        }
    )
    if change_steps and max_workers > 1:
        sizes = dict(zip(change_steps, [2, 3, 1, 2] if max_workers > 2 else [2, 1, 2, 1], strict=False))
        path = " -> ".join(map(str, [1, *sizes.values()]))
        compare("resized", f"resized {path}", {stop: Change(size) for stop, size in sizes.items()})
    if change_steps and baseline.has_checkpoints:
        at = ", ".join(map(str, change_steps))
        compare(
            "resumed",
            f"paused and resumed in new processes at steps {at}",
            dict.fromkeys(change_steps, Change(1, True)),
        )
    # An uninterrupted rerun is needed only to tell unseeded randomness from lost state, or if there was no
    # other run to compare.
    if not comparisons or any(comparison.difference for comparison in comparisons):
        compare("repeated", "straight through again", {})
    differing = {comparison.run for comparison in comparisons if comparison.difference}
    cause = _cause(differing) if differing else None
    return Verification(not differing, total_steps, baseline.ended.digest, comparisons, cause, warnings)


def _compare(expected: LocalRun, found: LocalRun) -> Difference | None:
    differences = []
    for step in sorted(expected.traces.keys() & found.traces.keys()):
        expected_hashes, found_hashes = expected.traces[step].hashes, found.traces[step].hashes
        if name := next(
            (
                name
                for name in expected_hashes | found_hashes
                if expected_hashes.get(name) != found_hashes.get(name)
            ),
            None,
        ):
            differences.append(Difference(step, f"{name} differs"))
            break
    failed = found.ended.outcome is not Outcome.COMPLETED
    reports = [[(report.step, report.metrics) for report in run.reports] for run in (expected, found)]
    if in_reports := first_difference(reports[0][: len(reports[1]) if failed else None], reports[1]):
        differences.append(Difference(*in_reports))
    if differences:
        return min(differences, key=lambda difference: difference.step or 0)
    if failed:
        return Difference(found.ended.step, f"the run failed: {(found.ended.error or '').splitlines()[-1]}")
    if found.ended.digest != expected.ended.digest:
        return Difference(found.ended.step, "the final weights differ, through code after the loop")
    for name in sorted(expected.files | found.files):
        if expected.files.get(name) != found.files.get(name):
            return Difference(None, f"the file {name} differs")
    return None


def _cause(differing: set[str]) -> str:
    if "repeated" in differing:
        return (
            "a private random generator with no seed, the clock, or other input that varies: even two plain "
            "runs differ. Draw from the global generators, which are seeded for you"
        )
    if differing == {"resized"}:
        return "a value that depends on which shards a worker holds. Use step.record"
    return "state that checkpoints cannot see: in a file, a library's own variables or an object written in C"

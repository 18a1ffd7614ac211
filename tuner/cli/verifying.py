"""`tuner verify`."""

import sys
import tempfile
from dataclasses import asdict, replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli import output
from tuner.client.submission import Submission
from tuner.errors import InputError, TunerError
from tuner.metrics import display_all
from tuner.runtime.launch import Job
from tuner.spec import sampling
from tuner.spec.sweep import MAX_TRIALS, SweepSpec
from tuner.workspace import unpacking

if TYPE_CHECKING:
    from tuner.training.verify.verification import Verification

_NOT_PROMISED = "`deterministic: false`, under which equal results on a GPU are not promised"


def verify(file: Path, code: Path | None, number: int, steps: int, json: bool) -> int:
    # Override `run_cap`, so that a file without one can be verified too.
    submission = Submission.prepare(file, code, run_cap=MAX_TRIALS, is_local=lambda: True)
    spec = submission.spec
    if number >= spec.trial_count:
        raise InputError(f"--trial must be below {spec.trial_count}, the size of the grid")
    if submission.archive is None:
        raise InputError(
            "the sweep file refers to uploaded `code`: remove that key to verify the local folder"
        )
    if sys.platform != "linux" or not find_spec("torch"):
        raise TunerError("tuner verify needs Linux, and elastic-tuner installed with its [train] extra")
    from tuner.training.verify import device, verification
    from tuner.training.verify.local_cluster import local_cluster_of

    spec.workers.gpus = device.gpus_for(spec, submission.archive)
    params = next(islice(sampling.samples(spec), number, None))
    output.warn(submission.warnings)
    output.note(f"Trial {number}: {display_all(params) or 'no stated parameters'}")
    with (
        tempfile.TemporaryDirectory(prefix="tuner-") as scratch,
        local_cluster_of(min(spec.shards, verification.MAX_WORKERS), spec.workers.cpus) as cluster,
    ):
        folder = Path(scratch)
        # Run on an unpacked copy, so that the trial sees the files that a service would get and cannot write
        # to the user's folder.
        (folder / "code.zip").write_bytes(submission.archive)
        top = folder / "sweeps" / "verify"
        launch = spec.launch(job := job_for(spec, number, params, folder), top)
        unpacked = unpacking.code_folder(top, launch.origin, launch.has_own_folder)
        unpacking.prepare(folder / "code.zip", top, unpacked, spec.entry_file, launch.origin)
        launch = replace(launch, code=unpacked, cache=folder / "cache", secrets=submission.secrets)
        result = verification.verify(
            cluster, launch, steps, lambda run: output.note(f"Running it {run}...", "dim")
        )
    return show(result, spec, job, json)


def job_for(spec: SweepSpec, number: int, params: dict[str, Any], folder: Path) -> Job:
    return Job(
        number,
        sampling.trial_seed(spec, number),
        params,
        spec.shards,
        spec.workers.cpus,
        spec.workers.device,
        deterministic=spec.deterministic,
        methods=spec.methods(params),
        folder=folder,
        metric=spec.metric.name if spec.metric and spec.script_command and not spec.elastic else None,
        repeat=number % spec.repeats,
        pattern=spec.metric.pattern if spec.metric else None,
        answers=sampling.answers(spec, number, params, sampling.first_proposal(spec, number)),
    )


def show(result: "Verification", spec: SweepSpec, job: Job, json: bool) -> int:
    """Print the result, and return the exit code."""
    promised = not spec.allows_nondeterminism
    if not promised and not result.reproducible:
        result = replace(result, cause=f"{_NOT_PROMISED}. Remove that key to check your code")
    if json:
        output.as_json({"trial": job.number, "params": job.params, "promised": promised} | asdict(result))
        return 0 if result.reproducible else 1
    for run in result.runs:
        found = run.difference
        at = f"at step {found.step}, " if found and found.step is not None else ""
        output.say(f"{run.run}: {at + found.what if found else 'identical'}", "red" if found else "green")
    output.warn(result.warnings)
    if not result.reproducible:
        output.say(f"Not reproducible. The likely cause is {result.cause}.", "bold red")
        return 1
    if not promised:
        output.say(f"The runs were equal this time, but the sweep has {_NOT_PROMISED}.", "bold yellow")
    elif result.steps:
        output.say(
            f"Reproducible: tracked state, reports and files were equal over {result.steps} steps.",
            "bold green",
        )
    else:
        output.say(
            "Reproducible. Without trial.steps or `elastic`, the trial is never resized.",
            "bold green",
        )
    return 0

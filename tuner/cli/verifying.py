"""`tuner verify`."""

import sys
import tempfile
from dataclasses import asdict
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from tuner.artifacts import archive
from tuner.cli import output
from tuner.client.submission import Submission
from tuner.errors import InputError, TunerError
from tuner.metrics import display_all
from tuner.runtime.protocol import Job, Launch
from tuner.spec import sampling
from tuner.spec.sweep import MAX_TRIALS


def verify(file: Path, code: Path | None, number: int, steps: int, json: bool) -> int:
    # Override `run_cap`, so that a file without one can be verified too.
    submission = Submission.prepare(file, code, run_cap=MAX_TRIALS)
    spec = submission.spec
    if number >= spec.trial_count:
        raise InputError(f"--trial must be below {spec.trial_count}, the size of the grid")
    if submission.archive is None:
        raise InputError(
            "the sweep file refers to uploaded `code`: remove that key to verify the local folder"
        )
    if sys.platform != "linux" or not (find_spec("torch") and find_spec("psutil")):
        raise TunerError("tuner verify needs Linux, and elastic-tuner installed with its [train] extra")
    from tuner.training.verify import verification
    from tuner.training.verify.local_cluster import local_cluster_of

    params = next(islice(sampling.samples(spec), number, None))
    output.warn(submission.warnings)
    output.note(f"Trial {number}: {display_all(params)}")
    with (
        tempfile.TemporaryDirectory(prefix="tuner-") as scratch,
        local_cluster_of(min(spec.shards, verification.MAX_WORKERS), spec.workers.cpus) as cluster,
    ):
        folder = Path(scratch)
        # Run on an unpacked copy, so that the trial sees the files that a service would get and cannot write
        # to the user's folder.
        (folder / "code.zip").write_bytes(submission.archive)
        archive.unpack(folder / "code.zip", folder / "code", spec.entry_file)
        seed = sampling.trial_seed(spec, number)
        workers, methods = spec.workers, spec.methods(params)
        job = Job(
            number, seed, params, spec.shards, workers.cpus, workers.device, methods=methods, folder=folder
        )
        launch = Launch(job, spec.target, spec.entry_file, None, folder / "code", spec.script_command)
        result = verification.verify(
            cluster, launch, steps, lambda run: output.note(f"Running it {run}...", "dim")
        )

    if json:
        output.as_json({"trial": number, "params": params} | asdict(result))
        return 0 if result.reproducible else 1
    for run in result.runs:
        found = run.difference
        at = f"at step {found.step}, " if found and found.step is not None else ""
        output.say(f"{run.run}: {at + found.what if found else 'identical'}", "red" if found else "green")
    if not result.reproducible:
        output.say(f"Not reproducible. The likely cause is {result.cause}.", "bold red")
        return 1
    if result.steps:
        output.say(
            f"Reproducible: tracked state and reports were equal over {result.steps} steps.", "bold green"
        )
    else:
        output.say(
            "Reproducible. The trial does not use trial.steps, so it is never resized or paused.",
            "bold green",
        )
    return 0

"""`tuner validate`."""

from itertools import islice
from pathlib import Path

from tuner.cli import output
from tuner.client import submission
from tuner.errors import SpecError
from tuner.metrics import display_all
from tuner.plurals import counted
from tuner.spec import entry_check, loading, sampling


def validate(file: Path, run_cap: int | None, program: str | None, sample: int, json: bool) -> None:
    loaded = loading.load_file(file, run_cap=run_cap, program=program)
    spec, warnings = loaded.spec, loaded.warnings
    # A missing file is only a warning, because the code may be uploaded from another folder.
    if spec.entry_file and not spec.code:
        folder = submission.folder_to_upload(spec, file)
        if missing := entry_check.missing_file(spec, folder):
            if spec.root:
                raise SpecError([missing])
            warnings = [*warnings, str(missing)]
        elif missing := entry_check.missing_function(spec, source := (folder / spec.entry_file).read_bytes()):
            raise SpecError([missing])
        else:
            warnings = entry_check.warnings_that_hold(warnings, source)
    try:
        submission.secrets_from_environment(spec)
    except SpecError as unset:  # the sweep may be submitted from another shell
        warnings = [*warnings, *map(str, unset.mistakes)]
    grid_size = spec.grid_size
    samples = list(islice(sampling.samples(spec), sample))
    if json:
        output.as_json(
            {"spec": spec.to_json(), "warnings": warnings, "grid_size": grid_size, "samples": samples}
        )
        return
    output.warn(warnings)
    count = spec.trial_count
    output.say(f"{file} is valid: a {spec.method} search of {counted(count, 'trial')}.")
    for number, params in enumerate(samples):
        fixed = params | sampling.first_proposal(spec, number).fixed
        asked = ["what its objective asks for"] if spec.optuna else []
        output.say(f"trial {number}: {', and '.join(filter(None, [display_all(fixed), *asked]))}")

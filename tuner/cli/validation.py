"""`tuner validate`."""

from itertools import islice
from pathlib import Path

from tuner.cli import output
from tuner.errors import SpecError
from tuner.metrics import display_all
from tuner.spec import entry_check, loading, sampling


def validate(file: Path, run_cap: int | None, program: str | None, sample: int, json: bool) -> None:
    loaded = loading.load_file(file, run_cap=run_cap, program=program)
    spec, warnings = loaded.spec, loaded.warnings
    # A missing file is only a warning, because the code may be uploaded from another folder.
    if spec.entry_file and not spec.code:
        if missing := entry_check.missing_file(spec, file.parent):
            warnings = [*warnings, str(missing)]
        elif missing := entry_check.missing_function(spec, (file.parent / spec.entry_file).read_bytes()):
            raise SpecError([missing])
    grid_size = spec.grid_size
    samples = list(islice(sampling.samples(spec), sample))
    if json:
        output.as_json(
            {"spec": spec.to_json(), "warnings": warnings, "grid_size": grid_size, "samples": samples}
        )
        return
    output.warn(warnings)
    count = spec.trial_count
    output.say(f"{file} is valid: a {spec.method} search of {count:,} trial{'s' * (count != 1)}.")
    for number, params in enumerate(samples):
        output.say(f"trial {number}: {display_all(params)}")

"""`tuner validate`."""

from itertools import islice
from pathlib import Path

from tuner.cli import output
from tuner.metrics import display_all
from tuner.spec import loading, sampling


def validate(file: Path, run_cap: int | None, sample: int, json: bool) -> None:
    loaded = loading.load_file(file, run_cap=run_cap)
    spec, warnings = loaded.spec, loaded.warnings
    # A missing file is only a warning, because the code may be uploaded from another folder.
    if not spec.code and (missing := loading.missing_entry_file(spec, file.parent)):
        warnings = [*warnings, str(missing)]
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

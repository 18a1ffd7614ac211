"""What a library's Trainer learns about the trial in which it runs. This needs no torch."""

import os
from pathlib import Path
from typing import Any

from tuner.runtime.startup import tuner_hooks

ID_VARIABLE = "TUNER_TRIAL_ID"

session: Any = None  # the `training.trainers.session.Session` of a trial whose Trainer is to be resized


def working_directory() -> str | None:
    return os.environ.get(tuner_hooks.FOLDER_VARIABLE)


def own_folder() -> tuple[Path, Path] | None:
    """With `workdir: trial`, return the sweep's code, and the trial's folder that shows it."""
    code, own = os.environ.get(tuner_hooks.ORIGINALS_VARIABLE, "").partition("\n")[0], working_directory()
    return (Path(code), Path(own)) if own and own != code else None


def own_part_of(folder: str) -> str:
    """Return the folder if it is the trial's own, and otherwise a subfolder that is."""
    folders, trial = own_folder(), os.environ.get(ID_VARIABLE)
    if not trial or (folders and Path(folder).resolve().is_relative_to(folders[1])):
        return folder
    return str(Path(folder, f"trial-{trial}"))

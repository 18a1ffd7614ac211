"""What a library's Trainer learns about the trial in which it runs. This needs no torch."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.workspace.view import View

ID_VARIABLE = "TUNER_TRIAL_ID"
OUTPUT_VARIABLE = "TUNER_OUTPUT"
FOLDER_VARIABLE = "TUNER_FOLDER"  # the trial's working directory
SHARED_VARIABLE = "TUNER_SHARED"  # the folders in it that trials have in common, one on each line

session: Any = None  # the `training.trainers.session.Session` of a trial whose Trainer is to be resized
view: "View | None" = None  # known in the trial's own process, and not in a script that it has started


def working_directory() -> str | None:
    return os.environ.get(FOLDER_VARIABLE)


def own_part_of(folder: str) -> str:
    """Return the folder if it is the trial's own, and otherwise a subfolder that is."""
    top, trial, path = working_directory(), os.environ.get(ID_VARIABLE), Path(folder).resolve()
    if not top or not trial:
        return folder
    shared = [Path(top, name).resolve() for name in os.environ[SHARED_VARIABLE].splitlines()]
    is_inside = any(map(path.is_relative_to, (top, os.environ[OUTPUT_VARIABLE])))
    is_own = is_inside and not any(map(path.is_relative_to, shared))
    return folder if is_own else str(Path(folder, f"trial-{trial}"))

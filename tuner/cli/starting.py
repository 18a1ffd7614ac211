"""`tuner init`."""

import shlex
from pathlib import Path

from tuner.cli import output
from tuner.errors import InputError
from tuner.spec import schema

_STARTER = Path(__file__).with_name("starter")


def init(folder: Path, json: bool) -> None:
    files = {folder / name: (_STARTER / name).read_text() for name in ("train.py", "sweep.yaml")}
    if taken := [str(path) for path in files if path.exists() or path.is_symlink()]:
        raise InputError(
            f"{' and '.join(taken)} would be overwritten: name another folder, as in `tuner init example`"
        )
    files[folder / "sweep.schema.json"] = schema.text()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None
    if json:
        output.as_json({"files": list(map(str, files))})
    else:
        output.say(
            f"Wrote {', '.join(map(str, files))}.\nNext: tuner run {shlex.quote(str(folder / 'sweep.yaml'))}"
        )

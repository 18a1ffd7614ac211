"""`tuner export`."""

import io
import sys
from json import dumps
from pathlib import Path

from tuner.cli import output
from tuner.client import downloading, tensorboard
from tuner.client import rows as flat
from tuner.client.client import Client
from tuner.errors import InputError
from tuner.plurals import counted


def export(sweep_id: str, path: Path | None, kind: str | None, reports: bool, json: bool) -> None:
    if kind == "tensorboard":
        _to_tensorboard(sweep_id, path, json)
        return
    if json and kind == "csv" and path is None:
        raise InputError("with --json, standard output holds JSON: name a file for the CSV")
    kind = kind or (path.suffix.lower()[1:] if path else "json" if json else "csv")
    if kind not in ("csv", "json"):
        raise InputError(f"cannot tell the format of {path}: end its name in .csv or .json, or pass --format")
    rows, text = Client().find(sweep_id, "sweep", newest=True).rows(reports=reports), io.StringIO()
    if kind == "csv":
        flat.write_csv(text, rows, flat.REPORT_COLUMNS if reports else flat.TRIAL_COLUMNS)
    else:
        print(dumps(flat.json_safe(rows), indent=2, allow_nan=False), file=text)
    if path is None:
        shown = (
            output.plain(text.getvalue().replace("\r\n", "\n")).plain
            if output.out.is_terminal
            else text.getvalue()
        )
        sys.stdout.buffer.write(shown.encode())
        return
    # Excel misreads non-ASCII text unless the file has a byte-order mark.
    downloading.save([text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")], path)
    if json:
        output.as_json({"path": str(path), "rows": len(rows)})
    else:
        output.say(f"Wrote {counted(len(rows), 'row')} to {path}")


def _to_tensorboard(sweep_id: str, folder: Path | None, json: bool) -> None:
    if folder is None:
        raise InputError("name a folder for TensorBoard's files")
    trials = Client().find(sweep_id, "sweep", newest=True).trials()
    for trial in trials:
        reports = [(report.step, report.metrics) for report in trial.reports()]
        try:
            tensorboard.write_run(folder / f"trial-{trial.number}-{trial.id}", trial.data, reports)
        except OSError as error:
            raise InputError(f"cannot write in {folder}: {error.strerror}") from None
    if json:
        output.as_json({"path": str(folder), "runs": len(trials)})
    else:
        output.say(f"Wrote {counted(len(trials), 'run')} to {folder}")

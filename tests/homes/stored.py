"""Keeps a TUNER_HOME in git, and restores it in another place.

| in a stored home | holds |
| --- | --- |
| `tuner.sql` | The database |
| `storage/` | The storage's plain files |
| `submitter/` | The plain files around the project that was submitted |
| `entries.json` | What git would lose of those two: times, symbolic and hard links, and the folders |
| `undisturbed.json` | For each sweep of that project, its `results` in a run without a pause |

Older homes have only the first two. Texts have placeholders for the paths and the identity of the machine.
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from support import ROOT, outcome
from tuner import machine

HOMES = ROOT / "tests/homes"

_WITHOUT_PATHS_IN_LOGS = """
DELETE FROM logs WHERE text LIKE '%/%';
UPDATE trials SET log_length = (SELECT coalesce(sum(length(text)), 0) FROM logs WHERE trial_id = trials.id);
"""


def store(home, submitter, target):
    def portable(text):
        for placeholder, value in _placeholders(home, submitter).items():
            text = text.replace(value, placeholder)
        return text

    target.mkdir()
    entries, first_names = {}, {}
    for name, top in _folders(home, submitter).items():
        for path in [top, *sorted(top.rglob("*"))]:
            key = Path(name, path.relative_to(top))
            if {"__pycache__", "in-use"} & {*key.parts}:
                continue
            entry = entries[str(key)] = {"modified": path.lstat().st_mtime_ns}
            if path.is_symlink():
                entry["link"] = portable(str(path.readlink()))
            elif path.is_dir():
                (target / key).mkdir()
                entry["folder"] = True
            elif path.name == ".gitignore":  # as a file, it would hide others from git
                entry["text"] = path.read_text()
            elif (first := first_names.setdefault(path.stat().st_ino, key)) != key:
                entry["hard_link"] = str(first)
            else:
                shutil.copyfile(path, target / key)
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in entries.items())
    (target / "entries.json").write_text(f"{{\n{lines}\n}}\n")
    with closing(sqlite3.connect(home / "tuner.db")) as database:
        database.executescript(_WITHOUT_PATHS_IN_LOGS)
        (target / "tuner.sql").write_text(portable("\n".join(database.iterdump())) + "\n")


def restore(name, home, submitter):
    """The storage is added to any that the home has. Returns the restored database's file."""

    def local(text):
        for placeholder, value in _placeholders(home, submitter).items():
            text = text.replace(placeholder, value)
        return text

    source, folders = HOMES / name, _folders(home, submitter)
    for top in filter(lambda top: (source / top).exists(), folders):
        shutil.copytree(source / top, folders[top], dirs_exist_ok=True)
    for key, entry in read(name, "entries.json").items():
        top, _, rest = key.partition("/")
        path = folders[top] / rest
        if "folder" in entry:
            path.mkdir(exist_ok=True)
        elif "link" in entry:
            path.symlink_to(local(entry["link"]))
        elif "hard_link" in entry:
            path.hardlink_to(home / entry["hard_link"])
        elif "text" in entry:
            path.write_text(entry["text"])
        os.utime(path, ns=(entry["modified"],) * 2, follow_symlinks=False)
    with closing(sqlite3.connect(file := home / f"{name}.db")) as database:
        database.executescript(local((source / "tuner.sql").read_text()))
    return file


def read(name, file):
    return json.loads(path.read_text()) if (path := HOMES / name / file).exists() else {}


def results(sweep, scratch):
    """Each trial's digest, reports and files, as JSON. The libraries' own files count only by name."""

    def content(trial, name):
        return trial.download(scratch / "file", name).read_text() if name.endswith(".txt") else None

    def result(trial):
        digest, reports = outcome(trial)
        files = {name: content(trial, name) for name in trial.files}
        return {"state": trial.state, "digest": digest, "reports": reports, "files": files}

    return json.loads(json.dumps(list(map(result, sweep.trials()))))


def _folders(home, submitter):
    return {"storage": home / "storage", "submitter": submitter}


def _placeholders(home, submitter):
    return {"$HOME": str(home), "$SUBMITTER": str(submitter), "$MACHINE": machine.identity()}

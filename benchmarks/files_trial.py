"""The trials of `files.py`. As a script, it does what `start` does."""

import hashlib
import json
import os
import time
from pathlib import Path
from typing import Any


def start(trial: Any) -> None:
    trial.report(**_start())


def leave(trial: Any) -> None:
    """Once the file `go` exists, write the files, and list their hashes outside the project."""
    outside, hashes = Path(trial.params["outside"]), {}
    (outside / "ready").touch()
    while not (outside / "go").exists():
        time.sleep(0.05)
    pieces = {"model.bin": [2**20] * trial.params["mebibytes"]}
    pieces |= {f"samples/{n % 100}/{n}.bin": [1000] for n in range(trial.params["files"])}
    for name, sizes in pieces.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256()
        with Path(name).open("wb") as file:
            for piece in map(os.urandom, sizes):
                file.write(piece)
                digest.update(piece)
        hashes[name] = digest.hexdigest()
    (outside / "hashes.json").write_text(json.dumps(hashes))


def _start() -> dict[str, float]:
    began, sample = time.time(), Path("data/0/0.bin")
    return {"began": began, "read": len(sample.read_bytes()) if sample.exists() else 0}


if __name__ == "__main__":
    print(json.dumps(_start()))

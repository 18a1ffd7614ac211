"""Serializes the object for `trial.save`."""

import json
import os
import pickle
import shutil
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from tuner.errors import TrainingError
from tuner.training.state import hashes


def write(file: BinaryIO, name: str, value: Any) -> None:
    suffix = Path(name).suffix.lower()
    if isinstance(value, bytes | bytearray | memoryview):
        file.write(value)
    elif isinstance(value, str):
        file.write(value.encode())
    elif isinstance(value, os.PathLike):
        with Path(value).open("rb") as source:
            shutil.copyfileobj(source, file)
    elif suffix == ".json":
        file.write(json.dumps(value, indent=2, default=_to_list).encode())
    elif suffix in (".pt", ".pth"):
        torch.save(value, file)
    elif suffix == ".npy":
        np.save(file, value.detach().cpu() if isinstance(value, torch.Tensor) else value)
    else:
        pickle.dump(value, file)


def checksum(name: str, value: Any) -> int | None:
    """Return a checksum of a value that `write` pickles, and None for other values.

    The file's own bytes would not do, because equal values may pickle differently.
    """
    is_raw = isinstance(value, bytes | bytearray | memoryview | str | os.PathLike)
    if is_raw or Path(name).suffix.lower() in (".json", ".npy"):
        return None
    return zlib.crc32(repr(sorted(each for _, each in hashes.by_path("", value))).encode())


def _to_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TrainingError(f"a {type(value).__name__} cannot be saved as JSON: use a name that ends in .pkl")

"""Serializes the object for `trial.save`."""

import json
import os
import pickle
import shutil
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from tuner.errors import TrainingError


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


def _to_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TrainingError(f"a {type(value).__name__} cannot be saved as JSON: use a name that ends in .pkl")

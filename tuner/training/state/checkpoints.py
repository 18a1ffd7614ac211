"""The checkpoint file, and when one is due.

It opens with `torch.load(path, weights_only=True)`. Under "state" is everything that the trial
tracks, by name. A value that such a load would refuse is stored as {"__pickled__": bytes}.

A process resumes from the snapshot under "last", or from the whole file if that key is absent. "last" is
there when "state" is not the state between two steps: it is that of the best report, or of the trial's end.
"""

import io
import operator
import pickle
import tempfile
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import torch

from tuner.artifacts.atomic import write_atomically
from tuner.artifacts.outages import os_error_behind
from tuner.errors import TrainingError
from tuner.runtime.launch import NUMERICS
from tuner.training.state import hashes

FORMAT = 1
FINAL = "final.pt"

_PICKLED = "__pickled__"
_LEAST_SECONDS_BETWEEN = 10.0
_LARGEST_SHARE_OF_TIME = 0.04
_MAX_BYTES_IN_MEMORY = 2**30

Snapshot = dict[str, Any]


class SnapshotCopy:
    """A copy that later steps cannot change. It is in a temporary file, since memory may be short."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._original = _encode(snapshot)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        torch.save(self._original, self._file)
        self._file.flush()

    def read(self, *, keeps_devices: bool) -> Snapshot:
        """A tensor that has not changed is the original, so a checkpoint that has both stores it once."""

        def merged(original: Any, copied: Any) -> Any:
            if type(copied) in (dict, OrderedDict):
                copied.update({key: merged(original[key], item) for key, item in copied.items()})
            elif type(copied) in (list, tuple):
                return type(copied)(map(merged, original, copied))
            elif isinstance(copied, torch.Tensor):
                is_alike = (copied.shape, copied.dtype) == (original.shape, original.dtype)
                if is_alike and (original.is_meta or hashes.same_bits(copied, original)):
                    return original
                return copied.to(original.device) if keeps_devices else copied
            return copied

        path = f"/proc/self/fd/{self._file.fileno()}"
        copy = torch.load(path, map_location="cpu", mmap=True, weights_only=False)
        snapshot: Snapshot = _decode(merged(self._original, copy))
        return snapshot


class Checkpoints:
    """`write_to_storage` calls the function that writes a file, and may repeat it after an outage."""

    def __init__(
        self,
        folder: Path | None,
        numerics: int = NUMERICS,
        write_to_storage: Callable[[Callable[[], None]], None] = operator.call,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.finding_took = 0.0  # the latest search for what has changed
        self._folder = folder
        self._numerics = numerics
        self._write_to_storage = write_to_storage
        self._clock = clock
        self._saved_at = clock()
        self._saving_took = 0.0
        self._writing: Future[None] | None = None

    @property
    def due(self) -> bool:
        between = max(
            _LEAST_SECONDS_BETWEEN, (self.finding_took + self._saving_took) / _LARGEST_SHARE_OF_TIME
        )
        return self._folder is not None and self._clock() >= self._saved_at + between

    def postpone(self) -> None:
        self._saved_at = self._clock()

    def save(self, snapshot: Snapshot, name: str | None = None) -> str | None:
        """Write a new file, and return its name. The old one stays until SQL names this one."""
        if self._folder is None:
            return None
        self._await_writing()
        return self._write(name or _name(snapshot), partial(self._serialize, snapshot))

    def save_in_background(self, snapshot: Snapshot, saved: Callable[[str], None]) -> None:
        """Copy the snapshot to memory. A thread then writes it, and calls `saved` with the file's name.

        The next save waits for that thread, and raises its error. A snapshot that is too large to copy is
        written before this returns.
        """
        self._await_writing()
        name = _name(snapshot)
        if _tensor_bytes(snapshot) > _MAX_BYTES_IN_MEMORY:
            saved(self._write(name, partial(self._serialize, snapshot)))
            return
        began, memory = self._clock(), io.BytesIO()
        self._serialize(snapshot, memory)
        self._saved_at = self._clock()
        copying_took = self._saved_at - began
        thread = ThreadPoolExecutor(1)
        self._writing = thread.submit(
            lambda: saved(self._write(name, lambda file: file.write(memory.getbuffer()), copying_took))
        )
        thread.shutdown(wait=False)

    def load(self, name: str) -> Snapshot:
        assert self._folder is not None
        saved = torch.load(self._folder / name, weights_only=True)
        if saved["format"] > FORMAT or saved["numerics"] > NUMERICS:
            raise TrainingError(
                f"the checkpoint {name} comes from a newer Elastic Tuner: upgrade to resume it"
            )
        snapshot: Snapshot = _decode(saved)
        return snapshot

    def _await_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _serialize(self, snapshot: Snapshot, file: BinaryIO) -> None:
        torch.save({"format": FORMAT, "numerics": self._numerics} | _encode(snapshot), file)

    def _write(self, name: str, fill: Callable[[BinaryIO], object], copying_took: float = 0.0) -> str:
        assert self._folder is not None
        path = self._folder / name

        def write() -> None:
            began = self._clock()
            with write_atomically(path) as file:
                fill(file)
            self._saved_at = self._clock()
            self._saving_took = copying_took + self._saved_at - began

        try:
            self._write_to_storage(write)
        except (OSError, RuntimeError) as error:
            if cause := os_error_behind(error):
                raise TrainingError(
                    f"a checkpoint cannot be saved in {self._folder}: {cause.strerror}"
                ) from None
            raise
        return name


def _name(snapshot: Snapshot) -> str:
    return f"step-{snapshot.get('last', snapshot)['step']}.pt"


def _tensor_bytes(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return sum(map(_tensor_bytes, value.values() if isinstance(value, dict) else value))
    return value.numel() * value.element_size() if isinstance(value, torch.Tensor) else 0


def _encode(value: Any) -> Any:
    if type(value) in (dict, OrderedDict) and _PICKLED not in value and all(map(_is_plain, value)):
        return _map_values(value, _encode)
    if type(value) in (list, tuple):
        return type(value)(map(_encode, value))
    if type(value) in (torch.Tensor, torch.nn.Parameter) or _is_plain(value):
        return value
    return {_PICKLED: pickle.dumps(value, protocol=5)}


def _decode(value: Any) -> Any:
    if type(value) in (dict, OrderedDict):
        return pickle.loads(value[_PICKLED]) if _PICKLED in value else _map_values(value, _decode)
    if type(value) in (list, tuple):
        return type(value)(map(_decode, value))
    return value


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    if type(value) is int:
        return value.bit_length() < 2000  # longer ones take a pickle opcode that torch refuses
    return value is None or type(value) in (bool, float, str)


def _map_values(mapping: Any, convert: Callable[[Any], Any]) -> Any:
    result = type(mapping)((key, convert(item)) for key, item in mapping.items())
    if hasattr(mapping, "_metadata"):  # modules' versions, which load_state_dict reads
        result._metadata = mapping._metadata
    return result

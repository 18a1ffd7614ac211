"""A pickle whose arrays and tensors are mapped from its file, and copied only where a process changes them.

The file holds each array's bytes, then the pickle, then a table of where all those lie, then that table's
length.
"""

import io
import mmap
import pickle
import struct
import sys
from pathlib import Path
from typing import Any

from tuner.artifacts.atomic import write_atomically
from tuner.errors import TrainingError

_LENGTH = struct.Struct("q")
_ALIGNMENT = 64  # as torch's allocator gives. Some kernels round differently on memory with another


def write(path: Path, value: Any, name: str) -> None:
    """`name` says in an error whose result `value` is."""
    stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    try:
        _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TrainingError(f"{name} is cached, so its result must be picklable: {error}") from None
    try:
        with write_atomically(path) as file:
            spans = []
            for part in [*(buffer.raw() for buffer in buffers), stream.getbuffer()]:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                spans.append((file.tell(), file.tell() + file.write(part)))
            file.write(_LENGTH.pack(file.write(pickle.dumps(spans))))
    except OSError as error:
        raise TrainingError(
            f"the result of {name} cannot be stored in {path.parent}: {error.strerror}"
        ) from None


def read(path: Path) -> Any:
    with path.open("rb") as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    end = len(whole) - _LENGTH.size
    (length,) = _LENGTH.unpack_from(whole, end)
    *buffers, pickled = (whole[start:stop] for start, stop in pickle.loads(whole[end - length : end]))
    return pickle.loads(pickled, buffers=buffers)


def has_text(path: Path, text: str) -> bool:
    """Return whether the value holds the text, in a string, a path or a NumPy array."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
        return any(whole.find(text.encode(each, "surrogatepass")) >= 0 for each in ("utf-8", "utf-32-le"))


class _Pickler(pickle.Pickler):
    """NumPy and pandas give pickle their memory without a copy. This makes torch's tensors do the same."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._storages: dict[int, Any] = {}  # by address, so that views of one tensor are stored once

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is None or type(value) is not torch.Tensor or not value.is_cpu or not value.numel():
            return NotImplemented
        is_special = (
            value.requires_grad or value.is_quantized or value.is_conj() or value.is_neg() or vars(value)
        )
        if value.layout is not torch.strided or is_special:
            return NotImplemented
        storage = value.untyped_storage()
        if storage.data_ptr() not in self._storages:
            self._storages[storage.data_ptr()] = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
        layout = value.storage_offset(), tuple(value.shape), value.stride()
        return _tensor, (self._storages[storage.data_ptr()], value.dtype, layout)


def _tensor(array: Any, dtype: Any, layout: tuple[Any, ...]) -> Any:
    torch = sys.modules["torch"]  # unpickling `dtype` has imported it
    return torch.empty(0, dtype=dtype).set_(torch.from_numpy(array).untyped_storage(), *layout)

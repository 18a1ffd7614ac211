"""Hashes tensors and datasets, for a trial's digest and for checking that its workers agree."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset

from tuner.training import tensor_lists

_ROWS_SAMPLED = 32
_WORDS_IN_A_ROW = 4096


def raw_bytes(tensor: Tensor) -> NDArray[np.uint8]:
    """Return the tensor's bytes in row-major order. A contiguous CPU tensor is not copied."""
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    dense = tensor.detach().to_dense().resolve_conj().cpu().contiguous()
    # Use as_strided, because a tensor of one element counts as contiguous with any stride.
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()


def digest(modules: Mapping[str, nn.Module]) -> str | None:
    """Return the SHA-256 of the name, dtype, shape and bytes of each tensor in the modules' state dicts."""
    if not modules:
        return None
    sha = hashlib.sha256()
    for name in sorted(modules):
        for key, value in sorted(modules[name].state_dict().items()):
            if isinstance(value, Tensor):
                sha.update(f"{name}.{key} {value.dtype} {list(value.shape)}\n".encode())
                sha.update(raw_bytes(value).data)
    return sha.hexdigest()


def checksum(tensor: Tensor) -> int:
    """Return the XXH3 hash of the tensor's bytes. The host computes it, so it is the same for any device."""
    return xxhash.xxh3_64_intdigest(raw_bytes(tensor).data)


def has_checksum(tensor: Tensor, stored: int) -> bool:
    """An older checkpoint has a sum in its place: of 64-bit words from a CPU, and of elements from a GPU."""
    if checksum(tensor) == stored:
        return True
    raw = raw_bytes(tensor)
    whole = len(raw) // 8 * 8
    from_a_cpu = int(raw[:whole].view(np.uint64).sum()) + int(raw[whole:].sum())
    return stored in (from_a_cpu, int(_device_bits(tensor).sum()))


def on_device(tensors: Sequence[Tensor]) -> list[int]:
    """Hash each tensor where it lies. Compare only the results from one kind of device."""
    return tensor_lists.read(unread_on_device(tensors))


def unread_on_device(tensors: Sequence[Tensor]) -> list[int | Tensor]:
    """Like `on_device`, but the hash of a tensor on a GPU stays there, so the host does not wait for it."""
    return [checksum(tensor) if tensor.is_cpu else multilinear(tensor) for tensor in tensors]


def multilinear(tensor: Tensor) -> Tensor:
    """Sum the tensor's words modulo 2**64, each times a key of its column and a key of its row.

    In a plain sum, one element's rise would cancel another's fall. A word has at most 32 bits, so that a
    change to its highest one still changes half of the product.
    """
    bits = _device_bits(tensor)
    words = (bits.unsqueeze(-1).view(torch.int32) if bits.element_size() > 4 else bits).flatten()
    if len(words) <= _WORDS_IN_A_ROW:
        return (words * _keys(0, len(words), words.device)).sum()
    if missing := -len(words) % _WORDS_IN_A_ROW:
        words = nn.functional.pad(words, (0, missing))
    rows = (words.reshape(-1, _WORDS_IN_A_ROW) * _keys(0, _WORDS_IN_A_ROW, words.device)).sum(1)
    return (rows * _keys(_WORDS_IN_A_ROW, len(rows), words.device)).sum()


def by_path(path: str, value: Any) -> Iterator[tuple[str, int]]:
    """Yield a hash of each tensor, array, number and string in nested containers and modules."""
    if isinstance(value, Tensor):
        yield path, zlib.crc32(raw_bytes(value).data)
    elif isinstance(value, nn.Module):
        yield from by_path(path, value.state_dict())
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from by_path(f"{path}.{key}" if path else str(key), item)
    elif isinstance(value, list | tuple):
        yield f"len({path})", len(value)
        for index, item in enumerate(value):
            yield from by_path(f"{path}[{index}]", item)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield path, zlib.crc32(value.tobytes())
    elif isinstance(value, int | float | str | np.generic):  # use repr: equal values may pickle differently
        yield path, zlib.crc32(repr(value).encode())


def same_bits(first: Tensor, second: Tensor) -> bool:
    if first.is_cpu:
        return np.array_equal(raw_bytes(first), raw_bytes(second))
    return torch.equal(_device_bits(first), _device_bits(second))


@lru_cache(256)
def _keys(first: int, count: int, device: torch.device) -> Tensor:
    """Return odd pseudo-random numbers. They are made on the device, since a copy makes the host wait."""
    keys = torch.arange(first + 1, first + count + 1, device=device)
    for _ in range(3):
        keys = keys * 0x2545F4914F6CDD1D
        keys = keys ^ (keys >> 29)
    return keys | 1


def _device_bits(tensor: Tensor) -> Tensor:
    dense = tensor.detach().to_dense().resolve_conj()
    return tensor_lists.as_integers(torch.view_as_real(dense) if dense.is_complex() else dense)


def loader_fingerprint(loader: DataLoader[Any]) -> dict[str, int]:
    """Return lengths, seeds and checksums that identify the loader's data, without loading a sample."""
    fingerprint = dict(_dataset_fingerprint(loader.dataset, "dataset"))
    fingerprint["batch_size"] = loader.batch_size or 0
    for name, owner in (("generator", loader), ("sampler.generator", loader.sampler)):
        if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
            fingerprint[f"{name}.initial_seed()"] = generator.initial_seed()
    return fingerprint


def _dataset_fingerprint(dataset: Any, name: str) -> Iterator[tuple[str, int]]:
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        return
    yield f"len({name})", len(dataset)
    arrays: dict[str, Any] = {name: dataset} | {
        f"{name}.{key}": item for key, item in getattr(dataset, "__dict__", {}).items()
    }
    arrays |= {f"{name}.tensors[{i}]": item for i, item in enumerate(arrays.get(f"{name}.tensors", ()))}
    if isinstance(dataset, Subset):
        arrays[f"{name}.indices"] = np.asarray(dataset.indices)
        yield from _dataset_fingerprint(dataset.dataset, f"{name}.dataset")
    elif isinstance(dataset, ConcatDataset):
        for index, part in enumerate(dataset.datasets):
            yield from _dataset_fingerprint(part, f"{name}.datasets[{index}]")
    stride = max(1, len(dataset) // _ROWS_SAMPLED)
    for key, array in arrays.items():
        # Private attributes and caches are allowed to differ between processes.
        if "._" in key or "cache" in key or not _has_one_row_per_sample(array, len(dataset)):
            continue
        if isinstance(array, Tensor) and array.layout == torch.strided:
            yield key, zlib.crc32(raw_bytes(array[::stride]).data)
        elif isinstance(array, np.ndarray) and not array.dtype.hasobject:
            yield key, zlib.crc32(array[::stride].tobytes())


def _has_one_row_per_sample(array: Any, samples: int) -> bool:
    return isinstance(array, Tensor | np.ndarray) and array.shape[:1] == (samples,)

"""Tunes glibc's malloc for trial processes. On a virtual machine, page faults can take a third of a step."""

import ctypes

# By default, glibc returns a step's freed activations to the kernel, and the next step faults them in again,
# 4 KiB at a time. These settings make glibc keep that memory, in huge pages.
_TRIM_THRESHOLD = 2**30
_MMAP_THRESHOLD = 2**25
_MALLOC = {
    "mmap_threshold": _MMAP_THRESHOLD,
    "trim_threshold": _TRIM_THRESHOLD,
    "top_pad": 2**24,
    "hugetlb": 1,
}
ENVIRONMENT = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items())}


def reserve(size: int) -> None:
    """Allocate, touch and free about `size` bytes, so that later allocations cause no page faults."""
    piece = _MMAP_THRESHOLD // 2
    pieces = [ctypes.create_string_buffer(piece) for _ in range(min(size, _TRIM_THRESHOLD // 2) // piece)]
    for each in pieces:
        ctypes.memset(each, 1, piece)

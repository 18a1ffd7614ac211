"""How a trial's process holds its memory. On a virtual machine, page faults can be a third of a step."""

import ctypes

# By default glibc hands a step's activations back to the kernel, and the next step faults them in again,
# 4 KiB at a time. Here it keeps them, in huge pages.
_KEPT_BYTES = 2**30
_LARGEST_KEPT = 2**25
_MALLOC = {"mmap_threshold": _LARGEST_KEPT, "trim_threshold": _KEPT_BYTES, "top_pad": 2**24, "hugetlb": 1}
ENVIRONMENT = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items())}


def reserve(size: int) -> None:
    """Fault in so many bytes now, and free them for whatever is allocated next."""
    piece = _LARGEST_KEPT // 2
    pieces = [ctypes.create_string_buffer(piece) for _ in range(min(size, _KEPT_BYTES // 2) // piece)]
    for each in pieces:
        ctypes.memset(each, 1, piece)

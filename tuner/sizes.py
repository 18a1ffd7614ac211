"""Parses and formats amounts of memory, such as "4GiB" and "500MB"."""

import re

MIB, GIB = 2**20, 2**30
EXPECTED = "an amount of at least 1MiB, such as 4GiB or 500MB"

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(i?b?)|b?)", re.IGNORECASE | re.ASCII)
_MAX_BYTES = 2**60


def parse(written: object) -> int:
    """Return the bytes. `4GB` counts in thousands. `4G` is `4GiB`, as in Docker and SLURM."""
    if type(written) in (int, float, str) and (found := _SIZE.fullmatch(str(written).strip())):
        number, prefix, suffix = (part.lower() for part in found.groups(""))
        unit = (1000 if suffix == "b" else 1024) ** " kmgt".index(prefix or " ")
        if MIB <= (size := int(float(number) * unit)) <= _MAX_BYTES:
            return size
    raise ValueError(f"must be {EXPECTED}, not {written!r}")


def display(size: float) -> str:
    return f"{size / MIB:,.0f} MiB" if size < 10 * GIB else f"{size / GIB:,.1f} GiB"

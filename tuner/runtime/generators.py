"""The global random generators of Python, and of NumPy and torch if this process has imported them."""

import hashlib
import pickle
import random
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

Label = int | str

# What a training function's modules draw as they are imported is the same in every worker and every trial.
IMPORT_LABEL = "import"

_MAX_BYTES_DRAWN = 2**16


class Seeds(NamedTuple):
    """One for each library. All three use a Mersenne Twister, so equal seeds would give equal numbers."""

    other: int
    python: int
    numpy: int
    torch: int

    @classmethod
    def of(cls, *labels: Label) -> "Seeds":
        return cls(*struct.unpack("<4Q", hashlib.sha256("/".join(map(str, labels)).encode()).digest()))


class _Generator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


def seed(seeds: Callable[[str], int]) -> None:
    """`seeds` gives a seed of at most 32 bits for each generator's name."""
    for name, generator in _imported().items():
        generator.seed(seeds(name))


def seed_unseeded(value: int) -> None:
    """In a fork: as if the generators had been seeded before its imports, which may seed them too."""
    random.seed(value)
    if (numpy := sys.modules.get("numpy")) and numpy.random.get_bit_generator().seed_seq is not None:
        numpy.random.seed(value)
    # The seeds that people choose are smaller than those that torch draws.
    if (torch := sys.modules.get("torch")) and torch.initial_seed() >= 2**32:
        torch.manual_seed(value)


def has_drawn_unseeded() -> bool:
    """Whether NumPy's or torch's generator has been used with the seed that the library gave it."""
    bits = numpy.random.get_bit_generator() if (numpy := sys.modules.get("numpy")) else None
    if bits and bits.seed_seq and pickle.dumps(type(bits)(bits.seed_seq).state) != pickle.dumps(bits.state):
        return True
    if (torch := sys.modules.get("torch")) and torch.initial_seed() >= 2**32:
        fresh = torch.Generator().manual_seed(torch.initial_seed())
        return bool(fresh.get_state().tolist() != torch.get_rng_state().tolist())
    return False


@contextmanager
def preserved() -> Iterator[None]:
    """Save the generators' states, and restore them when the block ends."""
    states = [(generator, generator.get_state()) for generator in _imported().values()]
    try:
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)


def fingerprints() -> dict[str, bytes]:
    """Return, for each generator, a value that changes when it is used or seeded."""
    states = {name: generator.get_state() for name, generator in _imported().items()}
    return {name: pickle.dumps(s.tolist() if hasattr(s, "tolist") else s) for name, s in states.items()}


def python_draws_since(since: Any) -> int | None:
    """How many 32-bit words Python's generator has given since that state. None if it has been seeded."""
    earlier, present = random.Random(), random.Random()
    earlier.setstate(since)
    present.setstate(random.getstate())
    found = earlier.randbytes(_MAX_BYTES_DRAWN).find(present.randbytes(16))
    return None if found < 0 else found // 4


def _imported() -> dict[str, _Generator]:
    found = {"python": _Generator(random.getstate, random.setstate, random.seed)}
    if numpy := sys.modules.get("numpy"):
        found["numpy"] = _Generator(numpy.random.get_state, numpy.random.set_state, numpy.random.seed)
    if torch := sys.modules.get("torch"):
        on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        for index, each in enumerate([torch.default_generator, *on_gpus]):
            found[f"torch {index}"] = _Generator(each.get_state, each.set_state, each.manual_seed)
    return found

"""The global generators of Python, NumPy and torch, seeded from labels such as (seed, step, shard)."""

import hashlib
import random
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

Label = int | str


def derive(*labels: Label) -> int:
    """A 63-bit seed that follows from the labels alone."""
    return _words(labels)[0] >> 1


def seed_all(*labels: Label) -> None:
    # Each library gets other bits: all three are Mersenne Twisters, and would draw the same numbers.
    _, for_python, for_numpy, for_torch = _words(labels)
    random.seed(for_python)
    np.random.seed(for_numpy % 2**32)
    for generator in _torch_generators():
        generator.manual_seed(for_torch)


@contextmanager
def preserved() -> Iterator[None]:
    """Whatever is seeded or drawn inside, the global generators go on afterwards as they would have."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_states = [(generator, generator.get_state()) for generator in _torch_generators()]
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in torch_states:
            generator.set_state(state)


def _words(labels: tuple[Label, ...]) -> tuple[int, ...]:
    return struct.unpack("<4Q", hashlib.sha256("/".join(map(str, labels)).encode()).digest())


def _torch_generators() -> tuple[torch.Generator, ...]:
    # torch.manual_seed costs a stack trace per call for devices that are not in use.
    cuda = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return (torch.default_generator, *cuda)

"""Seeds the global generators of Python, NumPy and torch from labels such as (seed, step, shard)."""

import pickle
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
import xxhash

from tuner.runtime.generators import Label, Seeds


def derive(*labels: Label) -> int:
    """Return a 63-bit seed that depends only on the labels."""
    return Seeds.of(*labels).other >> 1


def seed_all(*labels: Label) -> None:
    _, for_python, for_numpy, for_torch = Seeds.of(*labels)
    random.seed(for_python)
    np.random.seed(for_numpy % 2**32)
    for generator in torch_generators():
        generator.manual_seed(for_torch)


@contextmanager
def preserved() -> Iterator[None]:
    """Save the state of the global generators, and restore it when the block ends."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_states = [(generator, generator.get_state()) for generator in torch_generators()]
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in torch_states:
            generator.set_state(state)


def torch_state_hash() -> int:
    states = b"".join(generator.get_state().numpy().data for generator in torch_generators())
    return xxhash.xxh3_64_intdigest(states) >> 1


def states() -> list[bytes]:
    """Return the state of each global generator."""
    of_torch = (generator.get_state().numpy().tobytes() for generator in torch_generators())
    return [pickle.dumps(random.getstate()), pickle.dumps(np.random.get_state()), *of_torch]


def set_states(saved: Mapping[int, bytes]) -> None:
    """The keys are indices into `states()`."""
    for index, load in enumerate((random.setstate, np.random.set_state)):
        if index in saved:
            load(pickle.loads(saved[index]))
    for index, generator in enumerate(torch_generators(), 2):
        if index in saved:
            generator.set_state(torch.frombuffer(bytearray(saved[index]), dtype=torch.uint8))


def torch_generators() -> tuple[torch.Generator, ...]:
    # Callers seed these directly, because torch.manual_seed records a stack trace for each unused device on
    # every call.
    cuda = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return (torch.default_generator, *cuda)

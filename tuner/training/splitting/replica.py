"""A copy of a module, and the forward and backward passes of shards on it.

The leader computes on a replica too. So every worker runs the same code, and none touches the user's objects.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tuner.training.distributed import reduction
from tuner.training.distributed.reduction import Subtree
from tuner.training.distributed.serialization import CPU_ALIGNMENT
from tuner.training.reproducibility import seeding
from tuner.training.splitting import pickling
from tuner.training.splitting.losses import DeferredLosses
from tuner.training.splitting.modes import Modes
from tuner.training.splitting.pickling import Description, Flat
from tuner.training.splitting.refusals import Refused
from tuner.training.state import hashes


def is_weight(tensor: Tensor) -> bool:
    """A weight's values may change between calls. Another tensor's values are settings of its module."""
    return tensor.requires_grad or isinstance(tensor, nn.Parameter)


def plain(tensor: Tensor) -> Tensor:
    return tensor.detach().as_subclass(Tensor)


def layout(tensor: Tensor) -> tuple[tuple[int, ...], int] | None:
    """Return the strides and the misalignment of a tensor that is a part of another, or of a file."""
    offset = 0 if tensor.is_sparse else tensor.data_ptr() % CPU_ALIGNMENT
    return (tensor.stride(), offset) if offset or not (tensor.is_sparse or tensor.is_contiguous()) else None


def constants(description: Description) -> list[int]:
    """Return the checksums of the tensors that are settings."""
    tensors = enumerate(description.tensors)
    return hashes.on_device([t for i, t in tensors if not is_weight(t) and i not in description.statistics])


def identity(description: Description) -> tuple[Any, ...]:
    """Equal for two descriptions that one replica can serve, as long as their tensors exist."""
    weights = [(id(each), layout(each)) for each in description.tensors if is_weight(each)]
    return description.module, constants(description), description.rest, weights


def tensors_for_replica(description: Description) -> list[Tensor]:
    """Weights share the user's memory, but not their hooks and gradients."""
    return [
        plain(each).requires_grad_(each.requires_grad) if is_weight(each) else plain(each).clone()
        for each in description.tensors
    ]


class Replica:
    def __init__(self, data: bytes, tensors: Sequence[Tensor]) -> None:
        self.data, self.tensors = data, list(tensors)
        self.module, self.definitions = pickling.load_module(data, self.tensors)
        self.accept_state()

    def accept_state(self) -> None:
        self._state, self._held = self._current_state()

    def check_unchanged(self) -> None:
        if self._current_state()[0] != self._state:
            raise Refused("changes an attribute, a buffer or a variable when it is called")

    def share_weights(self, description: Description) -> None:
        """The program may have given a weight new memory, by assigning its `data`."""
        pairs = zip(self.tensors, description.tensors, strict=True)
        if moved := [
            (own, each) for own, each in pairs if is_weight(each) and own.data_ptr() != each.data_ptr()
        ]:
            for own, each in moved:
                own.data = plain(each)
            self.accept_state()

    def _current_state(self) -> tuple[Any, Description]:
        """The description keeps the tensors alive, so that no other gets the id of one."""
        found = pickling.describe(self.module, None)
        return (identity(found), [each.data_ptr() for each in found.tensors if is_weight(each)]), found


def call(module: nn.Module, definitions: list[Any], arguments: Flat, defers_losses: bool) -> Flat:
    """Call a module, and refuse it if it changes its arguments."""
    args, kwargs = given = pickling.unflatten(*arguments, definitions)
    known = len(definitions)

    def state() -> Any:
        flat = pickling.flatten(given, definitions)
        return flat.data, [(id(each), each._version, each.shape) for each in flat.tensors]

    before = state()
    with DeferredLosses() if defers_losses else nullcontext():
        returned = module(*args, **kwargs)
    result = pickling.flatten(returned, definitions)
    if len(definitions) > known:
        del definitions[known:]
        raise Refused("returns a class or function that it makes itself")
    if state() != before:
        raise Refused("changes its arguments")
    return result


@dataclass(frozen=True)
class Plan:
    """What all shards of one call have in common."""

    arguments: bytes
    is_cut: list[bool]  # for each tensor among them
    needs_gradient: list[bool]
    modes: Modes
    seed: int
    defers_losses: bool = False


class Output(NamedTuple):
    data: bytes
    tensors: list[Tensor]
    needs_gradient: list[bool]
    has_drawn: bool  # random numbers


class Gradients(NamedTuple):
    """Keys count the replica's tensors, and then the arguments'."""

    summed: list[Subtree[int]]
    of_rows: dict[int, dict[int, Tensor]]  # by shard


class Graphs:
    """The shards of one call that this worker has run forward, and not yet backward."""

    def __init__(self, replica: Replica, plan: Plan) -> None:
        self.replica, self.plan = replica, plan
        self._graphs: dict[int, tuple[list[Tensor], list[Tensor]]] = {}

    def __contains__(self, number: int) -> bool:
        return number in self._graphs

    def forward(self, number: int, inputs: Sequence[Tensor]) -> Output:
        pairs = zip(inputs, self.plan.needs_gradient, strict=True)
        leaves = [tensor.detach().requires_grad_(flag) for tensor, flag in pairs]
        result, has_drawn = run_shard(self.replica, self.plan, number, leaves)
        self._graphs[number] = leaves, result.tensors
        needs_gradient = [each.requires_grad for each in result.tensors]
        return Output(result.data, [each.detach() for each in result.tensors], needs_gradient, has_drawn)

    def backward(self, gradients: Mapping[int, Sequence[Tensor | None]]) -> Gradients:
        """`gradients` has those of each shard's outputs."""
        found, first_input = Gradients([], {}), len(self.replica.tensors)
        for number, of_outputs in gradients.items():
            leaves, outputs = self._graphs.pop(number)
            pairs = [
                (o, g) for o, g in zip(outputs, of_outputs, strict=True) if g is not None and o.requires_grad
            ]
            # Reentrant checkpointing does not work under `autograd.grad`.
            torch.autograd.backward([output for output, _ in pairs], [gradient for _, gradient in pairs])
            taken = {}
            for key, leaf in enumerate([*self.replica.tensors, *leaves]):
                if leaf.requires_grad and (gradient := leaf.grad) is not None:
                    taken[key], leaf.grad = gradient.coalesce() if gradient.is_sparse else gradient, None
            cut = [key for key, is_cut in enumerate(self.plan.is_cut, first_input) if is_cut and key in taken]
            found.of_rows[number] = {key: taken.pop(key) for key in cut}
            reduction.push(found.summed, Subtree(number, 1, taken))
        return found


def run_shard(replica: Replica, plan: Plan, number: int, inputs: list[Tensor]) -> tuple[Flat, bool]:
    """Also returns whether the shard has drawn random numbers."""
    with plan.modes.applied(), seeded(plan.seed, number):
        before = seeding.torch_state_hash()
        result = call(replica.module, replica.definitions, Flat(plan.arguments, inputs), plan.defers_losses)
        return result, seeding.torch_state_hash() != before


@contextmanager
def seeded(*labels: int) -> Iterator[None]:
    """Seed torch's global generators for the block, and leave them as they were."""
    states = [(generator, generator.get_state()) for generator in seeding.torch_generators()]
    for generator, _ in states:
        generator.manual_seed(seeding.derive(*labels))
    try:
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)


def shard_of(tensors: Sequence[Tensor], plan: Plan, rows: slice) -> list[Tensor]:
    """The rows are copied, because kernels may round differently on memory with another alignment."""
    return [each[rows].clone() if is_cut else each for each, is_cut in zip(tensors, plan.is_cut, strict=True)]


def rows_of(tensor: Tensor, dim: int, rows: slice, total: int) -> Tensor:
    """Along `dim`, the tensor has the same number of entries for each of `total` rows."""
    width = tensor.shape[dim] // total
    return tensor.narrow(dim, rows.start * width, (rows.stop - rows.start) * width)

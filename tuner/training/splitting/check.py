"""Tests whether a call may be split. The user's objects and random generators stay as they were.

The call must change nothing, and must not branch on a tensor's values. Each output must have entries for
each row of the batch. Changing other rows must leave a row's outputs the same, bit for bit. And shards must
give the whole call's outputs and gradients, to rounding.
"""

import dataclasses
import io
import pickle
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tuner.reporting import reports
from tuner.training import tensor_lists
from tuner.training.data.sharding import cut
from tuner.training.distributed import reduction
from tuner.training.reproducibility import seeding
from tuner.training.splitting import pickling
from tuner.training.splitting import replica as replicas
from tuner.training.splitting.pickling import Description, Flat
from tuner.training.splitting.refusals import NotYet, Refused, ReturnsLoss
from tuner.training.splitting.replica import Graphs, Output, Plan, Replica, rows_of, shard_of
from tuner.training.splitting.split_call import join_gradients
from tuner.training.splitting.watching import Conversions, Watch, dim_of_rows
from tuner.training.state import hashes

NOT_BY_ROWS = "returns something that is not one result for each row, such as a loss"
_READS_VALUES = "chooses a branch or a shape by the values in a tensor, as `if` or `item` does"
_COUPLED = "lets the rows of a batch affect each other"

# Of outputs and of gradients, relative to their norms. Rounding can switch a ReLU, which moves a gradient.
_TOLERANCES, _LOW_PRECISION_TOLERANCES = (1e-4, 0.03), (0.05, 0.25)
# Small, so that a gradient which the module adds by itself, as for an auxiliary loss, stands out.
_GRADIENT_NORM = 2**-6
# Each shard starts every operation again, and has a gradient of its own for every weight. These are the
# costs of that on a processor, as the flops of a forward pass that add as much time to a step.
_FLOPS_OF_AN_OPERATION, _FLOPS_OF_A_WEIGHT = 1e6, 75
_MAX_COST_OF_A_SHARD = 0.03  # of the call. Above it, two shards are used


def check(
    module: nn.Module,
    description: Description,
    plan: Plan,
    inputs: list[Tensor],
    shards: int,
    may_use_fewer: bool,
) -> tuple[int, list[int]]:
    """Return the number of shards, and the dimension along which each output has the rows.

    Raises:
        Refused: The call may not be split.
    """
    with _without_other_effects():
        test = _Test(description, plan, [each.detach().clone() for each in inputs])
        watch = test.check_first_shard(module, parts := cut(test.total, shards))
        trained = _entries(each for each in description.tensors if each.requires_grad)
        cost = watch.operations * _FLOPS_OF_AN_OPERATION + trained * _FLOPS_OF_A_WEIGHT
        if may_use_fewer and cost > _MAX_COST_OF_A_SHARD * watch.flops * len(parts):
            shards = 2
        return shards, test.check_rows(cut(test.total, shards))


class _Test:
    def __init__(self, description: Description, plan: Plan, inputs: list[Tensor]) -> None:
        self._description, self._plan, self._inputs = description, plan, inputs
        self.total = len(inputs[plan.is_cut.index(True)])
        self._weights = list(filter(replicas.is_weight, description.tensors))
        self._generator = torch.Generator().manual_seed(0)

    def check_first_shard(self, module: nn.Module, parts: Sequence[slice]) -> Watch:
        """The cheapest test comes first. Only after it may the user's own module be called."""
        description, plan = self._description, self._plan
        replica = Replica(description.module + description.rest, replicas.tensors_for_replica(description))

        def run(called: nn.Module, definitions: list[Any], defers_losses: bool) -> tuple[Flat, Watch]:
            pairs = zip(shard_of(self._inputs, plan, parts[0]), plan.needs_gradient, strict=True)
            arguments = Flat(plan.arguments, [each.detach().requires_grad_(flag) for each, flag in pairs])
            with plan.modes.applied(), replicas.seeded(0), Watch(self._weights) as watch, Conversions(watch):
                return replicas.call(called, definitions, arguments, defers_losses), watch

        output, watch = run(replica.module, replica.definitions, plan.defers_losses)
        replica.check_unchanged()
        if not any(each.requires_grad for each in output.tensors) or not all(map(Tensor.dim, output.tensors)):
            raise ReturnsLoss(NOT_BY_ROWS)
        with plan.modes.applied():
            result = pickling.unflatten(*output, replica.definitions)
        if plan.defers_losses and _entries(output.tensors) * len(parts) > _entries(self._weights):
            raise Refused(NOT_BY_ROWS)  # the logits of a large vocabulary cost too much to send
        if _is_any_computed_from_another(output.tensors if plan.defers_losses else _tensors_in(result)):
            raise Refused(
                "returns a tensor and one that is computed from it, whose gradients would not be linked"
            )
        if watch.reads_values:
            raise Refused(_READS_VALUES)
        statistics = [description.tensors[index].data for index in description.statistics]
        before = [each.clone() for each in statistics]
        try:
            own, of_own = run(module, description.definitions, defers_losses=False)
        finally:
            tensor_lists.copy(statistics, before)
        if of_own.reads_values:  # those of its loss
            raise Refused(_READS_VALUES)
        of_replica = pickling.flatten(result, replica.definitions)
        if hashes.on_device(own.tensors) != hashes.on_device(of_replica.tensors):
            raise Refused("gives other results when it is copied, or each time that it is called")
        return watch

    def check_rows(self, parts: Sequence[slice]) -> list[int]:
        plan, total = self._plan, self.total
        graphs = Graphs(self._replica_without_zeros(), plan)
        self._inputs = [
            self._without_zeros(each) if each.is_floating_point() and not (is_cut and each.any()) else each
            for each, is_cut in zip(self._inputs, plan.is_cut, strict=True)
        ]
        with Watch(self._weights) as watch:
            whole = graphs.forward(0, self._inputs)
        reductions = list(watch.reductions)
        of_outputs = self._random_gradients(whole, torch.float16 in watch.dtypes)
        with watch:
            expected = join_gradients(
                [graphs.backward({0: of_outputs})], self._inputs, [slice(0, total)], graphs
            )
        is_low = bool(watch.dtypes & {torch.float16, torch.bfloat16}) or not whole.tensors[0].is_cpu
        for_outputs, for_gradients = _LOW_PRECISION_TOLERANCES if is_low else _TOLERANCES
        summed: dict[int, Tensor] = {}
        for number, rows in enumerate(parts):
            with Watch(self._weights, watch.drawn, rows, total) as of_part:
                part = graphs.forward(number, shard_of(self._inputs, plan, rows))
                dims = self._dims(whole, part, rows)
                # A mean over the rows, say, may matter only for other values than these.
                for first, second in zip(reductions, of_part.reductions, strict=False):
                    if first[::2] == second[::2] and first[1] != second[1]:
                        raise Refused(_COUPLED, covers_layers=True)
                pairs = list(zip(of_outputs, dims, strict=True))
                own = [None if each is None else rows_of(each, dim, rows, total) for each, dim in pairs]
                gradients = graphs.backward({number: own})
            summed = reduction.add(summed, join_gradients([gradients], self._inputs, parts, graphs))
            for found, each, dim in zip(part.tensors, whole.tensors, dims, strict=True):
                if not _is_close(found, rows_of(each, dim, rows, total), for_outputs, _norm([each]) / total):
                    raise Refused(_COUPLED, covers_layers=True)
        graphs.replica.check_unchanged()
        floor = _norm(expected.values()) / 100
        if summed.keys() != expected.keys() or not all(
            _is_close(summed[key], each, for_gradients, floor) for key, each in expected.items()
        ):
            raise Refused(f"{_COUPLED} in its backward pass", covers_layers=True)
        self._check_independence(graphs, whole, dims, watch.drawn)
        return dims

    def _check_independence(
        self, graphs: Graphs, whole: Output, dims: list[int], drawn: list[Tensor]
    ) -> None:
        """The halves are scattered, so that no grouping of rows goes unseen."""
        order = torch.randperm(self.total - 2, generator=self._generator, device="cpu").add(2).tolist()
        halves = [0, *order[::2]], [1, *order[1::2]]

        def checksums(output: Output, rows: list[int]) -> list[int]:
            pairs = zip(output.tensors, dims, strict=True)
            return hashes.on_device(
                [t.movedim(dim, 0).unflatten(0, (self.total, -1))[rows] for t, dim in pairs]
            )

        for kept, changed in (halves, halves[::-1]):
            with Watch(self._weights, drawn):
                output = Graphs(graphs.replica, self._plan).forward(0, self._with_other_rows(changed, kept))
            is_alike = [each.shape for each in output.tensors] == [each.shape for each in whole.tensors]
            if not is_alike or checksums(output, kept) != checksums(whole, kept):
                raise Refused(_COUPLED, covers_layers=True)

    def _with_other_rows(self, changed: list[int], kept: list[int]) -> list[Tensor]:
        """Values from the batch itself are valid ones. Masks stay if they can, since they choose kernels."""
        for changes_masks in (False, True):
            inputs = [each.clone() for each in self._inputs]
            for each, is_cut in zip(inputs, self._plan.is_cut, strict=True):
                is_real = each.is_floating_point() or each.is_complex()
                if is_cut and (is_real or changes_masks or bool(each.gt(1).any())):
                    others = each[(kept * 2)[: len(changed)]]
                    each[changed] = others * 0.75 if is_real else others
            if hashes.on_device(inputs) != hashes.on_device(self._inputs):
                return inputs
        raise NotYet

    def _replica_without_zeros(self) -> Replica:
        description = self._description
        tensors = [
            self._without_zeros(each).requires_grad_() if each.requires_grad else each
            for each in replicas.tensors_for_replica(description)
        ]
        replica = Replica(description.module + description.rest, tensors)
        for layer in filter(uses_batch_statistics, _layers(replica.module)):  # the sweep allows these
            vars(layer)["forward"] = _copy
        replica.accept_state()
        return replica

    def _without_zeros(self, tensor: Tensor) -> Tensor:
        """A weight or a coefficient that starts at zero would hide what lies behind it."""
        tensor = tensor.detach()
        return tensor if tensor.all() else torch.where(tensor == 0, self._noise_like(tensor) / 32, tensor)

    def _random_gradients(self, output: Output, may_underflow: bool) -> list[Tensor | None]:
        def draw(tensor: Tensor) -> Tensor:
            return self._noise_like(tensor) * (
                1 if may_underflow else _GRADIENT_NORM / max(1, tensor.numel()) ** 0.5
            )

        return [
            draw(each) if flag else None
            for each, flag in zip(output.tensors, output.needs_gradient, strict=True)
        ]

    def _noise_like(self, tensor: Tensor) -> Tensor:
        return torch.randn(tensor.shape, generator=self._generator, device="cpu").to(tensor.detach())

    def _dims(self, whole: Output, part: Output, rows: slice) -> list[int]:
        dims = [
            dim_of_rows(*pair, rows, self.total) for pair in zip(whole.tensors, part.tensors, strict=False)
        ]
        if part.data != whole.data or None in dims:
            raise Refused(NOT_BY_ROWS)
        return [dim or 0 for dim in dims]


def uses_batch_statistics(layer: nn.Module) -> bool:
    return isinstance(layer, _BatchNorm) and (layer.training or layer.running_mean is None)


@contextmanager
def _without_other_effects() -> Iterator[None]:
    def refuse_report(*_: Any) -> NoReturn:
        raise Refused("reports a metric when it is called")

    def draws() -> Any:
        return random.getstate(), pickle.dumps(np.random.get_state())

    with seeding.preserved(), reports.redirect_to(refuse_report), redirect_stdout(io.StringIO()) as printed:
        before = draws()
        yield
        if printed.getvalue():
            raise Refused("prints when it is called")
        if draws() != before:
            raise Refused("draws from Python's or NumPy's random generator")


def _tensors_in(result: Any) -> list[Tensor]:
    """Those that a program may take from a result. A cache of keys and values is only passed on."""
    if isinstance(result, Tensor):
        return [result]
    fields = vars(result) if dataclasses.is_dataclass(result) and hasattr(result, "__dict__") else result
    items = (
        fields.values() if isinstance(fields, Mapping) else fields if isinstance(fields, list | tuple) else ()
    )
    return [tensor for each in items for tensor in _tensors_in(each)]


def _is_any_computed_from_another(tensors: Sequence[Tensor]) -> bool:
    edges = {(each.grad_fn, each.output_nr) for each in tensors if each.grad_fn}
    seen, waiting = set(), [edge for node, _ in edges for edge in node.next_functions]
    while waiting and len(edges) > 1:
        if (edge := waiting.pop()) in edges:
            return True
        if (node := edge[0]) and node not in seen:
            seen.add(node)
            waiting += node.next_functions
    return False


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """`modules` hashes each one. A metric's hash reads its state, which would then count as a setting."""
    yield module
    for child in module._modules.values():
        yield from () if child is None else _layers(child)


def _entries(tensors: Iterable[Tensor]) -> int:
    return sum(map(Tensor.numel, tensors))


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone()


def _finite(tensor: Tensor) -> Tensor:
    dense = tensor.to_dense()
    return (
        (torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense)
        .float()
        .nan_to_num(0, 0, 0)
    )


def _norm(tensors: Iterable[Tensor]) -> float:
    return float(sum(float(_finite(each).norm()) ** 2 for each in tensors) ** 0.5)


def _is_close(found: Tensor, expected: Tensor, tolerance: float, floor: float) -> bool:
    return _norm([_finite(found) - _finite(expected)]) <= tolerance * (_norm([expected]) + floor)

"""One call of a module, cut into shards. To autograd it is a single operation on the whole batch.

The leader can compute any shard itself, with the same bits. It does so whenever a follower cannot.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from tuner.training import tensor_lists
from tuner.training.data.sharding import owned_shards
from tuner.training.distributed import reduction
from tuner.training.splitting import pickling
from tuner.training.splitting.followers import Follower, Followers
from tuner.training.splitting.pickling import Description
from tuner.training.splitting.refusals import Refused
from tuner.training.splitting.replica import (
    Gradients,
    Graphs,
    Output,
    Replica,
    is_weight,
    rows_of,
    run_shard,
    shard_of,
)
from tuner.training.state import hashes

Result = TypeVar("Result")

_numbers = itertools.count()


class SplitCall:
    def __init__(
        self,
        description: Description,
        graphs: Graphs,
        inputs: list[Tensor],
        parts: Sequence[slice],
        dims: Sequence[int],
        followers: Followers,
    ) -> None:
        """`dims` has the dimension of each output along which its rows lie."""
        self.number = next(_numbers)
        self._description, self._graphs, self._parts, self._dims = description, graphs, parts, dims
        self._replica, self._plan, self._inputs, self._followers = (
            graphs.replica,
            graphs.plan,
            inputs,
            followers,
        )
        pairs = zip(inputs, self._plan.is_cut, strict=True)
        held = [each.detach() if is_cut else each.detach().clone() for each, is_cut in pairs]
        self._shards = [shard_of(held, self._plan, rows) for rows in parts]
        helpers = followers.members[: len(parts) - 1]
        self._own, *others = (
            owned_shards(rank, len(helpers) + 1, len(parts)) for rank in range(len(helpers) + 1)
        )
        self._remote = dict(zip(helpers, others, strict=True))
        self._compared: set[Follower] = set()  # the leader repeats their shards
        self._statistics: list[Tensor] = []

    def run(self) -> Any:
        """Return the module's result. If this raises, the call has had no effect."""
        description, replica = self._description, self._replica
        statistics = [description.tensors[index].data for index in description.statistics]
        tensor_lists.copy([replica.tensors[index].data for index in description.statistics], statistics)
        self._compared = {each for each in self._remote if each.needs_comparison(replica, self._plan)}

        def order(follower: Follower, numbers: range, checksums: dict[int, int]) -> None:
            follower.forward(self, replica, checksums, self._plan, {n: self._shards[n] for n in numbers})

        outputs = [output for part in self._share(order, self._forward) for output in part]
        self._followers.answered()
        joined = self._join(outputs)
        tensor_lists.copy(statistics, self._statistics)
        if any(output.has_drawn for output in outputs):
            torch.rand(1, device="cpu")  # so that the next call has another seed
        flags = [any(each) for each in zip(*(output.needs_gradient for output in outputs), strict=True)]
        attached = _Joined.apply(self, joined, flags, *description.tensors, *self._inputs)
        # This also computes a loss that the shards have left.
        return pickling.unflatten(outputs[0].data, attached, description.definitions)

    def backward(self, of_outputs: Sequence[Tensor | None]) -> dict[int, Tensor]:
        of_outputs = [each if each is None else each.to_dense() for each in of_outputs]

        def of_shards(numbers: range) -> dict[int, list[Tensor | None]]:
            return {n: [None if g is None else g.clone() for g in self._cut(of_outputs, n)] for n in numbers}

        def order(follower: Follower, numbers: range, checksums: dict[int, int]) -> None:
            follower.backward(self, self._replica, checksums, of_shards(numbers))

        def compute(numbers: range) -> Gradients:
            for number in (number for number in numbers if number not in self._graphs):
                self._graphs.forward(number, self._shards[number])
            return self._graphs.backward(of_shards(numbers))

        found = self._share(order, compute)
        self._own, self._remote = range(len(self._parts)), {}  # for another backward pass
        return join_gradients(found, self._inputs, self._parts, self._graphs)

    @torch.enable_grad()
    def backward_with_graph(self, of_outputs: Sequence[Tensor | None]) -> dict[int, Tensor]:
        """For a gradient penalty or the like. The leader runs the shards again, on the user's own tensors."""
        tensors = [
            each.view_as(each) if is_weight(each) else each.clone() for each in self._description.tensors
        ]
        replica = Replica(self._replica.data, tensors)
        found: dict[int, Tensor] = {}
        inputs = [each.view_as(each) for each in self._inputs]
        wanted = {key: each for key, each in enumerate([*replica.tensors, *inputs]) if each.requires_grad}
        for number, rows in enumerate(self._parts):
            outputs = run_shard(replica, self._plan, number, shard_of(inputs, self._plan, rows))[0].tensors
            given = zip(outputs, self._cut(of_outputs, number), strict=True)
            pairs = [(output, g) for output, g in given if g is not None and output.requires_grad]
            sums = torch.autograd.grad(
                [output for output, _ in pairs],
                list(wanted.values()),
                [gradient for _, gradient in pairs],
                create_graph=True,
                allow_unused=True,
            )
            for key, each in zip(wanted, sums, strict=True):
                if each is not None:
                    found[key] = found[key] + each if key in found else each
        return found

    def _share(
        self, order: Callable[[Follower, range, dict[int, int]], None], compute: Callable[[range], Result]
    ) -> list[Result]:
        """Return each worker's result, in the order of their shards."""
        began, checksums = time.perf_counter(), {}
        if self._remote:
            weights = {i: each for i, each in enumerate(self._replica.tensors) if is_weight(each)}
            checksums = dict(zip(weights, hashes.on_device(list(weights.values())), strict=True))
        for follower, numbers in self._remote.items():
            order(follower, numbers, checksums)
        sent = time.perf_counter()
        results, computed = [compute(self._own)], time.perf_counter()
        for follower, numbers in self._remote.items():
            theirs = follower.answer()
            if theirs is None or isinstance(theirs, str) or follower in self._compared:
                results.append(compute(numbers))
                if theirs is not None and _checksums(theirs) != _checksums(results[-1]):
                    follower.dismiss(theirs if isinstance(theirs, str) else None)
            else:
                results.append(theirs)
        if self._remote:
            self._followers.traffic.seconds += sent - began + time.perf_counter() - computed
        return results

    def _forward(self, numbers: range) -> list[Output]:
        outputs = []
        for number in numbers:
            outputs.append(self._graphs.forward(number, self._shards[number]))
            if number == 0:  # as under DDP, the first shard's statistics are kept
                self._statistics = [self._replica.tensors[i].clone() for i in self._description.statistics]
        self._replica.check_unchanged()
        return outputs

    def _join(self, outputs: Sequence[Output]) -> list[Tensor]:
        joined, total = [], self._parts[-1].stop
        if len({output.data for output in outputs}) > 1:
            raise Refused("returns other things for some rows than for others")
        for dim, *pieces in zip(self._dims, *(output.tensors for output in outputs), strict=True):
            whole = torch.cat(pieces, dim)
            sizes = [rows_of(whole, dim, rows, total).shape for rows in self._parts]
            if sizes != [each.shape for each in pieces]:
                raise Refused("returns more for some rows than for others")
            first = pieces[0]  # only its layout is the same on any number of workers
            is_last = not first.is_contiguous() and first.is_contiguous(memory_format=torch.channels_last)
            joined.append(
                whole.contiguous(memory_format=torch.channels_last if is_last else torch.contiguous_format)
            )
        return joined

    def _cut(self, of_outputs: Sequence[Tensor | None], number: int) -> list[Tensor | None]:
        rows, total = self._parts[number], self._parts[-1].stop
        pairs = zip(of_outputs, self._dims, strict=True)
        return [None if each is None else rows_of(each, dim, rows, total) for each, dim in pairs]


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: SplitCall, outputs: list[Tensor], flags: list[bool], *inputs: Tensor) -> Any:
        ctx.call, ctx.count = call, len(inputs)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(each for each, flag in zip(outputs, flags, strict=True) if not flag))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor | None) -> Any:
        is_batched = any(
            each is not None and torch._C._functorch.is_legacy_batchedtensor(each) for each in of_outputs
        )
        needs_graph = torch.is_grad_enabled() or is_batched
        found = (ctx.call.backward_with_graph if needs_graph else ctx.call.backward)(of_outputs)
        return None, None, None, *map(found.get, range(ctx.count))


def join_gradients(
    found: Sequence[Gradients], inputs: Sequence[Tensor], parts: Sequence[slice], graphs: Graphs
) -> dict[int, Tensor]:
    joined = dict(reduction.total(tree for each in found for tree in each.summed))
    for number, gradients in (item for each in found for item in each.of_rows.items()):
        for key, gradient in gradients.items():
            if key not in joined:
                joined[key] = torch.zeros_like(inputs[key - len(graphs.replica.tensors)])
            joined[key][parts[number]] = gradient
    return joined


def _checksums(result: Any) -> dict[str, int]:
    return dict(hashes.by_path("", result))

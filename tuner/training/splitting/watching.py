"""Watches the tensor operations of a module's test runs."""

import sys
import traceback
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from tuner.training.splitting.refusals import Refused
from tuner.training.splitting.replica import rows_of
from tuner.training.state.source import user_code

_REDUCTIONS = {
    "sum",
    "nansum",
    "mean",
    "prod",
    "max",
    "min",
    "amax",
    "amin",
    "std",
    "var",
    "var_mean",
    "std_mean",
}
_REDUCTIONS |= {"median", "nanmedian", "logsumexp", "linalg_vector_norm"}
_ON_THE_WAY_HERE = (__name__, "torch._", "torch.utils._", "torch.overrides")


class Watch(TorchDispatchMode):
    """Stops a write to the weights, and gives each row the random numbers that it had in an earlier run.

    Attributes:
        drawn: The results of this run's random operations.
        dtypes: Those of all results.
        operations: Their number.
        flops: Those of matrix products, convolutions and attention.
        reductions: Each one's operation, and the shapes of its input and its result.
        reads_values: A tensor's values have chosen a shape or a branch. Another batch might then do what no
            test has seen. A library may still ask a question, as whether a mask is needed.
    """

    def __init__(
        self,
        weights: Iterable[Tensor],
        earlier: Sequence[Tensor] = (),
        rows: slice | None = None,
        total: int = 0,
    ) -> None:
        """With `rows`, this run has only those of the earlier run's `total` rows."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.drawn: list[Tensor] = []
        self.dtypes: set[torch.dtype] = set()
        self.operations = self.flops = 0
        self.reductions: list[tuple[Any, torch.Size, torch.Size]] = []
        self.reads_values = False
        self._storages = {_storage(each) for each in weights} - {0}
        self._earlier, self._rows, self._total = iter(earlier), rows, total

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_random, kwargs = torch.Tag.nondeterministic_seeded in func.tags, kwargs or {}
        if func._schema.is_mutable or is_random:
            given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
            for argument in (
                each for each in func._schema.arguments if each.alias_info and each.alias_info.is_write
            ):
                written = given.get(argument.name)
                if self._storages.intersection(
                    map(_storage, written if isinstance(written, list) else [written])
                ):
                    raise Refused("changes its own weights when it is called")
            names = [each.name for each in func._schema.arguments]
            # An operation with dropout inside gives no separate random numbers, so it runs without.
            if is_random and (rate := next((name for name in names if _is_dropout(name, names)), None)):
                args = [0.0 if name == rate else value for name, value in zip(names, args, strict=False)]
                kwargs, is_random = kwargs | ({rate: 0.0} if rate in kwargs else {}), False
        result = func(*args, **kwargs)
        self.operations += 1
        if func.overloadpacket.__name__ in _REDUCTIONS:
            first = result[0] if isinstance(result, tuple) else result
            self.reductions += [(func, args[0].shape, first.shape)] * first.is_floating_point()
        if torch.Tag.data_dependent_output in func.tags:
            self.reads_values |= not isinstance(result, bool) or _is_asked_by_user()
        elif func is torch.ops.aten.index.Tensor:
            self.reads_values |= any(each is not None and each.dtype == torch.bool for each in args[1])
        elif torch.Tag.dynamic_output_shape in func.tags or "pack_padded" in func.name():
            self.reads_values = True
        if count := flop_registry.get(func.overloadpacket):
            self.flops += count(*args, **kwargs, out_val=result)
        if isinstance(result, Tensor):
            self.dtypes.add(result.dtype)
            if is_random:
                self._repeat(result)
        return result

    def _repeat(self, result: Tensor) -> None:
        """A shard draws anew what is not drawn for each row, as it would when it is split."""
        if (earlier := next(self._earlier, None)) is None:
            self.drawn.append(result.clone())
        elif self._rows is None:
            if earlier.shape == result.shape:
                result.copy_(earlier)
        elif (dim := dim_of_rows(earlier, result, self._rows, self._total)) is not None:
            result.copy_(rows_of(earlier, dim, self._rows, self._total))


class Conversions(TorchFunctionMode):
    """Tells a `Watch` of the reads that are no tensor operations."""

    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._watch.reads_values |= func in (Tensor.tolist, Tensor.numpy, Tensor.__array__)
        return func(*args, **kwargs or {})


def dim_of_rows(whole: Tensor, part: Tensor, rows: slice, total: int) -> int | None:
    """Return the only dimension in which `part` is smaller than `whole`, if that is by its share of rows."""
    differing = [
        dim for dim, sizes in enumerate(zip(whole.shape, part.shape, strict=False)) if sizes[0] != sizes[1]
    ]
    if whole.dim() != part.dim() or len(differing) != 1 or whole.shape[differing[0]] % total:
        return None
    return differing[0] if rows_of(whole, differing[0], rows, total).shape == part.shape else None


def _is_asked_by_user() -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    asker = next(name for name in modules if not name.startswith(_ON_THE_WAY_HERE))
    return asker == "__main__" or user_code.is_users(asker)


def _is_dropout(name: str, names: Sequence[str]) -> bool:
    return name in ("dropout", "dropout_p") or (name == "p" and "train" in names)


def _storage(value: Any) -> int:
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    return value.untyped_storage().data_ptr() if is_dense else 0

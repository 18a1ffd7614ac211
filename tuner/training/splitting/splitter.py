"""Decides, for each call of a module with gradients on, whether it is split.

The outermost module that passes the check is split. What is split depends only on the program, and never on
its workers.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
import xxhash
from torch import Tensor, nn

from tuner.training.data.sharding import cut
from tuner.training.reproducibility import seeding
from tuner.training.splitting import check, modes, pickling, replica
from tuner.training.splitting.followers import Followers
from tuner.training.splitting.modes import Modes
from tuner.training.splitting.pickling import Description
from tuner.training.splitting.refusals import NotCopied, NotYet, Refused, ReturnsLoss
from tuner.training.splitting.replica import Graphs, Plan, Replica
from tuner.training.splitting.split_call import SplitCall

_SECOND_CHECK, _CALLS_BETWEEN_CHECKS = 16, 512  # of each kind, besides its first
# A check costs four steps. A module that needs one after another is not worth splitting.
_MAX_KINDS, _MAX_CHANGES, _CALLS_AFTER_A_CHANGE = 16, 3, 16
_CHECKED_SIZES = _MAX_REPLICAS = 4
_MIN_ROWS = 4  # `cut` gives a shard two, since one would change what `squeeze` does
# In place of a module that is refused, a part of it is split only if it has this share of its size.
_SMALLEST_BLOCK, _SMALLEST_LAYER = 0.005, 0.05

_ONLY_SOMETIMES = (
    " for some values. {calls} calls were split before a check found that, so the result may differ from a "
    "direct run's. With `shards: 1` nothing is split"
)
_BATCH_NORM = (
    "has BatchNorm, through which the rows of a batch affect each other. To give each shard its own "
    "statistics, as DDP does, state `shards` in the sweep"
)


@dataclass
class _Kind:
    """The calls of one module that have like arguments, with the same layers in training."""

    refusal: tuple[str, bool] | None = None
    shards: int = 0
    defers_losses: bool = False
    dims: list[int] = field(default_factory=list)
    settings: int | None = None  # a hash of the module when it was last checked
    rows: list[int] = field(default_factory=list)  # the batch sizes that were checked
    calls: int = 0
    checked_at: int = 0
    changes: int = 0  # of the settings, each soon after the last


@dataclass
class _Known:
    names: set[str] = field(default_factory=lambda: {"forward"})  # of the attributes that its calls read
    kinds: dict[int, _Kind] = field(default_factory=dict)
    replicas: deque[tuple[Any, list[Tensor], Replica]] = field(
        default_factory=lambda: deque(maxlen=_MAX_REPLICAS)
    )


@dataclass
class Tally:
    """The calls since it was made. Sizes count the entries of weight matrices."""

    split: int = 0
    whole: int = 0
    reasons: list[str] = field(default_factory=list)  # the first is that of the largest part that ran whole
    imports: set[str] = field(default_factory=set)
    _largest: int = 0

    def add_reason(self, module: nn.Module, reason: str, size: int) -> None:
        place, self._largest = 0 if size > self._largest else len(self.reasons), max(size, self._largest)
        if (text := f"`{type(module).__name__}` {reason}") not in self.reasons:
            self.reasons.insert(place, text)


class Splitter:
    def __init__(
        self,
        shards: int,
        states_shards: bool,
        followers: Followers,
        note_call: Callable[[nn.Module], None],
    ) -> None:
        """`note_call` is given each outermost module that is called for training.

        With `states_shards`, BatchNorm is split too, and a small call is not given fewer shards.
        """
        self.tally = Tally()
        self._shards, self._states_shards = shards, states_shards
        self._followers, self._note_call = followers, note_call
        self._known: WeakKeyDictionary[nn.Module, _Known] = WeakKeyDictionary()
        self._original = nn.Module.__call__
        self._thread = os.getpid(), threading.get_ident()
        self._is_open = True  # no enclosing call runs whole or split
        self._outermost: int | None = None  # the size of an enclosing module whose layers may be split
        self._drawn_from: deque[int] = deque(maxlen=1024)  # by calls without gradients

    @property
    def is_on_own_thread(self) -> bool:
        return self._thread == (os.getpid(), threading.get_ident())

    @contextmanager
    def installed(self) -> Iterator[None]:
        original = self._original

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self._is_open or not self.is_on_own_thread:
                return original(module, *args, **kwargs)
            return self._call(module, args, kwargs)

        nn.Module.__call__ = call  # type: ignore[method-assign]
        try:
            yield
        finally:
            nn.Module.__call__ = original  # type: ignore[method-assign]

    def state_dict(self, names: Mapping[int, str]) -> dict[str, Any]:
        """`names` has a path for each module's id. A resumed trial then makes the same checks."""
        return {
            names[id(module)]: (
                sorted(known.names),
                self._settings_now(module),
                {k: asdict(v) for k, v in known.kinds.items()},
            )
            for module, known in self._known.items()
            if id(module) in names
        }

    def load_state_dict(self, state: Mapping[str, Any], modules: Mapping[str, nn.Module]) -> None:
        """The hash of an unchanged module may differ between processes, as by the order of a set."""
        for path in state.keys() & modules.keys():
            names, settings, kinds = state[path]
            known = self._known[modules[path]] = _Known({*names}, {k: _Kind(**v) for k, v in kinds.items()})
            for kind in known.kinds.values():
                if kind.settings == settings:
                    kind.settings = self._settings_now(modules[path])

    def _call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outermost, self._is_open = self._outermost, False
        try:
            if modes.is_in_backward_pass():  # this repeats a call, and must draw what that has drawn
                return self._original(module, *args, **kwargs)
            if obstacle := modes.obstacle():
                self.tally.add_reason(module, f"is called under {obstacle}", 0)
                return self._original(module, *args, **kwargs)
            if not torch.is_grad_enabled():
                return self._call_without_gradients(module, args, kwargs)
            layers, flags, size = _survey(module)
            if any(flags) and outermost is None:
                self._note_call(module)
                self.tally.whole += size
            smallest = (outermost or 0) * (_SMALLEST_BLOCK if len(layers) > 1 else _SMALLEST_LAYER)
            if _is_lightning_wrapper(module, size):
                self._is_open, self._outermost = True, size
            elif any(flags) and self._shards > 1 and size >= smallest:
                try:
                    result = self._split(module, layers, flags, (args, kwargs))
                    self.tally.split, self.tally.whole = (
                        self.tally.split + (size or 1),
                        self.tally.whole - size,
                    )
                    return result
                except NotYet:
                    pass
                except Refused as refused:
                    self._is_open, self._outermost = not refused.covers_layers, outermost or size or 1
                    self.tally.add_reason(module, refused.reason, 0 if self._is_open and layers[1:] else size)
            return self._original(module, *args, **kwargs)
        finally:
            self._is_open, self._outermost = True, outermost

    def _call_without_gradients(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Gradient caching repeats such a call with gradients, and must get the same dropout."""
        before = seeding.torch_state_hash() if module.training else None
        result = self._original(module, *args, **kwargs)
        if before is not None and before != seeding.torch_state_hash():
            self._drawn_from.append(before)
        return result

    def _split(self, module: nn.Module, layers: Sequence[nn.Module], flags: list[bool], given: Any) -> Any:
        self._check_surroundings(module, layers)
        if (seed := seeding.torch_state_hash()) in self._drawn_from:
            raise Refused("repeats the random numbers of a call without gradients", covers_layers=True)
        definitions: list[Any] = []
        arguments, inputs = pickling.flatten(given, definitions)
        if not (rows := next((len(each) for each in inputs if each.dim() and len(each) >= _MIN_ROWS), 0)):
            raise Refused(f"is not given a tensor of {_MIN_ROWS} rows or more")
        is_cut = [each.dim() > 0 and len(each) == rows for each in inputs]
        plan = Plan(arguments, is_cut, [each.requires_grad for each in inputs], Modes.current(), seed)
        layouts = [(each.dtype, each.dim()) for each in inputs]
        modes_of_layers = [layer.training for layer in layers]
        key = _hash(
            arguments, layouts, is_cut, plan.needs_gradient, plan.modes.autocast, flags, modes_of_layers
        )
        known = self._known.setdefault(module, _Known())
        if key not in known.kinds and len(known.kinds) >= _MAX_KINDS:
            raise Refused("is called with other settings among its arguments each time")
        kind = known.kinds.setdefault(key, _Kind())
        while not kind.refusal:
            try:
                description = pickling.describe(module, known.names, definitions)
                plan = replace(plan, defers_losses=kind.defers_losses)
                return self._split_checked(module, known, kind, description, plan, inputs, rows)
            except NotCopied as missing:
                if missing.names() <= known.names:
                    kind.refusal = f"reads `{missing}` in a way that a copy cannot follow", False
                known.names |= missing.names()
                kind.settings = None
            except Refused as refused:
                if isinstance(refused, ReturnsLoss) and not kind.defers_losses:
                    kind.defers_losses, kind.settings = True, None
                else:
                    kind.refusal = refused.reason, refused.covers_layers
            except (MemoryError, torch.OutOfMemoryError):  # what is split must not depend on the machine
                raise
            except Exception as error:  # if the whole call fails too, the user sees that error
                failure = f"fails on a part of a batch ({type(error).__name__}: {error})"
                kind.refusal = check.NOT_BY_ROWS if kind.defers_losses else failure, False
            known.replicas.clear()
        raise Refused(kind.refusal[0], covers_layers=kind.refusal[1])

    def _split_checked(
        self,
        module: nn.Module,
        known: _Known,
        kind: _Kind,
        description: Description,
        plan: Plan,
        inputs: list[Tensor],
        rows: int,
    ) -> Any:
        identity = replica.identity(description)
        settings = _hash(*identity[:2])
        if kind.settings not in (None, settings):
            kind.changes = kind.changes + 1 if kind.calls - kind.checked_at < _CALLS_AFTER_A_CHANGE else 0
            if kind.changes >= _MAX_CHANGES:
                raise Refused("reads an attribute, a buffer or a variable that keeps changing")
        is_new_size = rows not in kind.rows and len(kind.rows) < _CHECKED_SIZES
        is_due = kind.calls == _SECOND_CHECK or kind.calls % _CALLS_BETWEEN_CHECKS == 0
        if kind.settings != settings or is_new_size or is_due:
            choice = kind.shards or self._shards, not kind.shards and not self._states_shards
            try:
                kind.shards, kind.dims = check.check(module, description, plan, inputs, *choice)
            except Refused as refused:
                if refused.covers_layers and kind.settings == settings and not is_new_size:
                    refused.reason += _ONLY_SOMETIMES.format(calls=kind.calls)
                raise
            kind.settings, kind.checked_at = settings, kind.calls
            kind.rows += [rows] * is_new_size
        copy = next((each for other, _, each in known.replicas if other == identity), None)
        if copy is None:
            copy = Replica(description.module + description.rest, replica.tensors_for_replica(description))
            known.replicas.append((identity, description.tensors, copy))
        copy.share_weights(description)
        parts = cut(rows, kind.shards)
        result = SplitCall(description, Graphs(copy, plan), inputs, parts, kind.dims, self._followers).run()
        kind.calls += 1
        self.tally.imports |= description.imports
        return result

    def _check_surroundings(self, module: nn.Module, layers: Sequence[nn.Module]) -> None:
        if pickling.is_compiled(module):
            raise Refused("is compiled, and compiled code may differ between workers", covers_layers=True)
        if not self._states_shards and any(map(check.uses_batch_statistics, layers)):
            raise Refused(_BATCH_NORM, covers_layers=True)

    def _settings_now(self, module: nn.Module) -> int | None:
        known = self._known[module]
        if all(kind.refusal for kind in known.kinds.values()):
            return None
        try:
            return _hash(*replica.identity(pickling.describe(module, known.names))[:2])
        except (Refused, NotYet):
            return None


def _survey(module: nn.Module) -> tuple[list[nn.Module], list[bool], int]:
    """Return its layers, whether each parameter is trained, and the entries of its weight matrices.

    Those stand for its arithmetic. An embedding has none, but would have a large gradient in each shard.
    """
    layers, flags, size = list(module.modules()), [], 0
    for layer in layers:
        for each in layer._parameters.values():
            if each is not None:
                flags.append(each.requires_grad)
                if not isinstance(layer, nn.Embedding) and not nn.parameter.is_lazy(each) and each.dim() > 1:
                    size += each.numel()
    return layers, flags, size


def _is_lightning_wrapper(module: nn.Module, size: int) -> bool:
    """If one child has all the weights, that is split. A follower then need not import Lightning."""
    is_lightning = size > 0 and hasattr(type(module), "training_step")
    children = module.children() if is_lightning else ()
    return any(
        not isinstance(each, nn.ModuleList | nn.ModuleDict) and _survey(each)[2] == size for each in children
    )


def _hash(data: bytes, *rest: Any) -> int:
    return xxhash.xxh3_64_intdigest(data + repr(rest).encode()) >> 1

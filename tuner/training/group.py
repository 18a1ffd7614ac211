"""The workers of one trial, as a torch.distributed process group.

The group is private: `torch.distributed.is_initialized()` stays false, so users' libraries behave
the same on any number of workers.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from tuner.errors import TrainingError
from tuner.training.packing import pack, unpack


class PeerLost(BaseException):
    """Another worker went away. Not an Exception, so that users' handlers let it through."""


class Group:
    """Made with no backend, it is a single worker."""

    def __init__(self, rank: int = 0, size: int = 1, backend: Any = None) -> None:
        self.rank = rank
        self.size = size
        self.broken = False
        self._backend = backend

    def all_gather(self, topic: str, value: Any) -> list[Any]:
        """Every worker's value, in rank order."""
        peers = [rank for rank in range(self.size) if rank != self.rank]
        values = self._exchange(topic, value, peers, peers) if peers else []
        values.insert(self.rank, value)
        return values

    def broadcast(self, topic: str, value: Any, *, to: Sequence[int] | None = None) -> Any:
        """The leader's value. With `to`, only the leader and those ranks take part."""
        if self.rank:
            return self._exchange(topic, None, [], [0])[0]
        if targets := range(1, self.size) if to is None else to:
            self._exchange(topic, value, targets, [])
        return value

    def await_leader(self) -> None:
        """Block until the leader sends anything at all, or is gone."""
        with suppress(PeerLost), self._watched():
            self._backend.recv([torch.empty(2, dtype=torch.int64)], 0, 0).wait()

    def _exchange(self, topic: str, value: Any, targets: Sequence[int], sources: Sequence[int]) -> list[Any]:
        """A head gives the topic and the length. None needs no body, so it costs one small message."""
        mark = zlib.crc32(topic.encode())
        body = None if value is None else pack(value)
        heads = [torch.empty(2, dtype=torch.int64) for _ in sources]
        with self._watched():
            head = torch.tensor([mark, 0 if body is None else len(body)], dtype=torch.int64, device="cpu")
            sending = [self._backend.send([head], rank, 0) for rank in targets]
            if body is not None:
                sending += [self._backend.send([body], rank, 1) for rank in targets]
            self._receive(dict(zip(sources, heads, strict=True)), 0)
            if any(int(head[0]) != mark for head in heads):
                raise TrainingError(
                    f"the workers took different paths through the function: this one is at {topic}, and "
                    "another is not. Branch only on values that all share: `step`, tracked state, evaluations"
                )
            lengths = {rank: int(head[1]) for rank, head in zip(sources, heads, strict=True)}
            bodies = {rank: torch.empty(n, dtype=torch.uint8) for rank, n in lengths.items() if n}
            self._receive(bodies, 1)
            for work in sending:
                work.wait()
        return [unpack(bodies[rank]) if rank in bodies else None for rank in sources]

    def _receive(self, buffers: dict[int, Tensor], tag: int) -> None:
        for work in [self._backend.recv([buffer], rank, tag) for rank, buffer in buffers.items()]:
            work.wait()

    @contextmanager
    def _watched(self) -> Iterator[None]:
        self.broken = True
        try:
            yield
        except RuntimeError as error:
            raise PeerLost(str(error)) from None
        self.broken = False

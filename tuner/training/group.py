"""The workers of one trial, as a torch.distributed process group.

The group is private: `torch.distributed.is_initialized()` stays false, so users' libraries behave
the same on any number of workers. Backends only carry bytes, and never add them up.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tuner.errors import TrainingError
from tuner.training.packing import pack, unpack

_HEAD, _TEXT, _PAYLOAD = range(3)


class PeerLost(BaseException):
    """Another worker went away. Not an Exception, so that users' handlers let it through."""


@dataclass(frozen=True)
class Backends:
    """Without NCCL, Gloo carries the payloads too, by way of host memory."""

    device: torch.device
    gloo: Any
    nccl: Any = None


class Group:
    """Made with no backends, it is a single worker."""

    def __init__(self, rank: int = 0, size: int = 1, backends: Backends | None = None) -> None:
        self.rank = rank
        self.size = size
        self.broken = False
        self._backends = backends or Backends(torch.device("cpu"), None)

    def all_gather(self, topic: str, value: Any) -> list[Any]:
        """Every worker's value, in rank order."""
        peers = [rank for rank in range(self.size) if rank != self.rank]
        values = self._exchange(topic, value, peers, peers, copy=False) if peers else []
        values.insert(self.rank, value)
        return values

    def broadcast(self, topic: str, value: Any, *, to: Sequence[int] | None = None) -> Any:
        """The leader's value. With `to`, only the leader and those ranks take part."""
        if self.rank:
            return self._exchange(topic, None, [], [0], copy=True)[0]
        if targets := range(1, self.size) if to is None else to:
            self._exchange(topic, value, targets, [], copy=False)
        return value

    def await_leader(self) -> None:
        """Block until the leader sends anything at all, or is gone."""
        with suppress(PeerLost), self._watched():
            self._backends.gloo.recv([_head()], 0, _HEAD).wait()

    def _exchange(
        self, topic: str, value: Any, targets: Sequence[int], sources: Sequence[int], copy: bool
    ) -> list[Any]:
        """A head gives the topic and the lengths. None needs no more, so it costs one small message."""
        gloo, nccl, device = self._backends.gloo, self._backends.nccl, self._backends.device
        carried_on = device if nccl else torch.device("cpu")
        mark = zlib.crc32(topic.encode())
        text, payload = (_bytes(0), _bytes(0)) if value is None else pack(value, device)
        payload = payload.to(carried_on)
        heads = {rank: _head() for rank in sources}
        with self._watched():
            ours = _head(mark, len(text), len(payload))
            sending = self._post(gloo, _HEAD, ours, targets, {}) + self._post(gloo, _TEXT, text, targets, {})
            _finish(self._post(gloo, _HEAD, ours, [], heads))
            if any(int(head[0]) != mark for head in heads.values()):
                raise TrainingError(
                    f"the workers took different paths through the function: this one is at {topic}, and "
                    "another is not. Branch only on values that all share: `step`, tracked state, evaluations"
                )
            texts = {rank: _bytes(int(head[1])) for rank, head in heads.items()}
            payloads = {rank: _bytes(int(head[2]), carried_on) for rank, head in heads.items()}
            receiving = self._post(gloo, _TEXT, text, [], texts)
            _finish(receiving + self._post(nccl or gloo, _PAYLOAD, payload, targets, payloads) + sending)
        return [unpack(texts[r], payloads[r], copy=copy) if len(texts[r]) else None for r in sources]

    def _post(
        self, backend: Any, tag: int, ours: Tensor, targets: Sequence[int], theirs: dict[int, Tensor]
    ) -> list[Any]:
        """Pair by pair, with the lower rank sending first: NCCL matches transfers by their order."""
        works = []
        for rank in sorted({*targets, *theirs}):
            transfers = [(backend.send, ours if rank in targets else None), (backend.recv, theirs.get(rank))]
            for transfer, tensor in transfers if self.rank < rank else reversed(transfers):
                if tensor is not None and len(tensor):
                    works.append(transfer([tensor], rank, tag))
        return works

    @contextmanager
    def _watched(self) -> Iterator[None]:
        self.broken = True
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise PeerLost(str(error)) from None
        self.broken = False


def _head(mark: int = 0, text: int = 0, payload: int = 0) -> Tensor:
    return torch.tensor([mark, text, payload], dtype=torch.int64, device="cpu")


def _bytes(length: int, device: torch.device | str = "cpu") -> Tensor:
    return torch.empty(length, dtype=torch.uint8, device=device)


def _finish(works: list[Any]) -> None:
    for work in works:
        work.wait()

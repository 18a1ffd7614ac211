"""The workers of one trial, as a torch.distributed process group.

The group is private: `torch.distributed.is_initialized()` stays false, so users' libraries behave
the same on any number of workers. Backends only carry bytes, and never add them up.
"""

import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tuner.errors import TrainingError
from tuner.training.distributed import framing

_FIRST, _TEXT, _PAYLOAD, _APART = range(4)
# Parting words have tags of their own, since their sender may have other messages under way.
_USUAL, _PARTING = 0, 2**20
_LEADER_LEAVES = "the end of the loop"


class PeerLost(BaseException):
    """Another worker went away. Not an Exception, so that users' handlers let it through."""


@dataclass(frozen=True)
class Backends:
    """Without NCCL, Gloo carries the payloads too, by way of host memory."""

    device: torch.device
    gloo: Any
    nccl: Any = None


@dataclass
class Meter:
    sent: int = 0  # bytes, by this worker
    sent_by_others: int = 0  # complete only in the leader, which hears from every sender
    seconds: float = 0.0  # in exchanges, waiting for slower workers included


class ProcessGroup:
    """Made with no backends, it is a single worker."""

    def __init__(self, rank: int = 0, size: int = 1, backends: Backends | None = None) -> None:
        self.rank = rank
        self.size = size
        self.broken = False
        self.meter = Meter()
        self._peers = [peer for peer in range(size) if peer != rank]
        self._backends = backends or Backends(torch.device("cpu"), None)

    def all_gather(self, topic: str, value: Any) -> list[Any]:
        """Every worker's value, in rank order."""
        values = self._exchange(topic, dict.fromkeys(self._peers, value), self._peers, copy=False)
        values.insert(self.rank, value)
        return values

    def all_to_all(self, topic: str, values: Sequence[Any], *, copy: bool = False) -> list[Any]:
        """Each worker gets its item of everyone's `values`. With `copy`, tensors are fit to be kept."""
        received = self._exchange(topic, {peer: values[peer] for peer in self._peers}, self._peers, copy)
        received.insert(self.rank, values[self.rank])
        return received

    def broadcast(self, topic: str, value: Any, *, to: Sequence[int] | None = None) -> Any:
        """The leader's value. With `to`, only the leader and those ranks take part."""
        if self.rank:
            return self._exchange(topic, {}, [0], copy=True)[0]
        self._exchange(topic, dict.fromkeys(self._peers if to is None else to, value), [], copy=False)
        return value

    def dismiss(self) -> list[Any]:
        """The leader has left the loop: each follower's parting value, or None from one that had not."""
        self._exchange(_LEADER_LEAVES, dict.fromkeys(self._peers), [], copy=False)
        return self._exchange(_LEADER_LEAVES, {}, self._peers, copy=True, channel=_PARTING)

    def await_leader(self, parting: Any) -> None:
        """Block until the leader goes on with the loop, or is gone. `dismiss` is answered with `parting`."""
        first = framing.empty()
        with suppress(PeerLost):
            with self._watched():
                self._backends.gloo.recv([first], 0, _FIRST).wait()
            if framing.head_of(first).mark == _mark(_LEADER_LEAVES):
                self._exchange(_LEADER_LEAVES, {0: parting}, [], copy=False, channel=_PARTING)
                self.await_leader(None)

    def _exchange(
        self, topic: str, values: Mapping[int, Any], sources: Sequence[int], copy: bool, channel: int = _USUAL
    ) -> list[Any]:
        if not values and not sources:
            return []
        began = time.perf_counter()
        gloo, nccl, device = self._backends.gloo, self._backends.nccl, self._backends.device
        carried_on = device if nccl else torch.device("cpu")
        ours, sent = framing.seal(_mark(topic), values, device, carried_on)
        firsts = {rank: framing.empty() for rank in sources}
        with self._watched():
            receiving = self._post(gloo, channel + _FIRST, {}, firsts)
            works = self._post(gloo, channel + _FIRST, {rank: each.first for rank, each in ours.items()}, {})
            # The leader's comes first: if it has left the loop, the others may never come.
            for (rank, first), work in zip(firsts.items(), receiving, strict=True):
                work.wait()
                self._check_topic(topic, rank, framing.head_of(first).mark)
            theirs = {rank: framing.expect(first, carried_on) for rank, first in firsts.items()}
            works += self._post_apart(gloo.recv, channel, theirs)
            for backend, tag, part in ((gloo, _TEXT, "text"), (nccl or gloo, _PAYLOAD, "payload")):
                rest = [{rank: getattr(each, part) for rank, each in side.items()} for side in (ours, theirs)]
                works += self._post(backend, channel + tag, *rest)
            works += self._post_apart(gloo.send, channel, ours)
            for work in works:
                work.wait()
        received = [theirs[rank].open(copy=copy) for rank in sources]
        self.meter.sent += sent
        self.meter.sent_by_others += sum(framing.head_of(first).sent for first in firsts.values())
        self.meter.seconds += time.perf_counter() - began
        return received

    def _check_topic(self, topic: str, rank: int, mark: int) -> None:
        if mark == _mark(topic):
            return
        if rank == 0 and mark == _mark(_LEADER_LEAVES):
            # It left alone, probably by an exception, and that must be the trial's error.
            self._exchange(_LEADER_LEAVES, {0: None}, [], copy=False, channel=_PARTING)
            self.await_leader(None)
            raise PeerLost("the leader left the loop")
        raise TrainingError(
            f"the workers took different paths through the function: this one is at {topic}, and "
            "another is not. Branch only on values that all share: `step`, tracked state, evaluations"
        )

    def _post(
        self, backend: Any, tag: int, ours: Mapping[int, Tensor | None], theirs: Mapping[int, Tensor | None]
    ) -> list[Any]:
        """Receipts first, or Gloo's word that we are ready would queue behind our own data.

        NCCL matches transfers by their order, so there the lower rank of each pair sends first.
        """
        works = []
        for rank in sorted({*ours, *theirs}):
            transfers = [(backend.recv, theirs.get(rank)), (backend.send, ours.get(rank))]
            sends_first = backend is self._backends.nccl and self.rank < rank
            for transfer, tensor in reversed(transfers) if sends_first else transfers:
                if tensor is not None:
                    works.append(transfer([tensor], rank, tag))
        return works

    def _post_apart(self, transfer: Any, channel: int, by_rank: Mapping[int, framing.Envelope]) -> list[Any]:
        return [
            transfer([tensor], rank, tag)
            for rank, envelope in by_rank.items()
            for tag, tensor in enumerate(envelope.apart, channel + _APART)
        ]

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


def _mark(topic: str) -> int:
    return zlib.crc32(topic.encode())

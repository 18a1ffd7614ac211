"""Collective operations among the workers of one trial, on top of Gloo and NCCL.

The group is private: `torch.distributed.is_initialized()` stays false, so users' libraries behave the same on
any number of workers. The backends only transfer bytes. They never reduce tensors, because their order of
summation depends on the number of workers.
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

_FIRST_TAG, _PICKLE_TAG, _PAYLOAD_TAG, _LARGE_TENSORS_TAG = range(4)
# A follower sends its final state under separate tags, because it may have other messages in flight.
_DEFAULT_TAG_BASE, _FINAL_STATE_TAG_BASE = 0, 2**20
_LOOP_EXIT_TOPIC = "the end of the loop"


class PeerLost(BaseException):
    """The connection to another worker was lost.

    It derives from BaseException so that `except Exception` in the user's code does not catch it.
    """


@dataclass(frozen=True)
class Backends:
    """The torch backends of a group. Without NCCL, Gloo also carries GPU tensors, through host memory."""

    device: torch.device
    gloo: Any
    nccl: Any = None


@dataclass
class TrafficStats:
    """Counts the traffic of a process group and the time spent on it."""

    sent: int = 0  # bytes that this worker has sent
    sent_by_others: int = 0  # complete only on the leader, which receives from every sender
    seconds: float = 0.0  # time in collective calls, including waits for slower workers


class ProcessGroup:
    """The workers of one trial. Rank 0 is the leader, and the other ranks are followers.

    Each collective call takes a `topic` that names the call. If two workers are in calls with different
    topics, the receiver raises TrainingError. `ProcessGroup()` is a group of one worker.
    """

    def __init__(self, rank: int = 0, size: int = 1, backends: Backends | None = None) -> None:
        self.rank = rank
        self.size = size
        self.broken = False
        self.traffic = TrafficStats()
        self._peers = [peer for peer in range(size) if peer != rank]
        self._backends = backends or Backends(torch.device("cpu"), None)

    def all_gather(self, topic: str, value: Any) -> list[Any]:
        """Return every worker's value, in rank order."""
        values = self._exchange(topic, dict.fromkeys(self._peers, value), self._peers, copy=False)
        values.insert(self.rank, value)
        return values

    def all_to_all(self, topic: str, values: Sequence[Any], *, copy: bool = False) -> list[Any]:
        """Send `values[rank]` to each rank, and return the values received, in rank order.

        Without `copy`, received tensors may be views that keep a whole receive buffer alive.
        """
        received = self._exchange(topic, {peer: values[peer] for peer in self._peers}, self._peers, copy)
        received.insert(self.rank, values[self.rank])
        return received

    def broadcast(self, topic: str, value: Any, *, to: Sequence[int] | None = None) -> Any:
        """Return the leader's value. With `to`, only the leader and those ranks take part."""
        if self.rank:
            return self._exchange(topic, {}, [0], copy=True)[0]
        self._exchange(topic, dict.fromkeys(self._peers if to is None else to, value), [], copy=False)
        return value

    def collect_final_states(self) -> list[Any]:
        """On the leader: tell the followers that the step loop has ended, and return their final states.

        The entry is None for a follower that was still inside the step loop.
        """
        self._exchange(_LOOP_EXIT_TOPIC, dict.fromkeys(self._peers), [], copy=False)
        return self._exchange(_LOOP_EXIT_TOPIC, {}, self._peers, copy=True, tag_base=_FINAL_STATE_TAG_BASE)

    def wait_for_leader(self, final_state: Any) -> None:
        """On a follower that has left the step loop: block until the leader sends a message or exits.

        If the message says that the leader has left the loop too, send it `final_state` and wait again.
        """
        first = framing.receive_buffer()
        with suppress(PeerLost):
            with self._detect_peer_loss():
                self._backends.gloo.recv([first], 0, _FIRST_TAG).wait()
            if framing.read_header(first).topic_hash == _topic_hash(_LOOP_EXIT_TOPIC):
                self._exchange(
                    _LOOP_EXIT_TOPIC, {0: final_state}, [], copy=False, tag_base=_FINAL_STATE_TAG_BASE
                )
                self.wait_for_leader(None)

    def _exchange(
        self,
        topic: str,
        values: Mapping[int, Any],
        sources: Sequence[int],
        copy: bool,
        tag_base: int = _DEFAULT_TAG_BASE,
    ) -> list[Any]:
        if not values and not sources:
            return []
        began = time.perf_counter()
        gloo, nccl, device = self._backends.gloo, self._backends.nccl, self._backends.device
        transport_device = device if nccl else torch.device("cpu")
        outgoing, sent = framing.encode(_topic_hash(topic), values, device, transport_device)
        firsts = {rank: framing.receive_buffer() for rank in sources}
        with self._detect_peer_loss():
            receiving = self._post(gloo, tag_base + _FIRST_TAG, {}, firsts)
            works = self._post(
                gloo, tag_base + _FIRST_TAG, {rank: each.first for rank, each in outgoing.items()}, {}
            )
            # Check the leader's message first. If the leader has left the step loop, the other workers may
            # never send theirs.
            for (rank, first), work in zip(firsts.items(), receiving, strict=True):
                work.wait()
                self._check_topic(topic, rank, framing.read_header(first).topic_hash)
            incoming = {
                rank: framing.allocate_frame(first, transport_device) for rank, first in firsts.items()
            }
            works += self._post_large_tensors(gloo.recv, tag_base, incoming)
            for backend, tag, part in (
                (gloo, _PICKLE_TAG, "pickled"),
                (nccl or gloo, _PAYLOAD_TAG, "payload"),
            ):
                rest = [
                    {rank: getattr(each, part) for rank, each in side.items()}
                    for side in (outgoing, incoming)
                ]
                works += self._post(backend, tag_base + tag, *rest)
            works += self._post_large_tensors(gloo.send, tag_base, outgoing)
            for work in works:
                work.wait()
        received = [incoming[rank].decode(copy=copy) for rank in sources]
        self.traffic.sent += sent
        self.traffic.sent_by_others += sum(framing.read_header(first).sent for first in firsts.values())
        self.traffic.seconds += time.perf_counter() - began
        return received

    def _check_topic(self, topic: str, rank: int, topic_hash: int) -> None:
        if topic_hash == _topic_hash(topic):
            return
        if rank == 0 and topic_hash == _topic_hash(_LOOP_EXIT_TOPIC):
            # Only the leader left the loop, probably through an exception. Wait for the leader, so that its
            # exception becomes the trial's error.
            self._exchange(_LOOP_EXIT_TOPIC, {0: None}, [], copy=False, tag_base=_FINAL_STATE_TAG_BASE)
            self.wait_for_leader(None)
            raise PeerLost("the leader left the loop")
        raise TrainingError(
            f"the workers took different paths through the function: this one is at {topic}, and "
            "another is not. Branch only on values that are equal on all workers: `step`, tracked state "
            "and the results of trial.evaluate"
        )

    def _post(
        self,
        backend: Any,
        tag: int,
        outgoing: Mapping[int, Tensor | None],
        incoming: Mapping[int, Tensor | None],
    ) -> list[Any]:
        """Start the sends and receives, and return their work handles.

        With Gloo, receives are posted first. Otherwise Gloo's ready-to-receive notification would queue
        behind this worker's outgoing data. NCCL matches transfers by their order, so with NCCL the lower rank
        of each pair sends first.
        """
        works = []
        for rank in sorted({*outgoing, *incoming}):
            transfers = [(backend.recv, incoming.get(rank)), (backend.send, outgoing.get(rank))]
            sends_first = backend is self._backends.nccl and self.rank < rank
            for transfer, tensor in reversed(transfers) if sends_first else transfers:
                if tensor is not None:
                    works.append(transfer([tensor], rank, tag))
        return works

    def _post_large_tensors(
        self, transfer: Any, tag_base: int, by_rank: Mapping[int, framing.Frame]
    ) -> list[Any]:
        return [
            transfer([tensor], rank, tag)
            for rank, frame in by_rank.items()
            for tag, tensor in enumerate(frame.large_tensors, tag_base + _LARGE_TENSORS_TAG)
        ]

    @contextmanager
    def _detect_peer_loss(self) -> Iterator[None]:
        """Turn backend errors into PeerLost. `broken` stays true after any exception in the block."""
        self.broken = True
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise PeerLost(str(error)) from None
        self.broken = False


def _topic_hash(topic: str) -> int:
    return zlib.crc32(topic.encode())

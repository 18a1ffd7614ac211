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
from tuner.training.distributed.nccl import Nccl

PROOF_TAG, _FIRST_TAG, _PICKLE_TAG, _PAYLOAD_TAG, _LARGE_TENSORS_TAG = range(5)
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
    nccl: Nccl | None = None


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

    @property
    def transport(self) -> str:
        """The name of what carries the tensors of `all_gather` and `all_to_all`."""
        return "NCCL" if self._backends.nccl else "Gloo"

    def all_gather(self, topic: str, value: Any) -> list[Any]:
        """Return every worker's value, in rank order."""
        values = self._exchange(topic, dict.fromkeys(self._peers, value), self._peers, False, by_all=True)
        values.insert(self.rank, value)
        return values

    def all_to_all(self, topic: str, values: Sequence[Any], *, copy: bool = False) -> list[Any]:
        """Send `values[rank]` to each rank, and return the values received, in rank order.

        Without `copy`, received tensors may be views that keep a whole receive buffer alive.
        """
        outgoing = {peer: values[peer] for peer in self._peers}
        received = self._exchange(topic, outgoing, self._peers, copy, by_all=True)
        received.insert(self.rank, values[self.rank])
        return received

    def broadcast(self, topic: str, value: Any) -> Any:
        """Return the leader's value."""
        if self.rank:
            return self._exchange(topic, {}, [0], copy=True)[0]
        self._exchange(topic, dict.fromkeys(self._peers, value), [], copy=False)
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
            with self._unfinished(), _as_peer_loss():
                self._backends.gloo.recv([first], 0, _FIRST_TAG).wait()
            if framing.read_header(first).topic_hash == _topic_hash(_LOOP_EXIT_TOPIC):
                self._exchange(
                    _LOOP_EXIT_TOPIC, {0: final_state}, [], copy=False, tag_base=_FINAL_STATE_TAG_BASE
                )
                self.wait_for_leader(None)

    def synchronize(self) -> None:
        """Wait for this worker's transfers. A worker may be stopped only after its peers have called this."""
        if self._backends.nccl:
            self._backends.nccl.synchronize()

    def close(self) -> None:
        """Free NCCL's resources. The workers that go on must all have called `synchronize`."""
        if self._backends.nccl:
            self._backends.nccl.close()

    def _exchange(
        self,
        topic: str,
        values: Mapping[int, Any],
        sources: Sequence[int],
        copy: bool,
        tag_base: int = _DEFAULT_TAG_BASE,
        by_all: bool = False,
    ) -> list[Any]:
        """With `by_all`, every worker sends to every other one, so that NCCL's all-to-all can be used."""
        if not values and not sources:
            return []
        began = time.perf_counter()
        device, nccl = self._backends.device, self._backends.nccl if by_all else None
        transport_device = device if nccl else torch.device("cpu")
        outgoing, sent = framing.encode(_topic_hash(topic), values, device, transport_device)
        firsts = {rank: framing.receive_buffer() for rank in sources}
        with self._unfinished():
            receiving = self._post(tag_base + _FIRST_TAG, {}, firsts)
            works = self._post(
                tag_base + _FIRST_TAG, {rank: each.first for rank, each in outgoing.items()}, {}
            )
            # Check the leader's message first. If the leader has left the step loop, the other workers may
            # never send theirs.
            for (rank, first), work in zip(firsts.items(), receiving, strict=True):
                _wait([work])
                self._check_topic(topic, rank, framing.read_header(first).topic_hash)
            incoming = {
                rank: framing.allocate_frame(first, device, transport_device)
                for rank, first in firsts.items()
            }
            works += self._post_large_tensors(self._backends.gloo.recv, tag_base, incoming)
            works += self._post(
                tag_base + _PICKLE_TAG, _parts(outgoing, "pickled"), _parts(incoming, "pickled")
            )
            payloads = _parts(outgoing, "payload"), _parts(incoming, "payload")
            if not nccl:
                works += self._post(tag_base + _PAYLOAD_TAG, *payloads)
            works += self._post_large_tensors(self._backends.gloo.send, tag_base, outgoing)
            _wait(works)
            if nccl and (
                payloads[0] or any(framing.read_header(first).uses_nccl for first in firsts.values())
            ):
                nccl.all_to_all(*payloads)
        received = [incoming[rank].decode(device, copy=copy) for rank in sources]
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

    def _post(self, tag: int, outgoing: Mapping[int, Tensor], incoming: Mapping[int, Tensor]) -> list[Any]:
        """Start Gloo's sends and receives, and return their work handles.

        Receives are posted first. Otherwise Gloo's ready-to-receive notification would queue behind this
        worker's outgoing data.
        """
        gloo = self._backends.gloo
        with _as_peer_loss():
            return [
                transfer([tensor], rank, tag)
                for transfer, tensors in ((gloo.recv, incoming), (gloo.send, outgoing))
                for rank, tensor in tensors.items()
            ]

    def _post_large_tensors(
        self, transfer: Any, tag_base: int, by_rank: Mapping[int, framing.Frame]
    ) -> list[Any]:
        with _as_peer_loss():
            return [
                transfer([tensor], rank, tag)
                for rank, frame in by_rank.items()
                for tag, tensor in enumerate(frame.large_tensors, tag_base + _LARGE_TENSORS_TAG)
            ]

    @contextmanager
    def _unfinished(self) -> Iterator[None]:
        """`broken` stays true after any exception in the block."""
        self.broken = True
        yield
        self.broken = False


@contextmanager
def _as_peer_loss() -> Iterator[None]:
    """Put only Gloo's calls in this block. A CUDA error or a lack of memory is not a lost peer."""
    try:
        yield
    except RuntimeError as error:
        raise PeerLost(str(error)) from None


def _wait(works: Sequence[Any]) -> None:
    with _as_peer_loss():
        for work in works:
            work.wait()


def _parts(frames: Mapping[int, framing.Frame], name: str) -> dict[int, Tensor]:
    return {rank: part for rank, frame in frames.items() if (part := getattr(frame, name)) is not None}


def _topic_hash(topic: str) -> int:
    return zlib.crc32(topic.encode())

"""The leader's end of each follower's connection, and what that follower has been sent."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from torch import Tensor

from tuner.training.distributed.link import Link
from tuner.training.distributed.process_group import TrafficStats
from tuner.training.splitting.replica import Plan, Replica, layout, plain

if TYPE_CHECKING:
    from tuner.training.splitting.split_call import SplitCall

_OTHER_BITS = (
    "it computed other bits than the first worker. Its processor may be of another kind, or the program may "
    "have changed a library or a setting of torch"
)


@dataclass(frozen=True)
class NewReplica:
    data: bytes
    layouts: list[tuple[bool, tuple[tuple[int, ...], int] | None]]  # of each tensor, after `requires_grad`


@dataclass(frozen=True)
class Order:
    """With a plan it asks for a forward pass on `shards`. Without, they are the outputs' gradients."""

    call: int
    replica: int
    new: NewReplica | None
    changed: dict[int, Tensor]
    plan: Plan | None
    shards: dict[int, Any]
    calls_to_keep: set[int]
    replicas_to_keep: set[int]


@dataclass
class _Sent:
    number: int
    checksums: dict[int, int] = field(default_factory=dict)
    compared: set[Any] = field(default_factory=set)


class Follower:
    """Once its connection has failed, it takes orders and gives no answers."""

    def __init__(self, link: Link) -> None:
        self.link: Link | None = link
        self._owes_answer = False
        self._replicas: WeakKeyDictionary[Replica, _Sent] = WeakKeyDictionary()
        self._calls: WeakKeyDictionary[SplitCall, int] = WeakKeyDictionary()
        self._numbers = itertools.count()

    def needs_comparison(self, replica: Replica, plan: Plan) -> bool:
        """True for its first call of each kind."""
        compared, kind = self._sent(replica).compared, (plan.arguments, plan.modes)
        is_new = kind not in compared
        compared.add(kind)
        return is_new

    def forward(
        self,
        call: "SplitCall",
        replica: Replica,
        checksums: dict[int, int],
        plan: Plan,
        shards: dict[int, Any],
    ) -> None:
        self._calls[call] = call.number
        self._order(call, replica, checksums, plan, shards)

    def backward(
        self, call: "SplitCall", replica: Replica, checksums: dict[int, int], shards: dict[int, Any]
    ) -> None:
        self._order(call, replica, checksums, None, shards)

    def answer(self) -> Any:
        """Return the result of the last order, the text of its error, or None if the follower is gone."""
        self._owes_answer = False
        return self._use(Link.receive)

    def dismiss(self, error: str | None) -> None:
        """The leader has computed what this follower could not. It ends with the reason."""
        self._use(lambda link: link.send(error or _OTHER_BITS))
        self.close()

    def close(self) -> None:
        if self.link:
            self.link.close()
        self.link = None

    def _sent(self, replica: Replica) -> _Sent:
        if replica not in self._replicas:
            self._replicas[replica] = _Sent(next(self._numbers))
        return self._replicas[replica]

    def _order(
        self,
        call: "SplitCall",
        replica: Replica,
        checksums: dict[int, int],
        plan: Plan | None,
        shards: dict[int, Any],
    ) -> None:
        if self._owes_answer:  # the leader's own shards have failed
            self.answer()
        sent, new = self._sent(replica), None
        changed: Iterable[int] = [i for i, checksum in checksums.items() if sent.checksums.get(i) != checksum]
        if not sent.checksums:
            new, changed = (
                NewReplica(replica.data, [(each.requires_grad, layout(each)) for each in replica.tensors]),
                range(len(replica.tensors)),
            )
        sent.checksums, self._owes_answer = checksums, True
        tensors = {index: plain(replica.tensors[index]) for index in changed}
        keep = set(self._calls.values()), {each.number for each in self._replicas.values()}
        self._use(lambda link: link.send(Order(call.number, sent.number, new, tensors, plan, shards, *keep)))

    def _use(self, transfer: Callable[[Link], Any]) -> Any:
        """After any exception, a part of a message may be left in the connection."""
        link, self.link = self.link, None
        if link is None:
            return None
        try:
            with suppress(OSError, EOFError):
                result, self.link = transfer(link), link
                return result
            return None
        finally:
            if self.link is None:
                link.close()


class Followers:
    def __init__(self, answered: Callable[[], None] = lambda: None) -> None:
        """`answered` is called after each forward pass."""
        self.answered, self.traffic = answered, TrafficStats()
        self._by_process: dict[int, Follower] = {}

    @property
    def members(self) -> list[Follower]:
        return [each for each in self._by_process.values() if each.link]

    def change(self, processes: Sequence[int], connect: Callable[[int], Link | None]) -> None:
        for process in self._by_process.keys() - {*processes}:
            self._by_process.pop(process).close()
        for process in processes:
            if process not in self._by_process and (link := connect(process)):
                self._by_process[process] = Follower(link)

    def take_traffic(self) -> TrafficStats:
        traffic, self.traffic = self.traffic, TrafficStats()
        for link in (each.link for each in self.members if each.link):
            traffic.sent, link.bytes_moved = traffic.sent + link.bytes_moved, 0
        return traffic

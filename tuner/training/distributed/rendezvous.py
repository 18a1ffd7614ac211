"""A key-value store in the leader, through which a trial's workers exchange addresses to form a group.

torch's TCPStore is not used, because its clients look up the server's name in DNS, even for a loopback
address. That query leaves the host, and a slow resolver would stall a resize for seconds.

Workers unpickle what their peers send, and any program can connect to their ports. So both ends of every
connection, to the store and in Gloo, first prove that they have the lease's secret.
"""

import hmac
import itertools
import json
import secrets
import socket
import socketserver
import struct
import threading
from collections.abc import Sequence
from datetime import timedelta
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from queue import Empty, SimpleQueue
from typing import Any, Self

import torch
from torch.distributed import PrefixStore, ProcessGroupGloo, Store  # type: ignore[attr-defined]

from tuner.runtime.launch import Job
from tuner.runtime.protocol import RendezvousAddress
from tuner.training.distributed import keepalive, nccl
from tuner.training.distributed.link import Link
from tuner.training.distributed.process_group import PROOF_TAG, Backends, PeerLost, ProcessGroup

# In effect there is no timeout, because a peer may spend any amount of time in the user's code. A peer that
# dies is still detected, because its sockets close, and keep-alive detects a network that has failed.
_TIMEOUT = timedelta(days=20)

_STORE_PROOF_SECONDS = 60  # after which the leader closes a silent connection
_GLOO_PROOF_SECONDS = 10.0  # after which the workers connect anew
_NCCL_SECONDS = 120.0


class NcclFailed(PeerLost):
    pass


class Rendezvous:
    def __init__(self, address: RendezvousAddress, server: "_Server | None" = None) -> None:
        self.address = address
        self._server, self._is_serving = server, False
        self._client: _Client | None = None

    @classmethod
    def host(cls, host: str) -> Self:
        """On the leader: bind the store to a free port of `host`."""
        server = _Server(host)
        return cls(RendezvousAddress(host, server.socket.getsockname()[1], server.secret), server)

    def serve(self) -> None:
        """The leader calls this late, because most trials never have a second worker."""
        if self._server and not self._is_serving:
            threading.Thread(target=self._server.serve_forever, args=[None], daemon=True).start()
            self._is_serving = True

    def open_link(self, process: int, device: torch.device) -> Link:
        """On a follower: connect to the leader alone. Once this returns, `take_link` has the other end."""
        with socket.create_connection((self.address.host, self.address.port)) as connected:
            with _proved(connected, self.address.secret) as connection:
                connection.send_bytes(json.dumps(process).encode())
                connection.recv_bytes()
            return Link(connected.dup(), device)

    def take_link(self, process: int, device: torch.device) -> Link | None:
        assert self._server is not None
        connected = self._server.links.pop(process, None)
        return Link(connected, device) if connected else None

    def form_group(self, generation: int, rank: int, size: int, job: Job) -> ProcessGroup:
        """Block until all `size` workers have called this method, and return their process group.

        `generation` must be new for each group, so that no worker reads an earlier group's addresses.
        """
        if size == 1:
            return ProcessGroup()
        self.serve()
        device = torch.device(job.device)
        identity = nccl.device_identity(device) if job.nccl else ""
        try:
            if self._client is None:
                with keepalive.for_new_sockets():
                    self._client = _Client(self.address)
            gloo = self._connect(self._client, generation, rank, size)
        except (RuntimeError, OSError, EOFError, AuthenticationError) as error:
            raise PeerLost(str(error) or "the leader is gone") from None
        group = ProcessGroup(rank, size, Backends(device, gloo))
        # NCCL refuses two workers on one GPU.
        if not job.nccl or len(set(group.all_gather("comparing GPUs", identity))) < size:
            return group
        direct = _connect_gpus(PrefixStore(f"nccl-{generation}", self._client), rank, size, device)
        return ProcessGroup(rank, size, Backends(device, gloo, direct))

    def _connect(self, store: Store, generation: int, rank: int, size: int) -> ProcessGroupGloo:
        """Gloo takes the first connection that claims a peer's place. If that is no peer, start again."""
        attempts = itertools.count()
        while True:
            name = f"gloo-{generation}-{next(attempts)}"
            with keepalive.for_new_sockets():
                gloo = ProcessGroupGloo(PrefixStore(name, store), rank, size, _TIMEOUT)
                is_proved = _exchange_proofs(gloo, self.address.secret, name, rank, size)
            store.set(f"{name}-proved-{rank}", "1" if is_proved else "0")
            if all(store.get(f"{name}-proved-{each}") == b"1" for each in range(size)):
                return gloo


def _connect_gpus(store: Store, rank: int, size: int, device: torch.device) -> nccl.Nccl:
    """No call ends NCCL's waiting. So it waits in a thread, and the error has the whole process killed."""
    results = SimpleQueue["nccl.Nccl | Exception"]()

    def connect() -> None:
        try:
            results.put(nccl.Nccl(store, rank, size, device, _TIMEOUT))
        except Exception as error:
            results.put(error)

    threading.Thread(target=connect, daemon=True).start()
    try:
        result = results.get(timeout=_NCCL_SECONDS)
    except Empty:
        result = TimeoutError(f"It did not answer for {_NCCL_SECONDS:.0f} s")
    if isinstance(result, Exception):
        raise NcclFailed(
            "NCCL could not connect the workers' GPUs. To send tensors through host memory instead, "
            f"start the service with TUNER_NCCL=false. {result}"
        )
    return result


def _exchange_proofs(gloo: Any, secret: bytes, name: str, rank: int, size: int) -> bool:
    """Return whether every peer has the secret. A proof holds for one direction of one connection."""

    def proof(sender: int, receiver: int) -> bytes:
        return hmac.digest(secret, f"{name}/{sender}/{receiver}".encode(), "sha256")

    def as_tensor(data: bytearray) -> torch.Tensor:
        return torch.frombuffer(data, dtype=torch.uint8)

    ours = {peer: bytearray(proof(rank, peer)) for peer in range(size) if peer != rank}
    theirs = {peer: bytearray(len(data)) for peer, data in ours.items()}
    try:
        works = [gloo.recv([as_tensor(data)], peer, PROOF_TAG) for peer, data in theirs.items()]
        works += [gloo.send([as_tensor(data)], peer, PROOF_TAG) for peer, data in ours.items()]
        for work in works:
            work.wait(timedelta(seconds=_GLOO_PROOF_SECONDS))
    except RuntimeError:
        return False
    return all(hmac.compare_digest(data, proof(peer, rank)) for peer, data in theirs.items())


def _as_connection(connected: socket.socket) -> Connection:
    connected.setblocking(True)  # the user's code may have set a default timeout
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(connected.dup().detach())


def _proved(connected: socket.socket, secret: bytes) -> Connection:
    answer_challenge(connection := _as_connection(connected), secret)
    deliver_challenge(connection, secret)
    return connection


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, host: str) -> None:
        super().__init__((host, 0), _Handler)
        self.secret = secrets.token_bytes(32)
        self.values: dict[str, str] = {}
        self.links: dict[int, socket.socket] = {}  # by the follower's process
        self.changed = threading.Condition()

    def exchange(self, key: str, value: str | None) -> str:
        """Store `value` unless it is None or the key is set. Wait until the key is set, and return it."""
        with self.changed:
            if value is not None:
                self.values.setdefault(key, value)
                self.changed.notify_all()
            self.changed.wait_for(lambda: key in self.values)
            return self.values[key]

    def shutdown_request(self, request: Any) -> None:
        """A shutdown would also end a link that was made from the connection."""
        request.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print nothing. A dropped connection is normal when a worker leaves, or for a stranger."""


class _Handler(socketserver.BaseRequestHandler):
    server: _Server

    def handle(self) -> None:
        with _as_connection(self.request) as connection:
            self._limit_reads(_STORE_PROOF_SECONDS)
            deliver_challenge(connection, self.server.secret)
            answer_challenge(connection, self.server.secret)
            self._limit_reads(0)
            while isinstance(request := json.loads(connection.recv_bytes()), list):
                connection.send_bytes(self.server.exchange(*request).encode())
            self.server.links[request] = self.request.dup()
            connection.send_bytes(b"")

    def _limit_reads(self, seconds: int) -> None:
        """Zero is no limit."""
        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", seconds, 0))


class _Client(Store):
    """Implements the methods of `torch.distributed.Store` that Gloo and NCCL need."""

    def __init__(self, address: RendezvousAddress) -> None:
        super().__init__()
        with socket.create_connection((address.host, address.port)) as connected:
            self._connection = _proved(connected, address.secret)

    def set(self, key: str, value: str | bytes) -> None:
        self._exchange(key, (value.encode() if isinstance(value, str) else value).hex())

    def get(self, key: str) -> bytes:
        return self._exchange(key, None)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)

    def _exchange(self, key: str, value: str | None) -> bytes:
        self._connection.send_bytes(json.dumps([key, value]).encode())
        return bytes.fromhex(self._connection.recv_bytes().decode())

"""A key-value store in the leader, through which a trial's workers exchange addresses to form a group.

torch's TCPStore is not used, because its clients look up the server's name in DNS, even for a loopback
address. That query leaves the host, and a slow resolver would stall a resize for seconds.
"""

import json
import socket
import socketserver
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Self

import torch
from torch.distributed import PrefixStore, ProcessGroupGloo, Store  # type: ignore[attr-defined]

from tuner.errors import TrainingError
from tuner.runtime.protocol import Job
from tuner.training.distributed import keepalive, nccl
from tuner.training.distributed.process_group import Backends, PeerLost, ProcessGroup

# In effect there is no timeout, because a peer may spend any amount of time in the user's code. A peer that
# dies is still detected, because its sockets close, and keep-alive detects a network that has failed.
_TIMEOUT = timedelta(days=20)


class Rendezvous:
    def __init__(self, address: tuple[str, int], server: "_Server | None" = None) -> None:
        self.address = address
        self._unstarted_server = server
        self._client: _Client | None = None

    @classmethod
    def host(cls, host: str) -> Self:
        """On the leader: bind the store to a free port of `host`."""
        server = _Server(host)
        return cls((host, server.socket.getsockname()[1]), server)

    def form_group(self, generation: int, rank: int, size: int, job: Job) -> ProcessGroup:
        """Block until all `size` workers have called this method, and return their process group.

        `generation` must be new for each group, so that no worker reads an earlier group's addresses.
        """
        if size == 1:
            return ProcessGroup()
        if self._unstarted_server:  # started late, because most trials never have a second worker
            threading.Thread(target=self._unstarted_server.serve_forever, args=[None], daemon=True).start()
            self._unstarted_server = None
        device = torch.device(job.device)
        identity = nccl.device_identity(device) if job.nccl else ""
        try:
            if self._client is None:
                with keepalive.for_new_sockets():
                    self._client = _Client(self.address)
            store = PrefixStore(str(generation), self._client)
            with keepalive.for_new_sockets():
                gloo = ProcessGroupGloo(PrefixStore("gloo", store), rank, size, _TIMEOUT)
        except (RuntimeError, OSError) as error:
            raise PeerLost(str(error)) from None
        group = ProcessGroup(rank, size, Backends(device, gloo))
        # NCCL refuses two workers on one GPU.
        if not job.nccl or len(set(group.all_gather("comparing GPUs", identity))) < size:
            return group
        try:
            direct = nccl.Nccl(PrefixStore("nccl", store), rank, size, device, _TIMEOUT)
        except torch.distributed.DistError as error:
            raise TrainingError(
                "NCCL could not connect the workers' GPUs. To send tensors through host memory instead, "
                f"start the service with TUNER_NCCL=false. {error}"
            ) from None
        return ProcessGroup(rank, size, Backends(device, gloo, direct))


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, host: str) -> None:
        super().__init__((host, 0), _Handler)
        self.values: dict[str, str] = {}
        self.changed = threading.Condition()

    def exchange(self, key: str, value: str | None) -> str:
        """Store `value` unless it is None or the key is set. Wait until the key is set, and return it."""
        with self.changed:
            if value is not None:
                self.values.setdefault(key, value)
                self.changed.notify_all()
            self.changed.wait_for(lambda: key in self.values)
            return self.values[key]

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print nothing. A dropped connection is normal when a worker leaves the trial."""


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        for line in self.rfile:
            self.wfile.write(self.server.exchange(*json.loads(line)).encode() + b"\n")


class _Client(Store):
    """Implements the methods of `torch.distributed.Store` that Gloo and NCCL need."""

    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__()
        connection = socket.create_connection(address)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream = connection.makefile("rwb")

    def set(self, key: str, value: str | bytes) -> None:
        self._exchange(key, (value.encode() if isinstance(value, str) else value).hex())

    def get(self, key: str) -> bytes:
        return self._exchange(key, None)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)

    def _exchange(self, key: str, value: str | None) -> bytes:
        self._stream.write(json.dumps([key, value]).encode() + b"\n")
        self._stream.flush()
        if not (answer := self._stream.readline()):
            raise ConnectionError("the leader is gone")
        return bytes.fromhex(answer.decode())

"""A connection between two workers that carries any picklable value, with its tensors' bits and strides.

Unlike a Gloo group, it can fail or close without disturbing the other workers.
"""

import os
import select
import socket
import struct
import time
from typing import Any

import torch
from torch import Tensor

from tuner.training.distributed import keepalive
from tuner.training.distributed.serialization import Packed, pack, unpack

_LENGTH = struct.Struct("q")
_POLLING_SECONDS = 0.03


class Link:
    def __init__(self, connected: socket.socket, device: torch.device) -> None:
        self.bytes_moved = 0
        self._socket, self._device = connected, device
        keepalive.turn_on(connected.fileno())
        connected.setblocking(True)  # the user's code may have set a default timeout

    def send(self, value: Any) -> None:
        pickled, payload, large_tensors = pack(value, self._device)
        parts = [pickled, payload.cpu(), *large_tensors]
        self._socket.sendall(struct.pack(f"{len(parts) + 1}q", len(parts), *map(len, parts)))
        for part in parts:
            self._socket.sendall(part.numpy().data)
            self.bytes_moved += len(part)

    def receive(self) -> Any:
        self._poll()
        (count,) = self._read(_LENGTH.size).view(torch.int64).tolist()
        lengths = self._read(count * _LENGTH.size).view(torch.int64).tolist()
        pickled, payload, *large_tensors = map(self._read, lengths)
        return unpack(Packed(pickled, payload.to(self._device), large_tensors), copy=True)

    def close(self) -> None:
        self._socket.close()

    def _poll(self) -> None:
        """Stay awake for a short wait: Linux may wake a process on the core of the one that writes to it."""
        waiting, end = select.poll(), time.monotonic() + _POLLING_SECONDS
        waiting.register(self._socket, select.POLLIN)
        while not waiting.poll(0) and time.monotonic() < end:
            os.sched_yield()

    def _read(self, length: int) -> Tensor:
        buffer = torch.empty(length, dtype=torch.uint8, device="cpu")
        rest = buffer.numpy().data
        while rest:
            if not (count := self._socket.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[count:]
        self.bytes_moved += length
        return buffer

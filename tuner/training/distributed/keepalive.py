"""Makes a connection fail when the network between two workers stops carrying its packets.

Gloo does not set TCP keep-alive, and does not expose its sockets. Without keep-alive, a worker would wait for
ever for a peer that it can no longer reach. A peer that is only slow is not affected, because its kernel
answers the probes.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SILENT_SECONDS = 60  # before a connection fails
_PROBES = 6


@contextmanager
def for_new_sockets() -> Iterator[None]:
    """Turn keep-alive on for the TCP sockets that this process opens inside the block."""
    before = _open_sockets()
    yield
    for descriptor, _ in _open_sockets() - before:
        turn_on(descriptor)


def turn_on(descriptor: int) -> None:
    interval = max(1, SILENT_SECONDS // _PROBES)
    # The socket may be of another kind, or closed by now.
    with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as each:
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, interval)
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
        each.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # This limit holds both for unanswered probes and for data that is not acknowledged.
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENT_SECONDS * 1000)


def _open_sockets() -> set[tuple[int, str]]:
    """Return each socket's descriptor with its inode, since a descriptor's number can be used again."""
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            if (target := link.readlink().name).startswith("socket:"):
                found.add((int(link.name), target))
    return found

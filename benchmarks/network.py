"""For programs that use Ray's TorchTrainer, whose store listens on every interface."""

import fcntl
import os
import socket
import struct
import sys


def leave() -> None:
    """Go on in a network that has only loopback. The program starts again from its beginning for that."""
    if "LEFT_THE_NETWORK" not in os.environ:
        command = ["unshare", "--map-root-user", "--net", *sys.orig_argv]
        os.execvpe(command[0], command, os.environ | {"LEFT_THE_NETWORK": "1"})
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        raise RuntimeError(f"this network has more than loopback: {interfaces}")
    set_flags, up_and_running = 0x8914, 0x41
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up_and_running))

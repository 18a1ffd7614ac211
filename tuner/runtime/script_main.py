"""The program of a script sweep's template. `sweep_template.replace_for_script` starts it."""

import pickle
import socket
import sys
from functools import partial

from tuner.runtime import processes, scripts, sweep_template


def main() -> None:
    processes.set_name(sweep_template.NAME)
    channel, server, request, limit, found = pickle.loads(bytes.fromhex(sys.argv[1]))
    sockets = socket.socket(fileno=channel), socket.socket(fileno=server)
    sweep_template.main(*sockets, request, limit, partial(scripts.run, found))


if __name__ == "__main__":
    main()

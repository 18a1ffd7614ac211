"""The API's process: `python -m tuner_api FD`, where FD is a listening socket."""

import signal
import socket
import sys

from tuner.runtime import collector
from tuner.service import logs


def main(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # uvicorn raises it again once it has stopped
    logs.configure()
    with collector.paused():
        from tuner.artifacts.layout import Storage
        from tuner.db.database import Database
        from tuner.settings import Settings
        from tuner_api.app import create_app
        from tuner_api.server import Server

        settings = Settings.from_environment()
        database, storage = Database(settings.database), Storage(settings.storage_root)
        server = Server(create_app(database, storage, settings.service_token()))
    server.run(sockets=[socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]))

"""The API's process: `python -m tuner_api FD`, where FD is a listening socket."""

import socket
import sys

import uvicorn

from tuner.artifacts.layout import Storage
from tuner.db.database import Database
from tuner.service import logs
from tuner.settings import Settings
from tuner_api.app import create_app


def main(descriptor: int) -> None:
    logs.configure()
    settings = Settings.from_environment()
    app = create_app(Database(settings.database), Storage(settings.storage_root), settings.service_token())
    config = uvicorn.Config(
        app, log_config=None, log_level="warning", timeout_graceful_shutdown=2, server_header=False
    )
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]))

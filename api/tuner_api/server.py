"""The HTTP server that runs the application."""

import socket

import uvicorn
from fastapi import FastAPI


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        super().__init__(
            uvicorn.Config(
                app, log_config=None, log_level="warning", timeout_graceful_shutdown=2, server_header=False
            )
        )
        self._waiters = app.state.context.waiters

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._waiters.close()  # uvicorn waits for open requests before it tells the application
        await super().shutdown(sockets)

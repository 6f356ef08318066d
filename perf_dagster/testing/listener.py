"""A port on loopback that can stop listening and start again."""

import asyncio
import socket
from collections.abc import Callable

from perf_dagster.records import BatchError
from perf_dagster.testing.http import Connection, Request

HOST = "127.0.0.1"
BACKLOG = 8192


class Listener:
    def __init__(self, port: int) -> None:
        self.port = port
        self._connections: set[Connection] = set()
        self._server: asyncio.Server | None = None
        self._switching = asyncio.Lock()
        self._reserve()

    async def open(self, handle: Callable[[Request, Connection], None]) -> None:
        async with self._switching:
            if self._server is None:
                self._server = await asyncio.get_running_loop().create_server(
                    lambda: Connection(handle, self._connections), sock=self._socket, backlog=BACKLOG
                )

    async def close(self) -> None:
        async with self._switching:
            if self._server is None:
                return
            self._server.close()
            self._server = None
            self._reserve()
            await asyncio.sleep(0)  # lets connections that were just accepted make themselves known
            while self._connections:
                for connection in list(self._connections):
                    connection.drop()
                await asyncio.sleep(0)

    def release(self) -> None:
        self._socket.close()

    def _reserve(self) -> None:
        """A socket that is bound but not listening refuses connections, and keeps the port ours."""
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._socket.bind((HOST, self.port))
        except OSError as error:
            self._socket.close()
            raise BatchError(f"Cannot listen on port {self.port} ({error}). Choose another, or 0.") from None
        self.port = self._socket.getsockname()[1]

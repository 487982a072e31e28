"""Just enough HTTP/1.1 on asyncio for loads that are slow, and whose backends follow a script."""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from .machine import HOST


@dataclass
class Call:
    """A request as a backend has it."""

    target: str
    body: bytes
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def respond(self, status: int = 200) -> None:
        self.writer.write(b"HTTP/1.1 %d Scripted\r\nContent-Length: 2\r\n\r\nok" % status)

    def reset(self) -> None:
        linger = struct.pack("ii", 1, 0)
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.writer.transport.abort()


Handler = Callable[[Call], Awaitable[None]]


def content_length(head: bytes) -> int:
    _, found, rest = head.lower().partition(b"\r\ncontent-length:")
    return int(rest.split(b"\r\n")[0]) if found else 0


@asynccontextmanager
async def serving(handlers: Sequence[Handler]) -> AsyncIterator[list[int]]:
    """A backend for each handler. Gives their ports."""
    def server_for(handler: Handler) -> Callable[[asyncio.StreamReader, asyncio.StreamWriter],
                                                 Awaitable[None]]:
        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                while not writer.is_closing():
                    head = await reader.readuntil(b"\r\n\r\n")
                    body = await reader.readexactly(content_length(head))
                    await handler(Call(head.split()[1].decode(), body, reader, writer))
            writer.close()
        return serve

    async with AsyncExitStack() as stack:
        servers = [await asyncio.start_server(server_for(each), HOST, backlog=4096) for each in handlers]
        for server in servers:
            stack.callback(server.close)
        yield [server.sockets[0].getsockname()[1] for server in servers]


@asynccontextmanager
async def asking(port: int, start: str, body: bytes = b"") -> AsyncIterator[tuple[int, asyncio.StreamReader]]:
    """One request on a connection of its own. `start` is its first line, and any fields of its own. Gives the
    status, and the reader of what follows the head."""
    reader, writer = await asyncio.open_connection(HOST, port)
    try:
        length = f"Content-Length: {len(body)}\r\n" if body else ""
        writer.write(f"{start}\r\nHost: www.example.com\r\nConnection: close\r\n{length}\r\n".encode() + body)
        yield int((await reader.readuntil(b"\r\n\r\n")).split()[1]), reader
    finally:
        writer.close()

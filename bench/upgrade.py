#!/usr/bin/python3
"""Measures how long a request waits, and whether any fails, while ringway is upgraded in place."""

import argparse
import asyncio
import json
import os
import re
import resource
import signal
import ssl
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.aio import Call, asking, content_length, serving
from harness.backends import start_backends
from harness.certificate import certificate
from harness.machine import HOST, LOAD_CPUS, PATIENCE_SECONDS, PROXY_CPUS, TOP, Failure, Process, free_ports
from harness.proxies import Ringway
from harness.traffic import KEY_COUNT, KIB, SERVER_NAME, Traffic, head

POOL_SIZES = 8, 1000
UPGRADES = 20
WINDOW_SECONDS = 0.2  # An upgrade's window runs from USR2 until this long after the old process has let go.
TUNNEL_SECONDS = 1  # So each outlives several upgrades.
LONGEST_WAIT_MS = 100
BODY = bytes(KIB)
PIECE = bytes(range(256)) * 64  # Of the download.


@dataclass
class Load:
    """What the clients share. None pauses, so a stall delays some request by nearly its length."""

    ports: dict[bool, int]  # By whether it has TLS.
    authority: Path
    is_over: bool = False
    requests: int = 0
    longest_ms: float = 0  # Of the requests that have ended in this window.
    failures: Counter[str] = field(default_factory=Counter)

    @asynccontextmanager
    async def timed(self) -> AsyncIterator[int]:
        """Around one request, with any connecting that it needs. Gives its key."""
        self.requests += 1
        began = time.monotonic()
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                yield self.requests % KEY_COUNT
        finally:
            self.longest_ms = max(self.longest_ms, 1000 * (time.monotonic() - began))


class Client:
    """Sends requests one after another, and connects again when one ends its connection."""

    protocol = "http/1.1"
    traffic = Traffic(upload=len(BODY))
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def __init__(self, load: Load, tls: bool) -> None:
        self.load = load
        self.tls = ssl.create_default_context(cafile=load.authority) if tls else None
        if self.tls:
            self.tls.set_alpn_protocols([self.protocol])

    async def greet(self, key: int) -> None:
        """Starts a connection."""

    async def ask(self, key: int) -> bool:
        """Returns whether the connection may be used again."""
        self.writer.write(head(self.traffic, key).encode() + BODY)
        answer = await self.read_head(200)
        await self.reader.readexactly(content_length(answer))
        return b"\r\nconnection: close\r\n" not in answer.lower()

    async def read_head(self, status: int) -> bytes:
        answer = await self.reader.readuntil(b"\r\n\r\n")
        if int(answer.split()[1]) != status:
            raise Failure(answer.splitlines()[0].decode())
        return answer

    async def run(self) -> None:
        is_open = False
        while not self.load.is_over:
            try:
                async with self.load.timed() as key:
                    if not is_open:
                        self.reader, self.writer = await asyncio.open_connection(
                            HOST, self.load.ports[bool(self.tls)], ssl=self.tls,
                            server_hostname=SERVER_NAME if self.tls else None)
                        is_open = True
                        await self.greet(key)
                    goes_on = await self.ask(key)
            except (OSError, EOFError, Failure) as error:
                self.load.failures[f"{type(self).__name__}: {error!r:.100}"] += 1
                goes_on = False
            if is_open and (not goes_on or self.load.is_over):
                self.writer.close()
                is_open = False


class ReconnectingClient(Client):
    traffic = Traffic(upload=len(BODY), reconnect=True)


class Http2Client(Client):
    protocol = "h2"
    DATA, HEADERS, RESET, SETTINGS, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 7, 8
    END_STREAM, ACK, END_HEADERS = 1, 1, 4
    STATUS_200 = b"\x88"

    def send(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        self.writer.write(len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + payload)

    async def greet(self, key: int) -> None:
        self.writer.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send(self.SETTINGS, 0, 0, b"")
        self.send(self.WINDOW_UPDATE, 0, 0, (1 << 30).to_bytes(4))
        self.stream = -1

    async def ask(self, key: int) -> bool:
        self.stream += 2
        fields = {":method": "POST", ":scheme": "https" if self.tls else "http", ":authority": SERVER_NAME,
                  ":path": "/", "x-user-id": str(key), "content-length": str(len(BODY))}
        literals = (f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in fields.items())
        self.send(self.HEADERS, self.END_HEADERS, self.stream, "".join(literals).encode())
        self.send(self.DATA, self.END_STREAM, self.stream, BODY)
        goes_on = True
        while True:
            length, kind, flags, _ = struct.unpack("!3sBBI", await self.reader.readexactly(9))
            payload = await self.reader.readexactly(int.from_bytes(length))
            goes_on &= kind != self.GOAWAY
            if kind == self.SETTINGS and not flags & self.ACK:
                self.send(self.SETTINGS, self.ACK, 0, b"")
            elif kind == self.RESET or (kind == self.HEADERS and not payload.startswith(self.STATUS_200)):
                raise Failure("a reset, or a status other than 200")
            elif kind == self.DATA and flags & self.END_STREAM:
                return goes_on


class WebSocketClient(Client):
    traffic = Traffic("websocket")

    async def greet(self, key: int) -> None:
        self.writer.write(head(self.traffic, key).encode())
        await self.read_head(101)
        self.ends_at = time.monotonic() + TUNNEL_SECONDS

    async def ask(self, key: int) -> bool:
        self.writer.write(b"\x82\x84" + bytes(4) + key.to_bytes(4))  # A mask of zeros changes nothing.
        if await self.reader.readexactly(6) != b"\x82\x04" + key.to_bytes(4):
            raise Failure("a wrong echo")
        return time.monotonic() < self.ends_at


def download_backend(load: Load) -> Callable[[Call], Awaitable[None]]:
    """Its answer lasts as long as the load, and ends with the number of its pieces."""
    async def answer(call: Call) -> None:
        call.writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        pieces = 0
        while not load.is_over and not call.writer.is_closing():
            call.writer.write(PIECE)
            pieces += 1
            await asyncio.sleep(0.01)
        call.writer.write(b"%d" % pieces)
        call.writer.close()
    return answer


async def download(load: Load) -> None:
    pieces, rest = 0, b""
    async with asking(load.ports[False], "GET /download HTTP/1.0") as (_, reader):  # So it has no chunks.
        try:
            while await reader.readexactly(len(PIECE)) == PIECE:
                pieces += 1
        except (asyncio.IncompleteReadError, OSError) as end:
            rest = getattr(end, "partial", b"")
    if rest != b"%d" % pieces:
        load.failures["the download was cut short or garbled"] += 1


@contextmanager
def serve(proxy: Ringway, folder: Path, load: Load, pools: dict[str, list[int]]) -> Iterator[Process]:
    pem, config = json.dumps(str(load.authority)), folder / "ringway.toml"
    backends = {name: json.dumps([f"{HOST}:{port}" for port in ports]) for name, ports in pools.items()}
    config.write_text(f"""
        listen = [
            "{HOST}:{load.ports[False]}",
            {{ address = "{HOST}:{load.ports[True]}", certificates = [{{ cert = {pem}, key = {pem} }}] }},
        ]
        workers = 1
        io = "{proxy.io}"
        admin.listen = "{HOST}:{free_ports(1)[0]}"
        routes = [{{ path_prefix = "/download", pool = "download" }}, {{ pool = "web" }}]
        pools.web = {{ key = "header:X-User-Id", backends = {backends["web"]} }}
        pools.download.backends = {backends["download"]}
    """)
    with Process([proxy.program, "run", config], PROXY_CPUS) as process:
        try:
            process.wait_until(lambda: "info: ready" in process.output(), "start")
            yield process
        finally:
            with suppress(ProcessLookupError):  # The successors are in its group, but not its children.
                os.killpg(process.pid, signal.SIGKILL)


async def upgrade(process: Process) -> None:
    def pids() -> list[int]:
        return [process.pid, *map(int, re.findall(r"process (\d+) has taken over", process.output()))]

    old, deadline = pids()[-1], time.monotonic() + PATIENCE_SECONDS
    os.kill(old, signal.SIGUSR2)
    while pids()[-1] == old:
        if time.monotonic() > deadline:
            raise process.failure("was not upgraded")
        await asyncio.sleep(0.01)


async def time_windows(load: Load, upgraded: Process | None) -> list[float]:
    waits: list[float] = []
    for _ in range(UPGRADES):
        load.longest_ms = 0
        if upgraded:
            await upgrade(upgraded)
        await asyncio.sleep(WINDOW_SECONDS)
        waits.append(load.longest_ms)
    return waits


async def run_trial(proxy: Ringway, folder: Path, ports: list[int]) -> list[str]:
    """Prints its row, and returns its faults."""
    load = Load(dict(zip((False, True), free_ports(2))), certificate(folder))
    kinds = Client, Http2Client, WebSocketClient, ReconnectingClient
    clients = [kind(load, tls) for kind in kinds for tls in (False, True)]
    async with serving([download_backend(load)]) as download_ports:
        with serve(proxy, folder, load, {"web": ports, "download": download_ports}) as process:
            traffic = asyncio.gather(download(load), *(client.run() for client in clients))
            try:
                await asyncio.sleep(2 * WINDOW_SECONDS)
                quiet = await time_windows(load, None)
                waits = await time_windows(load, process)
            finally:
                load.is_over = True
                await traffic
    waits[-1] = load.longest_ms  # Now with the requests that were still open.
    figures = "".join(f"{statistics.median(each):11.1f}{max(each):11.1f}" for each in (quiet, waits))
    print(f"{proxy.io:10}{len(ports):9}{load.requests:10}{load.failures.total():8}{figures}", flush=True)
    faults = [f"{count} times, {failure}" for failure, count in load.failures.items()]
    if max(waits) > LONGEST_WAIT_MS:
        faults.append(f"a request waited {max(waits):.0f} ms")
    return [f"{proxy.io} with {len(ports)} backends: {fault}" for fault in faults]


def run_trials(program: Path, folder: Path, ios: list[str]) -> list[str]:
    print(f"The longest wait of a request in each of {UPGRADES} windows")
    print(f"{'':37}{'no upgrade':>22}{'an upgrade':>22}")
    print(f"{'io':10}{'backends':>9}{'requests':>10}{'failed':>8}" + 2 * f"{'median ms':>11}{'worst ms':>11}")
    with start_backends(folder, Traffic(backends=max(POOL_SIZES), upload=len(BODY))) as backends:
        faults = [fault for io in ios for size in POOL_SIZES for fault in asyncio.run(
            run_trial(Ringway("ringway", program, io), folder, backends.each("port")[:size]))]
        if backends.total("wrong_size"):
            faults.append("a body reached its backend with another size")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ringway", type=Path, help="the program; by default build/ringway is built")
    parser.add_argument("--io", choices=["io_uring", "libuv"], help="by default both")
    options = parser.parse_args()
    if subprocess.call([TOP / "bench" / "prepare", *([] if options.ringway else ["ringway"])]):
        return 1
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.sched_setaffinity(0, LOAD_CPUS)
    try:
        with tempfile.TemporaryDirectory(prefix="ringway-bench-") as name:
            faults = run_trials((options.ringway or Ringway.program).absolute(), Path(name),
                                [options.io] if options.io else ["io_uring", "libuv"])
    except Failure as failure:
        faults = [str(failure)]
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

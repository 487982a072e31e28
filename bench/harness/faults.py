"""How many requests fail while one backend of four is sick."""

import asyncio
import random
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .aio import Call, Handler, asking, serving
from .machine import Failure
from .proxies import RINGWAY, HAProxy, Nginx, Proxy, Ringway
from .table import Table
from .traffic import KEY_COUNT, Traffic

SECONDS = 10
SERVICE_SECONDS = 0.3
CLIENT_PATIENCE_SECONDS = 10

PROXIES = (
    RINGWAY,
    Ringway("ringway-tuned", pool_lines=("retry_on = 503", 'health = { path = "/healthz" }')),
    HAProxy("haproxy"),
    HAProxy("haproxy-tuned", weight=256,
            server_options="check inter 1s fall 2 observe layer7 error-limit 3 on-error mark-down",
            backend_lines=("option httpchk GET /healthz", "timeout server 1s", "option redispatch 1",
                           "retry-on all-retryable-errors", "http-request disable-l7-retry if METH_POST")),
    Nginx("nginx"),
    Nginx("nginx-tuned",
          http_lines=("proxy_next_upstream error timeout http_503;", "proxy_read_timeout 1s;")),
)


async def works(call: Call) -> None:
    await asyncio.sleep(SERVICE_SECONDS)
    call.respond()


async def refuses(call: Call) -> None:
    call.respond(503)


async def resets(call: Call) -> None:
    call.reset()


async def ignores(call: Call) -> None:
    await call.reader.read()


@dataclass(frozen=True)
class Fault:
    name: str
    title: str
    handler: Handler
    method: str = "GET"
    rate: int = 300


FAULTS = (
    Fault("503", "it answers 503 at once", refuses),
    Fault("503-busy", "the same at 1,000 requests a second", refuses, rate=1000),
    Fault("503-post", "the same as 503, and the requests are POSTs", refuses, "POST"),
    Fault("reset", "it reads each POST and resets", resets, "POST"),
    Fault("reset-busy", "the same at 1,000 requests a second", resets, "POST", 1000),
    Fault("frozen", "it accepts and never answers", ignores),
)


async def ask(port: int, method: str, key: int) -> tuple[bool, float]:
    """Whether it failed, and how long it took."""
    start = asyncio.get_running_loop().time()
    try:
        async with asyncio.timeout(CLIENT_PATIENCE_SECONDS):
            body = b"x" * 100 if method == "POST" else b""
            async with asking(port, f"{method} / HTTP/1.1\r\nX-User-Id: {key}", body) as (status, _):
                failed = status != 200
    except (OSError, asyncio.IncompleteReadError):
        failed = True
    return failed, asyncio.get_running_loop().time() - start


async def measure(fault: Fault, proxy: Proxy, seed: int, folder: Path) -> list[float]:
    """Returns the figures in the order of the table."""
    chance, clock = random.Random(seed), asyncio.get_running_loop().time
    async with serving([fault.handler, works, works, works]) as ports:
        with proxy.start(folder, Traffic(backends=len(ports)), ports) as (_, job):
            start, requests = clock(), []
            for number in range(fault.rate * SECONDS):
                await asyncio.sleep(start + number / fault.rate - clock())
                requests.append(asyncio.create_task(ask(job.port, fault.method, chance.randrange(KEY_COUNT))))
            if clock() - start > SECONDS + 0.5:
                raise Failure("the generator could not keep the rate")
            results = await asyncio.gather(*requests)
    times = sorted(seconds for _, seconds in results)
    return [100 * sum(failed for failed, _ in results) / len(results), times[len(times) * 99 // 100],
            times[-1]]


def run_faults(names: list[str], proxies: list[Proxy], rounds: int, markdown: bool,
               folder: Path) -> list[str]:
    """Returns the faults of the benchmark itself."""
    print(f"One of 4 backends is sick, and the others take {SERVICE_SECONDS} s. Medians of {rounds} rounds.")
    table = Table({"fault": 10, "proxy": 19}, ["failed %", "p99 s", "slowest s"], markdown)
    problems = []
    for fault in (fault for fault in FAULTS if fault.name in names):
        for proxy in proxies:
            try:
                results = [asyncio.run(measure(fault, proxy, seed, folder)) for seed in range(rounds)]
                cells = [f"{median(each):.2f}" for each in zip(*results)]
            except Failure as failure:
                problems.append(f"{fault.name}, {proxy.name}: {failure}")
                cells = ["-"] * 3
            table.add([fault.name, proxy.name, *cells])
    return problems

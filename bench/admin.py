#!/usr/bin/python3
"""Times /status, /metrics and /route, and how long answering them keeps the control thread from probes."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from harness.machine import ALL_CPUS, HOST, PATIENCE_SECONDS, TOP, Failure, Process, free_ports
from harness.proxies import Ringway
from harness.report import describe_machine
from harness.table import Table

TOKEN = "benchmark"
MOST_POINTS = 1 << 25
ROUNDS = 9
RAMP_SECONDS = 60
RAMPS = 8
RAMP_GAP_SECONDS = RAMP_SECONDS / 200  # Enough for each to be at a stage of its own.


class Admin(HTTPConnection):
    def __init__(self, port: int) -> None:
        super().__init__(HOST, port, timeout=PATIENCE_SECONDS)

    def time_ms(self, target: str, method: str = "GET") -> float:
        """Until the last byte of the answer."""
        began = time.monotonic()
        self.request(method, target, headers={"Authorization": f"Bearer {TOKEN}"})
        response = self.getresponse()
        body = response.read()
        if response.status != 200:
            raise Failure(f"{target} got {body!r}")
        return 1000 * (time.monotonic() - began)

    def set_drain(self, backend: int, drain: bool) -> None:
        self.time_ms(f"/pools/web/backends/cache-{backend}/{'drain' if drain else 'enable'}", "POST")


@contextmanager
def start(program: Path, size: int, ramp_seconds: int = 0) -> Iterator[Admin]:
    """The backends are never probed or sent a request, so nothing need listen for them."""
    port, admin_port, backend_port = free_ports(3)
    backends = ",".join(f'{{ name = "cache-{n}", address = "{HOST}:{backend_port}" }}' for n in range(size))
    with tempfile.TemporaryDirectory(prefix="ringway-bench-") as folder:
        Path(folder, "token").write_text(TOKEN)
        Path(folder, "ringway.toml").write_text(f"""
            listen = "{HOST}:{port}"
            admin = {{ listen = "{HOST}:{admin_port}", token_file = "token" }}
            [pools.web]
            key = "path"
            health = false
            ramp = "{ramp_seconds}s"
            vnodes = {min(2048, MOST_POINTS // size)}
            backends = [{backends}]
        """)
        with Process([program, "run", Path(folder, "ringway.toml")], ALL_CPUS) as process:
            process.wait_until(lambda: "info: ready" in process.output(), "get ready")
            with closing(Admin(admin_port)) as admin:
                yield admin


def time_rounds(port: int, target: str, before: Callable[[Admin, int], None] | None = None) -> list[float]:
    times = []
    with closing(Admin(port)) as admin:
        for number in range(ROUNDS):
            if before:
                before(admin, number)
            times.append(admin.time_ms(target))
    return times


def change_shares(admin: Admin, number: int) -> None:
    admin.set_drain(0, number % 2 == 0)


def let_ramps_move(admin: Admin, number: int) -> None:
    time.sleep(0.03)


def longest_stall_ms(admin: Admin, target: str) -> float:
    """Probes run on the thread that answers /healthz, and so wait as long as it does."""
    with ProcessPoolExecutor(1) as other:
        rounds = other.submit(time_rounds, admin.port, target, change_shares)
        longest = admin.time_ms("/healthz")
        while not rounds.done():
            time.sleep(0.001)
            longest = max(longest, admin.time_ms("/healthz"))
        rounds.result()
    return longest


def measure(program: Path, size: int, table: Table) -> None:
    def add(target: str, case: str, times: list[float], stall: str = "") -> None:
        table.add([str(size), target, case, f"{statistics.median(times):.1f}", f"{max(times):.1f}", stall])

    with start(program, size) as admin:
        add("/route", "", time_rounds(admin.port, "/route?key=user-1"))
        for target in ("/status", "/metrics"):
            admin.time_ms(target)
            add(target, "steady", time_rounds(admin.port, target))
            admin.set_drain(0, False)
            add(target, "after a change", time_rounds(admin.port, target, change_shares),
                f"{longest_stall_ms(admin, target):.1f}")
    with start(program, size, RAMP_SECONDS) as admin:
        ramps = min(RAMPS, size - 1)
        for backend in range(ramps):
            admin.set_drain(backend, True)
            time.sleep(RAMP_GAP_SECONDS)
        for target in ("/status", "/metrics"):
            add(target, f"during {ramps} ramps", time_rounds(admin.port, target, let_ramps_move))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ringway", type=Path, help="the program; by default build/ringway is built")
    parser.add_argument("--backends", type=int, nargs="+", default=[3, 1000, 10000], help="the pool sizes")
    options = parser.parse_args()
    if not all(2 <= size <= 65535 for size in options.backends):
        parser.error("--backends takes sizes from 2 to 65535")
    if not options.ringway and subprocess.call([TOP / "scripts" / "build"]):
        return 1
    print(describe_machine())
    table = Table({"backends": 8, "endpoint": 8, "case": 14}, ["median ms", "worst ms", "stall ms"], False)
    try:
        for size in options.backends:
            measure((options.ringway or Ringway.program).absolute(), size, table)
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/python3
"""Measures a pool of 1,000 members in etcd that changes 10 times a second, and how soon changes apply.

Run `bench/prepare ringway` first, and have etcd on PATH. Exits with 1 if a target is missed.
"""

import argparse
import base64
import json
import statistics
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from harness.backends import start_backends
from harness.generators import Own
from harness.machine import ALL_CPUS, HOST, TOP, Failure, Process, free_ports, is_listening
from harness.proxies import Job, Proxy
from harness.table import Table
from harness.traffic import KEY_COUNT, MIB, Traffic, head

MEMBERS = 1000
CHANGES_PER_SECOND = 10
TRAFFIC = Traffic(connections=64, rate=5000)
SETTLE_SECONDS = 1.0


class Etcd:
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.port, peer_port = free_ports(2)
        url, peer_url = f"http://{HOST}:{self.port}", f"http://{HOST}:{peer_port}"
        process = stack.enter_context(Process([
            "etcd", f"--data-dir={folder}/etcd", f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}", f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}", f"--initial-cluster=default={peer_url}",
        ]))
        process.wait_until(lambda: is_listening(self.port), "listen")
        self._connection = HTTPConnection(HOST, self.port, timeout=10)

    def call(self, action: str, **fields: str) -> None:
        encoded = {name: base64.b64encode(text.encode()).decode() for name, text in fields.items()}
        self._connection.request("POST", f"/v3/kv/{action}", json.dumps(encoded).encode())
        response = self._connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise Failure(f"etcd answered {body!r}")


class Fleet:
    """The members under a prefix. The oldest leaves and a new one joins, in turn."""

    def __init__(self, etcd: Etcd, prefix: str, ports: list[int], size: int) -> None:
        self._etcd, self._prefix, self._ports, self._size = etcd, prefix, ports, size
        self.members = deque(range(size))
        for member in self.members:
            self.join(member)

    def join(self, member: int) -> None:
        port = self._ports[member % len(self._ports)]
        self._etcd.call("put", key=f"{self._prefix}{member}", value=f"{HOST}:{port}")

    def leave(self, member: int) -> None:
        self._etcd.call("deleterange", key=f"{self._prefix}{member}")

    def churn(self, seconds: float) -> None:
        start = time.monotonic()
        for step in range(round(seconds * CHANGES_PER_SECOND)):
            if len(self.members) == self._size:
                self.leave(self.members.popleft())
            else:
                self.members.append(self.members[-1] + 1)
                self.join(self.members[-1])
            time.sleep(max(0, start + (step + 1) / CHANGES_PER_SECOND - time.monotonic()))


@dataclass(frozen=True)
class Follower(Proxy):
    program: Path
    etcd_port: int

    def command(self, job: Job) -> list[object]:
        return [self.program, "run", job.write("ringway.toml", [
            f'listen = "{HOST}:{job.port}"', "workers = 1", "admin.listen = false",
            "[pools.web]", 'key = "header:X-User-Id"', 'backend_header = "X-Backend"',
            f'discovery = {{ type = "etcd", address = "{HOST}:{self.etcd_port}", prefix = "/web/" }}',
        ])]


class Asker:
    """Finds out by a request which member serves a key."""

    def __init__(self, job: Job) -> None:
        self._connection = HTTPConnection(HOST, job.port, timeout=10)

    def member(self, key: int) -> int:
        fields = dict(line.split(": ", 1) for line in head(TRAFFIC, key).splitlines()[1:-1])
        self._connection.request("GET", "/", headers=fields)
        response = self._connection.getresponse()
        response.read()
        if response.status != 200:
            raise Failure(f"a request got status {response.status}")
        return int(response.headers["X-Backend"])

    def placement(self) -> list[int]:
        self._connection.close()  # It may have been idle for too long.
        time.sleep(SETTLE_SECONDS)
        return [self.member(key) for key in range(KEY_COUNT)]


@dataclass(frozen=True)
class Phase:
    p50_us: float
    p99_us: float
    errors: int
    cpu_share: float
    memory_mib: float


def measure(proxy: Process, job: Job, fleet: Fleet, seconds: float) -> Phase:
    generator = Own(job, range(KEY_COUNT))
    with generator.process:
        fleet.churn(0.6)
        generator.forget_latencies()
        cpu_seconds = proxy.cpu().seconds
        fleet.churn(seconds)
        cpu_share = (proxy.cpu().seconds - cpu_seconds) / seconds
        seen = generator.stop()
    time.sleep(SETTLE_SECONDS)  # The last ring is being built beside the one before it.
    return Phase(seen.p50_us, seen.p99_us, seen.errors, cpu_share, proxy.memory_bytes() / MIB)


def times_to_effect(proxy: Process, asker: Asker, fleet: Fleet) -> list[float]:
    """From a write to etcd until traffic shows it. Each follows the last at once, which is the worst case."""
    times = []
    for key in range(5):
        owner = asker.member(key)
        for change, serves in (fleet.leave, False), (fleet.join, True):
            start = time.monotonic()
            change(owner)
            proxy.wait_until(lambda: (asker.member(key) == owner) == serves, "follow a change")
            times.append(time.monotonic() - start)
    return times


def run(stack: ExitStack, program: Path, rounds: int, seconds: float) -> bool:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ringway-")))
    ports = stack.enter_context(start_backends(folder, TRAFFIC)).each("port")
    etcd = Etcd(stack, folder)
    fleet = Fleet(etcd, "/web/", ports, MEMBERS)
    unwatched = Fleet(etcd, "/other/", ports, 2)  # Keeps etcd as busy while the pool is quiet.
    follower = Follower("ringway", program, etcd.port)
    proxy, job = stack.enter_context(follower.start(folder, TRAFFIC, ports, ALL_CPUS))
    proxy.wait_until(lambda: "ready" in proxy.output(), "get ready")
    asker = Asker(job)
    before, first_members = asker.placement(), set(fleet.members)

    table = Table({"pool": 8}, ["p50 µs", "p99 µs", "errors", "CPU %", "memory MiB"], markdown=False)
    quiet: list[Phase] = []
    changing: list[Phase] = []
    for label, changed, phases in [("quiet", unwatched, quiet), ("changing", fleet, changing)] * rounds:
        phase = measure(proxy, job, changed, seconds)
        phases.append(phase)
        figures = phase.p50_us, phase.p99_us, phase.errors, 100 * phase.cpu_share, phase.memory_mib
        table.add([label, *(f"{figure:.0f}" for figure in figures)])

    stayed = first_members & set(fleet.members)
    moves = [(old, new) for old, new in zip(before, asker.placement()) if old != new]
    needless = sum(old in stayed and new in stayed for old, new in moves)
    rise = statistics.median(p.p99_us for p in changing) / statistics.median(p.p99_us for p in quiet) - 1
    growth = changing[-1].memory_mib / changing[rounds // 2].memory_mib - 1  # At first the heaps warm up.
    errors = sum(phase.errors for phase in quiet + changing)
    times = times_to_effect(proxy, asker, fleet)
    results = {
        f"median p99 while changing: {rise:+.0%} (target: within 20%)": rise <= 0.2,
        f"memory, over the second half: {growth:+.0%} (target: within 5%)": growth <= 0.05,
        f"failed requests: {errors}": errors == 0,
        f"keys moved: {len(moves)} of {KEY_COUNT}, {needless} between unchanged members": needless == 0,
        f"a change takes effect in {statistics.median(times):.2f} s, at worst {max(times):.2f} s "
        "(target: 1 s)": max(times) <= 1,
    }
    print()
    for line, is_met in results.items():
        print(f"{'ok    ' if is_met else 'MISSED'} {line}")
    return all(results.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=TOP / "build" / "ringway")
    parser.add_argument("--rounds", type=int, default=40, help="of a quiet phase and a changing one")
    parser.add_argument("--seconds", type=float, default=4, help="of each phase")
    arguments = parser.parse_args()
    with closing(ExitStack()) as stack:
        try:
            return 0 if run(stack, arguments.program, arguments.rounds, arguments.seconds) else 1
        except Failure as failure:
            sys.exit(f"churn: {failure}")


if __name__ == "__main__":
    sys.exit(main())

"""How well each proxy keeps the caches behind it warm, and their load even."""

import lzma
import random
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from .backends import start_backends
from .generators import send_counted
from .machine import Failure
from .proxies import RINGWAY, HAProxy, Nginx, Proxy, Ringway
from .table import Table
from .traffic import Traffic

BACKENDS = 10
KEYS = 5000
CACHE_KEYS = 400  # For each backend, so that the pool can hold four fifths of the keys.
SLOTS = 32
MISS_FACTOR = 5
WARM_UP_REQUESTS = 30_000

PROXIES = (
    RINGWAY,
    Ringway("ringway-unbounded", pool_lines=("load_factor = false",)),
    HAProxy("haproxy"),
    HAProxy("haproxy-256", weight=256),
    HAProxy("haproxy-bounded", balance_factor=125),
    HAProxy("haproxy-256-bounded", weight=256, balance_factor=125),
    Nginx("nginx"),
)


@dataclass(frozen=True)
class Scenario:
    """A pool is busy because its backends are slow, so that the CPU never limits the rate."""

    name: str
    title: str
    clients: int
    hit_us: int
    hot_share: float = 0
    joining: int = 0
    requests: int = 15_000
    rate: int = 0  # Of open arrivals, for which `clients` is only the most that may wait.
    slowdown: int = 1  # Of one backend.
    cache_keys: int = CACHE_KEYS


SCENARIOS = (
    Scenario("quiet", "2 in flight per backend", clients=20, hit_us=1000),
    Scenario("busy", "20 in flight per backend", clients=200, hit_us=10_000),
    Scenario("hot-key", "a busy pool, where 40% of requests turn to one key", 200, 10_000, hot_share=0.4),
    Scenario("join", "a quiet pool, just after one more backend joins", 20, 1000, joining=1, requests=5000),
    Scenario("open", "10,000 arrivals a second at random, however many wait", 4000, 10_000, rate=10_000),
    Scenario("slow", "a busy pool, where one backend takes five times as long", 200, 10_000, slowdown=5),
    Scenario("trace", "a busy pool, and the keys of --trace", 200, 10_000, cache_keys=600),
)


def read_trace(path: Path) -> list[int]:
    """One key a line, perhaps compressed with xz. Numbers them from 0."""
    lines = (lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()).splitlines()
    if len(lines) < 2 * WARM_UP_REQUESTS:
        raise Failure(f"{path} has {len(lines):,} keys, and {2 * WARM_UP_REQUESTS:,} are needed")
    numbers: dict[bytes, int] = {}
    return [numbers.setdefault(line, len(numbers)) for line in lines]


def draw_keys(scenario: Scenario, seed: int) -> list[int]:
    """By Zipf's law with exponent 1."""
    chance = random.Random(seed)
    weights = [1 / rank for rank in range(1, KEYS + 1)]
    keys = chance.choices(range(KEYS), weights, k=WARM_UP_REQUESTS + scenario.requests)
    return [0 if chance.random() < scenario.hot_share else key for key in keys]


def measure(scenario: Scenario, proxy: Proxy, keys: list[int], seed: int, folder: Path) -> list[float]:
    """Returns the figures in the order of the table."""
    traffic = Traffic(connections=scenario.clients, backends=BACKENDS + scenario.joining,
                      rate=scenario.rate, poisson=True, names=f"ring{seed}-")
    requests = len(keys) - WARM_UP_REQUESTS
    with start_backends(
        folder, traffic, keys=max(keys) + 1, cache_keys=scenario.cache_keys, slots=SLOTS,
        slowdown=scenario.slowdown, hit_us=scenario.hit_us, miss_us=MISS_FACTOR * scenario.hit_us,
    ) as backends:
        ports = backends.each("port")
        # Every scenario starts the proxy twice, which is a way to add a backend that they all have.
        warming = replace(traffic, rate=0, connections=min(scenario.clients, 200))
        with proxy.start(folder, warming, ports[:BACKENDS]) as (_, job):
            warm_up = send_counted(job, keys[:WARM_UP_REQUESTS])
        backends.reset()
        with proxy.start(folder, traffic, ports) as (_, job):
            start = time.monotonic()
            seen = send_counted(job, keys[WARM_UP_REQUESTS:])
            seconds = time.monotonic() - start
        if warm_up.faults or seen.faults:
            raise Failure([*warm_up.faults, *seen.faults][0])
        if backends.total("requests") != requests:
            raise Failure(f"the backends saw {backends.total('requests')} of {requests} requests")
        return [
            100 * backends.total("misses") / requests, max(backends.each("peak_inflight")),
            seen.mean_us / 1000, seen.p50_us / 1000, seen.p99_us / 1000, requests / seconds,
        ]


def run_affinity(
    names: list[str], proxies: list[Proxy], rounds: int, markdown: bool, folder: Path, trace: Path | None
) -> list[str]:
    """Returns the faults."""
    print(f"{BACKENDS} caches of {CACHE_KEYS} keys, and {KEYS:,} Zipf keys. Medians of {rounds} rounds.")
    formats = {"misses %": ".2f", "peak in flight": ".0f", "mean ms": ".1f", "p50 ms": ".1f", "p99 ms": ".1f",
               "req/s": ",.0f"}
    table = Table({"scenario": 8, "proxy": 23}, list(formats), markdown)
    faults = []
    for scenario in (scenario for scenario in SCENARIOS if scenario.name in names):
        if scenario.name != "trace":
            draws = [draw_keys(scenario, seed) for seed in range(rounds)]
        elif trace:
            draws = [read_trace(trace)] * rounds
        else:
            continue
        for proxy in proxies:
            try:
                results = [measure(scenario, proxy, keys, seed, folder) for seed, keys in enumerate(draws)]
                cells = [format(median(each), form) for each, form in zip(zip(*results), formats.values())]
            except Failure as failure:
                faults.append(f"{scenario.name}, {proxy.name}: {failure}")
                cells = ["-"] * len(formats)
            table.add([scenario.name, proxy.name, *cells])
    return faults

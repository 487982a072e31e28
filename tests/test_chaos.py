"""Clients and backends stall, split their writes, half-close and reset at random points.

Whatever they do, no message is crossed or corrupted, none that was cut looks complete, no POST arrives twice,
and counts and descriptors return to rest. --seed fixes what each request does, but not their timing.
"""

import collections
import contextlib
import itertools
import random
import threading
import time
import zlib

import pytest
from h2.errors import ErrorCodes

from harness import PROGRAM, Background, ignores, program_from, wait_until
from harness.load import Load
from harness.site import Pair, pairs_of

NOISE = random.Random(6).randbytes(1 << 20)
CLIENTS = 8
# The long mode makes over a million requests, most of them in the protocol that costs Python least.
LONG_REQUESTS = collections.defaultdict(lambda: 15_000, {Pair("http1", "http1"): 400_000})

CLIENT_FAULTS = ["reset", "reset connection", "half-close", "abandon", "half-close after", "close after"]
BACKEND_FAULTS = ["reset", "reset connection", "close", "drop unread", "close after", "answer early",
                  "refuse"]


class Message:
    """A body, and how its sender behaves."""

    def __init__(self, dice, number, faults, has_body=True):
        size = dice.choices([0, 100, 3000, 70_000, 400_000], [10, 60, 28, 1.8, 0.2])[0] * has_body
        size, start = dice.randint(min(size, 1), size), dice.randrange(len(NOISE) // 2)
        self.body = NOISE[start:start + size]
        self.fields = {"X-Id": number, "X-Checksum": zlib.crc32(self.body, number)}
        if dice.random() < 0.6:
            self.fields["Content-Length"] = size
        self.cuts = sorted(dice.randint(0, size) for _ in range(dice.choice([0, 0, 0, 1, 3])))
        self.stall_seconds = dice.random() * 0.01 if dice.random() < 0.03 else 0
        self.dribbles = dice.random() < 0.002
        self.fault = dice.choice(faults) if dice.random() < 0.04 else None
        self.is_cut = self.fault in ("reset", "reset connection", "close", "half-close") and size > 0
        self.sent_size = dice.randrange(size) if self.is_cut else size
        self.is_gathered = not self.cuts and dice.random() < 0.9

    def send(self, stream, wire, send_head):
        wire.dribble = self.dribbles
        with stream.in_one_write() if self.is_gathered else contextlib.nullcontext():
            send_head()
            for start, end in itertools.pairwise([0, *self.cuts, len(self.body)]):
                stream.send_data(self.body[start:min(end, self.sent_size)])
                self.stall()
            if not self.is_cut:
                stream.send_end()
        if self.fault == "reset":
            stream.reset()
        elif self.fault == "reset connection":
            wire.reset()
        elif self.fault in ("close", "close after"):
            wire.close()
        elif self.fault in ("half-close", "half-close after"):
            wire.half_close()

    def stall(self):
        if self.stall_seconds:
            time.sleep(self.stall_seconds)

    def verify(self, stream):
        """Reads it from the other end. Raises ConnectionError if it is visibly cut."""
        for name in ("X-Id", "X-Checksum"):
            assert stream.received[name] == str(self.fields[name]), "crossed"
        size = 0
        while data := stream.read_some():
            assert data == self.body[size:size + len(data)], "corrupted"
            size += len(data)
            self.stall()
        assert size == len(self.body) and not self.is_cut, "cut, but looks complete"


class Exchange:
    def __init__(self, seed, number):
        dice = random.Random(seed << 32 | number)
        self.number = number
        self.method = dice.choice(["GET", "GET", "POST", "PUT"])
        self.request = Message(dice, number, CLIENT_FAULTS, self.method != "GET")
        self.response = Message(dice, number, BACKEND_FAULTS)
        self.follows_at_once = self.method == "GET" and dice.random() < 0.3  # Pipelined, or multiplexed.
        self.is_plain = not self.request.fault and not self.response.fault
        self.arrivals = 0
        self.refused = False


class Chaos:
    def __init__(self, seed):
        self.seed = seed
        self.numbers = itertools.count()
        self.recent = {}
        self.outcomes = collections.Counter()

    def serve(self, stream):
        exchange, wire = self.recent[int(stream.request.target[1:])], stream.request.wire
        stream.backend.requests.clear()  # A million would fill the test's own memory.
        response = exchange.response
        if response.fault == "refuse" and stream.request.version == "HTTP/2" and not exchange.refused:
            exchange.refused = True
            return stream.reset(ErrorCodes.REFUSED_STREAM)
        exchange.arrivals += 1
        assert stream.request.method == exchange.method
        assert exchange.method != "POST" or exchange.arrivals == 1, f"POST {exchange.number} came twice"
        while (sickness := getattr(stream.backend, "sickness", None)) == "frozen":
            time.sleep(0.01)
        if sickness == "503":
            return stream.respond(503)
        if sickness == "reset" or (response.fault == "drop unread" and exchange.arrivals == 1):
            return stream.reset()
        if response.fault != "answer early":
            exchange.request.verify(stream)
        response.stall()
        response.send(stream, wire, lambda: stream.start_response(fields=response.fields))
        if response.fault == "answer early":
            exchange.request.verify(stream)

    def next_exchange(self):
        number = next(self.numbers)
        self.recent.pop(number - 20_000, None)
        self.recent[number] = Exchange(self.seed, number)
        return self.recent[number]

    def send(self, client, exchange):
        request = exchange.request
        stream = client.prepare(exchange.method, f"/{exchange.number}", request.fields, exchange.number % 97)
        with contextlib.suppress(ConnectionError):  # An answer may have come all the same.
            request.send(stream, client.wire, lambda: stream.send_head(stream.request, end=False))
        return stream

    def receive(self, stream, exchange):
        """Returns what became of it."""
        if exchange.request.fault in ("reset", "reset connection", "close after"):
            return "abandoned"
        response = stream.read_final_head()
        if exchange.request.fault == "abandon":
            stream.reset()
            return "abandoned"
        if response.backend is None or response.status == 503:
            assert response.status in (502, 503) or (response.status == 400 and exchange.request.is_cut)
            stream.read_body()
            return "error"
        exchange.response.verify(stream)
        return "intact"

    def converse(self, client, total):
        """Uses one connection for as long as it lasts. Returns whether there is more to do."""
        while True:
            batch = [self.next_exchange()]
            while batch[-1].follows_at_once and not batch[-1].request.fault:
                batch.append(self.next_exchange())
            outcomes = []
            with contextlib.suppress(ConnectionError):
                streams = [self.send(client, exchange) for exchange in batch]
                for stream, exchange in zip(streams, batch):
                    outcomes.append(self.receive(stream, exchange))
            for exchange, outcome in itertools.zip_longest(batch, outcomes, fillvalue="cut"):
                self.outcomes[outcome, exchange.is_plain] += 1
            if batch[-1].number >= total:
                return False
            if len(outcomes) < len(batch) or (not client.http2 and (
                    batch[-1].request.fault or "Connection" in streams[-1].response)):
                return True

    def run(self, proxy, total):
        def work():
            more = True
            while more:
                with proxy.client() as client:
                    more = self.converse(client, total)

        for worker in [Background(work) for _ in range(CLIENTS)]:
            worker.result(3600)
        proxy.close_clients()


def run_chaos(lab, pair, seed, total, program, meanwhile=lambda proxy, backends: contextlib.nullcontext(),
              pool=None, least_intact=0.85):
    """Returns the resident memory after each fifth of the run."""
    chaos = Chaos(seed)
    proxy, *backends = lab.pair(pair, chaos.serve, 3, {"health": False, **(pool or {})}, workers=2,
                                program=program,
                                timeouts={"backend_idle": "200ms", "connect": "1m", "request_head": "1m"})
    sockets, resident = proxy.sockets(), []
    with meanwhile(proxy, backends):
        for fifths in range(1, 6):
            chaos.run(proxy, total * fifths // 5)
            resident.append(proxy.rss_bytes())
    proxy.wait_for_rest()
    wait_until(lambda: proxy.sockets() <= sockets, "descriptors to return to rest")

    outcomes = chaos.outcomes
    print(f"{outcomes.total()} requests; (outcome, had no fault of its own): {sorted(outcomes.items())}")
    plain = sum(count for (_, is_plain), count in outcomes.items() if is_plain)
    assert outcomes["intact", True] >= least_intact * plain, "too many suffered from the faults of others"
    assert outcomes["cut", False] and outcomes["abandoned", False]
    return resident, proxy


@pytest.fixture
def seed(request):
    return request.config.getoption("--seed")


def test_chaos(lab, io, pair, seed):
    run_chaos(lab, pair, seed, 1000, PROGRAM)


@pytest.mark.long
def test_memory_stays_flat_in_long_chaos(lab, io, pair, seed):
    resident, _ = run_chaos(lab, pair, seed, LONG_REQUESTS[pair], program_from("RINGWAY_RELEASE"))
    print("resident MB:", *(f"{size / 1e6:.1f}" for size in resident))
    assert resident[-1] - resident[2] < 4e6  # Until about half way, buffers are still being touched first.


@contextlib.contextmanager
def in_the_background(change):
    stopped = threading.Event()
    changes = Background(change, stopped)
    try:
        yield
    finally:
        stopped.set()
        changes.result()


def changing_everything(proxy, backends):
    """Keeps the control thread busy with what the workers share."""
    def change(stopped):
        pool = proxy.config["pools"]["web"]
        for count in itertools.takewhile(lambda _: not stopped.is_set(), itertools.count()):
            pool["health"] = {"interval": "10ms"} if count % 2 else False
            pool["backends"] = [backends[0].member(weight=1 + count % 3),
                                backends[1].member(drain=count % 4 == 0),
                                *backends[2:2 + count % 2]]
            proxy.reload()
            assert proxy.admin("/metrics").status == 200
            time.sleep(0.05)
        pool["health"] = False  # Probes this frequent keep their sockets.
        proxy.reload()

    return in_the_background(change)


@pytest.fixture(params=["RINGWAY", "RINGWAY_TSAN"])
def build(request):
    return PROGRAM if request.param == "RINGWAY" else program_from(request.param)


two_pairs = pytest.mark.parametrize(
    "pair", pairs_of(["http1"], ["http1"], [""]) + pairs_of(["http2"], ["http2"], ["+tls"]), ids=str)


@two_pairs
def test_chaos_during_reloads(lab, io, pair, seed, build):
    run_chaos(lab, pair, seed, 1000, build, changing_everything)


@two_pairs
def test_chaos_with_waiters(lab, io, pair, seed, build):
    pool = {"max_inflight": 2, "load_floor": 1, "timeouts": {"queue": "2s"}}
    _, proxy = run_chaos(lab, pair, seed, 1000, build, changing_everything, pool)
    waits = proxy.pool()["waits"]
    assert waits["now"] == 0 and waits["total"] > 50


def one_falling_sick(proxy, backends):
    """Each backend in turn has a sickness until it is taken out. A frozen one thaws as the rescues begin."""
    def change(stopped):
        for backend, sickness in zip(itertools.cycle(backends), itertools.cycle(["frozen", "503", "reset"])):
            rescued, end = proxy.pool()["rescued"], time.monotonic() + 3
            backend.sickness = sickness
            backend.health = ignores if sickness == "frozen" else 200
            while not stopped.is_set() and time.monotonic() < end and (
                    proxy.pool()["rescued"] == rescued
                    and proxy.members()[backend.name]["state"] != "ejected"):
                time.sleep(0.01)
            backend.sickness, backend.health = None, 200
            if stopped.is_set():
                return
            time.sleep(0.2)

    return in_the_background(change)


@two_pairs
def test_chaos_with_sick_backends(lab, io, pair, seed, build):
    pool = {"retry_on": 503, "outliers": {"pause": "100ms"},
            "health": {"path": "/healthz", "interval": "50ms", "timeout": "300ms", "rise": 1}}
    _, proxy = run_chaos(lab, pair, seed, 2000, build, one_falling_sick, pool, least_intact=0.6)
    assert proxy.pool()["retried"]


def test_workers_share_load_and_health_without_a_race(lab, io):
    victim, *_ = backends = lab.backends(3)
    pool = {"load_floor": 1, "max_inflight": 50, "ramp": "100ms",
            "health": {"path": "/healthz", "interval": "20ms"}}
    proxy = lab.proxy(backends, pool, workers=4, program=program_from("RINGWAY_TSAN"), request_id=True,
                      access_log=lab.folder / "access.log")
    with Load(proxy, ["hot", None, *"abcdefgh"], clients=10) as load:
        for _ in range(3):
            load.wait_for(200)
            victim.stop()
            proxy.wait_for_state(victim, "down")
            victim.start()
            proxy.wait_for_state(victim, "up")
    assert load.statuses <= {200, 502} and proxy.pool()["spilled"] > 0

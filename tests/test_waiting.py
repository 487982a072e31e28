"""Requests that wait for a place, keys that give way, backups, and streams that are idle."""

import collections
import json
import queue
import threading
import time

import pytest

from harness import Background, Gate, dies, echo, program_from, wait_until
from harness.load import Load

KEYS = [f"user-{number}" for number in range(200)]


class Turnstile:
    """A handler that holds requests, and lets them go one by one."""

    def __init__(self):
        self.arrived = []
        self._passes = queue.Queue()

    def __call__(self, stream):
        self.arrived.append(stream.request.target)
        self._passes.get(timeout=60)
        echo(stream)

    def let_go(self, count=1):
        for _ in range(count):
            self._passes.put(None)


def waiting(proxy):
    return proxy.pool()["waits"]["now"]


def send_waiters(proxy, targets, key="k"):
    """One after the other, each on a connection of its own, so that they are spread over the workers."""
    streams = []
    for target in targets:
        before = waiting(proxy)
        streams.append(proxy.client().send_request(target=target, key=key))
        wait_until(lambda: waiting(proxy) == before + 1, f"{target} to wait")
    return streams


def full_pool(lab, handler, count=1, pool=None, **top):
    backends = lab.backends(count, handler)
    proxy = lab.proxy(backends, {"max_inflight": 1, "timeouts": {"queue": "1m"}, **(pool or {})}, **top)
    held = [proxy.client().send_request(target="/held", key=proxy.key_of(backend)) for backend in backends]
    wait_until(lambda: all(backend.requests for backend in backends), "the pool to fill")
    return proxy, backends, held


# The queue

@pytest.mark.parametrize("failover", [True, False])
def test_the_queue_is_first_come_first_served_across_workers(lab, io, failover):
    turnstile = Turnstile()
    proxy, _, held = full_pool(lab, turnstile, pool={"failover": failover}, workers=3, access_log="stdout")
    targets = [f"/{number}" for number in range(9)]
    streams = send_waiters(proxy, targets)
    assert all(proxy.status()["connections"]["per_worker"]) and proxy.metric("pool_waiting_requests") == 9
    turnstile.let_go(10)
    assert [stream.read_response().status for stream in held + streams] == [200] * 10
    assert turnstile.arrived == ["/held", *targets]

    waits = proxy.pool()["waits"]
    assert (waits["now"], waits["total"], waits["refused"]) == (0, 9, 0) and waits["mean_ms"] > 0
    assert proxy.metric("pool_wait_seconds_count") == 9
    assert {line["path"]: line["queued_ms"] > 0 for line in proxy.access_lines(10)} == {
        "/held": False, **dict.fromkeys(targets, True)}


def test_a_waiter_takes_the_first_place_that_comes_free_anywhere(lab, io):
    gates = collections.defaultdict(Gate)
    proxy, backends, _ = full_pool(lab, lambda stream: gates[stream.backend.name](stream), 3)
    stream, = send_waiters(proxy, ["/"])
    last = proxy.in_order(backends)[-1]
    gates[last.name].open()
    assert stream.read_response().backend == last.name
    for gate in gates.values():
        gate.open()


def test_without_failover_a_full_owner_holds_up_only_its_own_keys(lab, io):
    gate = Gate()
    full, free = lab.backend(gate), lab.backend()
    proxy = lab.proxy([full, free], {"max_inflight": 1, "failover": False, "timeouts": {"queue": "1m"}})
    proxy.client().send_request(key=proxy.key_of(full))
    gate.wait_for()
    stream, = send_waiters(proxy, ["/"], proxy.key_of(full))
    assert proxy.get(key=proxy.key_of(free)).backend == free.name and proxy.members()["a"]["waiting"] == 1
    gate.open()
    assert stream.read_response().backend == full.name


def test_past_max_queued_or_the_timeout_a_request_gets_503(lab, io):
    gate = Gate()
    proxy, _, _ = full_pool(lab, gate, pool={"max_queued": 2})
    streams = send_waiters(proxy, ["/1", "/2"])
    refused = proxy.get(key="k")
    assert refused.status == 503 and "the queue is full" in refused.text
    gate.open()
    assert [stream.read_response().status for stream in streams] == [200, 200]

    gate = Gate()
    proxy, _, _ = full_pool(lab, gate, pool={"timeouts": {"queue": "200ms"}})
    start = time.monotonic()
    refused = proxy.get(key="k")
    assert refused.status == 503 and "queue timeout" in refused.text and time.monotonic() - start >= 0.19
    assert proxy.metric("pool_queue_refusals_total") == 1
    gate.open()


@pytest.mark.parametrize("protocol, how", [("http1", "close"), ("http1", "reset"), ("http2", "reset")])
def test_a_waiter_whose_client_leaves_is_dropped(lab, io, protocol, how):
    turnstile = Turnstile()
    proxy, _, _ = full_pool(lab, turnstile, protocol=protocol, workers=2)
    leaver, stayer = send_waiters(proxy, ["/leaver", "/stayer"])
    leaver.wire.close() if how == "close" else leaver.reset()
    wait_until(lambda: waiting(proxy) == 1, "the waiter to be dropped")
    turnstile.let_go(2)
    assert stayer.read_response().status == 200 and turnstile.arrived == ["/held", "/stayer"]


def test_a_waiters_upload_is_held_back_and_arrives_whole(lab, io, pair):
    gate, body = Gate(), bytes(range(256)) * 8000
    proxy, _ = lab.pair(pair, gate, pool={"max_inflight": 1, "timeouts": {"queue": "1m"}})
    proxy.client().send_request()
    gate.wait_for()
    upload = Background(proxy.request, "POST", body=body)
    wait_until(lambda: waiting(proxy) == 1, "the upload to wait")
    assert proxy.status()["bodies"]["held_bytes"] < len(body) / 2
    gate.open()
    assert upload.result().body == body


@pytest.mark.parametrize("change", ["max_inflight", "backend", "no queue"])
def test_a_reload_places_waiters_again(lab, io, change):
    gate = Gate()
    proxy, (first,), _ = full_pool(lab, lambda stream: gate(stream) if stream.request.target == "/held"
                                   else echo(stream), workers=2)
    streams = send_waiters(proxy, ["/1", "/2", "/3"])
    proxy.config["pools"]["web"].update({"max_inflight": {"max_inflight": 2}, "no queue": {"timeouts": None},
                                         "backend": {"backends": [first, lab.backend()]}}[change])
    proxy.reload()
    assert [stream.read_response().status for stream in streams] == [503 if change == "no queue" else 200] * 3
    gate.open()


def test_waiters_for_a_backend_that_is_lost_are_placed_again(lab, io):
    gate = Gate()
    proxy, (only,), _ = full_pool(lab, gate, pool={"failover": False, "health": {"interval": "50ms"}})
    stream, = send_waiters(proxy, ["/"])
    only.stop_listening()
    assert "not in service" in stream.read_response().text
    gate.open()


def test_a_full_queue_turns_nobody_away_from_a_place_that_its_waiters_cannot_use(lab):
    gate = Gate()
    free, full = backends = [lab.backend(dies), lab.backend(gate)]
    proxy = lab.proxy(backends, {"max_inflight": 1, "max_queued": 1, "timeouts": {"queue": "1m"}})
    proxy.client().send_request(key=proxy.key_of(full))
    gate.wait_for()
    send_waiters(proxy, ["/retry"], proxy.key_of(free))
    free.handler = echo
    assert proxy.get(key="k").backend == free.name
    gate.open()


def test_a_retry_waits_its_turn_too(lab, io):
    gates = collections.defaultdict(Gate)
    proxy, (lost, kept), held = full_pool(lab, lambda stream: gates[stream.backend.name](stream), 2)
    lost.stop()
    wait_until(lambda: waiting(proxy) == 1, "the retry to wait")
    gates[kept.name].open()
    assert [stream.read_response().backend for stream in held] == [kept.name] * 2
    gates[lost.name].open()


@pytest.mark.parametrize("pool", [{"max_inflight": 2, "timeouts": {"queue": "1m"}}, {"load_floor": 1}],
                         ids=str)
def test_waiters_cross_workers_without_a_race(lab, io, pool):
    lock, inflight, peak = threading.Lock(), collections.Counter(), collections.Counter()

    def handler(stream):
        name = stream.backend.name
        with lock:
            inflight[name] += 1
            peak[name] = max(peak[name], inflight[name])
        time.sleep(0.003)
        with lock:
            inflight[name] -= 1
        stream.respond()

    backends = lab.backends(3, handler)
    proxy = lab.proxy(backends, pool, workers=4, program=program_from("RINGWAY_TSAN"))
    with Load(proxy, [f"key-{number}" for number in range(2000)], clients=16) as load:
        wait_until(lambda: proxy.pool()["waits"]["total"] > 200, "waits", 60)
        for _ in range(3):
            proxy.reload()
            load.wait_for(100)
    proxy.wait_for_rest()
    assert load.statuses == {200} and len(load.answers) == sum(len(backend.requests) for backend in backends)
    assert waiting(proxy) == 0 and max(peak.values()) <= pool.get("max_inflight", 8)


# Waiting for the owner, and giving way

def busy_owner(lab, gate, service_seconds):
    """The first backend is at its bound, and the pool has seen how long a request usually takes."""
    def handler(stream):
        gate(stream) if stream.request.target == "/held" else (time.sleep(service_seconds), echo(stream))

    owner, *_ = backends = lab.backends(4, handler)
    proxy = lab.proxy(backends, {"load_floor": 4}, workers=2)
    cold, *others = proxy.keys_of(owner, 5)
    assert proxy.get(key=cold).backend == owner.name
    for key in others:
        proxy.client().send_request(target="/held", key=key)
    gate.wait_for(4)
    return proxy, owner, cold


def test_a_cold_key_waits_for_its_owner_and_spills_only_after_a_while(lab, io):
    gate = Gate()
    proxy, owner, cold = busy_owner(lab, gate, 0.1)
    assert proxy.get(key=cold).backend != owner.name
    waits = proxy.pool()["waits"]
    assert waits["total"] == proxy.pool()["spilled"] == 1 and waits["mean_ms"] >= 250
    gate.open()


def test_a_cold_key_gets_its_owners_next_free_place(lab, io):
    """Each try has half a second, which a stalled machine may miss."""
    def tries():
        gate = Gate()
        proxy, owner, cold = busy_owner(lab, gate, 0.2)
        stream = proxy.client().send_request(key=cold)
        wait_until(lambda: waiting(proxy) or proxy.pool()["spilled"], "the wait")
        gate.open()
        return stream.read_response().backend == owner.name and proxy.pool()["waits"]["total"] == 1
    wait_until(tries, "a wait that ends at the owner")


def test_a_quiet_pool_never_waits_and_spreads_no_key(lab, io):
    proxy = lab.proxy(lab.backends(4), workers=2)
    with Load(proxy, ["hot", "hot", *KEYS[:7]], clients=12) as load:
        load.wait_for(1500)
    pool, owners = proxy.pool(), proxy.owners(["hot", *KEYS])
    assert (pool["waits"]["total"], pool["spilled"], pool["hot_keys"][0]["spread"]) == (0, 0, 1)
    assert all(backend == owners[key] for key, _, backend in load.answers)


def test_a_hot_key_gives_way_to_its_first_choices_and_is_shown(lab, io):
    backends = lab.backends(8, lambda stream: (time.sleep(0.02), stream.respond()))
    proxy = lab.proxy(backends, {"load_floor": 2, "show_keys": True}, workers=2, access_log="stdout")
    keys = [key for number in range(1200) for key in ("hot", *(f"{number}-{each}" for each in range(4)))]
    with Load(proxy, keys, clients=47) as load:
        load.wait_for(2500)
        hot = proxy.pool()["hot_keys"][0]
    assert hot["key"] == "hot" and 4 <= hot["spread"] <= 6
    assert proxy.metric("pool_spread_requests_total") > 100
    order = proxy.choices(["hot"], 7)["hot"]
    served = [backend for key, _, backend in load.answers if key == "hot"]
    assert len(set(served)) > 2 and sum(backend in order[:5] for backend in served) > 0.9 * len(served)
    assert sum(line["spread"] for line in proxy.access_lines(len(load.answers))) == proxy.pool()["spread"]


# Idle streams

def test_idle_event_streams_cause_no_spill_but_count_toward_max_inflight(lab, io):
    streams = []

    def handler(stream):
        if stream.request.target != "/events":
            return echo(stream)
        stream.start_response()
        streams.append(stream)
        stream.wire.ends()

    holder, *_ = backends = lab.backends(4, handler)
    proxy = lab.proxy(backends, {"max_inflight": 41})
    keys = proxy.keys_of(holder, 41)
    for count in (10, 20, 30, 40):
        for key in keys[count - 10:count]:
            assert proxy.client().send_request(target="/events", key=key).read_head().backend == holder.name
        wait_until(lambda: proxy.members()["a"]["idle"] == count, "the streams to be idle")
    assert proxy.placement(KEYS[:100]) == proxy.owners(KEYS[:100]) and proxy.members()["a"]["inflight"] == 40

    def flows():
        streams[0].send_data(b"data: x\n\n")
        return proxy.members()["a"]["idle"] == 39
    wait_until(flows, "a stream that flows to count again")
    proxy.client().send_request(target="/events", key=keys[40]).read_head()
    assert proxy.get(key=keys[0]).backend != holder.name
    proxy.close_clients()
    wait_until(lambda: proxy.members()["a"]["idle"] == proxy.members()["a"]["inflight"] == 0, "rest")


# Backups

def test_backups_serve_only_while_every_other_backend_is_out(lab, io):
    a, b, c, d = lab.backends(4)
    proxy = lab.proxy([a, b, c.member(backup=True), d.member(backup=True)], {"health": {"interval": "50ms"}})
    before = proxy.placement(KEYS)
    assert before == proxy.owners(KEYS) == lab.proxy([a, b]).placement(KEYS)
    assert {proxy.get().backend for _ in range(8)} == {"a", "b"}
    assert [(member["backup"], member["share"] > 0) for member in proxy.members().values()] == [
        (False, True), (False, True), (True, False), (True, False)]
    assert sorted(json.loads(proxy.admin("/route?key=k").body)["order"][2:]) == ["c", "d"]

    a.stop()
    proxy.wait_for_state(a, "down")
    assert set(proxy.placement(KEYS).values()) == {"b"}
    b.stop()
    proxy.wait_for_state(b, "down")
    assert proxy.placement(KEYS) == lab.proxy([c, d]).owners(KEYS)
    assert proxy.members()["c"]["share"] + proxy.members()["d"]["share"] == pytest.approx(1)
    a.start()
    proxy.wait_for_state(a, "up")
    assert set(proxy.placement(KEYS).values()) == {"a"}


def test_a_backup_takes_a_request_that_all_others_have_failed_but_no_spill(lab, io):
    gate = Gate()
    a, b, backup = lab.backend(dies), lab.backend(dies), lab.backend()
    proxy = lab.proxy([a, b, backup.member(backup=True)], {"max_inflight": 1})
    assert proxy.get(key="k").backend == backup.name
    a.handler = b.handler = gate
    for count in (1, 2):
        proxy.client().send_request(key="k")
        gate.wait_for(count)
    assert proxy.get(key="k").status == 503
    gate.open()

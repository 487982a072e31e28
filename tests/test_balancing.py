"""The load bound, the hard cap, ramps, drains and pools that never fail over."""

import collections
import time

import pytest

from harness import Gate, echo, wait_until
from harness.load import Load
from harness.tunnels import echo_tunnel, open_tunnel

KEYS = [f"user-{number}" for number in range(200)]


def hold(proxy, gate, count, key="hot"):
    """Puts that many further requests in flight."""
    goal = len(gate.arrived) + count
    streams = [proxy.client().send_request(key=key) for _ in range(count)]
    gate.wait_for(goal)
    return streams


def release(gate, streams):
    gate.open()
    assert {stream.read_response().status for stream in streams} == {200}


def inflight(proxy):
    return {name: member["inflight"] for name, member in proxy.members().items() if member["inflight"]}


def set_backends(proxy, backends):
    proxy.config["pools"]["web"]["backends"] = backends
    proxy.reload()


def test_a_quiet_pool_keeps_requests_with_their_owners(lab, io):
    proxy = lab.proxy(lab.backends(10, lambda stream: (time.sleep(0.005), echo(stream))), workers=2)
    owners = proxy.owners(KEYS)
    with Load(proxy, KEYS, clients=20) as load:
        load.wait_for(2000)
    strays = sum(backend != owners[key] for key, _, backend in load.answers)
    assert strays == proxy.pool()["spilled"] <= 0.005 * len(load.answers)


def test_a_hot_key_is_bounded_across_workers(lab, io):
    gate = Gate()
    backends = lab.backends(10, gate)
    proxy = lab.proxy(backends, workers=2)
    streams = hold(proxy, gate, 200)
    counts = {backend.name: len(backend.requests) for backend in backends if backend.requests}
    assert max(counts.values()) <= 26 and inflight(proxy) == counts
    assert proxy.pool()["spilled"] == 200 - counts[proxy.owners(["hot"])["hot"]]
    release(gate, streams)
    proxy.wait_for_rest()


def test_spill_starts_at_the_floor_and_follows_the_keys_order(lab):
    gate = Gate()
    proxy = lab.proxy(lab.backends(10, gate), {"load_floor": 4})
    first, second, third = proxy.choices(["hot"], 2)["hot"]
    streams = hold(proxy, gate, 4)
    assert inflight(proxy) == {first: 4}
    streams += hold(proxy, gate, 5)
    assert inflight(proxy) == {first: 4, second: 4, third: 1}
    release(gate, streams)
    assert proxy.get(key="hot").backend == first


@pytest.mark.parametrize("pool", [{"load_factor": False}, {"algorithm": "nginx"}, {"failover": False}],
                         ids=str)
def test_without_the_bound_nothing_spills(lab, pool):
    gate = Gate()
    proxy = lab.proxy(lab.backends(4, gate), pool)
    streams = hold(proxy, gate, 40)
    assert inflight(proxy) == {proxy.owners(["hot"])["hot"]: 40}
    release(gate, streams)


def test_tunnels_cause_no_spill(lab):
    backends = lab.backends(4, echo_tunnel)
    proxy = lab.proxy(backends, {"load_floor": 2})
    for _ in range(10):
        open_tunnel(proxy.client())
    assert sorted(len(backend.requests) for backend in backends) == [0, 0, 0, 10]
    assert (proxy.pool()["tunnels"], proxy.pool()["inflight"]) == (10, 0)


@pytest.mark.parametrize("count", [1, 3])
def test_max_inflight_is_a_hard_cap(lab, io, count):
    gate = Gate()
    proxy = lab.proxy(lab.backends(count, gate), {"max_inflight": 3}, workers=2)
    streams = hold(proxy, gate, 3 * count)
    assert list(inflight(proxy).values()) == [3] * count
    assert proxy.get(key="hot").status == proxy.get().status == 503
    proxy.wait_for_log("web", "max_inflight")
    release(gate, streams)
    proxy.wait_for_rest()
    assert proxy.get(key="hot").status == 200


def test_a_drain_moves_new_requests_and_lets_open_ones_finish(lab, io):
    leaving, *others = lab.backends(3)
    proxy = lab.proxy([leaving, *others])
    key = proxy.key_of(leaving)
    leaving.handler = echo_tunnel
    tunnel = open_tunnel(proxy.client(), key)
    gate = leaving.handler = Gate()
    streams = hold(proxy, gate, 1, key)
    choices = proxy.choices(KEYS, 1)

    set_backends(proxy, [leaving.member(drain=True), *others])
    assert proxy.placement(KEYS) == {key: order[order[0] == "a"] for key, order in choices.items()}
    release(gate, streams)
    tunnel.send("open")
    assert tunnel.read_exactly(4) == b"open" and proxy.members()["a"]["state"] == "draining"
    tunnel.close()
    proxy.wait_for_state(leaving, "drained")

    set_backends(proxy, [leaving, *others])
    proxy.wait_for_state(leaving, "up")
    assert proxy.placement(KEYS) == proxy.owners(KEYS)


@pytest.mark.parametrize("change", ["join", "recover", "drain"])
def test_a_ramp_moves_each_key_once_and_only_for_its_backend(lab, change):
    ramping, *others = lab.backends(3)
    ramping.health = 500 if change == "recover" else 200
    proxy = lab.proxy(others if change == "join" else [ramping, *others],
                      {"ramp": "3s", "health": {"path": "/healthz", "interval": "20ms", "timeout": "10s"}})
    if change == "recover":
        proxy.wait_for_state(ramping, "down")
    rounds = [proxy.placement(KEYS)]
    states = set()

    def has_ended():
        states.add(proxy.members()["a"]["state"])
        rounds.append(proxy.placement(KEYS))
        return ("drained" if change == "drain" else "up") in states and ("a" in rounds[-1].values()) != (
            change == "drain")

    ramping.health = 200
    if change != "recover":
        set_backends(proxy, [ramping.member(drain=change == "drain"), *others])
    wait_until(has_ended, "the ramp to end")

    moves = collections.Counter()
    for earlier, later in zip(rounds, rounds[1:]):
        for key in KEYS:
            if earlier[key] != later[key]:
                assert (earlier if change == "drain" else later)[key] == "a"
                moves[key] += 1
    assert set(moves.values()) == {1} and 40 < len(moves) < 100
    assert len({list(placed.values()).count("a") for placed in rounds}) > 2, "the keys moved all at once"
    assert ("draining" if change == "drain" else "warming") in states


def test_without_failover_only_the_owner_ever_gets_a_key(lab, io):
    owner, *others = lab.backends(3)
    proxy = lab.proxy([owner, *others], {"failover": False, "max_inflight": 2,
                                         "health": {"path": "/healthz", "interval": "20ms",
                                                    "timeout": "10s"}})
    key = proxy.key_of(owner)
    assert proxy.get().status == 400

    owner.handler = lambda stream: stream.reset() if len(owner.requests) == 1 else echo(stream)
    assert proxy.get(key=key).backend == "a"

    gate = owner.handler = Gate()
    streams = hold(proxy, gate, 2, key)
    assert proxy.get(key=key).status == 503
    release(gate, streams)

    owner.health = 500
    proxy.wait_for_state(owner, "down")
    assert proxy.get(key=key).status == 503
    owner.health = 200
    proxy.wait_for_state(owner, "up")

    set_backends(proxy, [owner.member(drain=True), *others])
    assert proxy.get(key=key).status == 503
    set_backends(proxy, [owner, *others])
    owner.stop()
    assert proxy.get(key=key).status in (502, 503)
    assert [other.requests for other in others] == [[], []]

"""Shares and bounds in the middle of a ramp."""

import time

import pytest

from harness import Gate, wait_until

KEYS = [f"user-{number}" for number in range(600)]


def shares(proxy):
    return {name: member["share"] for name, member in proxy.members().items()}


def change(proxy, **options):
    proxy.config["pools"]["web"].update(options)
    proxy.reload()


def test_while_many_ramp_none_has_over_twice_its_fair_share(lab, io):
    backends = lab.backends(8)
    proxy = lab.proxy(backends[:1], {"ramp": "1h"})
    change(proxy, backends=backends)
    wait_until(lambda: all(member["state"] != "down" for member in proxy.members().values()), "the probes")
    placed, owners = proxy.placement(KEYS), proxy.owners(KEYS)
    assert 1.5 / 8 < shares(proxy)["a"] <= 2 / 8 and proxy.members()["b"]["state"] == "warming"
    assert list(placed.values()).count("a") <= len(KEYS) * 2.2 / 8
    assert all(backend in (owners[key], "a") for key, backend in placed.items())


def test_a_change_of_weight_moves_each_key_once_over_the_ramp(lab, io):
    a, *others = lab.backends(4)
    proxy = lab.proxy([a, *others], {"ramp": "1h"})
    before = proxy.placement(KEYS)
    change(proxy, backends=[a.member(weight=4), *others])
    after = proxy.owners(KEYS)
    assert sum(backend != before[key] for key, backend in proxy.placement(KEYS).items()) <= 5
    assert shares(proxy)["a"] == pytest.approx(0.25, abs=0.03)

    change(proxy, ramp="4s")
    moved = [set()]
    while len(moved[-1]) < sum(before[key] != after[key] for key in KEYS):
        placed = proxy.placement(KEYS)
        assert all(backend in (before[key], after[key]) for key, backend in placed.items())
        moved.append({key for key in KEYS if placed[key] != before[key]})
        assert moved[-2] <= moved[-1] and len(moved) < 1000
        time.sleep(0.05)
    wait_until(lambda: shares(proxy)["a"] == pytest.approx(4 / 7, abs=0.02), "the new share")


def test_further_changes_during_a_weights_ramp_move_no_key_at_once(lab):
    a, b, c, d = lab.backends(4)
    proxy = lab.proxy([a, b, c], {"ramp": "1h", "health": False})
    before = proxy.placement(KEYS)
    for backends in ([a.member(weight=4), b, c], [a.member(weight=4), b.member(weight=0.25), c],
                     [a.member(weight=2), b.member(weight=0.25), c, d]):
        change(proxy, backends=backends)
        assert sum(backend != before[key] for key, backend in proxy.placement(KEYS).items()) <= 5
    change(proxy, ramp="0s")
    assert proxy.placement(KEYS) == proxy.owners(KEYS)


@pytest.mark.parametrize("what", ["join", "drain", "weight"])
def test_each_backends_bound_follows_its_share(lab, what):
    gate = Gate()
    a, b, c, d = lab.backends(4, gate)
    proxy = lab.proxy([a, b] if what == "join" else [a, b, c, d], {"ramp": "8s", "load_floor": 1})
    for _ in range(199):
        proxy.client().send_request()
    gate.wait_for(199)
    change(proxy,
           backends=[a, b, c.member(drain=what == "drain"), d.member(weight=5 if what == "weight" else 1)])
    for _ in range(5):
        time.sleep(0.4)
        for member in proxy.members().values():
            if member["share"] > 0:
                assert member["capacity"] == pytest.approx(1.25 * 200 * member["share"], rel=0.08, abs=4)
    gate.open()

import pytest

from harness import Background, wait_until

from .scenario import (UNPROBED, check_life_cycle, check_quiet_watch, follow, secret_is_hidden, source,
                       wait_for_backends, wait_for_names, wait_for_source)
from .servers import Etcd, secret_file


def test_life_cycle(lab):
    check_life_cycle(lab, Etcd(lab).start())


@pytest.mark.long
def test_a_quiet_watch_is_renewed(lab):
    check_quiet_watch(lab, Etcd(lab).start())


def test_values_and_bad_records(lab):
    etcd, address = Etcd(lab).start(), lab.backend().address
    etcd.write("/web/plain", f"http://{address}/\r\n")
    etcd.write("/web/café", f'{{"address": "{address}", "weight": 2.5, "note": "\\u0000"}}')
    etcd.write("/web2/other", address)
    bad = {b"\xff": address, b"new\nline": address, b"n" * 300: address, b"empty": "", b"cut": '{"addr',
           b"socket": f"unix:{lab.folder}/none", b"light": f'{{"address": "{address}", "weight": 0}}'}
    for name, value in bad.items():
        etcd.write(b"/web/" + name, value)
    proxy = follow(lab, etcd.options)
    assert {name: member["weight"] for name, member in proxy.members().items()} == {"plain": 1, "café": 2.5}
    assert wait_for_source(proxy, "ok", "the first being /web/cut")["skipped"] == len(bad)


def test_compaction_between_the_range_and_the_watch(lab):
    etcd, (a, b) = Etcd(lab).start(), lab.backends(2)
    etcd.put("a", a)
    etcd.relay.hold(b"/v3/watch")
    proxy = follow(lab, etcd.options)
    etcd.relay.wait_until_held()
    etcd.put("b", b)
    etcd.remove("a")
    etcd.compact()
    etcd.relay.release()
    wait_for_names(proxy, "b")
    assert b"compact_revision" in etcd.relay.replies
    assert source(proxy)["errors"] == 0


def test_login(lab):
    etcd, (a, b) = Etcd(lab).start(), lab.backends(2)
    etcd.put("a", a)
    etcd.require_login('right "secret"')
    password_file = secret_file(lab, "password", "wrong secret")
    proxy = follow(lab, {**etcd.options, "user": "root", "password_file": password_file})
    wait_for_source(proxy, "failing", "authenticate: etcdserver: authentication failed")
    secret_file(lab, "password", 'right "secret"')
    wait_for_names(proxy, "a")
    etcd.put("b", b)
    wait_for_names(proxy, "a", "b")
    assert secret_is_hidden(proxy, "secret")


def test_a_client_certificate_and_a_second_address(lab):
    etcd = Etcd(lab, tls=True).start()
    etcd.put("a", lab.backend())
    addresses = [f"https://127.0.0.1:{lab.port()}", f"https://localhost:{etcd.port}"]
    tls = {"ca": lab.authority.path, **lab.certificate}
    wait_for_names(follow(lab, {**etcd.options, "address": addresses, "tls": tls}), "a")


def test_a_registry_that_is_down_at_the_start(lab):
    etcd = Etcd(lab)
    proxy = follow(lab, etcd.options)
    wait_for_source(proxy, "failing", f"127.0.0.1:{etcd.relay.port}")
    assert proxy.admin("/readyz").status == 503
    etcd.start().put("a", lab.backend())
    wait_for_names(proxy, "a")
    assert proxy.admin("/readyz").status == 200


def test_a_burst_gives_few_lists(lab):
    etcd, backend = Etcd(lab).start(), lab.backend()
    proxy = follow(lab, etcd.options, pool={**UNPROBED, "vnodes": 16})
    names = [etcd.put(f"member-{number}", backend) for number in range(200)]
    wait_for_names(proxy, *names)
    assert source(proxy)["updates"] <= 2 + 4 * (proxy.status()["uptime_seconds"] + 1)


def test_three_replicas_agree(lab):
    etcd, backends = Etcd(lab).start(), lab.backends(4)
    replicas = []
    for backend in backends[:3]:  # Each replica has another history.
        etcd.put(backend.name, backend)
        replicas.append(follow(lab, etcd.options))
    etcd.remove("a")
    etcd.put("d", backends[3])
    for replica in replicas:
        wait_for_backends(replica, *backends[1:])
    wait_until(lambda: len({replica.pool()["fingerprint"] for replica in replicas}) == 1, "one fingerprint")
    keys = [f"user-{number}" for number in range(10_000)]
    runs = [Background(replica.placement, keys) for replica in replicas]
    first, second, third = (run.result(300) for run in runs)
    assert first == second == third and set(first.values()) == {"b", "c", "d"}

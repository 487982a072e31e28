import signal

import pytest
from kazoo.security import make_digest_acl

from harness import wait_until
from harness.troubles import troubled

from .scenario import (UNPROBED, check_life_cycle, follow, secret_is_hidden, source, wait_for_names,
                       wait_for_source)
from .servers import ZooKeeper, secret_file


@pytest.fixture
def zookeeper(lab):
    return ZooKeeper(lab).start()


def test_life_cycle(lab, zookeeper):
    check_life_cycle(lab, zookeeper)


def test_session_expiry(lab, zookeeper):
    a, b, c = lab.backends(3)
    zookeeper.put("a", a)
    proxy = follow(lab, zookeeper.options)
    wait_for_names(proxy, a.address)
    assert zookeeper.sessions() == 2
    proxy.signal(signal.SIGSTOP)
    try:
        wait_until(lambda: zookeeper.sessions() == 1, "the session to expire")
        zookeeper.put("b", b)
        zookeeper.remove("a")
    finally:
        proxy.signal(signal.SIGCONT)
    wait_for_names(proxy, b.address)
    zookeeper.put("c", c)
    wait_for_names(proxy, b.address, c.address)


def test_sessions_that_are_slow_to_close_hold_up_no_reload(lab, zookeeper):
    zookeeper.put("a", lab.backend())
    pools = {f"p{number}": lab.pool(None, discovery=zookeeper.options, **UNPROBED) for number in range(5)}
    routes = [{"host": f"{name}.test", "pool": name} for name in pools]
    answers = lab.folder / "answers"
    proxy = lab.start({"pools": pools, "routes": routes}, **troubled(lab, ZOOKEEPER_ANSWERS=answers))
    lab.cleanup.callback(answers.touch)
    wait_until(lambda: proxy.admin("/readyz").status == 200, "every pool's list")
    proxy.config.update(pools={"web": lab.pool([lab.backend()])}, routes=None)
    proxy.reload()
    proxy.reload()
    assert zookeeper.sessions() == 1 + len(pools)
    answers.touch()
    wait_until(lambda: zookeeper.sessions() == 1, "the sessions to close")


def test_formats_rights_and_a_second_address(lab, zookeeper):
    ports = [lab.port() for _ in range(6)]
    zookeeper.write("curator", {"id": "1", "address": "127.0.0.1", "port": ports[0], "payload": "\0"})
    zookeeper.write("secure", {"id": "2", "address": "::1", "port": None, "sslPort": ports[1]})
    zookeeper.write("disabled", {"id": "3", "address": "127.0.0.1", "port": ports[2], "enabled": False})
    for status, port in ("ALIVE", ports[3]), ("STOPPING", ports[4]):
        zookeeper.write(status, {"serviceEndpoint": {"host": "127.0.0.1", "port": port}, "status": status})
    rights = [make_digest_acl("ringway", "secret", read=True)]
    zookeeper.write("guarded", f"127.0.0.1:{ports[5]}\n", acl=rights)
    zookeeper.write("blank", "")
    public = [f"127.0.0.1:{ports[0]}", f"[::1]:{ports[1]}", f"127.0.0.1:{ports[3]}"]

    addresses = [f"127.0.0.1:{lab.port()}", f"localhost:{zookeeper.port}"]
    proxy = follow(lab, {**zookeeper.options, "address": addresses}, pool=UNPROBED)
    wait_for_names(proxy, *public)
    assert source(proxy)["skipped"] == 2

    login = {"user": "ringway", "password_file": secret_file(lab, "password", "secret")}
    proxy = follow(lab, {**zookeeper.options, **login}, pool=UNPROBED)
    wait_for_names(proxy, *public, f"127.0.0.1:{ports[5]}")
    wait_for_source(proxy, "ok", "skipped blank")
    assert secret_is_hidden(proxy, "secret")

    proxy = follow(lab, {**zookeeper.options, "path": "/later"}, pool=UNPROBED)
    wait_for_source(proxy, "failing", "does not exist")
    zookeeper.client.create("/later/a", public[0].encode(), makepath=True)
    wait_for_names(proxy, public[0])

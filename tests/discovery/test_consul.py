import pytest

from .scenario import (check_life_cycle, check_quiet_watch, follow, secret_is_hidden, wait_for_names,
                       wait_for_source)
from .servers import Consul, secret_file


def test_life_cycle(lab):
    check_life_cycle(lab, Consul(lab).start())


@pytest.mark.long
def test_a_quiet_watch_is_renewed(lab):
    check_quiet_watch(lab, Consul(lab).start())


def test_checks_tags_weights_and_the_nodes_address(lab):
    consul, backend = Consul(lab).start(), lab.backend()
    wanted = {"Tags": ["blue & green"], "Weights": {"Passing": 5, "Warning": 2}}
    consul.put("well", backend, Address="", **wanted)
    consul.put("slow", backend, "warning", "a check that printed \0", **wanted)
    consul.put("dead", backend, "critical", **wanted)
    consul.put("portless", backend, Port=0, **wanted)
    consul.put("untagged", backend)
    for weights, well, slow in (False, 1, 1), (True, 5, 2):
        options = {**consul.options, "tag": "blue & green", "datacenter": "dc1", "weights": weights}
        proxy = follow(lab, options)
        assert {name: (member["address"], member["weight"]) for name, member in proxy.members().items()} == {
            "rack/well": (backend.address, well), "rack/slow": (backend.address, slow)}
        wait_for_source(proxy, "ok", "skipped rack/portless")


def test_an_agent_that_comes_back_empty_is_not_believed_at_once(lab):
    consul = Consul(lab).start()
    name = consul.put("a", lab.backend())
    proxy = follow(lab, consul.options)
    consul.kill()
    wait_for_source(proxy, "failing")
    consul.start()
    wait_for_source(proxy, "ok")
    for _ in range(20):
        assert list(proxy.members()) == [name]
    wait_for_names(proxy)


def test_tls_and_a_token_that_is_replaced(lab):
    consul = Consul(lab, tls=True, token="right-secret").start()
    name = consul.put("a", lab.backend())
    options = {**consul.options, "token_file": secret_file(lab, "token", "wrong-secret")}
    wait_for_source(follow(lab, options), "failing", "certificate")
    tls = {"ca": lab.authority.path}
    proxy = follow(lab, {**options, "tls": {**tls, "server_name": "other.test"}})
    wait_for_source(proxy, "failing", "other.test")

    proxy = follow(lab, {**options, "tls": {**tls, "server_name": "localhost"}})
    wait_for_source(proxy, "failing", "403")
    secret_file(lab, "token", "right-secret")
    wait_for_names(proxy, name)
    assert secret_is_hidden(proxy, "-secret")

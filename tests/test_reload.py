"""A reload is all or nothing, and whatever it does not change carries on."""

import os
import signal
import socket

import pytest

from harness import PROTOCOLS, Background, Gate, echo, program_from, wait_until
from harness.lab import is_listening
from harness.load import Load
from harness.tunnels import echo_tunnel, open_tunnel

pytestmark = pytest.mark.usefixtures("io")

KEYS = [f"key-{number}" for number in range(60)]
TOKEN = {"Authorization": "Bearer secret"}


def echo_or_tunnel(stream):
    (echo_tunnel if "Upgrade" in stream.request else echo)(stream)


def admin_with_token(lab):
    (lab.folder / "token").write_text("secret\n")
    return {"token_file": "token"}


def web(proxy):
    return proxy.config["pools"]["web"]


def refused_reload(proxy):
    """Sends HUP for the file as it stands, and returns the faults."""
    generation, failures = proxy.status()["config"]["generation"], len(proxy.log_lines("the reload failed"))
    proxy.signal(signal.SIGHUP)
    proxy.wait_for_log("the reload failed", count=failures + 1)
    config = proxy.status()["config"]
    assert config["generation"] == generation
    return config["last_error"]


def test_a_hundred_reloads_under_load_fail_no_request_and_close_no_connection(lab):
    backends = lab.backends(4, echo_or_tunnel)
    ports = {protocol: lab.port() for protocol in PROTOCOLS}
    proxy = lab.proxy(backends[:3], workers=2, timeouts={"client_idle": "10m"},
                      listen=[lab.listener(port, protocol) for protocol, port in ports.items()])
    proxy.port = ports["http1"]
    idle = [proxy.client(protocol, port) for protocol, port in ports.items()]
    assert {client.get().status for client in idle} == {200}
    tunnel = open_tunnel(proxy.client())
    upload = proxy.client().start("POST")

    with Load(proxy, KEYS, 2) as kept, Load(proxy, KEYS, 1, reconnect=True) as fresh:
        for number in range(100):
            web(proxy)["backends"] = [backends[(number + step) % 4] for step in range(3)]
            proxy.reload()
            kept.wait_for(2)
            upload.send_data(b"%02d" % number)
            tunnel.send(b"%02d" % number)
            assert tunnel.read_exactly(2) == b"%02d" % number

    assert kept.statuses == fresh.statuses == {200}
    upload.send_end()
    assert upload.read_response().body == b"".join(b"%02d" % number for number in range(100))
    assert {client.get().status for client in idle} == {200}
    assert not any(client.http2.goaway is not None for client in idle if client.http2)


def test_reloads_leave_memory_and_descriptors_flat(lab):
    """Each generation has a ring of 1.2 MB, and the open tunnels must not keep theirs."""
    backend = lab.backend(echo_or_tunnel)
    proxy = lab.proxy([backend], {"health": False}, "http1+tls", program=program_from("RINGWAY_RELEASE"),
                      access_log="access.log", timeouts={"backend_idle": "1m"})
    client = proxy.client()

    def reload_times(count):
        for number in range(count):
            web(proxy)["vnodes"] = 150_000 + number % 2
            proxy.reload()
            assert client.get().status == 200
            if number % 10 == 0:
                open_tunnel(proxy.client())
        return proxy.rss_bytes(), proxy.descriptors() - proxy.sockets()

    rss_bytes, files = reload_times(20)
    assert reload_times(100)[0] < rss_bytes + 8_000_000
    wait_until(lambda: proxy.descriptors() - proxy.sockets() <= files, "the old log files to close")


def test_connections_health_load_and_counters_carry_over(lab):
    gate = Gate()
    busy, quiet, sick = lab.backend(gate), lab.backend(), lab.backend()
    sick.health = 503
    proxy = lab.proxy([busy, quiet, sick], {"health": {"path": "/healthz", "interval": "20ms"}},
                      timeouts={"backend_idle": "1m"})
    proxy.wait_for_state(sick, "down")
    held = proxy.client().send_request(key=proxy.key_of(busy))
    gate.wait_for()
    key = proxy.key_of(quiet)
    assert proxy.get(key=key).backend == quiet.name

    web(proxy)["health"].update(interval="1h")
    web(proxy)["backends"] = [sick, quiet, busy]
    proxy.reload()
    members = proxy.members()
    assert (members[sick.name]["state"], members[busy.name]["inflight"]) == ("down", 1)
    assert proxy.get(key=key).backend == quiet.name and len(quiet.connections) == 1
    assert (proxy.pool()["requests"], proxy.members()[quiet.name]["requests"]) == (3, 2)
    gate.open()
    assert held.read_response().status == 200
    proxy.wait_for_rest()


@pytest.mark.parametrize("protocol", ["http1", "http2"])
def test_replacing_every_backend_fails_no_request(lab, protocol):
    old, new = lab.backends(2, protocol=protocol), lab.backends(2, protocol=protocol)
    proxy = lab.proxy(old, {"protocol": protocol, "ramp": "1m", "health": {"path": "/healthz"}}, workers=2)
    probes = Gate()
    for backend in new:
        backend.health = probes
    with Load(proxy, KEYS) as load:
        load.wait_for(20)
        web(proxy)["backends"] = new
        proxy.reload()
        load.wait_for(40)  # While none of them has passed a probe.
        probes.open()
        load.wait_for(40)
    assert load.statuses == {200}
    assert set(proxy.placement(KEYS).values()) == {backend.name for backend in new}


def test_a_named_backend_moves_with_its_keys(lab):
    a, b, moved = lab.backends(3)
    proxy = lab.proxy([a, b], {"health": False})
    before = proxy.placement(KEYS)
    web(proxy)["backends"] = [a, moved.member(name="b")]
    proxy.reload()
    assert proxy.placement(KEYS) == {key: {"a": "a", "b": "c"}[name] for key, name in before.items()}


def test_a_pool_comes_and_goes_and_its_last_request_finishes(lab):
    gate = Gate()
    main, extra = lab.backend(), lab.backend(gate)
    proxy = lab.proxy([main])
    client = proxy.client()
    assert client.get("/extra").backend == main.name

    proxy.config["pools"]["extra"] = lab.pool([extra], backend_header="X-Backend")
    proxy.config["routes"] = [{"path_prefix": "/extra", "pool": "extra"}, {"pool": "web"}]
    proxy.reload()
    held = client.send_request("GET", "/extra")
    gate.wait_for()

    del proxy.config["pools"]["extra"], proxy.config["routes"]
    proxy.reload()
    assert list(proxy.status()["pools"]) == ["web"]
    gate.open()
    assert held.read_response()["X-Backend"] == extra.name
    assert client.get("/extra").backend == main.name
    wait_until(lambda: not extra.wires, "the connections to a backend that left to close")


def test_listeners_come_and_go_and_their_clients_stay(lab):
    proxy = lab.proxy([lab.backend()], workers=2)
    first, path = proxy.config["listen"], lab.folder / "http.sock"
    client = proxy.client()
    assert client.get().status == 200

    port = lab.port()
    proxy.config["listen"] = [lab.listener(port), f"unix:{path}"]
    proxy.reload()
    assert proxy.client(port=port).get().status == client.get().status == 200 and path.is_socket()
    wait_until(lambda: not is_listening(proxy.port), "the old port to close")

    proxy.config["listen"] = first
    proxy.reload()
    assert proxy.get().status == 200
    wait_until(lambda: not is_listening(port) and not path.exists(), "the other listeners to close")


def test_a_wildcard_address_replaces_a_specific_one_and_back(lab):
    proxy = lab.proxy([lab.backend()], workers=2)
    with Load(proxy, clients=2, reconnect=True) as load:
        for host in ["0.0.0.0", "127.0.0.1", "", "0.0.0.0", ""]:
            proxy.config["listen"] = f"{host}:{proxy.port}"
            proxy.reload()
            load.wait_for(5)
            assert host == "127.0.0.1" or proxy.client(host="127.0.0.2").get().status == 200
    assert load.statuses == {200}
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("0.0.0.0", proxy.port))


def test_the_admin_listener_moves_and_answers_the_reload_that_moved_it(lab):
    proxy = lab.proxy([lab.backend()], admin=admin_with_token(lab))
    old, new = proxy.admin_port, lab.port()
    proxy.config["admin"]["listen"] = f"127.0.0.1:{new}"
    proxy.write_config()
    assert proxy.admin("/reload", "POST", TOKEN).status == 200
    proxy.admin_port = new
    assert proxy.status()["config"]["generation"] == 2
    wait_until(lambda: not is_listening(old), "the old port to close")


def test_a_port_in_use_changes_nothing(lab):
    a, b = lab.backends(2)
    proxy = lab.proxy([a])
    free = lab.port()
    proxy.config["listen"] = [lab.listener(free), lab.listener(b.port)]
    web(proxy)["backends"] = [b]
    proxy.write_config()
    faults = refused_reload(proxy)
    assert b.address in faults and "in use" in faults
    assert proxy.get().backend == a.name and not is_listening(free)


def test_faults_appear_in_the_log_the_reply_and_the_status(lab):
    a, b = lab.backends(2)
    proxy = lab.proxy([a], admin=admin_with_token(lab))
    web(proxy).update(backends=[b], retrys=1, ramp=5)
    proxy.write_config()
    reply = proxy.admin("/reload", "POST", TOKEN)
    assert reply.status >= 400 and proxy.get().backend == a.name
    proxy.wait_for_log("the reload failed")
    for text in reply.text, proxy.log, proxy.status()["config"]["last_error"]:
        assert "retrys" in text and "ramp" in text and f"{proxy.config_path.name}:" in text

    web(proxy).update(retrys=None, ramp=None)
    proxy.write_config()
    assert proxy.admin("/reload", "POST", TOKEN).status == 200
    assert proxy.get().backend == b.name
    assert proxy.status()["config"].items() >= {"generation": 2, "last_error": None}.items()


def test_what_cannot_be_loaded_or_changed_is_refused(lab, io):
    a, b = lab.backends(2)
    proxy = lab.proxy([a])
    web(proxy)["backends"] = [b]
    good = proxy.config
    other_key = {**lab.certificate, "key": lab.authority.issue()["key"]}
    for change, cause in [
        ({"workers": 2}, "`workers`"),
        ({"io": "libuv" if io == "io_uring" else "io_uring"}, "`io`"),
        ({"access_log": "missing/access.log"}, "missing/access.log"),
        ({"admin": {**good["admin"], "token_file": "missing.token"}}, "missing.token"),
        ({"listen": [{**good["listen"][0], "certificates": [other_key]}]}, other_key["key"].name),
    ]:
        proxy.config = {**good, **change}
        proxy.write_config()
        assert cause in refused_reload(proxy)
    proxy.config_path.write_text("")
    assert proxy.config_path.name in refused_reload(proxy)
    proxy.config_path.unlink()
    assert "No such file" in refused_reload(proxy)
    assert proxy.get().backend == a.name


def test_a_renewed_certificate_is_served_and_open_connections_stay(lab):
    proxy = lab.proxy([lab.backend()], protocol="http1+tls")
    client = proxy.client()
    for part, path in lab.authority.issue(common_name="renewed").items():
        path.replace(lab.certificate[part])
    proxy.reload()
    assert proxy.client().wire.tls.getpeercert()["subject"] == ((("commonName", "renewed"),),)
    assert client.get().status == 200


def test_a_drain_by_the_admin_api_survives(lab):
    a, b, c = lab.backends(3)
    proxy = lab.proxy([a, b], {"health": False}, admin=admin_with_token(lab))
    assert proxy.admin("/pools/web/backends/a/drain", "POST", TOKEN).status == 200
    web(proxy)["backends"] = [a.member(weight=2), b, c]
    proxy.reload()
    proxy.wait_for_state(a, "drained")
    assert set(proxy.placement(KEYS).values()) == {"b", "c"}
    assert proxy.admin("/pools/web/backends/a/enable", "POST", TOKEN).status == 200
    proxy.wait_for_state(a, "up")


def test_a_drain_in_the_file_follows_the_file(lab):
    a, b = lab.backends(2)
    proxy = lab.proxy([a, b])
    for drain, state, serving in [(True, "drained", {"b"}), (False, "up", {"a", "b"})]:
        web(proxy)["backends"] = [a.member(drain=drain), b]
        proxy.reload()
        proxy.wait_for_state(a, state)
        assert set(proxy.placement(KEYS).values()) == serving


def test_after_a_burst_of_reloads_the_last_file_is_in_force(lab):
    proxy = lab.proxy([lab.backend()], admin=admin_with_token(lab), workers=2)
    path, proxy.config_path = proxy.config_path, lab.folder / "draft.toml"
    replies = []
    with Load(proxy, clients=2) as load:
        for number in range(50):
            web(proxy)["response_headers"] = {"set": {"X-Draft": str(number)}}
            proxy.write_config()
            proxy.config_path.replace(path)
            if number % 5 == 0:
                replies.append(Background(proxy.admin, "/reload", "POST", TOKEN))
            proxy.signal(signal.SIGHUP)
            proxy.signal(signal.SIGUSR1)
        wait_until(lambda: proxy.get()["X-Draft"] == "49", "the last file")
    assert load.statuses == {200}
    assert {reply.result().status for reply in replies} == {200}


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1], ids=["HUP", "USR1"])
def test_a_signal_while_the_config_is_first_read_does_not_kill(lab, number):
    """The token comes through a pipe, which holds the start up."""
    pipe = lab.folder / "token"
    os.mkfifo(pipe)
    proxy = lab.prepare({"pools": {"web": lab.pool([lab.backend()])}, "admin": {"token_file": pipe}})
    proxy.launch(wait=False)
    with Background(open, pipe, "wb", 0).result() as writer:
        pipe.unlink()
        admin_with_token(lab)
        writer.write(b"secret")
        proxy.signal(number)
    proxy.wait_for_log("info: ready$")
    assert proxy.get().status == 200
    if number == signal.SIGHUP:
        proxy.wait_for_log("generation 2")

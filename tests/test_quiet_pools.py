"""Backend connections that have been unused for over a second."""

import ctypes
import socket
import struct
import threading
import time

from harness import Gate, dies, echo, wait_until
from harness.site import only

NO_HELP = {"health": False, "retries": 0}
SO_ATTACH_FILTER = 26


def let_connections_age():
    time.sleep(1.3)


def drop_packets(wire):
    """As a firewall does that has forgotten the connection."""
    return_nothing = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
    wire.socket.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER,
                           struct.pack("HP", 1, ctypes.addressof(return_nothing)))


def connect_to_each(proxy, backends):
    """Returns a key of each backend, and its connection."""
    keys = [proxy.key_of(backend) for backend in backends]
    assert [proxy.get(key=key).status for key in keys] == [200] * len(keys)
    return keys, [backend.requests[0].wire for backend in backends]


@only(clients=["http1"], layers=[""])
def test_only_a_request_that_can_be_repeated_gets_an_old_connection(lab, io, pair):
    cases = [("GET", None, True), ("DELETE", None, True), ("POST", None, False), ("POST", b"x", False),
             ("PUT", bytes(100_000), False)]
    proxy, *backends = lab.pair(pair, count=len(cases), pool=NO_HELP)
    keys, wires = connect_to_each(proxy, backends)
    let_connections_age()
    for (method, body, reuses), backend, key, wire in zip(cases, backends, keys, wires):
        assert proxy.request(method, body=body, key=key).status == 200
        assert (backend.requests[-1].wire is wire) == reuses, method
    wait_until(lambda: all(len(backend.wires) == 1 for backend in backends), "the replaced ones to close", 10)


@only(clients=["http1"])
def test_an_old_connection_that_is_lost_costs_nothing(lab, io, pair):
    endings = [dies, lambda stream: stream.request.wire.close(), lambda stream: stream.respond(408), None]
    proxy, *backends = lab.pair(pair, count=len(endings), pool=NO_HELP, timeouts={"dead_peer": "1h"})
    keys, wires = connect_to_each(proxy, backends)
    let_connections_age()
    for ending, backend, key, wire in zip(endings, backends, keys, wires):
        backend.handler = lambda stream, ending=ending, wire=wire: (
            ending if stream.request.wire is wire else echo)(stream)
        if not ending:
            drop_packets(wire)
        response = proxy.get(key=key)
        assert (response.status, response.backend) == (200, backend.name)
    assert proxy.pool()["retried"] == len(endings)
    assert {(member["failures"], member["outlier"]) for member in proxy.members().values()} == {(0, None)}
    assert not proxy.log_lines("warning")


def test_a_slow_response_on_an_old_connection_is_waited_for(lab, io):
    backend = lab.backend()
    proxy = lab.proxy([backend], NO_HELP)
    proxy.get()
    let_connections_age()
    backend.handler = lambda stream: (time.sleep(0.7), echo(stream))
    assert proxy.get().status == 200
    assert (len(backend.requests), len(backend.connections)) == (2, 1)


def test_a_response_timeout_too_short_to_notice_a_dropped_connection_gets_a_new_one(lab, io):
    backend = lab.backend()
    proxy = lab.proxy([backend], NO_HELP, timeouts={"response": "1s"})
    _, [wire] = connect_to_each(proxy, [backend])
    let_connections_age()
    assert proxy.get().status == 200
    assert backend.requests[-1].wire is not wire


def test_a_backend_idle_that_is_set_holds_for_every_request(lab):
    backend = lab.backend()
    proxy = lab.proxy([backend], NO_HELP, timeouts={"backend_idle": "1m"})
    proxy.get()
    let_connections_age()
    assert proxy.request("POST", body=b"x").status == 200
    assert len(backend.connections) == 1


def test_few_are_kept_and_none_to_a_backend_that_leaves(lab):
    gate = Gate()
    stays, drains, leaves = backends = lab.backends(3, gate)
    proxy = lab.proxy(backends, NO_HELP)
    streams = [proxy.client().send_request(key=key) for key in map(proxy.key_of, backends) for _ in range(4)]
    gate.wait_for(len(streams))
    gate.open()
    assert {stream.read_response().status for stream in streams} == {200}
    proxy.config["pools"]["web"]["backends"] = [stays, drains.member(drain=True)]
    proxy.reload()
    wait_until(lambda: len(stays.wires) <= 2 and not drains.wires and not leaves.wires, "them to close", 10)


def one_connection_at_a_time(lab):
    backend, turn = lab.backend(), threading.Lock()
    serve = backend._serve

    def serve_in_turn(wire):
        with turn:
            serve(wire)

    backend._serve = serve_in_turn
    return backend


def test_old_connections_give_way_at_a_server_that_takes_one_at_a_time(lab, io):
    backend = one_connection_at_a_time(lab)
    proxy = lab.proxy([backend], NO_HELP, workers=2, timeouts={"response": "10s"})
    clients = [proxy.client(), proxy.client()]
    wait_until(lambda: proxy.status()["connections"]["per_worker"] == [1, 1], "a client on each worker")
    assert [client.get().status for client in clients] == [200, 200]
    wait_until(lambda: not backend.wires, "the next one not to be kept", 10)


def test_old_connections_give_way_to_another_pool_of_the_same_server(lab, io):
    backend = one_connection_at_a_time(lab)
    proxy = lab.start({"pools": {name: lab.pool([backend], **NO_HELP) for name in ("web", "api")},
                       "routes": [{"path_prefix": "/api", "pool": "api"}, {"pool": "web"}],
                       "timeouts": {"response": "10s"}})
    assert [proxy.get(path).status for path in ("/", "/api")] == [200, 200]

"""Peers that leave without a reset: clients that close, and hosts that vanish."""

import contextlib
import subprocess
import time

import pytest

from discovery.scenario import isolated
from harness import Gate, ignores, wait_until
from harness.site import http1_client

MEGABYTE = bytes(1 << 20)


@http1_client
def test_a_client_that_closes_frees_its_backend_and_is_logged(lab, io, pair):
    left = []
    proxy, backend = lab.pair(pair, lambda stream: left.append(ignores(stream)), access_log="stdout")
    client = proxy.client()
    client.send_request()
    wait_until(lambda: backend.requests, "the request")
    client.close()
    wait_until(lambda: left, "the backend to see the close")
    line, = proxy.access_lines(1)
    assert (line["status"], line["failure"]) == (None, "the client left")
    assert proxy.members()["a"]["failures"] == proxy.pool()["inflight"] == 0


@pytest.mark.parametrize("state", ["pipelining", "uploading", "connecting", "streaming"])
def test_a_close_is_noticed_in_every_state(lab, io, state):
    def stream_silently(stream):
        stream.start_response()
        stream.wire.ends()

    gate = Gate()
    backend = lab.backend(stream_silently if state == "streaming" else gate)
    proxy = lab.proxy([lab.black_hole() if state in ("connecting", "uploading") else backend],
                      {"health": False},
                      timeouts={"connect": "1h", "half_closed": "200ms"})
    client = proxy.client()
    stream = client.send_request("POST",
                                 body=bytes(50_000)) if state == "uploading" else client.send_request()
    if state == "pipelining":
        client.send_request()
    if state == "streaming":
        stream.read_head()
    wait_until(lambda: proxy.pool()["inflight"], "the request")
    client.close()
    proxy.wait_for_rest()
    gate.open()


def test_a_flowing_response_outlasts_the_limit(lab, io):
    def drips(stream):
        stream.start_response()
        for _ in range(50):
            stream.send_data(b"x")
            time.sleep(0.05)
        stream.send_end()

    client = lab.proxy([lab.backend(drips)], timeouts={"half_closed": "2s"}).client()
    stream = client.send_request()
    client.wire.half_close()
    assert stream.read_response().body == b"x" * 50


def test_a_half_closed_client_may_read_slowly(lab, io):
    proxy = lab.proxy([lab.backend(lambda stream: stream.respond(body=MEGABYTE * 20))])
    client = proxy.client(receive_buffer=4096)
    stream = client.send_request()
    stream.read_head()
    client.wire.half_close()
    time.sleep(2.5)
    assert len(stream.read_body()) == 20 << 20


def test_a_longer_limit_waits_for_a_late_response(lab, io):
    gate = Gate()
    client = lab.proxy([lab.backend(gate)], {"timeouts": {"half_closed": "5m"}}).client()
    stream = client.send_request()
    client.wire.half_close()
    assert client.wire.is_quiet(1.5)
    gate.open()
    assert stream.read_response().status == 200


def test_a_live_peer_that_reads_nothing_is_not_taken_for_dead(lab, io):
    gate = Gate(lambda stream: stream.respond(body=str(len(stream.read_body()))))
    client = lab.proxy([lab.backend(gate)], timeouts={"dead_peer": "3s"}).client()
    stream = client.start("POST", fields={"Content-Length": 1 << 20})
    stream.send_data(MEGABYTE)
    assert client.wire.is_quiet(5)
    gate.open()
    assert stream.read_response().text == str(1 << 20)


def drop_packets(*ports):
    rules = "".join(f"tcp {end} {port} drop;" for port in ports for end in ("sport", "dport"))
    table = f"table inet lost {{ chain input {{ type filter hook input priority 0; {rules} }}; }}"
    subprocess.run(["nft", "-f", "-"], input=table, text=True, check=True)


@isolated
def test_hosts_that_vanish_are_noticed(lab, io):
    def handler(stream):
        if stream.request.target == "/warm":
            return stream.respond()
        if stream.request.target != "/drip":
            return ignores(stream)
        stream.start_response()
        with contextlib.suppress(OSError):
            for _ in range(600):
                stream.send_data(b"x")
                time.sleep(0.1)

    stays, goes = backends = lab.backends(2, handler)
    proxy = lab.proxy(backends, {"health": False}, timeouts={"dead_peer": "3s", "backend_idle": "1m"})
    near, far = proxy.key_of(stays), proxy.key_of(goes)
    waiting, reading, stranded, unheard = (proxy.client() for _ in range(4))
    waiting.send_request(key=near)
    reading.send_request(target="/drip", key=near).read_head()
    streams = [stranded.send_request("POST", key=far)]
    wait_until(lambda: goes.requests and len(stays.requests) == 2, "the requests")
    assert unheard.get("/warm", key=far).status == 200

    drop_packets(goes.port, *(client.wire.socket.getsockname()[1] for client in (waiting, reading)))
    streams.append(unheard.send_request("POST", key=far))
    assert [stream.read_response().status for stream in streams] == [502, 502]
    proxy.wait_for_rest()
    proxy.wait_for_log(f"backend {goes.name}", "timed out")

"""Each timeout ends what it should, with its status and a log line. All others are left long."""

import contextlib
import time

import pytest

from harness import Background, Gate, echo, endless, wait_until
from harness.site import without_tls
from harness.tunnels import echo_tunnel, open_tunnel

SHORT = "300ms"
TIMED_OUT = "timed out|timeout"


def only_short(name, duration=SHORT):
    phases = ("request_head", "connect", "client_idle", "response", "backend_idle", "tunnel")
    return {**dict.fromkeys(phases, "10m"), name: duration}


def test_a_head_has_a_fixed_deadline_however_it_trickles(lab, io):
    proxy = lab.proxy([lab.backend()], timeouts=only_short("request_head"))
    client = proxy.client()
    client.wire.send("GET / HTTP/1.1\r\nHost: a\r\nX-Slow: ")
    wait_until(lambda: client.wire.send("x") or not client.wire.is_quiet(), "an answer")
    assert client.expect().read_response().status == 408
    assert client.wire.ends()


def test_the_deadline_of_a_later_head_starts_with_its_first_byte(lab, io):
    proxy = lab.proxy([lab.backend()], timeouts=only_short("request_head", "1s"))
    client = proxy.client()
    client.get()
    assert client.wire.is_quiet(1.3)
    assert client.raw("GET / HT").status == 408


def test_a_connection_that_never_gets_to_a_request_is_closed(lab, io):
    plain, secure, proxied = lab.port(), lab.port(), lab.port()
    proxy = lab.proxy([lab.backend()], timeouts=only_short("request_head"), listen=[
        lab.listener(plain), lab.listener(secure, "http1+tls"),
        {**lab.listener(proxied), "proxy_protocol": True}])
    clients = [proxy.client(port=port, preamble=start) for port, start in [
        (plain, b""), (plain, b"PRI * HTTP/2.0\r\n"), (secure, b""), (secure, b"\x16\x03\x01\x02\x00\x01"),
        (proxied, b""), (proxied, b"PROXY TCP4 ")]]
    for client in clients:
        with contextlib.suppress(ConnectionResetError):
            client.wire.read_to_end()
    proxy.wait_for_log("client", "request_head")


def test_an_idle_client_is_closed_without_an_error(lab, io):
    proxy = lab.proxy([lab.backend()], timeouts=only_short("client_idle", "1s"))
    old, new = proxy.client("http1"), proxy.client("http2")
    assert old.get().status == new.get().status == 200
    assert old.wire.read_to_end() == b""
    new.http2.wait(lambda: new.http2.failure, "the close")
    assert new.http2.goaway == 0


@without_tls
def test_a_stalled_upload_gets_408(lab, io, pair):
    proxy, backend = lab.pair(pair, timeouts=only_short("client_idle", "1s"))
    stream = proxy.client().start("POST", fields={"Content-Length": 10})
    stream.send_data(b"half")
    assert stream.read_response().status == 408
    proxy.wait_for_rest()
    assert not backend.requests[0].complete and proxy.members()["a"]["failures"] == 0
    proxy.wait_for_log("web", "client", TIMED_OUT)


@without_tls
def test_a_client_that_stops_reading_is_dropped(lab, io, pair):
    proxy, backend = lab.pair(pair, endless, timeouts=only_short("client_idle", "1s"))
    stream = proxy.client().send_request()
    stream.read_head()
    proxy.wait_for_rest()
    with pytest.raises(ConnectionError):
        stream.read_body()
    assert proxy.members()["a"]["failures"] == 0


@without_tls
def test_a_steady_reader_far_behind_its_buffers_is_not_idle(lab, io, pair):
    def sip(stream):
        for _ in range(40):
            size = 0
            while size < 65536:  # TCP shows no progress in less than a segment, which is large on loopback.
                size += len(stream.read_some())
            time.sleep(0.1)

    def handler(stream):
        if stream.request.method == "GET":
            return endless(stream)
        sip(stream)
        echo(stream)

    proxy, _ = lab.pair(pair, handler, timeouts={"client_idle": "2s", "response": "2s"})
    upload = Background(proxy.request, "PUT", body=bytes(10 << 20))
    download = proxy.client(receive_buffer=65536).send_request()
    download.read_head()
    sip(download)
    download.reset()
    assert upload.result().status == 200 and not proxy.log_lines(TIMED_OUT)


def test_a_connect_that_hangs_is_retried_elsewhere_or_gets_504(lab, io):
    hole = {"name": "hole", "address": lab.black_hole()}
    pool = {"health": False, "timeouts": {"connect": SHORT}}
    proxy = lab.start({"timeouts": {"connect": "10m"},
                       "routes": [{"path_prefix": "/alone", "pool": "alone"}, {"pool": "web"}],
                       "pools": {"web": lab.pool([hole, lab.backend()], **pool),
                                 "alone": lab.pool([hole], **pool)}})
    key = next(key for key, owner in proxy.owners(list("abcdefghijklmnop"), "web").items() if owner == "hole")
    assert proxy.request("POST", body="once", key=key).text == "once"
    assert proxy.get("/alone").status == 504
    proxy.wait_for_log("web", "hole", "connect", TIMED_OUT)


def test_the_connect_deadline_covers_a_backends_tls_handshake(lab, io):
    mute = lab.backend(name="mute")  # It takes a handshake for the start of a head, and waits for the rest.
    proxy = lab.proxy([mute], {"protocol": "http1+tls", "health": False}, timeouts=only_short("connect"))
    assert proxy.get().status == 504


@without_tls
def test_a_silent_backend_gets_504_and_no_retry(lab, io, pair):
    gate = Gate()
    proxy, *_ = lab.pair(pair, gate, 2, {"timeouts": {"response": SHORT}})
    assert proxy.get(key="k").status == 504
    gate.wait_for()
    assert len(gate.arrived) == 1
    proxy.wait_for_log("web", rf"\b{gate.arrived[0].backend.name}\b", "response", TIMED_OUT)
    proxy.wait_for_rest()
    gate.open()
    wait_until(lambda: proxy.request("PUT", body="own", key="k").text == "own", "an answer in time")


@without_tls
def test_a_backend_that_stalls_in_mid_body_cuts_the_response(lab, io, pair):
    proxy, _ = lab.pair(pair, lambda stream: (stream.start_response(), stream.send_data(b"half")),
                        timeouts=only_short("response", "1s"))
    stream = proxy.client().send_request()
    assert (stream.read_head().status, stream.read_exactly(4)) == (200, b"half")
    with pytest.raises(ConnectionError):
        stream.read_body()
    proxy.wait_for_log("web", r"\ba\b", TIMED_OUT)


@without_tls
def test_a_backend_that_does_not_read_an_upload_gets_504(lab, io, pair):
    gate = Gate()
    proxy, _ = lab.pair(pair, gate, timeouts=only_short("response"))
    stream = proxy.client().start("POST", fields={"Content-Length": 1 << 30})
    with contextlib.suppress(ConnectionError):
        stream.send_data(bytes(16 << 20))
    assert stream.read_response().status == 504
    gate.open()


@without_tls
def test_waiting_for_one_side_is_not_held_against_the_other(lab, io, pair):
    gate = Gate()
    patient, _ = lab.pair(pair, gate, timeouts=only_short("client_idle", "1s"))
    hasty, _ = lab.pair(pair, timeouts=only_short("response", "1s"))
    waiting = patient.client().send_request()
    expecting = patient.client().start("PUT", fields={"Expect": "100-continue"})
    uploading = hasty.client().start("POST")
    downloading = hasty.client(receive_buffer=4096).send_request("PUT", body=bytes(8 << 20))
    time.sleep(1.5)
    gate.open()
    uploading.send_end()
    expecting.send_end()
    for stream in (waiting, expecting, uploading, downloading):
        assert stream.read_response().status == 200


@without_tls
def test_an_idle_backend_connection_is_closed(lab, io, pair):
    proxy, backend = lab.pair(pair, pool={"health": False}, timeouts=only_short("backend_idle"))
    client = proxy.client()
    client.get()
    wait_until(lambda: not backend.wires, "the idle connection to close")
    assert client.get().status == 200


def test_a_tunnel_lives_while_either_side_speaks(lab, io):
    timeouts = {**dict.fromkeys(("client_idle", "response", "request_head"), "1s"), "tunnel": "2s"}
    backend = lab.backend(echo_tunnel)
    proxy = lab.proxy([backend], timeouts=timeouts)
    quiet, talking, listening = (open_tunnel(proxy.client()) for _ in range(3))
    for _ in range(13):
        talking.send(".")
        backend.requests[2].wire.send(".")
        time.sleep(0.2)
    assert talking.read_exactly(13) == listening.read_exactly(13) == b"." * 13
    assert quiet.ends()
    assert proxy.pool()["tunnels"] == 2


def test_a_refused_client_is_drained_for_a_bounded_time(lab, io):
    proxy = lab.proxy([lab.backend()], timeouts=only_short("client_idle", "1s"))
    client = proxy.client()
    assert client.raw("GET / HTTP/1.1\r\n\r\n").status == 400
    with pytest.raises(ConnectionError):
        wait_until(lambda: client.wire.send("more"), "ringway to hang up", 40)

"""What is particular to HTTP/2, on either side."""

import contextlib
import itertools
import socket
import threading

import pytest
from h2.errors import ErrorCodes
from hyperframe import frame

from harness import Background, Client, Gate, echo, endless, program_from, wait_for_stall, wait_until
from harness.http2 import encode_fields
from harness.site import http2_backend, http2_client, only

PSEUDO = {":method": "GET", ":scheme": "http", ":authority": "site.test", ":path": "/"}
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame.SettingsFrame().serialize()

to_http1 = only(clients=["http2"], backends=["http1"], layers=[""])


def head(*fields, **pseudo):
    merged = {**PSEUDO, **{f":{name}": value for name, value in pseudo.items()}}
    return [*((name, value) for name, value in merged.items() if value is not None), *fields]


def send_unchecked(client, headers):
    """Opens a stream with a head that the client's library would refuse to send."""
    encoder = client.http2.h2.encoder
    encode = encoder.encode
    encoder.encode = lambda _: encode(encode_fields(headers))
    try:
        return client.send_request()
    finally:
        encoder.encode = encode


def outcome(stream):
    try:
        return stream.read_response().status
    except ConnectionError:
        return "reset"


# From clients


def test_each_stream_goes_by_its_own_key(lab, io):
    gate = Gate()
    proxy = lab.proxy(lab.backends(5, gate), protocol="http2")
    client, keys = proxy.client(), [f"user-{number}" for number in range(30)]
    streams = {key: client.send_request(key=key) for key in keys}
    gate.wait_for(30)
    gate.open()
    assert {key: stream.read_response().backend for key, stream in streams.items()} == proxy.owners(keys)


@to_http1
def test_cookies_are_joined_for_http1(site, pace):
    site.client().get(fields=[("cookie", "a=1"), ("x-between", "1"), ("cookie", "b=2")])
    assert site.seen["Cookie"] == "a=1; b=2"


@http2_client
def test_empty_data_frames_end_nothing_early_and_nothing_twice(site, pace):
    client = site.client()
    stream = client.start("POST")
    for data in (b"one", b"", b"two"):
        with client.http2.sending() as library:
            library.send_data(stream.id, data, pad_length=7)
    stream.send_end()
    assert stream.read_response().text == "onetwo"
    assert client.get().status == 200 and len(site.backend.connections) == 1


@only(clients=["http2"], backends=["http2"], layers=[""])
def test_an_empty_data_frame_after_an_interim_head_does_not_turn_the_final_one_into_trailers(site):
    @site.serve
    def _(stream):
        stream.start_response(103)
        stream.connection.send_frame(frame.DataFrame(stream.id, b""))
        stream.respond(body="final")

    assert site.client().get().text == "final"


@http2_client
def test_host_may_stand_in_for_authority_or_repeat_it(site):
    client = site.client()
    for headers in (head(("host", "site.test"), authority=None), head(("host", "site.test"))):
        assert outcome(send_unchecked(client, headers)) == 200
        assert site.seen["Host"] == "site.test"


@http2_client
def test_trailers_after_a_body_of_known_length_break_no_framing(site):
    client = site.client()
    stream = client.start("POST", fields={"Content-Length": 4})
    stream.send_data(b"body")
    stream.send_end({"x-sum": "1"})
    assert stream.read_response().text == "body"
    assert client.get().status == 200 and len(site.backend.connections) == 1


BAD_HEADS = {
    "line-break-in-value": head(("x-a", "1\r\nx-b: 2")),
    "nul-in-value": head(("x-a", "1\0")),
    "line-break-in-name": head(("x-a: 1\r\nx-b", "2")),
    "colon-in-name": head(("x-a:b", "1")),
    "space-in-name": head(("x-a ", "1")),
    "upper-case-name": head(("X-A", "1")),
    "empty-name": head(("", "1")),
    "space-in-method": head(method="GET /smuggled"),
    "empty-method": head(method=""),
    "space-in-path": head(path="/ HTTP/1.1"),
    "line-break-in-path": head(path="/\r\nx-a:1"),
    "relative-path": head(path="a"),
    "absolute-path": head(path="http://other.test/"),
    "absolute-path-with-odd-scheme": head(path="http://other.test/", scheme="odd"),
    "asterisk-without-options": head(path="*"),
    "no-path": head(path=None),
    "no-method": head(method=None),
    "no-authority": head(authority=None),
    "space-in-authority": head(authority="a b"),
    "user-in-authority": head(authority="a@b"),
    "two-hosts": head(("host", "a"), ("host", "b"), authority=None),
    "two-paths": head((":path", "/other")),
    "late-pseudo-field": head(("x-a", "1"), (":path", "/"), path=None),
    "unknown-pseudo-field": head((":odd", "1")),
    "transfer-encoding": head(("transfer-encoding", "chunked")),
    "connection": head(("connection", "close")),
    "upgrade": head(("upgrade", "websocket")),
    "te-other-than-trailers": head(("te", "gzip")),
    "length-with-no-body": head(("content-length", "5")),
    "signed-length": head(("content-length", "+0")),
    "two-lengths": head(("content-length", "0"), ("content-length", "0")),
}


@to_http1
@pytest.mark.parametrize("headers", BAD_HEADS.values(), ids=list(BAD_HEADS))
def test_a_malformed_head_is_refused_and_its_siblings_go_on(site, headers):
    client = site.client()
    sibling = client.start("PUT", "/sibling")
    assert outcome(send_unchecked(client, headers)) in (400, "reset")
    sibling.send_end()
    assert sibling.read_response().status == 200
    assert [request.target for request in site.backend.requests if request.complete] == ["/sibling"]


@to_http1
def test_a_host_that_contradicts_the_authority_is_never_forwarded(site):
    assert outcome(send_unchecked(site.client(), head(("host", "other.test")))) in (200, 400, "reset")
    assert all(request["Host"] == "site.test" for request in site.backend.requests)


@http2_client
@pytest.mark.parametrize("body", [b"ab", b"abcGET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n"],
                         ids=["short", "long"])
def test_a_body_that_belies_its_length_completes_no_request(site, body):
    client = site.client()
    stream = client.start("POST", fields={"Content-Length": 3})
    with contextlib.suppress(ConnectionError):
        stream.send_data(body)
        stream.send_end()
    assert outcome(stream) in (400, "reset")
    site.client().get("/next")
    assert [request.target for request in site.backend.requests if request.complete] == ["/next"]


@to_http1
def test_connect_gets_405(site):
    assert outcome(send_unchecked(site.client(), head(method="CONNECT", scheme=None, path=None))) == 405


@to_http1
@pytest.mark.parametrize("fields", [
    [(f"x-{number}", "1") for number in range(257)], [("x-a", "a" * 3000)] * 23, [("x-a", "a" * 3000)] * 5000,
], ids=["count", "size", "compressed"])
def test_a_head_past_a_limit_gets_431(site, fields):
    client = site.client()
    assert client.get(fields=fields).status == 431
    assert client.get().status == 200 and len(site.backend.requests) == 1


def test_streams_past_the_advertised_limit_are_refused(lab, io):
    gate = Gate()
    proxy = lab.proxy([lab.backend(gate, protocol="http2")], {"protocol": "http2"}, "http2")
    client = proxy.client()
    client.http2.wait(lambda: client.http2.settings, "the settings")
    limit = client.http2.settings.max_concurrent_streams
    assert 100 <= limit <= 1000 and client.http2.settings.max_header_list_size == 65536
    client.http2.settings.max_concurrent_streams = limit + 1
    client.http2.settings.acknowledge()
    for _ in range(limit):
        client.send_request()
    gate.wait_for(limit)
    assert outcome(client.send_request()) == "reset" and len(gate.arrived) == limit
    gate.open()


def opening(number, flags=("END_HEADERS", "END_STREAM")):
    return frame.HeadersFrame(number, b"\x82\x86\x84\x01\x01a", flags=flags).serialize()


def frames_from(wire):
    while not wire.ends():
        found, length = frame.Frame.parse_frame_header(memoryview(wire.read_exactly(9)))
        found.parse_body(memoryview(wire.read_exactly(length)))
        yield found


def next_frame(wire, *kinds):
    for found in frames_from(wire):
        if isinstance(found, kinds):
            return found
    raise ConnectionError(f"closed before any of {kinds}")


@pytest.mark.parametrize("first, second", [(5, 3), (1, 1)], ids=["lower", "again"])
def test_a_new_stream_without_a_higher_id_ends_the_connection(lab, io, first, second):
    backend = lab.backend(lambda stream: stream.respond())
    wire = lab.proxy([backend]).client(preamble=PREFACE + opening(first)).wire
    while "END_STREAM" not in next_frame(wire, frame.HeadersFrame, frame.DataFrame).flags:
        pass
    wire.send(opening(second) + frame.PingFrame().serialize())
    goaway = next_frame(wire, frame.GoAwayFrame, frame.PingFrame)
    assert (goaway.error_code, goaway.last_stream_id) == (ErrorCodes.PROTOCOL_ERROR, first)
    assert wire.ends() and len(backend.requests) == 1


def test_trailers_that_cross_a_reset_do_not_end_the_connection(lab, io):
    wire = lab.proxy([lab.backend()]).client(preamble=PREFACE).wire
    wire.send(frame.HeadersFrame(3, b"\x82", flags=["END_HEADERS"]).serialize() + opening(7))
    assert next_frame(wire, frame.RstStreamFrame).stream_id == 3
    trailers = frame.HeadersFrame(3, b"\x90", flags=["END_HEADERS", "END_STREAM"])
    wire.send(trailers.serialize() + frame.PingFrame().serialize())
    assert isinstance(next_frame(wire, frame.GoAwayFrame, frame.PingFrame), frame.PingFrame)


@pytest.mark.parametrize("tls, preface", [
    ("+tls", b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"), ("+tls", PREFACE.replace(b"SM", b"XX")),
    ("", PREFACE.replace(b"SM", b"XX")),
], ids=["HTTP/1 after ALPN", "wrong after ALPN", "wrong in the clear"])
def test_a_bad_preface_gets_goaway(lab, io, pace, tls, preface):
    proxy = lab.proxy([lab.backend()], protocol=f"http1{tls}")
    wire = proxy.client(context=Client.tls_context(lab.authority, "h2"), dribble=pace).wire
    wire.send(preface)
    first, *_, last = frames_from(wire)
    assert isinstance(first, frame.SettingsFrame) and last.error_code == ErrorCodes.PROTOCOL_ERROR


@only(clients=["http2"], backends=["http2"], layers=[""])
def test_the_never_indexed_mark_is_kept_in_both_directions(site):
    fields, trailers = {"x-secret": "1", "x-plain": "2", "cookie": "long=" + "c" * 30}, {"x-sum": "3"}
    secret = {"x-secret", "cookie", "x-sum"}

    @site.serve
    def answer(stream):
        stream.read_body()
        stream.never_indexed = marked
        stream.start_response(fields=fields)
        stream.send_end(trailers)

    client = site.client()
    for marked in secret | {":path", ":authority"}, set():
        stream = client.prepare("POST", "/?token=1", fields)
        stream.never_indexed = marked
        stream.send_head(stream.request, end=False)
        stream.send_end(trailers)
        assert stream.read_response().never_indexed == marked & secret
        assert site.seen.never_indexed - {"x-request-id"} == (marked and marked | {"x-forwarded-host"})


FLOODS = {
    "resets": lambda: (opening(number) + frame.RstStreamFrame(number, ErrorCodes.CANCEL).serialize()
                       for number in range(1, 20_000, 2)),
    "overflowed windows": lambda: (opening(number) + frame.WindowUpdateFrame(number, 2**31 - 1).serialize()
                                   for number in range(1, 20_000, 2)),
    "continuations": lambda: [opening(1, ["END_STREAM"]), frame.ContinuationFrame(1).serialize() * 20_000],
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_of_frames_ends_its_connection_alone(lab, io, flood):
    proxy = lab.proxy([lab.backend(protocol="http2")], {"protocol": "http2"}, timeouts={"request_head": "5m"})
    bystander, flooder = proxy.client("http2"), proxy.client("http1")
    with contextlib.suppress(ConnectionError):
        flooder.wire.send(PREFACE + b"".join(FLOODS[flood]()))
        flooder.wire.read_to_end()
    proxy.wait_for_rest()
    assert bystander.get().status == 200 and proxy.members()["a"]["state"] == "up"


BREAKAGES = {
    "an overflowed window": lambda number: frame.WindowUpdateFrame(number, 2**31 - 1),
    "a pseudo-field in trailers": lambda number: frame.HeadersFrame(number, b"\x82",
                                                                    flags=["END_HEADERS", "END_STREAM"]),
    "too many trailers": lambda number: frame.HeadersFrame(number, b"\x90" * 300,
                                                           flags=["END_HEADERS", "END_STREAM"]),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_client_that_reads_its_resets_may_still_break_only_so_many_streams(lab, io, breakage):
    proxy = lab.proxy([lab.black_hole()], {"health": False}, timeouts={"connect": "1m"})
    wire, broken = proxy.client(preamble=PREFACE).wire, 0

    with contextlib.suppress(ConnectionError):
        while broken < 3000:
            numbers = range(2 * broken + 1, 2 * broken + 101, 2)
            wire.send(b"".join(opening(number, ["END_HEADERS"]) + BREAKAGES[breakage](number).serialize()
                               for number in numbers) + frame.PingFrame().serialize())
            broken += len(numbers)
            if isinstance(next_frame(wire, frame.PingFrame, frame.GoAwayFrame), frame.GoAwayFrame):
                break
    assert 1000 <= broken < 3000
    proxy.wait_for_log("breaks its streams too often")


def test_pings_whose_answers_are_never_read_cost_bounded_memory(lab, io):
    proxy = lab.proxy([lab.backend()], program=program_from("RINGWAY_RELEASE"))
    at_rest = proxy.rss_bytes()
    wire = proxy.client(receive_buffer=4096, preamble=PREFACE).wire
    wire.patience = 1
    with contextlib.suppress(ConnectionError, TimeoutError):
        wire.send(frame.PingFrame().serialize() * 4_000_000)
    assert proxy.rss_bytes(peak=True) - at_rest < 16 << 20


def test_a_head_that_never_ends_meets_its_deadline(lab, io):
    proxy = lab.proxy([lab.backend()], timeouts={"request_head": "500ms"})
    wire = proxy.client(preamble=PREFACE + opening(1) + opening(3, ["END_STREAM"])).wire
    with contextlib.suppress(ConnectionResetError):
        wire.read_to_end()
    assert wire.ends()


# Flow control


def test_stalled_downloads_block_no_sibling(site):
    site.serve(lambda stream: endless(stream) if stream.request.target == "/endless" else echo(stream))
    clients = [site.client()] * 20 if "http2" in site.protocol else [site.client() for _ in range(2)]
    stalled = [client.send_request(target="/endless") for client in clients]
    for stream in stalled:
        stream.read_head()
    sibling = clients[0] if "http2" in site.protocol else site.client()
    for _ in range(5):
        assert sibling.request("PUT", body=bytes(400_000)).body == bytes(400_000)
    assert stalled[0].read_some()


@only(clients=["http2"], backends=["http2"])
def test_stalled_uploads_block_no_sibling(site):
    gate = Gate()
    site.serve(lambda stream: gate(stream) if stream.request.target == "/stalled" else echo(stream))
    client = site.client()
    stalled = [client.start("PUT", "/stalled") for _ in range(20)]
    for _ in range(4):
        for stream in stalled:
            while size := stream.window():
                stream.send_data(bytes(size))
        assert client.request("PUT", body=bytes(400_000)).body == bytes(400_000)
    gate.open()
    for stream in stalled:
        stream.send_end()
        assert stream.read_response().status == 200
    assert len(site.backend.connections) == 1


@only(clients=["http2"], layers=[""])
def test_a_connection_full_of_stalled_streams_costs_bounded_memory(lab, io, pair):
    sent = []

    def handler(stream):
        stream.start_response()
        while True:
            sent.append(stream.send_data(bytes(1 << 16)))

    proxy, _ = lab.pair(pair, handler, program=program_from("RINGWAY_RELEASE"))
    at_rest, client = proxy.rss_bytes(), proxy.client()
    for stream in [client.send_request() for _ in range(100)]:
        stream.read_head()
    wait_for_stall(lambda: len(sent))
    print(f"{(proxy.rss_bytes(peak=True) - at_rest) / 100 / 1024:.0f} KiB a stream")
    assert proxy.rss_bytes(peak=True) - at_rest < 100 * (256 << 10) + (16 << 20)


@http2_client
def test_abandoned_uploads_give_their_window_back(site):
    gate = site.serve(Gate(lambda stream: None))
    client = site.client()
    client.http2.wait(lambda: client.http2.settings, "the settings")
    window = client.http2.h2.outbound_flow_control_window
    for count in range(1, 21):
        stream = client.start("PUT")
        stream.send_data(bytes(60_000))
        gate.wait_for(count)
        stream.reset()
    gate.open()
    site.serve(echo)
    assert client.request("PUT", body=bytes(400_000)).body == bytes(400_000)
    assert client.http2.h2.outbound_flow_control_window >= window // 4


# To backends


@http2_backend
def test_requests_share_one_backend_connection(site):
    site.client().get()
    gate = site.serve(Gate())
    streams = [site.client().send_request("PUT", body=str(number)) for number in range(10)]
    gate.wait_for(10)
    gate.open()
    assert [int(stream.read_response().text) for stream in streams] == list(range(10))
    assert len(site.backend.connections) == 1
    assert site.seen.scheme == ("https" if "tls" in site.protocol else "http")


def test_a_backends_stream_limit_is_kept_by_opening_more_connections(lab, io):
    gate = Gate()
    backend = lab.backend(protocol="http2", max_streams=3)
    proxy = lab.proxy([backend], {"protocol": "http2"}, "http2", timeouts={"backend_idle": "1m"})
    client = proxy.client()
    client.get()
    backend.handler = gate
    streams = []
    for count in range(1, 13):
        streams.append(client.send_request("POST", body="x"))
        gate.wait_for(count)
    gate.open()
    assert [stream.read_response().status for stream in streams] == [200] * 12
    assert len(backend.connections) == 4


def test_a_burst_to_a_new_backend_with_a_low_stream_limit_is_served(lab, io):
    script = """require("http2").createServer({settings: {maxConcurrentStreams: 2}},
        (request, response) => request.pipe(response)).listen(+process.argv[1], "127.0.0.1")"""
    lab.spawn(["node", "-e", script, port := lab.port()], port)
    client = lab.proxy([f"127.0.0.1:{port}"], {"protocol": "http2"}, "http2").client()
    with client.http2.changed:
        streams = [client.send_request("POST", body="page") for _ in range(40)]
    assert [stream.read_response().text for stream in streams] == ["page"] * 40


def refuse_stream(stream):
    stream.reset(ErrorCodes.REFUSED_STREAM)


def go_away_before(stream):
    stream.connection.send_frame(frame.GoAwayFrame(last_stream_id=max(stream.id - 2, 0)))


@http2_backend
@pytest.mark.parametrize("refuse", [refuse_stream, go_away_before])
def test_an_unprocessed_post_is_sent_again(site, pace, refuse):
    calls = itertools.count()
    site.serve(lambda stream: echo(stream) if next(calls) else refuse(stream))
    assert site.client().request("POST", body="once").text == "once"
    assert len(site.backend.requests) == 2


@http2_backend
def test_a_backend_that_refuses_everything_is_not_asked_for_ever(site):
    site.serve(refuse_stream)
    assert site.client().request("POST", body="x").status in (502, 503)
    assert len(site.backend.requests) <= 10


@http2_backend
def test_a_post_reset_for_another_reason_is_not_sent_again(site):
    site.serve(lambda stream: stream.reset(ErrorCodes.INTERNAL_ERROR))
    assert site.client().request("POST", body="x").status == 502
    assert len(site.backend.requests) == 1


@http2_backend
def test_after_goaway_open_streams_finish_and_new_ones_go_elsewhere(site):
    gate, warned = Gate(), threading.Event()

    @site.serve
    def _(stream):
        if warned.is_set():
            return echo(stream)
        warned.set()
        stream.connection.send_frame(frame.GoAwayFrame(last_stream_id=stream.id))
        stream.start_response(103)
        gate(stream)

    old = site.client().send_request("POST", body="old")
    assert old.read_head().status == 103
    assert site.client().request("POST", body="new").text == "new"
    gate.open()
    assert old.read_response().text == "old"
    assert len(site.backend.connections) == 2
    wait_until(lambda: len(site.backend.wires) == 1, "the old connection to close")


@only(backends=["http2"], layers=[""])
@pytest.mark.parametrize("headers", [
    [(":status", "200"), ("x-a", "1\r\nset-cookie: a=1")], [(":status", "200"), ("x a", "1")],
    [(":status", "200"), ("transfer-encoding", "chunked")], [(":status", "200"), ("content-length", "5")],
    [(":status", "20")], [(":status", "101")], [("x-a", "1")],
], ids=["line-break", "space-in-name", "transfer-encoding", "length-with-no-body", "short", "101",
        "no-status"])
def test_a_malformed_response_is_never_relayed(site, headers):
    @site.serve
    def _(stream):
        with stream.connection.sending() as library:
            block = library.encoder.encode(encode_fields(headers))
            stream.connection.send_frame(frame.HeadersFrame(stream.id, block,
                                                            flags=["END_HEADERS", "END_STREAM"]))

    assert outcome(site.client().send_request("POST")) in (502, "reset")


def test_a_backend_that_speaks_only_http1_gets_502(lab, io):
    def answer_in_http1(listener):
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")

    port = lab.port()
    with socket.create_server(("127.0.0.1", port)) as listener:
        Background(answer_in_http1, listener)
        proxy = lab.proxy([{"name": "alpha", "address": f"127.0.0.1:{port}"}],
                          {"protocol": "http2", "health": False})
        assert proxy.request("POST").status == 502
    proxy.wait_for_log("web", "alpha", "HTTP/2")

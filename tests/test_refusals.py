"""Malformed and oversized messages are refused, and disturb no other."""

import contextlib

import pytest

from harness import echo, reply
from harness.site import http1_backend, http1_client, http1_only, only, plain_http1

POST = "POST / HTTP/1.1\r\nHost: a\r\n"
CHUNKED = POST + "Transfer-Encoding: chunked\r\n\r\n"
NEXT_REQUEST = "GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n"

BAD_REQUESTS = {
    "length-then-coding": POST + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "coding-then-length": POST + "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
    "empty-coding-and-length": POST + "Transfer-Encoding:\r\nContent-Length: 1\r\n\r\nx",
    "equal-lengths": POST + "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx",
    "unequal-lengths": POST + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx",
    "list-of-lengths": POST + "Content-Length: 1, 1\r\n\r\nx",
    "plus-length": POST + "Content-Length: +1\r\n\r\nx",
    "minus-length": POST + "Content-Length: -1\r\n\r\n",
    "hex-length": POST + "Content-Length: 0x1\r\n\r\nx",
    "spaced-length": POST + "Content-Length: 1 0\r\n\r\nx",
    "empty-length": POST + "Content-Length:\r\n\r\n",
    "overflowing-length": POST + "Content-Length: 18446744073709551617\r\n\r\nx",
    "coding-on-1.0": "POST / HTTP/1.0\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "coding-without-chunked": POST + "Transfer-Encoding: gzip\r\n\r\n",
    "identity-coding": POST + "Transfer-Encoding: identity\r\n\r\n",
    "chunked-not-last": POST + "Transfer-Encoding: chunked, gzip\r\n\r\n0\r\n\r\n",
    "nearly-chunked": POST + "Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n",
    "space-before-colon": POST + "Content-Length : 1\r\n\r\nx",
    "tab-before-colon": POST + "X-A\t: 1\r\n\r\n",
    "no-colon": POST + "X-A\r\n\r\n",
    "no-name": POST + ": 1\r\n\r\n",
    "non-token-name": POST + "X-\xe9: 1\r\n\r\n",
    "folded-line": POST + "X-A: 1\r\n 2\r\n\r\n",
    "folded-empty-value": POST + "X-A:\r\n\t2\r\n\r\n",
    "blank-before-first-field": "GET / HTTP/1.1\r\n Host: a\r\n\r\n",
    "bare-cr": POST + "X-A: 1\rX-B: 2\r\n\r\n",
    "bare-lf": POST + "X-A: 1\nX-B: 2\r\n\r\n",
    "bare-lf-throughout": "GET / HTTP/1.1\nHost: a\n\n",
    "nul": POST + "X-A: 1\x002\r\n\r\n",
    "no-host": "GET / HTTP/1.1\r\n\r\n",
    "no-host-with-absolute-target": "GET http://a/ HTTP/1.1\r\n\r\n",
    "two-hosts": POST + "Host: a\r\n\r\n",
    "space-in-host": "GET / HTTP/1.1\r\nHost: a b\r\n\r\n",
    "path-in-host": "GET / HTTP/1.1\r\nHost: a/b\r\n\r\n",
    "user-in-host": "GET / HTTP/1.1\r\nHost: a@b\r\n\r\n",
    "user-in-target": "GET http://a@b/ HTTP/1.1\r\nHost: b\r\n\r\n",
    "non-hex-chunk-size": CHUNKED + "g\r\nx\r\n0\r\n\r\n",
    "prefixed-chunk-size": CHUNKED + "0x1\r\nx\r\n0\r\n\r\n",
    "signed-chunk-size": CHUNKED + "-1\r\nx\r\n0\r\n\r\n",
    "empty-chunk-size": CHUNKED + "\r\n\r\n",
    "overflowing-chunk-size": CHUNKED + "10000000000000001\r\nx\r\n0\r\n\r\n",
    "bare-lf-after-chunk-size": CHUNKED + "1\nx\r\n0\r\n\r\n",
    "bare-lf-in-chunk-extension": CHUNKED + "1;a\nb\r\nx\r\n0\r\n\r\n",
    "overlong-chunk": CHUNKED + "1\r\nxx\r\n0\r\n\r\n",
    "malformed-trailer": CHUNKED + "1\r\nx\r\n0\r\nX-A : 1\r\n\r\n",
    "no-version": "GET /\r\nHost: a\r\n\r\n",
    "rtsp": "OPTIONS / RTSP/1.0\r\nHost: a\r\n\r\n",
    "ice": "SOURCE / ICE/1.0\r\nHost: a\r\n\r\n",
    "version-2-in-text": "GET / HTTP/2.0\r\nHost: a\r\n\r\n",
    "version-0.9": "GET / HTTP/0.9\r\nHost: a\r\n\r\n",
    "lower-case-version": "GET / http/1.1\r\nHost: a\r\n\r\n",
    "no-method": " / HTTP/1.1\r\nHost: a\r\n\r\n",
    "non-token-method": "G(T / HTTP/1.1\r\nHost: a\r\n\r\n",
    "space-in-target": "GET /a b HTTP/1.1\r\nHost: a\r\n\r\n",
    "tab-in-target": "GET /a\tb HTTP/1.1\r\nHost: a\r\n\r\n",
    "nul-in-target": "GET /a\0b HTTP/1.1\r\nHost: a\r\n\r\n",
    "relative-target": "GET a HTTP/1.1\r\nHost: a\r\n\r\n",
    "asterisk-without-options": "GET * HTTP/1.1\r\nHost: a\r\n\r\n",
}

OK = "HTTP/1.1 200 OK\r\n"
BAD_RESPONSES = {
    "coding-and-length": OK + "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
    "length-and-coding": OK + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "unequal-lengths": OK + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx",
    "signed-length": OK + "Content-Length: -1\r\n\r\n",
    "other-coding": OK + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    "bare-cr": OK + "X-A: 1\rSet-Cookie: a=1\r\nContent-Length: 0\r\n\r\n",
    "nul": OK + "X-A: \0\r\nContent-Length: 0\r\n\r\n",
    "blank-after-length": OK + "X-A : 1\r\nContent-Length : 0\r\n\r\n",
    "blank-after-coding": OK + "Transfer-Encoding\t: chunked\r\n\r\n0\r\n\r\n",
    "blank-within-name": OK + "X A : 1\r\nContent-Length: 0\r\n\r\n",
    "folded-line-with-colon": OK + "X-A: 1\r\n X-B : 2\r\nContent-Length: 0\r\n\r\n",
    "status-099": "HTTP/1.1 099 Odd\r\n\r\n",
    "status-of-four-digits": "HTTP/1.1 2000 OK\r\n\r\n",
    "another-protocol": "SSH-2.0-OpenSSH_9.2\r\n",
    "rtsp": "RTSP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n",
    "switch-that-nobody-asked-for": "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n",
    "head-too-large": OK + f"X-A: {'a' * 66000}\r\nContent-Length: 0\r\n\r\n",
    "too-many-fields": OK + "a: 1\r\n" * 256 + "Content-Length: 0\r\n\r\n",
}

plain_clients = only(clients=["http1", "http2"], backends=["http1"], layers=[""])


def cases(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=list(table))


def assert_own_answer(site, response, status):
    assert (response.status, response.backend) == (status, None)
    assert response["Content-Type"].startswith("text/plain") and response["Date"]
    assert 0 < len(response.body) < 200
    assert "127.0.0.1" not in response.text and str(site.backend.port) not in response.text


def assert_refused(site, text, status):
    bystander, client = site.client(dribble=False), site.client()
    response = client.raw((text + NEXT_REQUEST).encode("latin-1"))
    assert_own_answer(site, response, status)
    assert response.tokens("Connection") == ["close"] and client.wire.read_to_end() == b""
    assert bystander.get("/bystander").status == 200
    assert [request.target for request in site.backend.requests if request.complete] == ["/bystander"]
    return response


@plain_http1
@cases("text", BAD_REQUESTS)
def test_a_malformed_request_gets_400_and_a_close(site, pace, text):
    assert_refused(site, text, 400)


@http1_client
@pytest.mark.parametrize("name", ["coding-then-length", "overlong-chunk", "malformed-trailer"])
def test_bad_framing_completes_no_request_in_any_protocol(site, pace, name):
    assert_refused(site, BAD_REQUESTS[name], 400)


@http1_only
@pytest.mark.parametrize("codings", ["gzip, chunked", "gzip\r\nTransfer-Encoding: chunked"],
                         ids=["list", "lines"])
def test_another_coding_before_chunked_gets_501(site, pace, codings):
    assert_refused(site, f"{POST}Transfer-Encoding: {codings}\r\n\r\n0\r\n\r\n", 501)


@http1_only
def test_connect_gets_405(site, pace):
    assert "Allow" in assert_refused(site, "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n\r\n", 405)


@http1_only
def test_a_request_before_a_malformed_one_is_answered_first(site, pace):
    client = site.client()
    client.wire.send(POST + "Content-Length: 2\r\n\r\nok" + BAD_REQUESTS["no-host"])
    assert [client.expect().read_response().status for _ in range(2)] == [200, 400]


@http1_only
@pytest.mark.parametrize("text, status, limit", [
    (f"GET /{'a' * 66000} HTTP/1.1\r\nHost: a\r\n\r\n", 414, "64 KiB"),
    (f"{POST}X-A: {'a' * 66000}\r\n\r\n", 431, "64 KiB"),
    (POST + f"X-A: {'a' * 1000}\r\n" * 66 + "\r\n", 431, "64 KiB"),
    (POST + "a: 1\r\n" * 256 + "\r\n", 431, "256"),
], ids=["target", "field", "head", "count"])
def test_a_head_past_a_limit_is_refused_by_name(site, pace, text, status, limit):
    assert limit in assert_refused(site, text, status).text


@http1_only
@pytest.mark.parametrize("start, filler", [
    ("", "A"), ("GET /", "a"), (POST + "X-A:", " "), (CHUNKED + "0\r\nX-A: ", "a"),
    (CHUNKED + "0\r\n", "a: 1\r\n"),
], ids=["method", "target", "blanks", "trailer", "trailers"])
def test_an_endless_head_is_refused_before_it_ends(site, start, filler):
    assert site.client().raw(start + filler * 100_000).status in (400, 414, 431, 501)


@http1_only
def test_endless_blank_lines_end_their_connection(site):
    with pytest.raises(ConnectionError):
        site.client().raw("\r\n" * 100_000)


def test_heads_just_within_the_limits_pass(site):
    fields = [(f"x-{number:03}", "v" * 210) for number in range(250)]
    site.serve(lambda stream: stream.respond(fields=fields))
    assert set(site.client().get(fields=fields).fields) >= set(fields)
    assert set(site.seen.fields) >= set(fields)


@plain_clients
@cases("text", BAD_RESPONSES)
def test_a_malformed_response_gets_502(site, pace, text):
    site.serve(reply(text))
    assert_own_answer(site, site.client().get(), 502)
    site.serve(echo)
    assert site.client().get().status == 200
    assert len(site.backend.requests) == len(site.backend.connections) == 2


@http1_backend
def test_half_a_head_gets_502_and_no_retry(site, pace):
    site.serve(reply(OK + "Content-Le", close=True))
    assert_own_answer(site, site.client().get(), 502)
    assert len(site.backend.requests) == 1


@http1_backend
def test_a_bad_chunk_in_a_response_never_looks_complete(site, pace):
    site.serve(reply(OK + "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\nzz\r\n0\r\n\r\n"))
    with contextlib.suppress(ConnectionError):
        assert site.client().get().status == 502


def test_ringways_own_answer_to_head_has_no_body(site):
    site.serve(lambda stream: stream.request.wire.reset())
    client = site.client()
    response = client.request("HEAD")
    assert (response.status, response.body) == (502, b"")
    if response.tokens("Connection") == ["close"]:
        assert client.wire.read_to_end() == b""
    else:
        site.serve(echo)
        assert client.get().status == 200


def test_the_cause_of_a_502_is_logged_once_and_without_secrets(lab, io):
    proxy = lab.proxy([lab.backend(reply(BAD_RESPONSES["coding-and-length"]), "alpha")])
    for _ in range(20):
        assert proxy.get("/?token=secret", {"Cookie": "a=secret"}, key="secret").status == 502
    proxy.stop()
    assert len(proxy.log_lines("web", "alpha", "response", "Content-Length", "Transfer-Encoding")) in (1, 2)
    assert "secret" not in proxy.log

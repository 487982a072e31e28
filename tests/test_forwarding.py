"""What a backend is told about its client, and the fields that a pool edits."""

import ipaddress
import struct

import pytest

from harness import PROTOCOLS, reply

FORGED = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "gopher", "X-Forwarded-Host": "forged.test",
          "Forwarded": "for=192.0.2.1", "X-Real-IP": "192.0.2.1"}
UNDERSCORED = {"X_Forwarded_For": "192.0.2.1", "x-forwarded_proto": "gopher",
               "X_FORWARDED_HOST": "forged.test",
               "X_Real_IP": "192.0.2.1", "X.Real.IP": "192.0.2.1"}
SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"


def version_2(source, command=0x21, extra=b""):
    address = ipaddress.ip_address(source)
    block = address.packed * 2 + struct.pack("!HH", 5555, 80) + extra
    family = 0x11 if address.version == 4 else 0x21
    return SIGNATURE + struct.pack("!BBH", command, family, len(block)) + block


def test_an_untrusted_client_cannot_say_who_it_is(site, pair):
    site.client(source="127.0.0.7").get(fields={"Host": "Site.test:8080", **FORGED, **UNDERSCORED})
    assert site.seen["Host"] == site.seen["X-Forwarded-Host"] == "Site.test:8080"
    assert site.seen["X-Forwarded-For"] == "127.0.0.7"
    assert site.seen["X-Forwarded-Proto"] == ("https" if "tls" in pair.client else "http")
    assert [field for field in site.seen.fields if field[1] in FORGED.values()] == []


def test_only_a_trusted_proxy_is_believed(lab):
    backend = lab.backend()
    proxy = lab.proxy([backend], trusted_proxies=["127.0.1.0/24"])

    proxy.client(source="127.0.1.9").get(fields=[*FORGED.items(), ("X-Forwarded-For", "192.0.2.2")])
    seen = backend.requests[-1]
    assert seen.tokens("X-Forwarded-For") == ["192.0.2.1", "192.0.2.2", "127.0.1.9"]
    assert all(seen[name] == value for name, value in FORGED.items() if name != "X-Forwarded-For")

    proxy.client(source="127.0.1.9").get()
    seen = backend.requests[-1]
    assert seen["X-Forwarded-For"] == "127.0.1.9"
    assert (seen["X-Forwarded-Proto"], seen["X-Forwarded-Host"]) == ("http", "site.test")

    proxy.client(source="127.0.2.9").get(fields=FORGED)
    assert backend.requests[-1]["X-Forwarded-For"] == "127.0.2.9"


def test_one_listener_serves_both_families(lab, io):
    backend, port = lab.backend(), lab.port()
    proxy = lab.proxy([backend], listen=f":{port}")
    for host in ("127.0.0.1", "::1"):
        proxy.client(port=port, host=host).get()
        assert backend.requests[-1]["X-Forwarded-For"] == host


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_proxy_header_names_the_client(lab, io, pace, protocol):
    backend = lab.backend()
    proxy = lab.proxy([backend], protocol=protocol, listener={"proxy_protocol": True})
    for header, address in [
        (b"PROXY TCP4 192.0.2.1 192.0.2.2 5555 80\r\n", "192.0.2.1"),
        (b"PROXY TCP6 2001:db8::1 2001:db8::2 5555 80\r\n", "2001:db8::1"),
        (b"PROXY UNKNOWN\r\n", "127.0.0.1"),
        (b"PROXY UNKNOWN anything at all\r\n", "127.0.0.1"),
        (version_2("192.0.2.3"), "192.0.2.3"),
        (version_2("2001:db8::3"), "2001:db8::3"),
        (version_2("::ffff:192.0.2.4"), "192.0.2.4"),
        (version_2("192.0.2.5", extra=b"\x04\x03\x00" + bytes(0x300)), "192.0.2.5"),
        (version_2("192.0.2.6", command=0x20), "127.0.0.1"),
        (SIGNATURE + b"\x20\x00\x00\x00", "127.0.0.1"),
    ]:
        client = proxy.client(preamble=header, dribble=pace)
        for _ in range(2):
            assert client.get(fields=FORGED).status == 200
            assert backend.requests[-1]["X-Forwarded-For"] == address


def test_a_proxy_header_and_a_request_in_one_write(lab, io):
    backend = lab.backend()
    proxy = lab.proxy([backend], listener={"proxy_protocol": True}, trusted_proxies="192.0.2.0/24")
    request = b"GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 198.51.100.1\r\n\r\n"
    for header in (b"PROXY TCP4 192.0.2.1 192.0.2.2 5555 80\r\n", version_2("192.0.2.1")):
        assert proxy.client().raw(header + request).status == 200
        assert backend.requests[-1].tokens("X-Forwarded-For") == ["198.51.100.1", "192.0.2.1"]


def test_a_missing_or_malformed_proxy_header_forwards_nothing(lab, io, pace):
    backend = lab.backend()
    proxy = lab.proxy([backend], listener={"proxy_protocol": True})
    for header in [
        b"", b"PROXY TCP4 192.0.2.1\r\n", b"PROXY TCP4 192.0.2.256 192.0.2.2 1 2\r\n",
        b"PROXY TCP4 2001:db8::1 2001:db8::2 1 2\r\n", b"PROXY TCP4 192.0.2.1 192.0.2.2 65536 2\r\n",
        b"PROXY TCP5 192.0.2.1 192.0.2.2 1 2\r\n", b"PROXY UNKNOWN " + b"x" * 200 + b"\r\n",
        version_2("192.0.2.1", command=0x31), version_2("192.0.2.1", command=0x22),
        SIGNATURE + b"\x21\x11\x00\x04abcd",
    ]:
        with pytest.raises(ConnectionError):
            proxy.client(dribble=pace).raw(header + b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    assert backend.requests == []
    proxy.wait_for_log("PROXY")


def test_a_proxy_header_is_not_believed_on_an_ordinary_listener(lab):
    client = lab.proxy([lab.backend()]).client()
    assert client.raw("PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n").status == 400


def test_a_pool_edits_the_fields_of_both_heads(lab, pair):
    def handler(stream):
        stream.respond(fields=[("server", "x"), ("X-Frame", "1"), ("x-frame", "2"), ("X-Backend", "forged")])

    proxy, backend = lab.pair(pair, handler, pool={
        "backend_header": "X-Backend",
        "request_headers": {"set": {"X-Env": "prod", "X-New": "1"}, "remove": ["Authorization"]},
        "response_headers": {"set": {"X-Frame": "deny"}, "remove": ["Server"]}})
    response = proxy.get(fields=[("x-env", "1"), ("X-ENV", "2"), ("AUTHORIZATION", "1"), ("X-Kept", "1")])
    seen = backend.requests[-1]
    assert (seen["X-Env"], seen["X-New"], seen["Authorization"], seen["X-Kept"]) == ("prod", "1", None, "1")
    assert (response["X-Frame"], response["Server"], response["X-Backend"]) == ("deny", None, "a")


def test_a_field_is_the_key_before_it_is_removed(lab):
    backends = lab.backends(4)
    proxy = lab.proxy(backends, {"request_headers": {"remove": "X-Key"}})
    keys = [f"user-{number}" for number in range(20)]
    assert proxy.placement(keys) == proxy.owners(keys)
    assert not any("X-Key" in request for backend in backends for request in backend.requests)


def test_a_pool_may_set_the_host(lab, pair):
    proxy, backend = lab.pair(pair, pool={"request_headers": {"set": {"Host": "origin.test"}}})
    proxy.get()
    seen = backend.requests[0]
    assert (seen["Host"], seen["X-Forwarded-Host"]) == ("origin.test", "site.test")


def test_backends_are_not_named_unless_the_pool_asks(lab):
    proxy = lab.proxy([lab.backend(reply("HTTP/1.1 204 No Content\r\n\r\n"), "alpha")])
    assert [name for name, _ in proxy.get().fields] == ["Date"]


def test_a_request_id_is_added_where_missing_and_survives_a_retry(lab):
    good, bad = lab.backend(), lab.backend(lambda stream: stream.reset())
    proxy = lab.proxy([good, bad], request_id=True, workers=2)
    key = proxy.key_of(good)
    for _ in range(50):
        proxy.get(key=key)
    assert len({request["X-Request-Id"] for request in good.requests} - {None}) == 50
    proxy.get(fields={"x-request-id": "mine"}, key=key)
    assert good.requests[-1]["X-Request-Id"] == "mine"
    proxy.get(key=proxy.key_of(bad))
    assert good.requests[-1]["X-Request-Id"] == bad.requests[-1]["X-Request-Id"]

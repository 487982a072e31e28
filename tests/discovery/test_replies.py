"""Replies that no healthy registry gives, from a scripted server."""

import json

import pytest

from harness import Authority, wait_until
from harness.ringway import program_from

from .scenario import follow, secret_is_hidden, source, wait_for_source
from .servers import encode, secret_file

INDEX = {"X-Consul-Index": "7"}


def listing(kind, backend):
    if kind == "consul":
        return [{"Node": {"Node": "rack", "Address": "127.0.0.1"},
                 "Service": {"ID": "a", "Port": backend.port}}]
    if kind == "etcd":
        return {"header": {"revision": "7"},
                "kvs": [{"key": encode("/web/a"), "value": encode(backend.address)}]}
    endpoints = {"endpoints": [{"addresses": ["127.0.0.1"]}], "ports": [{"port": backend.port}]}
    return {"kind": "EndpointSliceList", "metadata": {"resourceVersion": "7"}, "items": [endpoints]}


def answer(status, body, fields=INDEX):
    def handler(stream):
        stream.read_body()
        stream.respond(status, fields, body)
    return handler


def follow_script(lab, kind, extra=None, **launch):
    backend = lab.backend()
    registry = lab.backend(answer(200, json.dumps(listing(kind, backend))))
    options = {"prefix": "/web/"} if kind == "etcd" else {"service": "web"}
    options.update(type=kind, address=f"http://{registry.address}", **(extra or {}))
    proxy = follow(lab, options, **launch)
    wait_until(proxy.members, "the first list")
    return registry, proxy


@pytest.mark.parametrize("kind", ["consul", "etcd", "kubernetes"])
@pytest.mark.parametrize("body, error", [("<html>Sign in</html>", "not JSON"), ("{}", "the reply is not a")])
def test_a_malformed_reply_keeps_the_list(lab, kind, body, error):
    registry, proxy = follow_script(lab, kind)
    registry.handler = answer(200, body)
    wait_for_source(proxy, "failing", error)
    assert proxy.get(key="x").backend == "a"


@pytest.mark.parametrize("status, body, fields, error", [
    (500, "bad token: the-secret", {}, "HTTP status 500"),
    (200, "[]", {**INDEX, "X-Consul-Results-Filtered-By-ACLs": "true"}, "may not read"),
    (200, "[1, null]", INDEX, "no valid record"),
    (200, None, INDEX, "64 MiB"),
])
def test_a_refused_reply_keeps_the_list(lab, status, body, fields, error):
    registry, proxy = follow_script(lab, "consul", {"token_file": secret_file(lab, "token", "the-secret")})
    registry.handler = answer(status, body or b" " * (65 << 20), fields)
    wait_for_source(proxy, "failing", error)
    assert proxy.get(key="x").backend == "a"
    assert secret_is_hidden(proxy, "the-secret")


@pytest.mark.parametrize("kind", ["consul", "etcd", "kubernetes"])
def test_an_odd_value_in_a_field_that_is_not_read_loses_nothing(lab, kind):
    registry, proxy = follow_script(lab, kind)
    moved = lab.backend(name="moved")
    odd = rb'{"Output": "\u0000 \\u0000 \ud83d' + b' \xe9", "\\u0000": [18446744073709551615, 1e999], '
    registry.handler = answer(200, json.dumps(listing(kind, moved)).encode().replace(b"{", odd, 1))
    wait_until(lambda: proxy.get(key="x").backend == "moved", "the new list")


def test_a_nul_does_not_cut_an_address_short(lab):
    registry, proxy = follow_script(lab, "consul")
    registry.handler = answer(200, json.dumps(listing("consul", lab.backend())).replace(".1", r".1\u0000x"))
    wait_for_source(proxy, "failing", "no valid record")


def test_a_refusal_gives_the_servers_reason_as_one_short_line(lab):
    token = secret_file(lab, "token", "a-long-token")
    registry, proxy = follow_script(lab, "kubernetes", {"token_file": token})
    for status, body, shown in [
        (400, json.dumps({"kind": "Status", "message": "two\nlines \x1b[2Jé"}), ": two lines  [2J??"),
        (500, "No cluster leader\n", ": No cluster leader"),
        (501, "x" * 5000, ": " + "x" * 196 + "..."),
        (502, "<html>Bad Gateway</html>", ""),
        (503, "unknown token a-long-t...", ""),
    ]:
        registry.handler = answer(status, body)
        error = wait_for_source(proxy, "failing", f"HTTP status {status}")["last_error"]
        assert error.endswith(f"endpointslices{shown}")


def test_an_intermediate_in_ca_is_trusted_as_on_a_pool(lab):
    issuer, backend = Authority(lab.folder, lab.authority), lab.backend()
    registry = lab.backend(answer(200, json.dumps(listing("consul", backend))), protocol="http1+tls",
                           certificate=issuer.issue())
    options = {"type": "consul", "service": "web", "address": f"https://{registry.address}"}
    wait_for_source(follow(lab, {**options, "tls": {"ca": issuer.path}}), "ok")


def test_memory_stays_flat_over_many_large_replies(lab):
    registry, proxy = follow_script(lab, "consul", program=program_from("RINGWAY_RELEASE"))
    registry.handler = answer(200, json.dumps(listing("consul", lab.backend())).ljust(500_000))

    def resident_after(replies):
        for _ in range(replies):
            seen = len(registry.requests)
            wait_until(lambda: len(registry.requests) > seen, "the next query")
        return proxy.rss_bytes()
    before = resident_after(6)
    assert resident_after(20) - before < 4e6


def test_neither_a_proxy_variable_nor_a_redirect_is_followed(lab):
    elsewhere = lab.backend(name="elsewhere")
    url = f"http://{elsewhere.address}"
    environment = {"http_proxy": url, "ALL_PROXY": url, "no_proxy": "", "NO_PROXY": ""}
    registry, proxy = follow_script(lab, "consul", environment=environment)
    registry.handler = answer(307, "", {"Location": url})
    wait_for_source(proxy, "failing", "307")
    assert not elsewhere.requests


def test_consul_starts_again_when_its_index_falls(lab):
    registry, proxy = follow_script(lab, "consul")
    wait_until(lambda: "index=7&" in registry.requests[-1].target, "a blocking query")
    seen = len(registry.requests)
    registry.handler = answer(200, "[]", {"X-Consul-Index": "0"})
    wait_until(lambda: "index=1&" in registry.requests[-1].target, "a query from index 1")
    assert "index=0&" in "".join(request.target for request in registry.requests[seen:])
    assert source(proxy)["errors"] == 0

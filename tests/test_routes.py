"""Conditions, steps and actions of routes, over HTTP/1 and HTTP/2."""

import collections
import gzip
import json
import sys
import tomllib

import pytest

from harness import Gate, run

SITE = r"""
trusted_proxies = "127.0.0.1"

[values]
account = { from = "header:Authorization", regex = '^Bearer tok_([^_]+)_' }
page = { from = "uri", drop_query = ["utm_*", "fbclid"] }

[[routes]]
when = { scheme = "http" }
redirect = "https://${host}${uri}"

[[routes]]
path = "/ping"
respond = { status = 200, body = "pong" }

[[routes]]
host = ["api.example.com", "*.api.example.com"]
path_prefix = "/v1"
when.method = ["GET", "POST"]
when."json:/model" = "llama"
when."header:X-Beta" = true
when."cookie:tier" = { regex = '^gold' }
strip_prefix = true
allow = ["10.0.0.0/8"]
max_body = "10MiB"
rate_limit = { rate = "100/s", burst = 200, key = "client_ip" }
request_headers = { set = { X-Real-IP = "${client_ip}" } }
response_headers = { set = { X-Request-Id = "${request_id}" } }
timeouts = { response = "30s" }
pool = "api"

[[routes]]
path_regex = '^/rooms/(?<room>[^/]+)/(?<rest>.*)'
key = "capture:room"
rewrite = "/v2/${capture:rest}"
split = { stable = 95, canary = 5 }

[[routes]]
path = "/old"
redirect = { to = "/new", status = 302 }

[[routes]]
path = "/about"
respond = { file = "page.html" }

[[routes]]
path_prefix = "/cached"
key = ["value:account", "value:page"]
pool = "stable"

[[routes]]
path_prefix = "/down"
pool = "down"

[error_pages]
503 = "maintenance.html"
"""
HTTPS = {"X-Forwarded-Proto": "https"}
API = {**HTTPS, "Host": "eu.api.example.com", "X-Beta": "1", "Cookie": "a=b; tier=golden",
       "X-Forwarded-For": "10.1.2.3"}
LLAMA = '{"model": "llama"}'


@pytest.fixture(params=["http1", "http2"])
def protocol(request):
    return request.param


@pytest.fixture
def serve(lab, io, protocol):
    """Starts a ringway with these routes. Those with no action go to one backend, `proxy.backend`."""
    def start(*routes, pool=None, **top):
        backend = lab.backend()
        actions = {"pool", "split", "redirect", "respond"}
        routes = [route if actions & route.keys() else {**route, "pool": "web"} for route in routes]
        proxy = lab.start({"routes": routes, "pools": {"web": {"backends": [backend], **(pool or {})}},
                           **top}, protocol)
        proxy.backend = backend
        return proxy
    return start


@pytest.fixture
def example(lab, io, protocol):
    (lab.folder / "page.html").write_text("<p>About")
    (lab.folder / "maintenance.html").write_text("<p>Back soon")
    backends = {"api": lab.backends(1), "stable": lab.backends(4), "canary": lab.backends(1)}
    pools = {name: {"backends": each} for name, each in backends.items()}
    pools["down"] = {"backends": [lab.backend().member(drain=True)]}
    proxy = lab.start({**tomllib.loads(SITE), "pools": pools}, protocol)
    proxy.backends = backends
    return proxy


def test_redirects_and_fixed_responses(example):
    moved = example.get("/a%20b?c=d", {"Host": "Example.com:8080"})
    assert (moved.status, moved["Location"]) == (308, "https://example.com/a%20b?c=d")
    moved = example.get("/old?x", HTTPS)
    assert (moved.status, moved["Location"]) == (302, "/new")
    pong = example.get("/ping?x", HTTPS)
    assert (pong.status, pong.text, pong["Content-Type"]) == (200, "pong", "text/plain; charset=utf-8")
    head = example.request("HEAD", "/about", HTTPS)
    assert (head.text, head["Content-Length"], head["Content-Type"]) == ("", "8", "text/html; charset=utf-8")
    assert example.get("/about", HTTPS).text == "<p>About"
    assert example.get("/ping/", HTTPS).status == 404
    down = example.get("/down", HTTPS)
    assert (down.status, down.text, down["Content-Type"]) == (503, "<p>Back soon", "text/html; charset=utf-8")


def test_a_route_needs_all_its_conditions(example):
    response = example.request("POST", "/v1/chat%2Fs?x=1", {**API, "X-Real-IP": "forged"}, LLAMA)
    [seen] = example.backends["api"][0].requests
    assert (response.text, seen.target, seen["X-Real-IP"]) == (LLAMA, "/chat%2Fs?x=1", "10.1.2.3")
    assert response["X-Request-Id"] == seen["X-Request-Id"]
    for changed in [{"Host": "example.com"}, {"Cookie": "tier=not-gold"}, {"X-Beta": None}]:
        fields = {name: value for name, value in {**API, **changed}.items() if value}
        assert example.request("POST", "/v1/chat", fields, LLAMA).status == 404
    assert example.request("PUT", "/v1/chat", API, LLAMA).status == 404
    assert example.request("POST", "/v10", API, LLAMA).status == 404
    assert example.request("POST", "/v1", API, '{"model": "other"}').status == 404
    refused = example.request("POST", "/v1", {**API, "X-Forwarded-For": "11.0.0.1", "X-Request-Id": "r1"},
                              LLAMA)
    assert (refused.status, refused["X-Request-Id"]) == (403, "r1")


@pytest.mark.parametrize("padding, coded", [(0, True), (600_000, False), (600_000, True)])
def test_a_route_is_chosen_by_a_large_or_compressed_body(example, padding, coded):
    body = json.dumps({"prompt": "x" * padding, "model": "llama"}).encode()
    sent = gzip.compress(body) if coded else body
    response = example.request("POST", "/v1", {**API, **({"Content-Encoding": "gzip"} if coded else {})},
                               sent)
    assert response.body == sent
    assert response["X-Request-Id"] == example.backends["api"][0].requests[0]["X-Request-Id"]


def test_a_body_that_no_route_takes_is_not_awaited(serve):
    proxy = serve({"when": {"json:/a": "b"}}, {"max_body": "2kB"}, max_body="1kB")
    assert proxy.client().start("POST", fields={"Content-Length": 2001}).read_response().status == 413
    assert proxy.request("POST", body=bytes(2000)).status == 200


def test_a_body_is_not_awaited_for_a_route_that_is_ruled_out(serve):
    proxy = serve({"when": {"json:/a": "b", "header:X": True}, "respond": 201}, {"respond": 418})
    assert proxy.client().start("POST", fields={"Content-Length": 5}).read_response().status == 418


def test_a_split_goes_by_the_key_and_a_larger_share_only_gains(example):
    def canaries():
        with example.client() as client:
            served = {room: client.get(f"/rooms/{room}/a", HTTPS).backend for room in range(400)}
            assert all(client.get(f"/rooms/{room};x/b%20c?d", HTTPS).backend == served[room]
                       for room in range(30))
        assert len(set(served.values())) == 5
        return {room for room, name in served.items() if name == example.backends["canary"][0].name}

    before = canaries()
    assert {seen.target for seen in example.backends["stable"][0].requests} == {"/v2/a", "/v2/b%20c?d"}
    example.config["routes"][3]["split"] = {"canary": 30, "stable": 70}
    example.reload()
    after = canaries()
    assert 8 <= len(before) <= 35 and 90 <= len(after) <= 150 and before < after


def test_a_session_stays_on_its_side_of_a_split(lab):
    sides = {"one": lab.backends(2), "two": lab.backends(2)}
    proxy = lab.start({"routes": [{"key": "sticky:s", "split": {"one": 1, "two": 1}}],
                       "pools": {name: {"backends": each} for name, each in sides.items()}})
    sessions = {first["Set-Cookie"].split(";")[0]: first.backend
                for first in (proxy.get() for _ in range(60))}
    assert len(set(sessions.values())) == 4
    assert {cookie: proxy.get(fields={"Cookie": cookie}).backend for cookie in sessions} == sessions
    for name, backends in sides.items():
        proxy.config["pools"][name]["backends"] = backends[:1]
    proxy.reload()
    for cookie, earlier in sessions.items():
        renewed = (proxy.get(fields={"Cookie": cookie})["Set-Cookie"] or cookie).split(";")[0]
        assert proxy.get(fields={"Cookie": renewed}).backend == ("a" if earlier in "ab" else "c")


def test_computed_keys(example):
    owners = example.owners([key for n in range(20) for key in (f"/cached/{n}?a=1", f"user{n}")], "stable")
    for n in range(20):
        assert example.get(f"/cached/{n}?utm_source=x&a=1&fbclid=y",
                           HTTPS).backend == owners[f"/cached/{n}?a=1"]
        assert example.get("/cached",
                           {**HTTPS, "Authorization": f"Bearer tok_user{n}_s"}).backend == owners[f"user{n}"]


@pytest.mark.parametrize("source, target, fields, expected", [
    ("method", "/", {}, "GET"), ("scheme", "/", {"X-Forwarded-Proto": "https"}, "http"),
    ("query", "/?a=%41&b", {}, "a=%41&b"), ("query:a", "/?a=%41", {}, "A"),
    ("raw_query:a", "/?A=1&a&a=%41", {}, "%41"),
    ("arg:a", "/?a&A=%41&a=2", {}, "%41"), ("request_id", "/", {"X-Request-Id": "r"}, "r"),
    ("capture:1", "//%61;p/../%62;q/c", {}, "%62"), ("capture:0", "/a/b", {}, "/a"),
    ("capture:1", "/", {}, ""),
    ("host", "/", {"Host": "A.b.:1"}, "a.b"), ("cookie:a", "/", {}, ""), ("segment:2", "/a/b", {}, "b"),
    ("value:tidy", "/P?b=2&utm=1&a=9&b=1&%75tm_x&&", {}, "/p?a=9&b=2&b=1"),
    ("value:tidy", "/p?utm", {}, "/p"),
    ("value:first", "/?b=1&a=2", {}, "a"), ("value:first", "/", {}, ""),
])
def test_sources(lab, source, target, fields, expected):
    values = {"tidy": {"from": "uri", "drop_query": "utm*", "sort_query": True, "lower": True},
              "sorted": {"from": "query", "sort_query": True},
              "first": {"from": "value:sorted", "regex": "^[a-z]"}}
    route = {"path_regex": "^/([^/]+)?", "respond": {"body": "<${%s}> $${x} ${port}" % source}}
    proxy = lab.start({"values": values, "routes": [route]})
    assert proxy.get(target, fields).text == f"<{expected}> ${{x}} {proxy.port}"


def test_each_connection_has_its_own_listeners_port(lab, io):
    ports = lab.port(), lab.port()
    proxy = lab.start({"listen": [*map(lab.listener, ports)], "routes": [{"respond": {"body": "${port}"}}]})
    clients = [proxy.client(port=port) for port in ports]
    assert [int(client.get().text) for client in 2 * clients] == [*ports, *ports]


@pytest.mark.parametrize("when, passes, fails", [
    ({"query:debug": True}, "/?debug", "/?debugs"), ({"query:debug": False}, "/", "/?debug="),
    ({"query:a": ["x y", 7]}, "/?a=7", "/?a=x"), ({"query:a": {"not": ["x", "y"]}}, "/", "/?a=y"),
    ({"query:a": {"not": {"regex": "^x$"}}}, "/?a=x%0A", "/?a=x"), ({"path:1": "/a"}, "//%61;x/b", "/ab"),
    ({"uri": {"regex": r"^/a\?b$"}}, "/x/../a?b", "/a?bb"),
    ({"client_ip": "127.0.0.0/8", "segment:1": True}, "/a", "/"),
])
def test_when(lab, when, passes, fails):
    proxy = lab.start({"routes": [{"when": when, "respond": 204}]})
    assert (proxy.get(passes).status, proxy.get(fails).status) == (204, 404)


@pytest.mark.parametrize("route, target, expected", [
    ({"path_prefix": "/api"}, "//api/version", "//api/version"),
    ({"path_prefix": "/shop"}, "/shop;jsessionid=A1", "/shop;jsessionid=A1"),
    ({"path_prefix": "/projects", "deny": "::1"}, "/projects/a%2Fb", "/projects/a%2Fb"),
    ({"path_prefix": ["/a", "/a/b/"], "strip_prefix": True}, "/%61//b/c%20%41;x?y", "/c%20%41;x?y"),
    ({"path_prefix": "/a", "strip_prefix": True}, "/a?y", "/?y"),
    ({"path_prefix": "/a", "strip_prefix": True}, "/a/../a/x/../y/", "/y/"),
    ({"rewrite": "/t/${segment:2}${path:1}"}, "/a/secret/../b", "/t/b/a"),
    ({"path_regex": "^/(.*)", "rewrite": "/${capture:1}.png"}, "/a;x/%41;y", "/a/%41.png"),
    ({"rewrite": "/i/${value:id}/view"}, "/?id=7?x&y", "/i/7%3Fx/view?id=7?x&y"),
    ({"rewrite": "/x?"}, "/a?y", "/x"), ({"rewrite": "/v2${uri}"}, "/a?y", "/v2/a?y"),
    ({"rewrite": "/index.php?p=${path}&${query}"}, "/a&b%20?y=1&z", "/index.php?p=/a%26b%20&y=1&z"),
    ({"rewrite": "/in?next=${uri}"}, "/a%20?y=1&z", "/in?next=/a%2520%3Fy%3D1%26z"),
    ({"rewrite": "/u/${query:u}/x"}, "/?u=a/b%3F", "/u/a%2Fb%3F/x?u=a/b%3F"),
])
def test_the_target_that_the_backend_gets(serve, route, target, expected):
    proxy = serve(route, values={"id": {"from": "uri", "regex": "id=([^&]*)"}})
    assert proxy.get(target).status == 200 and proxy.backend.requests[0].target == expected


def test_a_routes_fields_come_after_its_pools(serve):
    edits = {"set": {"A": "route", "Gone": "${header:None}"}, "add": {"B": "${method}", "C": "${query}"},
             "remove": "D"}
    of_pool = {"set": {"A": "pool", "B": "pool ${path}", "D": "pool", "Empty": ""}}
    proxy = serve({"request_headers": edits, "response_headers": edits},
                  pool={"request_headers": of_pool, "response_headers": of_pool})
    for head in proxy.get("/p", {"Gone": "forged"}), proxy.backend.requests[0]:
        assert [head.all(name) for name in ["A", "B", "C", "D", "Gone", "Empty"]] == [
            ["route"], ["pool /p", "GET"], [], [], [], [""]]


def test_deny_wins_over_allow(serve):
    proxy = serve({"allow": ["127.0.1.9/24", "127.0.0.5", "127.0.1.0/30", "fd00::/8"],
                   "deny": "127.0.1.128/25"})
    statuses = [proxy.client(source=f"127.0.{rest}").get().status
                for rest in ["0.4", "0.5", "0.6", "1.127", "1.128"]]
    assert statuses == [403, 200, 403, 200, 403]
    assert proxy.get(fields={"X-Forwarded-For": "127.0.0.5"}).status == 403


def test_max_body(serve):
    proxy = serve({"path": "/any", "max_body": False}, {"path": "/own", "respond": 200}, {}, max_body="1kB")
    for target, size, status in ("/", 1000, 200), ("/", 1001, 413), ("/own", 1001, 413), ("/any", 5000, 200):
        assert proxy.request("POST", target, body=bytes(size)).status == status
    assert len(proxy.backend.requests) == 2
    for target in "/", "/own":
        stream = proxy.client().start("POST", target)
        stream.send_data(bytes(600))
        stream.send_data(bytes(600))
        assert stream.read_response().status == 413
    assert all(len(seen.body) <= 1000 for seen in proxy.backend.requests[2:])


def test_a_fixed_response_takes_a_body_and_keeps_the_connection(serve):
    client = serve({"respond": {"body": "ok"}}).client()
    for size in 0, 10, 3_000_000:
        assert client.request("POST", body=bytes(size)).text == "ok"


def test_a_routes_timeout_and_error_page_come_first(lab, serve):
    for name in "own", "top":
        (lab.folder / f"{name}.json").write_text(name)
    proxy = serve({"path": "/quick", "timeouts": {"response": "50ms"}, "error_pages": {"504": "own.json"}},
                  {"path": "/gone", "respond": 410}, {"path": "/"},
                  error_pages={"504": "top.json", "410": "top.json"})
    proxy.backend.handler = gate = Gate()
    patient = proxy.client().send_request()
    late = proxy.get("/quick")
    assert (late.status, late.text, late["Content-Type"]) == (504, "own", "application/json")
    gate.open()
    assert patient.read_response().status == 200 and proxy.get("/gone").text == "top"


def test_a_rate_limit_is_shared_by_workers_and_outlives_a_reload(serve):
    limit = {"rate": "1/h", "burst": 5, "key": "header:X-Key"}
    proxy = serve({"path": "/a", "rate_limit": limit}, {"path": "/b", "rate_limit": limit}, workers=3,
                  trusted_proxies="127.0.0.1")
    assert [proxy.get("/a", key="k").status for _ in range(8)] == [200] * 5 + [429] * 3
    proxy.config["routes"].insert(0, {"path": "/new", "respond": 200})
    proxy.reload()
    assert 3590 <= int(proxy.get("/a", key="k")["Retry-After"]) <= 3600
    assert proxy.get("/a", key="other").status == proxy.get("/b", key="k").status == 200
    clients = [f"2001:db8::{n}" for n in range(6)] + ["2001:db8:0:1::", "192.0.2.1"]
    assert [proxy.get("/a", {"X-Forwarded-For": each}).status
            for each in clients] == [200] * 5 + [429, 200, 200]


def test_names_are_logged_and_counted_together_over_a_reload(serve):
    named = {"name": 'a"b', "rate_limit": "2/h"}
    proxy = serve({"path": "/1", **named}, {"path": "/2", **named}, {"respond": 204}, access_log="stdout",
                  access_log_fields=["header:User-Agent", "query:q"])
    assert [proxy.get(target, {"User-Agent": '"x'}).status
            for target in ["/1?q=%0A", "/2", "/1", "/"]] == [200, 200, 429, 204]
    lines = proxy.access_lines(4)
    assert [(line["route"], line["pool"])
            for line in lines] == [('a"b', "web")] * 2 + [('a"b', None), (None, None)]
    assert [line["fields"] for line in lines[:2]] == [{"header:User-Agent": '"x', "query:q": q}
                                                      for q in ("\n", None)]
    proxy.reload()
    assert r'ringway_route_responses_total{route="a\"b",class="2xx"} 2' in proxy.admin("/metrics").text
    assert proxy.metric("route_rate_limited_total") == 1


def test_a_pool_with_no_key_takes_the_least_connections(lab):
    gate = Gate()
    proxy = lab.start({"pools": {"web": {"backends": lab.backends(3, gate)}}})
    streams = [proxy.client().send_request() for _ in range(9)]
    gate.wait_for(9)
    gate.open()
    assert set(collections.Counter(stream.read_response().backend for stream in streams).values()) == {3}
    assert "has no key" in run("route", proxy.config_path, "k").stderr


def test_a_regex_that_would_stall_refuses_the_request(serve):
    proxy = serve({"path_regex": "^/(a+)+$", "deny": "::/0"}, {})
    assert [proxy.get(path).status for path in ["/aaa", "/aab", "/" + "a" * 60 + "b"]] == [403, 200, 400]


REFUSE_EXECUTABLE_MEMORY = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(65, 1, 0, 0, 0)  # PR_SET_MDWE, as systemd's MemoryDenyWriteExecute uses.
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_regexes_work_where_executable_memory_is_refused(lab):
    if run("-c", "import ctypes; exit(ctypes.CDLL(None).prctl(66, 0, 0, 0, 0))",
           program=sys.executable).returncode:
        pytest.skip("this kernel cannot refuse executable memory")
    config = {"routes": [{"path_regex": "^/(a+)+$", "respond": {"body": "${capture:1}"}}]}
    for wrapper, mode in ((), "jit"), ((sys.executable, "-c", REFUSE_EXECUTABLE_MEMORY), "interpreter"):
        proxy = lab.start(config, wrapper=wrapper)
        assert (proxy.status()["regex"], proxy.get("/aa").text,
                proxy.get("/" + "a" * 60 + "b").status) == (mode, "aa", 400)

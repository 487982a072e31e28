"""Seeded properties: no spelling of a path passes a fence, and no client text escapes a template."""

import itertools
import json
import random
import re
from html.parser import HTMLParser
from urllib.parse import quote, unquote, urljoin, urlsplit

import pytest

SEPARATORS = ["/"] * 6 + ["//", "%2F", "%2f", "\\", "%5c"]
SEGMENTS = ["admin"] * 3 + ["%61dmin", "admin;x", "admin%3Bx", "open", "x", "..", "..", ".", "%2e%2E", ".%2e",
                            "..;", ".;x", ";x"]


def resolve(segments):
    kept = []
    for segment in segments:
        kept = kept[:-1] if segment == ".." else kept if segment == "." else [*kept, segment]
    return kept


def readings(path):
    """The first segment, for backends that take any of these steps in any order."""
    steps = [lambda text: unquote(text), lambda text: text.replace("\\", "/"),
             lambda text: re.sub(";[^/]*", "", text),
             lambda text: re.sub("/+", "/", text)]
    for count in range(len(steps) + 1):
        for order in itertools.permutations(steps, count):
            text = path
            for step in order:
                text = step(text)
            segments = [each for each in resolve(re.sub("%2e", ".", text, flags=re.I).split("/")[1:]) if each]
            yield unquote(segments[0]) if segments else ""


@pytest.mark.parametrize("fence, status", [({"allow": "192.0.2.1"}, 403), ({"deny": "127.0.0.1"}, 403),
                                           ({"rate_limit": "1/h"}, 429)])
@pytest.mark.parametrize("condition", [{"path_prefix": "/admin"}, {"path_regex": "^/admin(/|$)"}])
def test_no_spelling_passes_a_fence(lab, fence, status, condition):
    chance = random.Random(f"{fence}{condition}")
    pools = {name: {"backends": [lab.backend(name=name)]} for name in ("admin", "open")}
    proxy = lab.start({"routes": [{**condition, **fence, "pool": "admin"}, {"pool": "open"}], "pools": pools})
    client, seen = proxy.client(), set()
    client.get("/admin")
    for _ in range(1200):
        path = "/" + "".join(chance.choice(SEGMENTS) + chance.choice(SEPARATORS)
                             for _ in range(chance.randrange(4)))
        path += chance.choice(SEGMENTS)
        answer = client.get(path).status
        seen.add(answer)
        assert answer in (400, status) or "admin" not in set(readings(path)), path
        assert answer == 200 or "admin" in unquote(path), path
    assert seen == {200, 400, status}


def test_stripping_a_prefix_opens_no_way_past_a_fence(lab):
    proxy = lab.proxy([lab.backend()], routes=[{"path_prefix": "/v1/admin", "respond": 403},
                                               {"path_prefix": "/v1", "strip_prefix": True, "pool": "web"}])
    rests = ["admin", "a%2Fb", "..%2Fadmin", "..\\admin", "..%3B/admin", "x%2F..%2F..%2Fadmin"]
    assert [proxy.get(f"/v1/{rest}").status for rest in rests] == [403, 200, 400, 400, 400, 400]


def test_no_spelling_gives_a_limit_a_new_key(lab):
    route = {"path_regex": "^/rooms/([^/]+)", "rate_limit": {"rate": "1/h", "key": "capture:1"},
             "respond": {"body": "${capture:1}"}}
    proxy = lab.start({"routes": [route]})
    rooms = ["7", "%37", "7;a", "7%2Fa", "7%3Ba", "7\\a", "7%2F.", "8\\a%2F..%2F7"]
    assert [proxy.get(f"/rooms/{room}/log").status for room in rooms] == [200] + [429] * 5 + [400] * 2
    assert proxy.get("/rooms/8%2Fa").text == "8%2Fa"


def test_all_readings_of_a_path_share_the_limit_on_regexes(lab):
    routes = [{"path_regex": rf"^/(.+)/(.+)/item{number}/(\d+)$", "respond": 200} for number in range(200)]
    response = lab.start({"routes": routes}).get("/a" * 60 + "/item/%2F%5C%3B;\\/../")
    assert response.status == 400 and "too long" in response.text


PIECES = ["\r\n", "\n", "X-Evil: 1", "\0", " ", "\t", "/", "/", "//", "\\", ".", "..", "..", "%2e", "%2F",
          "%5C", ";", "?", "#", "@",
          ":", "&", "=", "evil.test", "http://", "a", "é", "<b>", '"', "'", "%", "${path}"]


def hostile_texts(seed, count=500):
    chance = random.Random(seed)
    return ["".join(chance.choices(PIECES, k=chance.randrange(5))) for _ in range(count)]


def hostile_target(text):
    """The text is both in the path, as raw as a request line allows, and in the parameter v."""
    return "/p/" + quote(text, safe="/\\%;@:&=<>\"'$") + "?v=" + quote(text, safe="")


def has_dot_segment(path):
    return any(re.fullmatch(r"\.\.?(;.*)?", each, re.S) for each in re.split(r"[/\\]", unquote(path)))


@pytest.mark.parametrize("template, hosts", [
    ("/${query:v}", "site.test"), ("${query:v}", "site.test"), ("/${capture:1}", "site.test"),
    ("${capture:1}", "site.test"),
    ("/${header:None}/${capture:1}", "site.test"), ("/.${query:v}/x?y=${query:v}", "site.test"),
    ("https://to.test${query:v}", "to.test"), ("${scheme}://to.test${capture:1}", "to.test"),
    ("https://${host}${uri}", "site.test"), ("https://${query:v}.to.test/", r"[\w.-]*\.to\.test"),
    ("https://a${query:v}${capture:1}.to.test/", r"[\w.-]*\.to\.test"),
    ("//to.test:${query:v}/", "to.test"),
])
def test_a_redirect_keeps_its_host_and_has_no_dot_segment(lab, template, hosts):
    client = lab.start({"routes": [{"path_regex": "^(?:/p/)?(.*)", "redirect": template}]}).client()
    answers = [client.get(hostile_target(text)) for text in hostile_texts(template) + ["80"]]
    assert {answer.status for answer in answers} <= {308, 400}
    locations = [answer["Location"] for answer in answers if answer.status == 308]
    assert locations and not any("X-Evil" in answer for answer in answers)
    for location in locations:
        assert re.fullmatch(r"[!-~]+", location) and not has_dot_segment(urlsplit(location).path), location
        url = urlsplit(urljoin("http://site.test/", re.sub(r"^/[/\\]+", "//", location.replace("\\", "/"))))
        assert re.fullmatch(hosts, url.hostname) and url.username is None, location


@pytest.mark.parametrize("protocol", ["http1", "http2"])
def test_a_rewrite_and_a_field_stay_what_they_are(lab, protocol):
    backend = lab.backend(protocol=protocol)
    edits = {"set": {"X-Value": "${query:v}"}}
    route = {"path_regex": "^(?:/p/)?(.*)", "rewrite": "/in/${capture:1}/${query:v}?v=${query:v}",
             "pool": "web",
             "request_headers": edits, "response_headers": edits}
    client = lab.proxy([backend], {"protocol": protocol}, protocol, routes=[route]).client()
    passed = 0
    for text in hostile_texts(protocol):
        response = client.get(hostile_target(text))
        assert response.status in (200, 400) and "X-Evil" not in response
        if response.status == 200:
            seen, passed = backend.requests[-1], passed + 1
            path, _, query = seen.target.partition("?")
            assert path.startswith("/in/") and not has_dot_segment(path) and "X-Evil" not in seen, text
            assert "&" not in query and unquote(query) == f"v={text}"
            assert len(seen.all("X-Value")) == bool(text.strip(" \t"))
    assert passed > 300


def test_a_host_field_is_one_host(lab):
    backend = lab.backend()
    proxy = lab.proxy([backend], {"request_headers": {"set": {"Host": "${query:v}"}}})
    assert [proxy.get(f"/?v={text}").status
            for text in ["a.test:1", "", "a/b", "a%20b", "a@b"]] == [200, 200, 400, 400, 400]
    assert [seen["Host"] for seen in backend.requests] == ["a.test:1", "site.test"]


class Markup(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes))


def test_a_body_holds_text_as_text(lab):
    client = lab.start({"routes": [
        {"path": "/long", "respond": {"body": "x" * 70_000 + "${path}"}},
        {"path": "/json", "respond": {"body": '{"v": "${query:v}"}', "content_type": "application/json"}},
        {"respond": {"body": "<a title='${query:v}'>${query:v}", "content_type": "text/html"}}]}).client()
    assert len(client.get("/long").body) == 70_005
    for text in hostile_texts(1, 200):
        assert json.loads(client.get("/json?v=" + quote(text, safe="")).body) == {"v": text}
        assert Markup(client.get("/?v=" + quote(text, safe="")).text).tags == [("a", [("title", text)])]

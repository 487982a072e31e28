"""`ringway explain` and GET /explain say what the proxy then does."""

import json
from urllib.parse import urlencode

import pytest

from harness import run


@pytest.fixture
def proxy(lab):
    (lab.folder / "token").write_text("sesame")
    backends = lab.backends(3)
    routes = [
        {"host": "*.other.test", "respond": 410},
        {"path": "/old", "redirect": "https://${host}/new?${query}"},
        {"path_prefix": "/admin", "allow": "10.0.0.0/8", "rate_limit": "1/h", "respond": 204},
        {"when": {"header:X-Secret": "hunter2"}, "respond": 200},
        {"name": "chat", "path_regex": "^/chat/(.*)", "when": {"method": "POST"},
         "key": ["json:/user", "capture:1"],
         "rewrite": "/v2/${capture:1}?key=hunter2", "request_headers": {"set": {"Authorization": "hunter2"}},
         "pool": "web"},
    ]
    proxy = lab.proxy(backends, routes=routes, admin={"token_file": "token"}, trusted_proxies="127.0.0.1")
    proxy.backends = {backend.name: backend for backend in backends}
    return proxy


def explain(proxy, *arguments, **options):
    done = run("explain", proxy.config_path, *arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ask(proxy, token=None, **query):
    return proxy.admin("/explain?" + urlencode(query, doseq=True), fields={"Authorization": f"Bearer {token}"}
                       if token else {})


@pytest.mark.parametrize("body, key, source",
                         [('{"user": "ann"}', "ann", "json:/user"), ("{}", "a1", "capture:1")])
def test_it_shows_the_request_that_the_backend_gets(proxy, body, key, source):
    fields = {"Content-Type": "application/json", "X-Request-Id": "r1"}
    lines = [f"{name}: {value}" for name, value in fields.items()]
    answer = explain(proxy, "http://site.test/chat/%611?q", "-H", lines[0], "-H", lines[1], "-d", "@-",
                     input=body)
    seen = proxy.backends[proxy.request("POST", "/chat/%611?q", fields, body).backend].requests[0]
    assert answer["request"] == {"method": "POST", "target": seen.target,
                                 "fields": [list(each) for each in seen.fields]}
    assert (answer["route"]["name"], answer["pool"], answer["key"], answer["key_source"]) == ("chat", "web",
                                                                                              key, source)
    assert answer["order"] == proxy.choices([key], 2)[key] and proxy.backends[answer["order"][0]].requests
    assert [route["reason"] for route in answer["passed"]] == [
        'its host does not match: host is "site.test"', 'its path does not match: path is "/chat/a1"',
        'its path_prefix does not match: path is "/chat/a1"',
        "its when does not match: header:x-secret is absent"]
    live = json.loads(ask(proxy, "sesame", url="site.test/chat/%611?q", header=lines, body=body).body)
    assert all(live[name] == answer[name] for name in answer.keys() - {"notes"})


@pytest.mark.parametrize("arguments, last_line", [
    (["https://a.other.test"], "respond   410"),
    (["Site.test:8080/old?a=b#c"], "redirect  308 to https://site.test/new?a=b"),
    (["/admin"], "refused   403: the client's address is not allowed here"),
    (["/admin", "--client", "10.0.0.1"], "respond   204"),
    (["/x/..%2Fadmin"], "refused   400: the path can be read in more than one way"),
    (["/chat/a", "-X", "PUT"], "refused   404: no route matches the request"),
    (["/chat/", "-d", ""],
     "note      it has no key, so it goes to the backend with the fewest requests in flight"),
])
def test_it_prints_the_outcome(proxy, arguments, last_line):
    assert run("explain", proxy.config_path, *arguments).stdout.splitlines()[-1] == last_line


@pytest.mark.parametrize("arguments, complaint", [
    (["ftp://a/"], "http://"), (["/a b"], "%20"), (["/", "-H", "a"], "Name: value"),
    (["/", "-H", "a: b\r\nc: d"], "one line"),
    (["/", "-X", "a b"], "one word"), (["/", "--client", "me"], "IP address"), (["a:99999/"], "port"),
    ([], "a URL"),
    (["http://a@b/"], "host"), (["/", "-d", "a", "-d", "b"], "one --data"),
])
def test_a_wrong_call_is_named(proxy, arguments, complaint):
    done = run("explain", proxy.config_path, *arguments)
    assert done.returncode == 2 and complaint in done.stderr and not done.stdout


def test_the_live_answer_follows_health_and_limits_and_counts_nothing(proxy):
    owner, second, _ = proxy.choices(["k"], 2)["k"]
    proxy.backends[owner].stop()
    proxy.wait_for_state(owner, "down")
    answer = json.loads(ask(proxy, url="/chat/k", method="POST").body)
    assert (answer["owner"], answer["chosen"], answer["reason"]) == (owner, second, "owner is down")
    for status in 204, 429:
        assert {json.loads(ask(proxy, url="/admin", client="10.0.0.1").body)["status"]
                for _ in range(3)} == {status}
        assert proxy.get("/admin", {"X-Forwarded-For": "10.0.0.1"}).status == status


def test_the_configs_secrets_take_the_token(proxy):
    assert "hunter2" not in ask(proxy, url="/chat/k", method="POST").text
    assert ask(proxy, "sesame", url="/chat/k", method="POST").text.count("hunter2") == 2
    assert (ask(proxy, "wrong", url="/").status, ask(proxy).status,
            ask(proxy, url="/a b").status) == (401, 400, 400)


def test_no_control_character_reaches_the_terminal(lab):
    proxy = lab.prepare({"pools": {"web": lab.pool(["127.0.0.1:1"], key="query:k")}})
    assert r'"\x1b\u009bé", from query:k' in run("explain", proxy.config_path, "/?k=%1B%C2%9B%C3%A9").stdout

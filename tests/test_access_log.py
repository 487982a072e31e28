"""A line of JSON for each request, which no reader or disk can make a request wait for."""

import datetime
import json
import os
import re
import resource
import signal

import pytest

from harness import Background, Gate, wait_until
from harness.load import Load
from harness.tunnels import echo_tunnel, open_tunnel

pytestmark = pytest.mark.usefixtures("io")


def entries(path, count=0):
    """Waits for at least that many whole lines."""
    wait_until(lambda: path.exists() and path.read_bytes().count(b"\n") >= count, f"{count} lines")
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def dropped(proxy):
    return int(re.search(r'dropped_lines_total{log="access"} (\d+)', proxy.admin("/metrics").text)[1])


def has(entry, **fields):
    return {name: entry[name] for name in fields} == fields


def overflow(proxy):
    """Makes requests until lines are dropped, and returns how many it made. A line is 12 KB."""
    client, count = proxy.client(), 0
    while not dropped(proxy):
        assert count < 5000
        for _ in range(100):
            assert client.get("/", {"X-Request-Id": '"' * 2000}).status == 200
        count += 100
    return count


@pytest.fixture
def path(lab):
    return lab.folder / "access.log"


@pytest.fixture
def stalled_pipe(lab):
    """A pipe's path, and its reader."""
    path = lab.folder / "pipe"
    os.mkfifo(path)
    reader = lab.cleanup.enter_context(open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb"))
    os.set_blocking(reader.fileno(), True)
    return path, reader


@pytest.mark.parametrize("protocol", ["http1", "http2"])
def test_the_fields_and_no_secrets(lab, path, protocol):
    backend = lab.backend(lambda stream: stream.read_body() and stream.respond(201, body="created"))
    proxy = lab.proxy([backend], protocol=protocol, access_log=path)
    began = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(milliseconds=1)
    proxy.request("POST", "/a%20b?token=secret", {"Cookie": "id=secret", "Authorization": "secret"},
                  "hello", key="secret")
    entry, = entries(path, 1)
    assert began <= datetime.datetime.fromisoformat(entry.pop("time")) <= datetime.datetime.now().astimezone()
    assert 0 < entry.pop("first_byte_ms") <= entry.pop("duration_ms")
    assert entry.pop("connect_ms") > 0
    assert entry.pop("protocol") == {"http1": "HTTP/1.1", "http2": "HTTP/2"}[protocol]
    assert entry == {
        "tls": None, "tried": ["a"],
        "client": "127.0.0.1", "method": "POST", "host": "site.test", "path": "/a%20b", "status": 201,
        "request_bytes": 5, "response_bytes": 7, "spilled": False, "spread": False, "queued_ms": 0,
        "retries": 0, "route": None, "pool": "web",
        "backend": "a", "request_id": backend.requests[0]["X-Request-Id"], "failure": None}
    assert path.stat().st_mode & 0o007 == 0


def test_whatever_is_sent_stays_text(lab, path):
    name = 'café "\\'
    proxy = lab.proxy([lab.backend().member(name=name)], access_log=path, trusted_proxies="127.0.0.1")
    client = proxy.client()
    client.get('/"\\', {"X-Request-Id": 'a\t"},{"\x80', "X-Forwarded-For": "2001:db8::1"})
    client.get("http://other.test/absolute?secret")
    client.get("/" + "x" * 10_000)
    quoted, absolute, long = entries(path, 3)
    assert has(quoted, path='/"\\', request_id='a\t"},{"%80', backend=name, client="2001:db8::1")
    assert has(absolute, host="other.test", path="/absolute")
    assert len(long["path"]) == 2048


def test_a_long_name_is_cut_between_characters(lab, path):
    lab.proxy([lab.backend()], access_log=path, routes=[{"name": "a" + "é" * 1500, "pool": "web"}]).get()
    assert entries(path, 1)[0]["route"] == "a" + "é" * 1023


def test_failures_have_their_cause(lab, path):
    gate = Gate()
    dead, slow = lab.backend(), lab.backend(gate)
    dead.stop()
    proxy = lab.proxy([dead, slow], {"health": False}, access_log=path,
                      routes=[{"path_prefix": "/in", "pool": "web"}])
    assert proxy.get("/out").status == 404
    assert proxy.client().raw(b"nonsense\r\n\r\n").status == 400
    with proxy.client() as impatient:
        impatient.send_request("GET", "/in", key=proxy.key_of(dead))
        gate.wait_for()
        impatient.wire.reset()
    entries(path, 3)
    slow.stop()
    assert proxy.get("/in").status == 502

    unrouted, malformed, abandoned, failed = logged = entries(path, 4)
    assert has(unrouted, status=404, pool=None, backend=None, first_byte_ms=None)
    assert has(malformed, status=400, method=None, path=None)
    assert has(abandoned, status=None, backend=slow.name, retries=1)
    assert has(failed, status=502, retries=1) and "refused" in failed["failure"]
    assert all(entry["failure"] for entry in logged)


def test_a_spill_is_marked(lab, path):
    gate = Gate()
    proxy = lab.proxy(lab.backends(2, gate), {"load_factor": 1.01, "load_floor": 2}, access_log=path)
    streams = [proxy.client().send_request(key="hot") for _ in range(3)]
    gate.wait_for(3)
    gate.open()
    owner = proxy.owners(["hot"])["hot"]
    assert {stream.read_response().status for stream in streams} == {200}
    assert sorted((entry["spilled"], entry["backend"] == owner) for entry in entries(path, 3)) == [
        (False, True), (False, True), (True, False)]


def test_a_tunnel_is_logged_at_its_end_and_the_exit_loses_no_line(lab):
    proxy = lab.proxy([lab.backend(echo_tunnel)], access_log="stdout")
    tunnel = open_tunnel(proxy.client())
    tunnel.send(b"12345")
    tunnel.read_exactly(5)
    proxy.stop()
    entry, = entries(proxy.stdout_path)
    assert has(entry, status=101, request_bytes=5, response_bytes=5)


def test_rotation_under_load_loses_and_tears_no_line(lab, path):
    proxy = lab.proxy([lab.backend()], access_log=path, workers=2)
    with Load(proxy) as load:
        for number in range(4):
            entries(path, 20)
            path.rename(path.with_suffix(f".{number}"))
            proxy.signal(signal.SIGUSR1 if number % 2 else signal.SIGHUP)
        entries(path, 20)
    proxy.stop()
    ids = [entry["request_id"] for each in lab.folder.glob("access.*") for entry in entries(each)]
    assert len(ids) == len(set(ids)) == len(load.answers)


def test_a_reopen_that_fails_keeps_the_old_file(lab, path):
    proxy = lab.proxy([lab.backend()], access_log=path)
    old = path.rename(lab.folder / "old")
    path.mkdir()
    proxy.signal(signal.SIGUSR1)
    proxy.wait_for_log("error", "cannot reopen")
    proxy.get("/after")
    assert entries(old, 1)[0]["path"] == "/after"


def test_a_reload_turns_it_on_and_off(lab, path):
    proxy = lab.proxy([lab.backend()])
    for number, access_log in enumerate([path, False, path]):
        proxy.config["access_log"] = access_log
        proxy.reload()
        proxy.get(f"/{number}")
    assert [entry["path"] for entry in entries(path, 2)] == ["/0", "/2"]


def test_a_full_disk_fails_no_request_and_is_reported(lab):
    proxy = lab.proxy([lab.backend()], access_log="/dev/full")
    assert {proxy.get().status for _ in range(20)} == {200}
    wait_until(lambda: dropped(proxy) == 20, "the lines to be counted")
    proxy.wait_for_log("warning", "access log", "No space left")


def test_a_line_that_a_full_disk_cut_short_does_not_spoil_the_next(lab, path):
    path.write_text("{}\n" * 100_000)  # The limit must be well past the end of the other log.
    proxy = lab.proxy([lab.backend()], access_log=path)
    limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 10, limits[1]))
    proxy.get("/cut")
    wait_until(lambda: dropped(proxy) == 1, "the line to be counted")
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, limits)
    proxy.get("/whole")
    proxy.stop()
    assert json.loads(path.read_text().splitlines()[-1])["path"] == "/whole"


def test_a_stalled_reader_holds_up_no_request_and_misses_only_what_is_counted(lab, stalled_pipe):
    pipe, reader = stalled_pipe
    proxy = lab.proxy([lab.backend()], access_log=pipe)
    count = overflow(proxy)
    lines = []
    reading = Background(lambda: [lines.append(json.loads(line)) for line in reader])
    wait_until(lambda: len(lines) + dropped(proxy) == count, "each line to be read or counted")
    proxy.stop()
    reading.result()


def test_a_stalled_reader_does_not_hold_up_the_exit(lab, stalled_pipe):
    proxy = lab.proxy([lab.backend()], access_log=stalled_pipe[0])
    overflow(proxy)
    proxy.stop()


def test_a_reload_gets_away_from_a_stalled_reader(lab, path, stalled_pipe):
    proxy = lab.proxy([lab.backend()], access_log=stalled_pipe[0])
    overflow(proxy)
    proxy.config["access_log"] = path
    proxy.reload()
    wait_until(lambda: proxy.get("/after") and b'"/after"' in path.read_bytes(), "a line in the new file")


def test_a_reader_that_leaves_fails_no_request(lab, stalled_pipe):
    pipe, reader = stalled_pipe
    proxy = lab.proxy([lab.backend()], access_log=pipe)
    reader.close()
    assert proxy.get().status == 200
    wait_until(lambda: dropped(proxy) == 1, "the line to be counted")
    assert proxy.get().status == 200


def test_each_backend_tried_and_the_tls_version(lab, io):
    backends = lab.backends(3)
    proxy = lab.proxy(backends, {"retry_on": 503}, "http1+tls", access_log="stdout")
    order = proxy.in_order(backends)
    for backend in order[:2]:
        backend.handler = lambda stream: stream.respond(503)
    assert proxy.get(key="k").status == 200
    [entry] = proxy.access_lines(1)
    assert (entry["tried"], entry["tls"]) == ([backend.name for backend in order], "TLSv1.3")

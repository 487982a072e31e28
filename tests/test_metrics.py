"""/metrics: its form, and its figures against known traffic."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import Background, Gate, wait_until
from harness.tunnels import echo_tunnel, open_tunnel

LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Scrape:
    def __init__(self, proxy):
        response = proxy.admin("/metrics")
        assert response.status == 200 and response["Content-Type"].startswith("text/plain; version=0.0.4")
        self.text = response.body.decode()
        self.samples = []
        for line in self.text.splitlines():
            if not line.startswith("#"):
                series, value = line.rsplit(" ", 1)
                labels = {name: re.sub(r"\\(.)", r"\1", text) for name, text in LABEL.findall(series)}
                self.samples.append((series.partition("{")[0], labels, float(value)))

    def by(self, name, label, **wanted):
        """The values that are not zero, by one of their labels."""
        found = [(labels.get(label), value) for each, labels, value in self.samples
                 if each == f"ringway_{name}" and wanted.items() <= labels.items()]
        assert found and len(dict(found)) == len(found), found
        return {text: value for text, value in found if value}

    def __call__(self, name, **wanted):
        return self.by(name, None, **wanted).get(None, 0)


def answer_as_asked(stream):
    stream.respond(int(stream.request.target[1:]))


def test_promtool_accepts_every_family_and_the_manual_lists_them(lab):
    name = 'quote " backslash \\ brace } é'
    (lab.folder / "members.toml").write_text("backends = []\n")
    a, b = lab.backends(2)
    pools = {"web": lab.pool([a.member(name=name)], discovery={"type": "file", "path": "members.toml"}),
             "other": lab.pool([b], load_factor=False, algorithm="prefix", key="json:/prompt")}
    proxy = lab.start({"pools": pools, "workers": 2,
                       "routes": [{"host": "other.test", "pool": "other"}, {"pool": "web"}]})
    proxy.get(key="k")
    scrape = Scrape(proxy)
    checked = subprocess.run(["promtool", "check", "metrics"], input=scrape.text, capture_output=True,
                             text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert scrape.by("backend_requests_total", "backend") == {name: 1}
    assert scrape.by("backend_capacity_requests", "pool") == {"web": 16, "other": float("inf")}

    manual = (Path(__file__).parents[1] / "docs/admin.md").read_text()
    families = re.findall(r"^# TYPE (\w+)", scrape.text, re.MULTILINE)
    assert sorted(families) == sorted(set(re.findall(r"`(ringway_\w+)`", manual)))


def test_counters_match_known_traffic(lab, io):
    a, b = lab.backends(2, answer_as_asked)
    proxy = lab.proxy([a, b], {"health": False}, workers=2, routes=[{"host": "site.test", "pool": "web"}])
    of_a, of_b = proxy.key_of(a), proxy.key_of(b)
    for status, key in [(200, of_a)] * 5 + [(302, of_a), (404, of_a), (404, of_a), (503, of_a)]:
        assert proxy.get(f"/{status}", key=key).status == status
    b.stop()
    assert proxy.get("/200", key=of_b).backend == "a"
    assert proxy.get("/200", {"Host": "other.test"}).status == 404
    proxy.wait_for_rest()

    scrape = Scrape(proxy)
    assert scrape.by("backend_responses_total", "class", backend="a") == {
        "2xx": 6, "3xx": 1, "4xx": 2, "5xx": 1}
    assert scrape.by("backend_requests_total", "backend") == {"a": 10, "b": 1}
    assert scrape.by("backend_failures_total", "backend") == {"b": 1}
    assert scrape.by("unrouted_responses_total", "class") == {"4xx": 1}
    assert (scrape("pool_requests_total"), scrape("pool_retries_total")) == (10, 1)
    assert scrape("connections_accepted_total") == 11
    for histogram in ("pool_first_byte_seconds", "pool_request_duration_seconds"):
        buckets = scrape.by(f"{histogram}_bucket", "le")
        assert list(buckets.values()) == sorted(buckets.values())
        assert buckets["+Inf"] == buckets["120"] == scrape(f"{histogram}_count") == 10
        assert scrape(f"{histogram}_sum") > 0

    a.stop()
    status = proxy.get("/200").status
    scrape = Scrape(proxy)
    assert status >= 500 and scrape.by("pool_own_responses_total", "class") == {"5xx": 1}
    assert scrape("pool_keyless_requests_total") == 1


def test_gauges_follow_load_and_spills(lab):
    gate = Gate()
    a, b = lab.backends(2, gate)
    proxy = lab.proxy([a, b], {"max_inflight": 2})
    key = proxy.key_of(a)
    held = [Background(proxy.get, key=key) for _ in range(3)]
    gate.wait_for(3)
    scrape = Scrape(proxy)
    assert scrape.by("backend_inflight_requests", "backend") == {"a": 2, "b": 1}
    assert scrape.by("backend_capacity_requests", "backend") == {"a": 2, "b": 2}
    assert scrape.by("backend_connects_total", "backend") == {"a": 2, "b": 1}
    assert (scrape("pool_inflight_requests"), scrape("pool_spills_total")) == (3, 1)
    assert scrape.by("connections", "worker") == {"0": 3}
    gate.open()
    assert [request.result().status for request in held] == [200] * 3

    a.handler = echo_tunnel
    proxy.wait_for_rest()
    open_tunnel(proxy.client(), key)
    scrape = Scrape(proxy)
    assert scrape.by("backend_tunnels", "backend") == {"a": 1}
    assert (scrape("pool_tunnels"), scrape("pool_inflight_requests")) == (1, 0)


def test_states_shares_and_reloads(lab):
    a, b, c = lab.backends(3)
    proxy = lab.proxy([a.member(weight=0.5), b, c.member(drain=True)], {"health": {"interval": "20ms"}})
    b.stop()
    proxy.wait_for_state(b, "down")
    proxy.reload()
    assert Scrape(proxy)("last_reload_successful") == 1
    proxy.config_path.write_text("listen = ")
    proxy.signal(signal.SIGHUP)
    wait_until(lambda: proxy.status()["config"]["last_error"], "the reload to fail")

    scrape = Scrape(proxy)
    assert [scrape.by("backend_state", "state", backend=name) for name in "abc"] == [
        {"up": 1}, {"down": 1}, {"drained": 1}]
    assert scrape.by("backend_key_share_ratio", "backend") == {"a": pytest.approx(1)}
    assert scrape("backend_weight", backend="a") == 0.5
    assert scrape.by("pool_info", "fingerprint") == {proxy.pool()["fingerprint"]: 1}
    assert scrape.by("reloads_total", "result") == {"success": 1, "failure": 1}
    assert (scrape("last_reload_successful"), scrape("ready")) == (0, 1)


def test_a_source_reports_its_state(lab):
    [backend] = lab.backends(1)
    proxy = lab.proxy(None, {"discovery": {"type": "file", "path": "members.toml"}})
    wait_until(lambda: Scrape(proxy).by("discovery_state", "state", type="file") == {"failing": 1})
    scrape = Scrape(proxy)
    assert scrape("discovery_errors_total") >= 1 and scrape("ready") == 0
    assert "ringway_discovery_age_seconds{" not in scrape.text

    (lab.folder / "new.toml").write_text(f'backends = ["{backend.address}", "no port"]\n')
    (lab.folder / "new.toml").rename(lab.folder / "members.toml")
    wait_until(lambda: Scrape(proxy)("ready"), "the list")
    scrape = Scrape(proxy)
    assert scrape.by("discovery_state", "state") == {"ok": 1}
    assert (scrape("discovery_members"), scrape("discovery_skipped_records")) == (1, 1)
    assert scrape("discovery_updates_total") == 1 and scrape("discovery_age_seconds") < 60


def test_lines_that_a_full_disk_loses_are_counted(lab):
    proxy = lab.proxy(lab.backends(1), access_log="/dev/full")
    for _ in range(7):
        assert proxy.get().status == 200
    wait_until(lambda: Scrape(proxy).by("log_dropped_lines_total", "log") == {"access": 7}, "the count")

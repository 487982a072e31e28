"""The status fields and metrics that a release has published. Scripts and dashboards read them, so these
lists may grow but never shrink."""

from harness import wait_until
from test_metrics import Scrape

STATUS_FIELDS = {
    "": "version uptime_seconds io workers unready config connections pools",
    "config": "generation last_error",
    "connections": "open limit accepted refused per_worker",
    "pools web": "algorithm fingerprint inflight tunnels requests spilled retried keyless hot_keys backends",
    "pools web backends": "name address weight vnodes share state reason inflight capacity tunnels requests "
                          "failures",
    "pools web discovery": "type state last_error age_seconds members skipped updates errors",
    "pools web hot_keys": "key form truncated share owner",
}

# By their labels, without the leading "ringway_".
METRICS = {
    "": "uptime_seconds ready last_reload_successful connections_limit connections_accepted_total "
        "connections_refused_total",
    "version io": "build_info",
    "result": "reloads_total",
    "worker": "connections",
    "class": "unrouted_responses_total",
    "log": "log_dropped_lines_total",
    "pool": "pool_requests_total pool_keyless_requests_total pool_spills_total pool_retries_total "
            "pool_inflight_requests pool_tunnels pool_first_byte_seconds_sum pool_first_byte_seconds_count "
            "pool_request_duration_seconds_sum pool_request_duration_seconds_count discovery_age_seconds "
            "discovery_members discovery_skipped_records discovery_updates_total discovery_errors_total",
    "pool le": "pool_first_byte_seconds_bucket pool_request_duration_seconds_bucket",
    "pool algorithm fingerprint": "pool_info",
    "pool class": "pool_own_responses_total",
    "pool type state": "discovery_state",
    "pool backend": "backend_weight backend_key_share_ratio backend_inflight_requests backend_tunnels "
                    "backend_capacity_requests backend_requests_total backend_failures_total "
                    "backend_connects_total",
    "pool backend state": "backend_state",
    "pool backend class": "backend_responses_total",
}


def member_at(value, path):
    """Of a list it takes the first item."""
    for name in path.split():
        value = value[name][0] if isinstance(value[name], list) else value[name]
    return value


def test_no_published_status_field_or_metric_is_lost(lab):
    (lab.folder / "members.toml").write_text("backends = []\n")
    proxy = lab.proxy(lab.backends(1), {"discovery": {"type": "file", "path": "members.toml"}})
    wait_until(lambda: proxy.get(key="hot") and proxy.pool()["hot_keys"], "a hot key")
    wait_until(lambda: proxy.pool()["discovery"]["state"] == "ok", "the first list")

    status = proxy.status()
    assert not [(path, name) for path, names in STATUS_FIELDS.items() for name in names.split()
                if name not in member_at(status, path)]
    series = {(name, *sorted(labels)) for name, labels, _ in Scrape(proxy).samples}
    assert not {(f"ringway_{name}", *sorted(labels.split())) for labels, names in METRICS.items()
                for name in names.split()} - series

"""Too many clients, slow clients and huge bodies cost bounded resources and harm nobody else."""

import random
import resource
import time
import zlib

import pytest

from harness import Background, program_from, wait_for_stall, wait_until
from harness.load import Load

MEGABYTE = 1 << 20
BLOCK = random.Random(4).randbytes(MEGABYTE)
REQUEST = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"


def assert_not_spinning(proxy):
    before = proxy.cpu_seconds()
    time.sleep(1)
    assert proxy.cpu_seconds() - before < 0.25


@pytest.mark.parametrize("limit", [{"wrapper": ["prlimit", "--nofile=64"]}, {"max_connections": 10}],
                         ids=["descriptors", "max_connections"])
def test_at_the_connection_limit_what_is_open_keeps_working(lab, io, limit):
    backend = lab.backend()
    proxy = lab.proxy([backend], {"health": {"path": "/healthz", "interval": "100ms"}},
                      timeouts={"request_head": "1m"}, **limit)
    regular = proxy.client()
    regular.get()
    crowd = [proxy.client() for _ in range(100)]
    proxy.wait_for_log("warning", "connection")
    probes = len(backend.probes)
    assert_not_spinning(proxy)
    assert regular.get().status == 200
    assert len(backend.probes) > probes and proxy.members()["a"]["state"] == "up"
    for client in crowd:
        client.close()
    wait_until(lambda: proxy.get().status == 200, "the closes to be noticed")
    assert len(proxy.log_lines("warning", "connection")) == 1


def test_running_out_of_descriptors_is_not_the_backends_fault(lab, io):
    backend = lab.backend(lambda stream: stream.respond(fields={"Connection": "close"}))
    proxy = lab.proxy([backend], {"health": {"interval": "50ms"}}, timeouts={"connect": "1s"})
    clients = [proxy.client() for _ in range(5)]
    assert {client.get().status for client in clients} == {200}

    limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    waiting = proxy.client()
    streams = [client.send_request() for client in clients]
    assert {stream.read_response().status for stream in streams} == {503}
    assert_not_spinning(proxy)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, limits)

    assert waiting.get().status == proxy.get().status == 200
    assert proxy.log_lines("(?i)too many open files") and not proxy.log_lines(r"\bdown\b")


def test_dribblers_and_clients_that_never_read_cost_little_and_delay_nobody(lab, io, long):
    dribbler_count, sleeper_count = (2000, 200) if long else (300, 30)
    sent = []

    def handler(stream):
        if stream.request.target != "/large":
            return stream.respond()
        stream.start_response(fields={"Content-Length": 20 * MEGABYTE})
        for _ in range(20):
            stream.send_data(BLOCK)
            sent.append(1)

    proxy = lab.proxy([lab.backend(handler)], timeouts={"request_head": "5m", "client_idle": "5m"}, workers=2,
                      program=program_from("RINGWAY_RELEASE"))
    with Load(proxy) as load:
        load.wait_for(100)
        at_rest = proxy.rss_bytes()
        dribblers = [proxy.client() for _ in range(dribbler_count)]
        for _ in range(sleeper_count):
            proxy.client(receive_buffer=4096).send_request(target="/large")
        for letter in REQUEST[:-1]:
            for dribbler in dribblers:
                dribbler.wire.send(letter)
            load.wait_for(10)
        wait_for_stall(lambda: len(sent))
        assert proxy.pool()["inflight"] >= sleeper_count
    peak = proxy.rss_bytes(peak=True)
    print(f"{len(load.answers)} requests; resident: {at_rest / 1e6:.1f} MB, then {peak / 1e6:.1f} MB")
    assert load.statuses == {200}
    assert peak < 150e6 and peak - at_rest < 16 * MEGABYTE + 500_000 * sleeper_count
    assert dribblers[0].raw("\n").status == 200


def send_blocks(stream, count, progress):
    checksum = 0
    for number in range(count):
        block = b"%8d" % number + BLOCK[8:]
        stream.send_data(block)
        checksum = zlib.crc32(block, checksum)
        progress.append(number)
    stream.send_end()
    return checksum


def read_late(stream, progress):
    """Reads only once the sender has been held up."""
    wait_for_stall(lambda: len(progress))
    checksum = 0
    while data := stream.read_some():
        checksum = zlib.crc32(data, checksum)
    return checksum


def test_huge_bodies_reach_a_slow_reader_intact_with_memory_flat(lab, io, pair, long):
    megabytes, uploaded, downloaded, checksums = 1024 if long else 32, [], [], []

    def handler(stream):
        checksums.append(read_late(stream, uploaded))
        stream.start_response(fields={"Content-Length": megabytes * MEGABYTE})
        checksums.append(send_blocks(stream, megabytes, downloaded))

    proxy, _ = lab.pair(pair, handler, program=program_from("RINGWAY_RELEASE"))
    at_rest = proxy.rss_bytes()
    stream = proxy.client().start("PUT")
    sent = send_blocks(stream, megabytes, uploaded)
    stream.read_head()
    assert read_late(stream, downloaded) == sent == checksums[0]
    growth = proxy.rss_bytes(peak=True) - at_rest
    print(f"resident memory grew by {growth / 1e6:.1f} MB")
    assert growth < 16 * MEGABYTE


def test_a_client_that_pipelines_and_never_reads_is_held_up(lab, io):
    proxy = lab.start({"routes": [{"host": "other.test", "pool": "web"}],
                       "pools": {"web": lab.pool([lab.backend()])}},
                      program=program_from("RINGWAY_RELEASE"))
    at_rest, sent = proxy.rss_bytes(), []
    wire = proxy.client(receive_buffer=4096).wire
    Background(lambda: [sent.append(wire.send(REQUEST * 10_000)) for _ in range(200)])
    wait_for_stall(lambda: len(sent))
    assert len(sent) < 200
    assert proxy.rss_bytes(peak=True) - at_rest < 16 * MEGABYTE

"""The budget for request bodies that ringway holds."""

import contextlib
import json

import pytest

from harness import Gate, program_from, wait_until

JSON_KEY = {"key": "json:/user"}
MIB = 1 << 20


def body_of(size, user="u"):
    return json.dumps({"user": user, "text": "x" * size}).encode()


def stall(proxy, size, sized=True):
    """A client that sends all but the last byte, unless it is refused."""
    client, body = proxy.client(), body_of(size)
    stream = client.start("POST", fields={"Content-Length": len(body)} if sized else {})
    with contextlib.suppress(ConnectionError):
        stream.send_data(body[:-1])
    return client, stream


@pytest.mark.parametrize("sized", [True, False], ids=["sized", "chunked"])
def test_stalled_bodies_take_bounded_memory_which_is_returned(lab, io, sized):
    backend = lab.backend(lambda stream: stream.respond(body=str(len(stream.read_body()))))
    proxy = lab.proxy([backend], JSON_KEY, workers=2, program=program_from("RINGWAY_RELEASE"))
    for _ in range(1000):
        stall(proxy, 1_000_000, sized)
    bodies = proxy.status()["bodies"]
    assert 128 * MIB < bodies["held_bytes"] <= bodies["limit_bytes"] == 256 * MIB and bodies["refused"] > 700
    assert [proxy.request("POST", body=body_of(size)).status for size in (10, 50_000)] == [200, 200]
    assert proxy.rss_bytes(peak=True) < 320 * MIB

    proxy.close_clients()
    wait_until(lambda: proxy.metric("held_body_bytes") == 0 and proxy.rss_bytes() < 64 * MIB, "the memory")
    assert proxy.request("POST", body=body_of(1_000_000)).text == str(len(body_of(1_000_000)))


@pytest.mark.parametrize("protocol", ["http1", "http2"])
def test_past_the_budget_a_large_body_gets_503_before_it_is_sent(lab, io, protocol):
    proxy = lab.proxy([lab.backend()], JSON_KEY, protocol, body_memory="1MiB")
    _, first = stall(proxy, 800_000)
    wait_until(lambda: proxy.status()["bodies"]["held_bytes"] >= 800_000, "the first body")
    refused = proxy.client().start("POST", fields={"Content-Length": 500_000, "Expect": "100-continue"})
    assert refused.read_head().status == 503 and b"no memory" in refused.read_body()
    assert proxy.metric("bodies_refused_total") == 1
    proxy.wait_for_log("body_memory")

    first.send_data(b"}")
    first.send_end()
    assert first.read_response().body == body_of(800_000)
    assert proxy.request("POST", body=body_of(500_000)).status == 200


def test_copies_for_a_retry_give_way_when_the_budget_is_full(lab, io):
    gate = Gate()
    proxy = lab.proxy([lab.backend(gate)], body_memory="1MiB")
    streams = []
    for number in range(40):
        streams.append(proxy.client().start("PUT", fields={"Content-Length": 60_000}))
        gate.wait_for(number + 1)
        streams[-1].send_data(bytes(60_000))
    wait_until(lambda: proxy.status()["bodies"]["held_bytes"] > MIB / 2, "the copies")
    assert proxy.status()["bodies"]["held_bytes"] <= MIB
    gate.open()
    assert [len(stream.read_response().body) for stream in streams] == [60_000] * 40


def test_a_large_body_is_let_go_while_its_response_is_awaited(lab, io):
    gate = Gate()
    proxy = lab.proxy([lab.backend(lambda stream: (stream.read_body(), gate(stream)))], JSON_KEY)
    proxy.client().send_request("POST", body=body_of(900_000))
    gate.wait_for()
    wait_until(lambda: proxy.status()["bodies"]["held_bytes"] == 0, "the body to be let go")
    gate.open()

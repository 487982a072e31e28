"""What ringway takes from the machine: its accounting, threads, ports, descriptors and memory."""

import re
import subprocess
import time
from pathlib import Path

import pytest

from discovery.scenario import isolated
from harness import Gate, program_from, wait_for_stall, wait_until

MEGABYTE = 1 << 20


def set_sysctl(name, value):
    Path("/proc/sys", *name.split(".")).write_text(value)


def test_idle_workers_do_not_count_as_waiting_for_a_disk(lab, io):
    proxy = lab.proxy([lab.backend()], workers=12)

    def threads_in_iowait():
        time.sleep(0.1)  # So that the workers are asleep.
        return int(re.search(r"procs_blocked (\d+)", Path("/proc/stat").read_text())[1])
    for _ in range(3):
        wait_until(lambda: threads_in_iowait() < 6, "the machine to be idle")
        assert proxy.get().status == 200


def kernel_threads(proxy):
    names = Path(f"/proc/{proxy.process.pid}/task").glob("*/comm")
    return sum(name.read_text().startswith("iou-wrk") for name in names)


@pytest.mark.parametrize("protocol", ["http1", "http1+tls"])
def test_half_closed_clients_that_do_not_read_cost_no_thread_and_no_cpu(lab, io, protocol):
    sent, megabytes = [], 12

    def handler(stream):
        stream.start_response(fields={"Content-Length": megabytes * MEGABYTE})
        for _ in range(megabytes):
            sent.append(stream.send_data(bytes(MEGABYTE)))

    proxy = lab.proxy([lab.backend(handler)], protocol=protocol, timeouts={"client_idle": "5m"})
    streams = [proxy.client(receive_buffer=1 << 16).send_request() for _ in range(6)]
    for stream in streams:
        stream.read_head()
    for batch in streams[:3], streams[3:]:  # Before the socket is full, and after.
        for stream in batch:
            stream.wire.half_close()
        wait_for_stall(lambda: (len(sent), proxy.cpu_seconds()))
    assert kernel_threads(proxy) == 0
    assert len(streams[0].read_body()) == len(streams[-1].read_body()) == megabytes * MEGABYTE


@isolated
def test_a_backend_that_says_close_holds_the_time_wait(lab, io):
    def close_soon(stream):
        stream.respond(fields={"Connection": "close"})
        time.sleep(0.002)
        stream.wire.close()

    set_sysctl("net.ipv4.tcp_tw_reuse", "0")
    set_sysctl("net.ipv4.ip_local_port_range", "40000 40039")
    for protocol in "http1", "http1+tls":
        backend = lab.backend(close_soon, protocol=protocol)
        client = lab.proxy([backend], {"protocol": protocol, "health": False}).client()
        assert [client.get().status for _ in range(60)] == [200] * 60


def test_a_backend_that_says_close_and_waits_is_closed(lab, io):
    backend = lab.backend(lambda stream: stream.respond(fields={"Connection": "close"}))
    assert lab.proxy([backend], {"health": False}).get().status == 200
    wait_until(lambda: not backend.wires, "ringway to close")


@isolated
def test_a_backend_goes_down_though_ipv6_is_off_but_not_for_lack_of_ports(lab, io):
    (lab.folder / "hosts").write_text("127.0.0.1 dual\n::1 dual\n")
    subprocess.run(["mount", "--bind", lab.folder / "hosts", "/etc/hosts"], check=True)
    set_sysctl("net.ipv6.conf.lo.disable_ipv6", "1")
    backend, never_closes = lab.backend(), lab.backend(Gate())
    dual, only_v6 = f"dual:{backend.port}", f"[::1]:{backend.port}"
    proxy = lab.proxy([dual, only_v6], {"health": {"interval": "20ms"}})
    proxy.wait_for_state(only_v6, "down")
    assert proxy.get().status == 200
    backend.stop()
    proxy.wait_for_state(dual, "down")
    assert "refused" in proxy.members()[dual]["reason"]

    proxy = lab.proxy([f"dual:{never_closes.port}"], {"health": False}, "http2")
    client = proxy.client()
    set_sysctl("net.ipv4.ip_local_port_range", "40000 40001")
    for _ in range(2):
        client.send_request()
    never_closes.handler.wait_for(2)
    assert [client.get().status for _ in range(5)] == [503] * 5
    set_sysctl("net.ipv4.ip_local_port_range", "40000 50001")
    assert not proxy.log_lines("is down")
    never_closes.handler.open()


def short_of_descriptors(lab, pools, connect):
    config = {"pools": {name: lab.pool([backend], health=False) for name, backend in pools.items()},
              "routes": [{"path_prefix": f"/{name}", "pool": name} for name in pools],
              "timeouts": {"connect": connect, "backend_idle": "1m"}}
    return lab.start(config, "http2", wrapper=["prlimit", "--nofile=80"])


@pytest.mark.parametrize("names", ["a", "ab"], ids=["one pool", "two pools"])
def test_streams_past_the_descriptors_wait_their_turn(lab, io, names):
    gate = Gate()
    proxy = short_of_descriptors(lab, {name: lab.backend(gate, name) for name in names}, connect="1m")
    client = proxy.client()
    targets = sorted(names * (120 // len(names)))
    streams = [client.send_request(target=f"/{name}") for name in targets]
    proxy.wait_for_log("waiting for a descriptor", "LimitNOFILE")
    streams.pop().reset()
    gate.open()
    assert [stream.read_response().backend for stream in streams] == targets[:-1]


def test_a_stream_that_gets_no_descriptor_in_time_gets_503_and_the_log_says_what_to_raise(lab, io):
    gate = Gate()
    proxy = short_of_descriptors(lab, {"web": lab.backend(gate)}, connect="1s")
    client = proxy.client()
    streams = [client.send_request(target="/web") for _ in range(100)]
    assert streams[-1].read_response().status == 503
    proxy.wait_for_log("no descriptor came free", "LimitNOFILE")
    assert proxy.client("http1").expect().read_response().status == 503
    proxy.wait_for_log("refusing clients", "every descriptor", "LimitNOFILE")
    gate.open()
    assert streams[0].read_response().status == 200 and not proxy.log_lines("is down")


def test_pools_that_trust_the_same_roots_share_them(lab):
    roots = lab.folder / "roots.pem"
    roots.write_bytes(b"".join(lab.authority.issue()["cert"].read_bytes() for _ in range(100)))

    def resident(count, tls):
        pools = {f"p{number}": lab.pool([backend], tls=tls, health=False) for number in range(count)}
        routes = [{"host": f"{name}.test", "pool": name} for name in pools]
        return lab.start({"pools": pools, "routes": routes}, program=program_from("RINGWAY_RELEASE"),
                         environment={"SSL_CERT_FILE": str(roots)}).rss_bytes(peak=True)
    backend = lab.backend()
    for tls in True, {"ca": roots}:
        assert resident(100, tls) - resident(1, tls) < 10 * MEGABYTE


def test_a_connection_keeps_its_own_certificate_through_reloads_and_not_the_others(lab):
    certificates = [lab.authority.issue(f"site-{number}.test") for number in range(100)]
    # Each helper thread keeps memory from the first configs that it loads, so there is just one.
    proxy = lab.proxy([lab.backend()], protocol="http1+tls", listener={"certificates": certificates},
                      program=program_from("RINGWAY_RELEASE"), wrapper=["env", "UV_THREADPOOL_SIZE=1"])
    clients = []

    def resident_after(reloads):
        for _ in range(reloads):
            clients.append(proxy.client(server_name=f"site-{len(clients)}.test"))
            assert clients[-1].get().status == 200
            proxy.reload()
        return proxy.rss_bytes()
    before = resident_after(3)
    assert resident_after(12) - before < 10 * MEGABYTE
    assert {client.get().status for client in clients} == {200}

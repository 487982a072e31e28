"""Readiness notification, socket activation, and the units in dist/."""

import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import PATIENCE_SECONDS, PROGRAM
from harness.lab import is_listening
from harness.load import Load

DIST = Path(__file__).parents[1] / "dist"

# Takes sockets from the Unix socket named first, and execs its other arguments with them, as systemd does.
ACTIVATOR = """
import os, socket, sys
with socket.socket(socket.AF_UNIX) as manager:
    manager.connect(sys.argv[1])
    received = socket.recv_fds(manager, 1, 8)[1]
for target, fd in enumerate(received, 3):
    os.dup2(fd, target)
    os.close(fd)
os.environ.setdefault("LISTEN_PID", str(os.getpid()))
os.environ["LISTEN_FDS"] = str(len(received))
os.execv(sys.argv[2], sys.argv[2:])
"""


def activate(proxy, *sockets, environment=None):
    path = proxy.lab.folder / "manager"
    with socket.create_server(str(path), family=socket.AF_UNIX) as manager:
        proxy.launch(wrapper=[sys.executable, "-c", ACTIVATOR, path], environment=environment, wait=False)
        manager.settimeout(PATIENCE_SECONDS)
        with manager.accept()[0] as connection:
            socket.send_fds(connection, [b"."], [each.fileno() for each in sockets])
    path.unlink()


def hold(lab, address, **options):
    return lab.cleanup.enter_context(socket.create_server(address, backlog=1024, **options))


def prepare(lab, **top):
    return lab.prepare({"pools": {"web": lab.pool([lab.backend()])}, **top})


@pytest.mark.parametrize("prefix", ["", "@"], ids=["file", "abstract"])
def test_readiness_reloads_and_the_stop_are_notified(lab, io, prefix):
    name = f"{prefix}{lab.folder}/notify"
    manager = lab.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(name.replace("@", "\0"))
    manager.settimeout(PATIENCE_SECONDS)
    proxy = prepare(lab).launch(environment={"NOTIFY_SOCKET": name}, wait=False)
    assert manager.recv(256) == b"READY=1"
    assert proxy.get().status == proxy.admin("/readyz").status == 200

    for text in proxy.config_path.read_text(), "broken":
        proxy.config_path.write_text(text)
        proxy.signal(signal.SIGHUP)
        assert manager.recv(256).startswith(b"RELOADING=1\nMONOTONIC_USEC=")
        assert manager.recv(256) == b"READY=1"
        assert proxy.status()["config"]["generation"] == 2
    proxy.stop()
    assert manager.recv(256) == b"STOPPING=1"


def test_a_passed_socket_serves_one_listener_however_that_is_spelled(lab, io):
    proxy = prepare(lab)
    listener = hold(lab, ("::", proxy.port), family=socket.AF_INET6, dualstack_ipv6=True)
    proxy.config["listen"] = [f"0.0.0.0:{proxy.port}", f"[::]:{proxy.port}"]
    proxy.write_config()
    activate(proxy, listener)
    assert proxy.wait_for_exit() == 1 and "also serves an earlier listener" in proxy.log

    proxy.config["listen"] = f"0.0.0.0:{proxy.port}"
    proxy.write_config()
    activate(proxy, listener)
    assert proxy.get().status == 200
    proxy.config["listen"] = f":{proxy.port}"
    proxy.reload()
    assert proxy.get().status == 200


def test_restarts_under_socket_activation_refuse_no_connection(lab, io):
    proxy = prepare(lab, workers=2)
    listener = hold(lab, ("127.0.0.1", proxy.port))
    with Load(proxy, reconnect=True) as load:
        activate(proxy, listener)
        for _ in range(3):
            load.wait_for(30)
            proxy.signal(signal.SIGTERM)
            assert proxy.wait_for_exit() == 0
            activate(proxy, listener)
        load.wait_for(30)
    assert load.statuses == {200}


def test_sockets_are_matched_by_address_and_outlast_their_listeners(lab, io):
    path, port, own_port = lab.folder / "http.sock", lab.port(), lab.port()
    listen = [f"unix:{path}", f"0.0.0.0:{port}", f"127.0.0.1:{own_port}"]
    proxy = prepare(lab, listen=listen)
    activate(proxy, hold(lab, ("127.0.0.1", proxy.admin_port)),
             hold(lab, ("::", port), family=socket.AF_INET6, dualstack_ipv6=True),
             hold(lab, str(path), family=socket.AF_UNIX))
    assert proxy.client(port=port).get().status == proxy.client(port=own_port).get().status == 200

    proxy.config["listen"] = listen[2]
    proxy.reload()
    proxy.config["listen"] = listen
    proxy.reload()
    assert proxy.client(port=port).get().status == 200
    proxy.stop()
    assert path.is_socket() and is_listening(port) and not is_listening(own_port)


def test_a_socket_that_the_config_does_not_name_is_reported(lab):
    """Its clients would wait for ever."""
    proxy, port = prepare(lab), lab.port()
    activate(proxy, hold(lab, ("127.0.0.1", port)))
    proxy.wait_for_log("info: ready$")
    assert proxy.log_lines("warning", f"127.0.0.1:{port}")


def test_sockets_meant_for_another_process_are_left_alone(lab):
    proxy = prepare(lab)
    activate(proxy, hold(lab, ("127.0.0.1", proxy.port)), environment={"LISTEN_PID": "1"})
    assert proxy.wait_for_exit() == 1 and proxy.log_lines("in use")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(tmp_path):
    service = tmp_path / "ringway.service"
    service.write_text((DIST / "ringway.service.in").read_text().replace("@BINDIR@", str(PROGRAM.parent)))
    units = [service, shutil.copy(DIST / "ringway.socket", tmp_path)]
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", *units], capture_output=True, text=True)
    assert done.returncode == 0 and "ringway" not in done.stderr, done.stderr
    subprocess.run(["systemd-analyze", "security", "--offline=yes", "--threshold=20", service], check=True)

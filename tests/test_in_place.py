"""Upgrades in place: USR2, POST /upgrade and `ringway upgrade`."""

import contextlib
import fcntl
import itertools
import json
import os
import signal
import socket
import ssl
import time
from pathlib import Path

import pytest

from harness import PATIENCE_SECONDS, PROGRAM, Background, Client, Gate, echo, program_from, run, wait_until
from harness.lab import is_listening
from harness.load import Load
from harness.successors import adopting_orphans
from harness.tunnels import echo_tunnel, open_tunnel
from test_admin import TOKEN, unprobed, with_token
from test_outliers import ask_until, ejections, unavailable
from test_prompts import PREFIX, answers, ask, turn
from test_sessions import STICKY, start_session, whereabouts
from test_shutdown import ask_until_dismissed
from test_startup import WITHOUT_IO_URING
from test_systemd import activate, hold
from test_terminal import command
from test_tls import context_for

KEYS = [f"key-{number}" for number in range(200)]
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}


def post(proxy, target="/upgrade"):
    return proxy.admin(target, "POST", AUTHORIZED)


def upgrade(proxy):
    """Returns the old process, which by then accepts no more."""
    return proxy.upgrade(lambda: command(proxy, "upgrade"))


def start(lab, backends, pool=None, **top):
    """A ringway whose program is a link, which `install` replaces."""
    (lab.folder / "ringway").symlink_to(top.pop("program", PROGRAM))
    return lab.proxy(backends, pool, program=lab.folder / "ringway", admin=with_token(lab), **top)


def install(lab, script):
    path = lab.folder / "ringway"
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def install_held(lab):
    """A program that starts only when the file that is returned appears."""
    go = lab.folder / "go"
    install(lab, f'until [ -e {go} ]; do sleep 0.02; done; exec {PROGRAM} "$@"')
    return go


# Traffic

def test_twenty_upgrades_under_mixed_load_fail_no_request(lab, io):
    piece, is_over = bytes(range(256)) * 16, False

    def serve(stream):
        if stream.request["Upgrade"]:
            return echo_tunnel(stream)
        if stream.request.target != "/download":
            return echo(stream)
        stream.start_response()
        while not is_over:
            stream.send_data(piece)
            time.sleep(0.01)
        stream.send_end()

    def post_steadily(protocol, port):
        answered = []
        while not is_over:
            with proxy.client(protocol, port) as client:
                ask_until_dismissed(client, answered, lambda: time.sleep(0.005) or is_over)
        return len(answered)

    def reconnect(protocol, port):
        for count in itertools.takewhile(lambda _: not is_over, itertools.count(1)):
            with proxy.client(protocol, port) as client:
                assert client.request("POST", body=b"new").body == b"new"
            time.sleep(0.005)
        return count

    tls_port = lab.port()
    proxy = lab.prepare({"pools": {"web": lab.pool(lab.backends(2, serve))}, "workers": 2})
    proxy.config["listen"].append(lab.listener(tls_port, "tls"))
    proxy.write_config()
    proxy.launch()
    download = Background(proxy.client().send_request("GET", "/download").read_response)
    ways = [("http1", proxy.port), ("http2", proxy.port), ("http1+tls", tls_port), ("http2+tls", tls_port)]
    clients = [Background(work, *way) for work in (post_steadily, reconnect) for way in ways]
    tunnels = []
    try:
        for _ in range(20):
            tunnels = [*tunnels[-2:], open_tunnel(proxy.client())]
            proxy.upgrade()
            for tunnel in tunnels:
                tunnel.send(b"ping")
                assert tunnel.read_exactly(4) == b"ping"
            if len(tunnels) == 3:
                tunnels[0].close()
        assert proxy.predecessors[0].poll() is None
    finally:
        is_over = True
    assert all(client.result() > 20 for client in clients)
    body = download.result().body
    assert body == piece * max(1, len(body) // len(piece))
    proxy.close_clients()
    assert [process.wait(PATIENCE_SECONDS) for process in proxy.predecessors] == [0] * 20
    assert not proxy.log_lines("error|warning")


def test_the_threads_of_an_upgrade_do_not_race(lab, io):
    proxy = start(lab, lab.backends(2), workers=2, program=program_from("RINGWAY_TSAN"))
    with Load(proxy, KEYS, reconnect=True) as load:
        for _ in range(2):
            load.wait_for(30)
            upgrade(proxy)
    assert load.statuses == {200}


def test_the_answer_names_the_process_that_has_every_new_client(lab, io):
    a, b = lab.backends(2)
    proxy = start(lab, [a])
    assert proxy.status()["pid"] == proxy.process.pid
    proxy.config.update(workers=3, io="libuv" if io == "io_uring" else "auto", pools={"web": lab.pool([b])})
    answers = []
    old = proxy.upgrade(lambda: answers.append(post(proxy)))
    assert json.loads(answers[0].body) == {"pid": proxy.process.pid}
    assert proxy.status()["pid"] == proxy.process.pid != old.pid
    assert {proxy.get().backend for _ in range(10)} == {"b"}
    assert old.wait(PATIENCE_SECONDS) == 0
    assert proxy.log_lines("3 workers on " + ("libuv" if io == "io_uring" else ""))


def test_an_idle_connection_is_kept_for_its_next_request(lab, io):
    proxy = start(lab, [lab.backend()])
    used, silent = proxy.client(), proxy.client()
    used.get()
    wait_until(lambda: proxy.metric("connections") == 2)
    old = upgrade(proxy)
    time.sleep(1.2)  # Longer than a shutdown would wait.
    for client in used, silent:
        response = client.request("POST", body=b"late")
        assert (response.body, response["Connection"]) == (b"late", "close")
        client.close()
    assert old.wait(PATIENCE_SECONDS) == 0


def test_the_timeout_ends_the_old_process(lab, io):
    proxy = start(lab, [lab.backend(echo_tunnel)], timeouts={"upgrade": "100ms", "shutdown": "10m"})
    tunnel = open_tunnel(proxy.client())
    assert upgrade(proxy).wait(PATIENCE_SECONDS) == 0
    assert tunnel.ends() and proxy.log_lines("upgrade timeout passed: closing 1 ")


def test_term_gives_the_old_process_the_shutdown_timeout_and_spares_the_new(lab, io):
    proxy = start(lab, [lab.backend(echo_tunnel)], timeouts={"shutdown": "100ms"})
    tunnel = open_tunnel(proxy.client())
    old = upgrade(proxy)
    old.send_signal(signal.SIGUSR2)
    old.send_signal(signal.SIGHUP)
    for change in "upgrade", "reload":
        proxy.wait_for_log(f"cannot {change}: a new process has taken over")
    time.sleep(0.3)
    tunnel.send(b"on")
    assert tunnel.read_exactly(2) == b"on"
    old.send_signal(signal.SIGTERM)
    assert old.wait(PATIENCE_SECONDS) == 0 and tunnel.ends()
    open_tunnel(proxy.client())


def test_term_may_come_while_the_old_process_exits(lab, io):
    """It waits a second for an access log that is full, after its workers have ended."""
    def has_workers():
        with contextlib.suppress(OSError):
            return any("worker" in path.read_text() for path in Path(f"/proc/{old.pid}").glob("task/*/comm"))

    os.mkfifo(lab.folder / "pipe")
    pipe = lab.cleanup.enter_context(open(lab.folder / "pipe", "r+b", buffering=0))
    pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
    proxy = start(lab, [lab.backend()], access_log=lab.folder / "pipe")
    proxy.get()
    old = proxy.upgrade()
    wait_until(lambda: not has_workers(), "the workers to end")
    old.send_signal(signal.SIGTERM)
    assert old.wait(PATIENCE_SECONDS) == 0


def test_a_second_term_does_not_cut_the_old_process_short(lab):
    proxy = start(lab, [lab.backend(echo_tunnel)])
    tunnel = open_tunnel(proxy.client())
    old = upgrade(proxy)
    old.send_signal(signal.SIGTERM)
    proxy.wait_for_log("shutting down")
    old.send_signal(signal.SIGTERM)
    tunnel.send(b"on")
    assert tunnel.read_exactly(2) == b"on"
    tunnel.close()
    assert old.wait(PATIENCE_SECONDS) == 0


def test_listeners_come_and_go_as_in_a_reload(lab, io):
    def answers_at(path):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return client.recv(12).endswith(b" 200")

    kept, dropped = lab.folder / "kept.sock", lab.folder / "dropped.sock"
    old_port, new_port, every = lab.port(), lab.port(), lab.port()
    common = [f"unix:{kept}", f":{every}"]
    proxy = start(lab, [lab.backend()], listen=[*common, f"unix:{dropped}", f"127.0.0.1:{old_port}"])
    proxy.config["listen"] = [*common, f"127.0.0.1:{new_port}"]
    for _ in range(2):
        assert upgrade(proxy).wait(PATIENCE_SECONDS) == 0
        assert answers_at(kept) and not dropped.exists() and not is_listening(old_port)
        assert [proxy.client(port=port).get().status for port in (new_port, every)] == [200, 200]
        proxy.close_clients()
    proxy.stop()
    assert not kept.exists()


def test_relative_paths_keep_their_meaning(lab):
    (lab.folder / "ringway").symlink_to(PROGRAM)
    proxy = lab.prepare({"pools": {"web": lab.pool([lab.backend()])}})
    proxy.config["listen"].append("unix:own.sock")
    proxy.write_config()
    proxy.launch(wrapper=["env", "-C", lab.folder, "sh", "-c", 'exec ./ringway run "${2##*/}"'])
    made = (lab.folder / "own.sock").stat()
    for _ in range(2):
        assert proxy.upgrade().wait(PATIENCE_SECONDS) == 0
        assert os.path.samestat((lab.folder / "own.sock").stat(), made)
    proxy.stop()
    assert not (lab.folder / "own.sock").exists()


def test_the_old_process_keeps_no_port_from_a_fresh_start(lab, io):
    proxy = start(lab, [lab.backend(echo_tunnel)])
    tunnel = open_tunnel(proxy.client())
    upgrade(proxy)
    proxy.signal(signal.SIGTERM)
    assert proxy.wait_for_exit() == 0
    proxy.launch()
    assert proxy.status()["pid"] == proxy.process.pid
    tunnel.send(b"on")
    assert tunnel.read_exactly(2) == b"on"


def test_a_wide_listener_replaces_a_narrow_one_and_back(lab, io):
    proxy = start(lab, [lab.backend()])
    with Load(proxy, KEYS, reconnect=True) as load:
        proxy.config["listen"] = [f":{proxy.port}"]
        for _ in range(2):
            assert upgrade(proxy).wait(PATIENCE_SECONDS) == 0
            with proxy.client(host="127.0.0.2") as client:
                assert client.get().status == 200
        proxy.config["listen"] = [f"127.0.0.1:{proxy.port}"]
        upgrade(proxy)
        load.wait_for(10)
    assert load.statuses == {200}


def test_the_old_process_finishes_an_admin_request(lab):
    proxy = start(lab, [lab.backend()])
    with Client(proxy.admin_port) as client:
        client.wire.send(b"GET /readyz HTTP/1.1\r\n")
        old = upgrade(proxy)
        time.sleep(0.3)
        assert client.raw(b"Host: localhost\r\n\r\n").status == 200
    assert old.wait(PATIENCE_SECONDS) == 0


def test_two_processes_keep_their_lines_whole_in_a_full_pipe(lab):
    os.mkfifo(lab.folder / "pipe")
    pipe = lab.cleanup.enter_context(open(lab.folder / "pipe", "r+b", buffering=0))
    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
    backend = lab.backend(echo_tunnel)
    proxy = start(lab, [backend], access_log=lab.folder / "pipe")
    open_tunnel(proxy.client())  # It keeps the old process.
    backend.handler = echo
    proxy.placement(KEYS)
    upgrade(proxy)
    proxy.placement(KEYS)
    lines = Background(lambda: [pipe.readline() for _ in 2 * KEYS]).result()
    assert all(json.loads(line)["status"] == 200 for line in lines)


def test_no_descriptor_piles_up(lab):
    proxy = start(lab, [lab.backend()], {"health": False}, access_log="stdout")
    counts = []
    for _ in range(3):
        upgrade(proxy)
        counts.append(proxy.descriptors())
    assert len(set(counts)) == 1


# What is handed over

def test_health_drains_weights_and_ejections_keep_every_key_in_place(lab, io):
    sick, dead, drained, heavy, *_ = backends = [lab.backend(unavailable), *lab.backends(6)]
    pool = {"outliers": {"pause": "1h"}, "health": {"interval": "50ms"}, "ramp": "200ms"}
    proxy = start(lab, backends, pool)
    ask_until(proxy, lambda: ejections(proxy), "an ejection")
    dead.stop()
    command(proxy, "weight", heavy.name, 3)
    command(proxy, "drain", drained.name, "--wait")
    proxy.wait_for_state(dead, "down")
    time.sleep(0.3)  # The weight's ramp.

    def summary():
        members = proxy.members().values()
        return [[each[name] for name in ("state", "reason", "weight", "share")] for each in members]

    before, placed = summary(), proxy.placement(KEYS)
    proxy.config["pools"]["web"].update(health={"interval": "1h"}, ramp="1h")  # So it learns nothing anew.
    for _ in range(2):
        upgrade(proxy)
        assert summary() == before and proxy.placement(KEYS) == placed
        assert [proxy.members()[each.name]["requests"] for each in (sick, dead, drained)] == [0, 0, 0]
    assert "weight 1\n" in command(proxy, "weight", heavy.name, "reset")
    assert "warming" in command(proxy, "enable", drained.name)


def test_what_was_out_of_service_can_come_back(lab):
    sick, dead, *_ = backends = [lab.backend(unavailable), *lab.backends(4)]
    proxy = start(lab, backends, {"outliers": {"pause": "2s"}, "health": {"interval": "50ms"}, "ramp": "0s"})
    dead.stop()
    proxy.wait_for_state(dead, "down")
    ask_until(proxy, lambda: ejections(proxy), "an ejection")
    upgrade(proxy)
    sick.handler = echo
    dead.start()
    ask_until(proxy, lambda: {each["state"] for each in proxy.members().values()} == {"up"}, "both")


def test_a_ramp_goes_on_from_where_it_was(lab):
    a, b = lab.backends(2)
    proxy = start(lab, [a, b], {"ramp": "60s"})
    whole = proxy.members()["a"]["share"]
    command(proxy, "drain", "a")
    wait_until(lambda: proxy.members()["a"]["share"] < 0.99 * whole, "the ramp")
    before = proxy.members()["a"]["share"]
    upgrade(proxy)
    assert proxy.members()["a"]["state"] == "draining" and 0 < proxy.members()["a"]["share"] <= before


def test_a_backend_that_is_new_in_the_config_must_pass_a_probe(lab):
    a, b = lab.backends(2)
    proxy = start(lab, [a])
    b.stop()
    proxy.config["pools"]["web"].update(backends=[a, b], health={"interval": "1h"})
    upgrade(proxy)
    assert set(proxy.placement(KEYS).values()) == {"a"} and proxy.members()["b"]["requests"] == 0


def test_a_backend_with_a_new_address_is_judged_afresh(lab):
    sick, dead, *others = backends = [lab.backend(unavailable), *lab.backends(4)]
    proxy = start(lab, backends, {"outliers": {"pause": "1h"}, "health": {"interval": "50ms"}, "ramp": "0s"})
    ask_until(proxy, lambda: ejections(proxy), "an ejection")
    dead.stop()
    proxy.wait_for_state(dead, "down")
    moved = [lab.backend(name=each.name) for each in (sick, dead)]
    proxy.config["pools"]["web"].update(backends=[*moved, *others], health={"interval": "1h", "rise": 1})
    upgrade(proxy)
    for backend in moved:
        proxy.wait_for_state(backend, "up")


def test_a_draining_backend_keeps_its_sessions_until_they_are_quiet(lab):
    proxy = start(lab, lab.backends(2), {**STICKY, "ramp": "0s"})
    cookie, name = start_session(proxy)
    command(proxy, "drain", name)
    upgrade(proxy)
    assert whereabouts(proxy, [cookie]) == {cookie: name} and start_session(proxy)[1] != name
    proxy.config["pools"]["web"]["sticky"] = {"linger": "100ms"}
    upgrade(proxy)
    proxy.wait_for_state(name, "drained")
    proxy.config["pools"]["web"]["sticky"] = None
    upgrade(proxy)
    assert proxy.members()[name]["state"] == "drained"


def test_conversations_stay_with_the_servers_that_have_them_cached(lab):
    proxy = start(lab, lab.backends(2, answers), {**PREFIX, "ramp": "0s"})
    homes = {}
    for away, chats in ("a", range(8)), ("b", range(8, 16)):
        command(proxy, "drain", away)
        homes.update({chat: ask(proxy, turn(chat, 1, 20000)) for chat in chats})
        command(proxy, "enable", away)
    assert set(homes.values()) == {"a", "b"}
    upgrade(proxy)
    assert {chat: ask(proxy, turn(chat, 2, 20000)) for chat in reversed(homes)} == homes


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_a_tls_session_resumes(lab, version):
    proxy, context = start(lab, [lab.backend()], protocol="http1+tls"), context_for(lab, version=version)
    first = proxy.client(context=context)
    first.get()
    upgrade(proxy)
    assert proxy.client(context=context, session=first.wire.tls.session).wire.tls.session_reused


def test_ten_thousand_backends(lab):
    proxy = lab.start({"pools": {"web": unprobed(lab, 10_000, vnodes=10)}, "admin": with_token(lab)})
    command(proxy, "drain", "member-9999")
    upgrade(proxy)
    assert proxy.members()["member-9999"]["state"] in ("draining", "drained")


# Failures

def check_it_serves_on(proxy, reason):
    with adopting_orphans():
        response = post(proxy)
    assert response.status == 422 and reason in response.text
    proxy.wait_for_log("the upgrade failed, and this process serves on: .")
    assert proxy.status()["pid"] == proxy.process.pid and proxy.get().status == 200


@pytest.mark.parametrize("script, reason", [
    ("exit 127", "exited with status 127"), ("kill -SEGV $$", "signal 11"), ("exit 0", "before it was ready"),
    (None, "No such file"),
    pytest.param("exec sleep 100", "not ready within 30 s", marks=pytest.mark.long),
], ids=["fails", "crashes", "quits", "missing", "hangs"])
def test_a_broken_program_leaves_the_old_process_serving(lab, io, script, reason):
    proxy = start(lab, [lab.backend()])
    install(lab, script) if script else (lab.folder / "ringway").unlink()
    if "sleep" in (script or ""):
        proxy.signal(signal.SIGUSR2)
        wait_until(lambda: proxy.get() and proxy.log_lines(reason), "the limit", 60)
    else:
        with Load(proxy, KEYS, reconnect=True) as load:
            check_it_serves_on(proxy, reason)
            load.wait_for(10)
        assert load.statuses == {200}
    install(lab, f'exec {PROGRAM} "$@"')
    assert upgrade(proxy).wait(PATIENCE_SECONDS) == 0


def test_a_bad_config_leaves_the_old_process_serving(lab, io):
    path = lab.folder / "own.sock"
    proxy = start(lab, [lab.backend()])
    proxy.config["listen"].append(f"unix:{path}")
    proxy.reload()
    proxy.config["wrokers"] = 2
    proxy.write_config()
    check_it_serves_on(proxy, f"{proxy.config_path}:")
    assert "wrokers" in command(proxy, "upgrade", "--admin", f"127.0.0.1:{proxy.admin_port}", status=1)

    del proxy.config["wrokers"]
    proxy.config["listen"].append(f"127.0.0.1:{lab.backend().port}")
    proxy.write_config()
    check_it_serves_on(proxy, "Address already in use")
    assert path.exists()


def test_a_failure_after_the_config_is_loaded_is_told_too(lab):
    proxy = start(lab, [lab.backend()], io="auto", wrapper=WITHOUT_IO_URING)
    proxy.config["io"] = "io_uring"
    proxy.write_config()
    check_it_serves_on(proxy, "io_uring is not available")
    proxy.config.update(io="libuv", workers=64)
    proxy.write_config()
    install(lab, f'exec prlimit --nofile=64 {PROGRAM} "$@"')
    check_it_serves_on(proxy, "cannot start 64 workers")


def test_a_successor_that_is_ready_counts_whatever_becomes_of_its_wrapper(lab):
    proxy = start(lab, [lab.backend()])
    install(lab, f'{PROGRAM} "$@"; exit 3')
    assert upgrade(proxy).wait(PATIENCE_SECONDS) == 0


def test_an_upgrade_takes_the_token(lab):
    proxy = start(lab, [lab.backend()])
    assert [proxy.admin("/upgrade", method).status for method in ("POST", "GET")] == [401, 405]


def test_process_1_refuses(lab):
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if run(*unshare[1:], "true", program="unshare").returncode:
        pytest.skip("this user may not make namespaces")
    proxy = start(lab, [lab.backend()], wrapper=unshare, program=program_from("RINGWAY_RELEASE"))
    try:
        response = post(proxy)
        assert response.status == 422 and "container" in response.text and proxy.get().status == 200
    finally:
        proxy.signal(signal.SIGKILL)
        proxy.wait_for_exit()


# What comes meanwhile

def test_changes_that_come_meanwhile_are_refused_or_passed_on(lab, io):
    proxy = start(lab, [lab.backend()])
    go = install_held(lab)

    def ask():
        proxy.signal(signal.SIGUSR2)
        proxy.wait_for_log("upgrading")
        for target in "/upgrade", "/reload", "/pools/web/backends/a/drain":
            assert post(proxy, target).status == 409
        proxy.signal(signal.SIGHUP)
        assert proxy.get().status == 200
        go.touch()
    proxy.upgrade(ask)
    proxy.wait_for_log("reloaded .*generation 2")
    wait_until(lambda: proxy.status()["pid"] == proxy.process.pid)
    assert proxy.status()["config"]["generation"] == 2


def test_both_processes_reopen_the_access_log(lab):
    gate, path = Gate(), lab.folder / "access.log"
    proxy = start(lab, [lab.backend(gate)], access_log=path)
    held = proxy.client().send_request("GET", "/held")
    gate.wait_for()
    go = install_held(lab)

    def ask():
        proxy.signal(signal.SIGUSR2)
        proxy.wait_for_log("upgrading")
        path.rename(lab.folder / "rotated.log")
        proxy.signal(signal.SIGUSR1)
        proxy.wait_for_log("reopened")
        go.touch()
    proxy.upgrade(ask)
    proxy.wait_for_log("reopened", count=2)
    gate.open()
    assert held.read_response().status == proxy.get("/new").status == 200
    wait_until(lambda: all(target in path.read_text() for target in ("/held", "/new")), "both lines")


def test_an_upgrade_goes_on_if_its_client_leaves(lab):
    proxy = start(lab, [lab.backend()])
    go = install_held(lab)

    def ask():
        with Client(proxy.admin_port) as client:
            client.send_request("POST", "/upgrade", {"Host": "localhost", **AUTHORIZED})
            proxy.wait_for_log("upgrading")
        assert post(proxy).status == 409
        go.touch()
    assert proxy.upgrade(ask).wait(PATIENCE_SECONDS) == 0


def test_an_upgrade_waits_for_the_start(lab):
    """The config comes through a pipe, so that USR2 is there before it."""
    proxy = lab.prepare({"pools": {"web": lab.pool([lab.backend()])}})
    text = proxy.config_path.read_text()
    proxy.config_path.unlink()
    os.mkfifo(proxy.config_path)
    proxy.launch(wait=False)
    with adopting_orphans():
        with proxy.config_path.open("w") as pipe:
            proxy.signal(signal.SIGUSR2)
            (lab.folder / "draft").write_text(text)
            (lab.folder / "draft").rename(proxy.config_path)
            pipe.write(text)
        assert proxy.follow_successor().wait(PATIENCE_SECONDS) == 0
    assert proxy.get().status == 200


def test_a_reload_that_came_during_a_failed_upgrade_is_done(lab):
    proxy = start(lab, [lab.backend()])
    install(lab, "kill -HUP $PPID; sleep 0.2; exit 1")
    assert post(proxy).status == 422
    proxy.wait_for_log("reloaded .*generation 2")


def test_term_during_an_upgrade_ends_both(lab, io):
    proxy = start(lab, [lab.backend()])
    go = install_held(lab)
    asked = Background(post, proxy)
    proxy.wait_for_log("upgrading")
    proxy.signal(signal.SIGTERM)
    go.touch()
    assert proxy.wait_for_exit() == 0 and "shutting down" in asked.result().text
    wait_until(lambda: not is_listening(proxy.port), "the port to close")


def test_a_program_that_ignores_term_does_not_outlast_the_shutdown_timeout(lab):
    proxy = start(lab, [lab.backend()], timeouts={"shutdown": "100ms"})
    install(lab, "trap '' TERM; echo deaf >&2; exec sleep 100")
    proxy.signal(signal.SIGUSR2)
    proxy.wait_for_log("deaf")
    proxy.signal(signal.SIGTERM)
    assert proxy.wait_for_exit() == 0 and not is_listening(proxy.port)


# systemd

def test_systemd_follows_and_its_sockets_stay_its_own(lab, io):
    manager = lab.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(str(lab.folder / "notify"))
    manager.settimeout(PATIENCE_SECONDS)
    proxy = lab.prepare({"pools": {"web": lab.pool([lab.backend()])}, "admin": with_token(lab)})
    spare = lab.port()
    sockets = [hold(lab, ("127.0.0.1", port)) for port in (spare, proxy.port)]
    activate(proxy, *sockets, environment={"NOTIFY_SOCKET": str(lab.folder / "notify")})
    assert manager.recv(256) == b"READY=1"
    for _ in range(2):
        assert upgrade(proxy).wait(PATIENCE_SECONDS) == 0
        assert manager.recv(256).startswith(b"RELOADING=1\n")
        assert manager.recv(256) == b"MAINPID=%d\nREADY=1\nSTATUS=" % proxy.process.pid
        assert proxy.get().status == 200
    with open(f"/proc/{proxy.process.pid}/stat") as stat:
        assert int(stat.read().rpartition(")")[2].split()[1]) == os.getpid()

    proxy.config_path.write_text("broken")
    proxy.signal(signal.SIGUSR2)
    assert manager.recv(256).startswith(b"RELOADING=1\n")
    assert manager.recv(256).startswith(b"READY=1\nSTATUS=the upgrade failed: %b" % bytes(proxy.config_path))

    proxy.config["listen"].append(f"127.0.0.1:{spare}")
    proxy.reload()
    assert proxy.client(port=spare).get().status == 200
    proxy.stop()
    assert [manager.recv(256)[:9] for _ in range(3)] == [b"RELOADING", b"READY=1", b"STOPPING="]

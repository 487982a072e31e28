"""Starting where a port is taken, io_uring is refused, or the host is otherwise unusual."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import run, wait_until
from harness.lab import is_listening
from harness.troubles import troubled

# Execs its arguments under a seccomp filter that refuses io_uring_setup, as Docker's default profile does.
WITHOUT_IO_URING = [sys.executable, "-c", """
import ctypes, errno, os, struct, sys
LOAD, JUMP_IF_EQUAL, RETURN, FAIL, ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7fff0000
IO_URING_SETUP, SET_NO_NEW_PRIVS, SET_SECCOMP, FILTER = 425, 38, 22, 2
steps = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP), (RETURN, 0, 0, FAIL | errno.EPERM),
         (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(SET_SECCOMP, FILTER, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""]


def test_status_names_the_io_and_the_workers(lab, io):
    status = lab.proxy([lab.backend()], workers=3).status()
    assert (status["io"], status["workers"]) == (io, 3)


def test_the_descriptor_table_is_grown_before_traffic_needs_it(lab):
    proxy = lab.proxy([lab.backend()], wrapper=["prlimit", "--nofile=4096"])
    assert "\nFDSize:\t4096\n" in Path(f"/proc/{proxy.process.pid}/status").read_text()


def test_workers_default_to_the_cpus_allowed(lab):
    cpu = str(min(os.sched_getaffinity(0)))
    proxy = lab.proxy([lab.backend()], workers=None, wrapper=["taskset", "--cpu-list", cpu])
    assert proxy.status()["workers"] == 1


def in_namespace(*command):
    """A wrapper whose root has no privilege outside its own mounts."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this user may not make namespaces")
    return [*unshare, *command]


@pytest.mark.parametrize("membership, files", [
    ("5:cpuset:/other\n4:cpu,cpuacct:/a/b\n0::/\n",
     {"cpu/cpu.cfs_quota_us": -1, "cpu/a/cpu.cfs_quota_us": 50000, "cpu/a/cpu.cfs_period_us": 100000}),
    ("4:cpu:/docker/id\n", {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}),
    ("0::/a/b\n", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}),
], ids=["version 1", "version 1 in a container", "version 2"])
def test_workers_default_to_the_quota_of_any_cgroup_above(lab, membership, files):
    if len(os.sched_getaffinity(0)) == 1:
        pytest.skip("no quota is below one CPU")
    for name, text in {**files, "membership": membership}.items():
        (lab.folder / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.folder / "cgroup" / name).write_text(str(text))
    script = 'mount --bind "$0" /sys/fs/cgroup && mount --bind "$0/membership" /proc/$$/cgroup && exec "$@"'
    wrapper = in_namespace("sh", "-c", script, lab.folder / "cgroup")
    assert lab.proxy([lab.backend()], workers=None, wrapper=wrapper).status()["workers"] == 1


def test_it_runs_with_the_standard_descriptors_closed(lab, io):
    proxy = lab.prepare({"pools": {"web": lab.pool([lab.backend()])}, "access_log": "stdout"})
    proxy.launch(wrapper=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"], wait=False)
    wait_until(lambda: is_listening(proxy.port), "ringway to listen")
    assert proxy.get().status == 200
    assert {os.readlink(f"/proc/{proxy.process.pid}/fd/{fd}") for fd in range(3)} == {"/dev/null"}


@pytest.mark.parametrize("io", ["io_uring"], indirect=True)
def test_workers_that_get_no_ring_use_libuv_unless_io_uring_is_named(lab, io):
    launch = troubled(lab, RINGS_ALLOWED=2)
    proxy = lab.proxy([lab.backend()], workers=4, io="auto", **launch)
    assert {client.get().status for client in [proxy.client() for _ in range(20)]} == {200}
    assert len(proxy.log_lines("2 of 4 workers", "libuv", "LimitMEMLOCK")) == 1

    strict = lab.prepare({"workers": 4, "pools": proxy.config["pools"]})
    assert strict.launch(**launch, wait=False).wait_for_exit() == 1
    assert strict.log_lines("error", "LimitMEMLOCK")


def test_auto_falls_back_with_one_line_where_io_uring_is_refused(lab):
    proxy = lab.proxy([lab.backend()], workers=3, wrapper=WITHOUT_IO_URING)
    assert proxy.get().status == 200 and proxy.status()["io"] == "libuv"
    assert len(proxy.log_lines("io_uring", "libuv")) == 1


def test_io_uring_by_name_fails_where_it_is_refused(lab):
    proxy = lab.prepare({"io": "io_uring", "pools": {"web": lab.pool([lab.backend()])}})
    assert proxy.launch(wrapper=WITHOUT_IO_URING, wait=False).wait_for_exit() == 1
    assert proxy.log_lines("io_uring", "not permitted")


@pytest.mark.parametrize("which", ["port", "admin_port"])
def test_a_port_in_use_is_a_clear_error(lab, io, which):
    proxy = lab.prepare({"pools": {"web": lab.pool([lab.backend()])}})
    with socket.create_server(("127.0.0.1", getattr(proxy, which))):
        done = run("run", proxy.config_path)
    assert done.returncode == 1 and f"127.0.0.1:{getattr(proxy, which)}" in done.stderr
    assert "in use" in done.stderr and "info: ready" not in done.stderr


def test_a_port_in_use_by_another_ringway_is_not_shared(lab, io):
    first = lab.proxy([lab.backend()], workers=2)
    second = lab.prepare({**first.config, "admin": {"listen": False}})
    done = run("run", second.config_path)
    assert done.returncode == 1 and "in use" in done.stderr
    assert first.get().status == 200


def test_a_restart_gets_its_port_back_at_once(lab, io):
    proxy = lab.proxy([lab.backend()])
    for _ in range(3):
        assert proxy.get(fields={"Connection": "close"}).status == 200
        proxy.stop()
        proxy.launch()

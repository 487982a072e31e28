"""What the Debian package's postinst does to a service, with a stand-in for systemd."""

import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

from harness import PATIENCE_SECONDS, Background

POSTINST = Path(__file__).parents[1] / "debian/ringway.postinst"

# The service's properties are files. Commands that change something are noted in `calls`.
SYSTEMCTL = """#!/bin/sh
cd "$(dirname "$0")"
[ "$1" != --quiet ] || shift
case $1 in
    show) exec cat "${3#--property=}" ;;
    is-active) exec grep -qx active ActiveState ;;
    daemon-reload) exit ;;
    kill) kill -s "${3#--signal=}" "$(cat MainPID)" ;;
esac
echo "$1" >>calls
[ ! -e "$1-fails" ]
"""


class Systemd:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.write(systemctl=SYSTEMCTL, calls="", MainPID=0, ActiveState="active",
                   StateChangeTimestampMonotonic=1)

    def write(self, **files):
        for name, text in files.items():
            (self.folder / "new").write_text(str(text))
            (self.folder / "new").chmod(0o755)
            (self.folder / "new").replace(self.folder / name)

    def follow(self, notifications):
        """Until the service is ready."""
        told = {}
        while "READY" not in told:
            told = dict(line.split("=", 1) for line in notifications.recv(4096).decode().splitlines())
            if "MAINPID" in told:
                self.write(MainPID=told["MAINPID"])
            self.write(StatusText=told.get("STATUS", ""),
                       ActiveState="active" if "READY" in told else "reloading",
                       StateChangeTimestampMonotonic=time.monotonic_ns())

    def upgrade_package(self):
        """Returns what apt would show."""
        script = POSTINST.read_text().replace("/run/systemd/system", str(self.folder))
        script = script.replace("/usr/sbin/policy-rc.d", f"{self.folder}/policy")
        return subprocess.check_output(
            ["sh", "-c", script, "postinst", "configure", "0.3.0"], stderr=subprocess.STDOUT, text=True,
            env={"PATH": f"{self.folder}:{os.defpath}"}, timeout=PATIENCE_SECONDS)

    @property
    def calls(self):
        return (self.folder / "calls").read_text().split()


@pytest.fixture
def systemd(lab):
    return Systemd(lab.folder / "systemd")


def test_a_running_service_is_upgraded_in_place_or_apt_says_why_not(lab, systemd):
    notifications = lab.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    notifications.bind(str(lab.folder / "notify"))
    notifications.settimeout(PATIENCE_SECONDS)
    proxy = lab.prepare({"pools": {"web": lab.pool([lab.backend()])}})
    proxy.launch(environment={"NOTIFY_SOCKET": notifications.getsockname()})
    systemd.follow(notifications)
    systemd.write(MainPID=proxy.process.pid)
    said = []

    def upgrade_package():
        apt = Background(systemd.upgrade_package)
        systemd.follow(notifications)
        said.append(apt.result())

    proxy.config_path.write_text("broken")
    upgrade_package()
    assert f"the upgrade failed: {proxy.config_path}:1" in said[0] and "still serving" in said[0]
    proxy.write_config()
    assert proxy.upgrade(upgrade_package).wait(PATIENCE_SECONDS) == 0
    assert said[1] == "ringway: upgraded in place.\n"
    assert systemd.calls == ["kill", "kill"] and proxy.get().status == 200


@pytest.mark.parametrize("files, calls, words", [
    ({}, ["reload", "try-restart"], "restarting"),
    ({"reload-fails": ""}, ["reload"], "refuses the config"),
    ({"policy": "#!/bin/sh\nexit 101"}, [], "policy-rc.d"),
    ({"policy": "#!/bin/sh\nexit 0"}, ["reload", "try-restart"], "restarting"),
    ({"ActiveState": "activating"}, ["try-restart"], ""),
    ({"ActiveState": "inactive", "MainPID": 0}, [], ""),
])
def test_a_process_that_usr2_would_kill_is_never_sent_it(lab, systemd, files, calls, words):
    old = lab.cleanup.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
    systemd.write(**{"MainPID": old.pid, **files})
    assert words in systemd.upgrade_package()
    assert systemd.calls == calls and old.poll() is None

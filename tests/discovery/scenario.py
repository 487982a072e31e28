"""What every source must get through, and the tools that the tests share."""

import contextlib
import functools
import os
import subprocess
import sys
import threading
import time

from harness import PATIENCE_SECONDS, Background, Gate, echo, wait_until

from .servers import program, skip

KEYS = [f"key-{number}" for number in range(200)]
UNPROBED = {"health": False}  # For members that are only listed.
WATCH_SECONDS = 60


def follow(lab, options, backends=(), pool=None, resolvers=None, **launch):
    """A ringway whose pool "web" has this source."""
    pool = lab.pool(list(backends) or None, discovery=options, **(pool or {}))
    return lab.start({"pools": {"web": pool}, "resolvers": resolvers}, **launch)


def source(proxy):
    return proxy.pool()["discovery"]


def wait_for_source(proxy, state, error=""):
    def reached():
        now = source(proxy)
        return now["state"] == state and error in (now["last_error"] or "") and now
    return wait_until(reached, f"the source to be {state} {error}")


def wait_for_names(proxy, *names):
    wait_until(lambda: set(proxy.members()) == set(names), f"the members {names[:10]}")


def wait_for_backends(proxy, *backends):
    """Until just these answer. Returns who answers each key."""
    names = {backend.name for backend in backends}
    wait_until(lambda: set(proxy.placement(KEYS).values()) == names, f"traffic to reach {names}")
    return proxy.placement(KEYS)  # The change may have come in the middle of the last round.


@contextlib.contextmanager
def flawless_traffic(proxy):
    done = threading.Event()

    def send():
        count = 0
        with contextlib.ExitStack() as stack:
            client = stack.enter_context(proxy.client())
            while not done.wait(0.002):
                response = client.request("POST", key=KEYS[count % len(KEYS)], body=b"")
                assert response.status == 200
                if response["Connection"] == "close":  # After an upgrade.
                    client = stack.enter_context(proxy.client())
                count += 1
        return count
    sender = Background(send)
    try:
        yield
    finally:
        done.set()
    assert sender.result() > 0


def moved(before, after):
    return {(before[key], after[key]) for key in KEYS if before[key] != after[key]}


def check_life_cycle(lab, registry, network="127.0.0", resolvers=None):
    """A join, a leave, an address change, and an upgrade while the registry is down. No request fails."""
    a, b, c = (lab.backend(host=f"{network}.{number}") for number in (1, 2, 3))
    new_a = lab.backend(name="new-a", host=f"{network}.4", port=a.port)
    name_a, name_b = registry.put("a", a), registry.put("b", b)
    proxy = follow(lab, registry.options, resolvers=resolvers)
    first = wait_for_backends(proxy, a, b)
    assert set(proxy.members()) == {name_a, name_b}

    with flawless_traffic(proxy):
        registry.put("c", c)
        joined = wait_for_backends(proxy, a, b, c)
        assert moved(first, joined) == {("a", "c"), ("b", "c")}

        gate = Gate()
        b.handler = lambda stream: (gate if stream.request.target == "/slow" else echo)(stream)
        slow = Background(proxy.get, "/slow", key=next(key for key in KEYS if joined[key] == "b"))
        gate.wait_for()
        registry.remove("b")
        left = wait_for_backends(proxy, a, c)
        assert {old for old, _ in moved(joined, left)} == {"b"}
        gate.open()
        assert slow.result().backend == "b"

        keeps_name = registry.put("a", new_a) == name_a
        readdressed = wait_for_backends(proxy, new_a, c)
        if keeps_name:
            assert moved(left, readdressed) == {("a", "new-a")}

        registry.kill()
        wait_for_source(proxy, "failing")
        wait_until(lambda: source(proxy)["age_seconds"] > 0, "the list to age")
        assert proxy.placement(KEYS) == readdressed
        assert proxy.upgrade().wait(PATIENCE_SECONDS) == 0
        assert wait_for_source(proxy, "failing")["age_seconds"] > 0
        assert proxy.placement(KEYS) == readdressed
        registry.restart(lambda: (registry.remove("c"), registry.put("b", b)))
        wait_for_backends(proxy, new_a, b)
        wait_for_source(proxy, "ok")
    return proxy


def check_quiet_watch(lab, registry, network="127.0.0"):
    """A watch that runs out with no news is renewed, and that is no error."""
    a, b = (lab.backend(host=f"{network}.{number}") for number in (1, 2))
    registry.put("a", a)
    proxy = follow(lab, registry.options)
    wait_for_backends(proxy, a)
    time.sleep(1.25 * WATCH_SECONDS)
    assert [source(proxy)[name] for name in ("state", "errors", "updates")] == ["ok", 0, 1]
    registry.put("b", b)
    wait_for_backends(proxy, a, b)


def isolated(test):
    """Runs the test again in network and mount namespaces of its own, where 192.0.2.0/24 is local."""
    @functools.wraps(test)
    def wrapper(*arguments, **fixtures):
        if os.environ.get("RINGWAY_TEST_IS_ISOLATED"):
            subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
            subprocess.run([program("ip"), "address", "add", "192.0.2.254/24", "dev", "lo"], check=True)
            return test(*arguments, **fixtures)
        unshare = ["unshare", "--map-root-user", "--net", "--mount"]
        if subprocess.run([*unshare, "true"]).returncode:
            skip("this user may not make namespaces")
        case = f"[{fixtures['io']}]" if "io" in fixtures else ""
        done = subprocess.run(
            [*unshare, sys.executable, "-m", "pytest", "-q", "--long",
             f"{test.__code__.co_filename}::{test.__name__}{case}"],
            env={**os.environ, "RINGWAY_TEST_IS_ISOLATED": "1"}, capture_output=True, text=True)
        assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr
    return wrapper


def secret_is_hidden(proxy, secret):
    shown = proxy.log.encode() + proxy.admin("/status").body + proxy.admin("/metrics").body
    return secret.encode() not in shown

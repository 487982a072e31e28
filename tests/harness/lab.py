"""All that one test starts."""

import contextlib
import functools
import socket
import subprocess
import tempfile
from pathlib import Path

from .backend import Backend, echo
from .certificates import Authority
from .ports import claim_port
from .ringway import PROGRAM, Ringway
from .waiting import wait_until


def is_listening(port):
    with socket.socket() as trial:
        return trial.connect_ex(("127.0.0.1", port)) == 0


class Lab:
    """At its end, clients close and backends stop; then each ringway must exit cleanly on TERM."""

    def __init__(self, io="auto"):
        self.io = io
        self.cleanup = contextlib.ExitStack()
        self.folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ringway-")))
        self._backends = []
        self._proxies = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self.cleanup:
            for proxy in self._proxies:
                proxy.close_clients()
                if proxy.log_path.exists():
                    print(proxy.log[-8000:])  # pytest shows it if the test failed.
            for backend in self._backends:
                backend.stop()
        errors = [error for backend in self._backends for error in backend.errors]
        assert not errors, errors[0]

    def port(self):
        port, claim = claim_port()
        self.cleanup.enter_context(claim)
        return port

    @functools.cached_property
    def authority(self):
        return Authority(self.folder)

    @functools.cached_property
    def certificate(self):
        """For localhost and the loopback addresses."""
        return self.authority.issue()

    def backend(self, handler=echo, name=None, protocol="http1", host="127.0.0.1", port=None, **options):
        """A running backend; they are named a, b, c and so on. A host of "unix" gives a Unix socket."""
        count = len(self._backends)
        name = name or chr(ord("a") + count % 26) * (1 + count // 26)
        where = str(self.folder / f"{name}.sock") if host == "unix" else (host, port or self.port())
        if "tls" in protocol:
            options.setdefault("certificate", self.certificate)
        self._backends.append(Backend(name, where, handler, protocol, **options).start())
        return self._backends[-1]

    def backends(self, count, handler=echo, **options):
        return [self.backend(handler, **options) for _ in range(count)]

    def black_hole(self):
        """An address at which a connect hangs, because its listener's queue is full."""
        where = ("127.0.0.1", self.port())
        self.cleanup.enter_context(socket.create_server(where, backlog=0))
        self.cleanup.enter_context(socket.create_connection(where))
        return "%s:%d" % where

    def pool(self, backends, protocol="http1", **options):
        """A pool's config, keyed by the field X-Key."""
        version, _, tls = protocol.partition("+")
        return {"key": "header:X-Key", "backends": backends, "protocol": version,
                "tls": {"ca": self.authority.path} if tls else None, **options}

    def listener(self, port, protocol="http1"):
        certificates = [self.certificate] if "tls" in protocol else None
        return {"address": f"127.0.0.1:{port}", "certificates": certificates}

    def pair(self, pair, handler=echo, count=1, pool=None, **top):
        """A ringway that speaks a Pair of protocols, and its backends."""
        backends = self.backends(count, handler, protocol=pair.backend)
        return self.proxy(backends, {"protocol": pair.backend, **(pool or {})}, pair.client, **top), *backends

    def prepare(self, config, protocol="http1", listener=None):
        """A ringway that is not launched yet. Unless `config` says otherwise it has one worker, an admin
        listener, and one listener for `protocol`, with the further options in `listener`."""
        port, admin_port = self.port(), self.port()
        listen = {**self.listener(port, protocol), **(listener or {})}
        admin = {"listen": f"127.0.0.1:{admin_port}", **config.get("admin", {})}
        config = {"listen": [listen], "workers": 1, "io": self.io, **config, "admin": admin}
        proxy = Ringway(self, config, port, admin_port, protocol)
        self._proxies.append(proxy)
        self.cleanup.callback(proxy.stop)
        return proxy

    def start(self, config, protocol="http1", listener=None, **launch):
        """A ringway that is ready. Further options are those of Ringway.launch."""
        return self.prepare(config, protocol, listener).launch(**launch)

    def proxy(self, backends, pool=None, protocol="http1", listener=None, program=PROGRAM, wrapper=(), **top):
        """A ringway with the one pool "web". `pool` holds options of the pool and `top` those of the file."""
        config = {"pools": {"web": self.pool(backends, **(pool or {}))}, **top}
        return self.start(config, protocol, listener, program=program, wrapper=wrapper)

    def spawn(self, command, port=None, **options):
        """Runs another program until the end of the test, and waits until it listens on `port`."""
        process = subprocess.Popen([str(word) for word in command], **options)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.terminate)
        if port:
            wait_until(lambda: is_listening(port), f"{command[0]} to listen")
        return process

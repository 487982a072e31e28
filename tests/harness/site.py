"""A ringway with one backend, which many short tests use in turn."""

from typing import NamedTuple

import pytest

from .backend import echo
from .client import PROTOCOLS
from .ringway import SANITIZER_REPORT
from .waiting import wait_until


class Pair(NamedTuple):
    """The protocols on the two sides of the proxy."""

    client: str
    backend: str

    def __str__(self):
        return f"{self.client}-to-{self.backend}"


def pairs_of(clients=("http1", "http2"), backends=("http1", "http2"), layers=("", "+tls")):
    return [Pair(client + tls, backend + tls) for client in clients for backend in backends for tls in layers]


def only(**sides):
    return pytest.mark.parametrize("pair", pairs_of(**sides), ids=str)


# Marks that narrow the `pair` fixture.
http1_client = only(clients=["http1"])
http2_client = only(clients=["http2"])
http1_backend = only(backends=["http1"])
http2_backend = only(backends=["http2"])
http1_only = only(clients=["http1"], backends=["http1"])
plain_http1 = only(clients=["http1"], backends=["http1"], layers=[""])
without_tls = only(layers=[""])


class Site:
    def __init__(self, lab, backend_protocol):
        self.ports = {protocol: lab.port() for protocol in PROTOCOLS}
        self.backend = lab.backend(protocol=backend_protocol)
        listeners = [lab.listener(port, protocol) for protocol, port in self.ports.items()]
        self.proxy = lab.proxy([self.backend], {"protocol": backend_protocol, "health": False},
                               listen=listeners, timeouts={"backend_idle": "1m", "connect": "1m"})
        self.sockets_at_rest = self.proxy.sockets()
        self.spoiled = False

    def begin(self, client_protocol, dribble):
        self.protocol = client_protocol
        self.backend.dribble = dribble
        self.backend.handler = echo
        self.backend.requests = []
        self._log_length = len(self.proxy.log)

    def _has_no_connections(self):
        self.backend.drop_connections()
        return self.proxy.sockets() <= self.sockets_at_rest

    def end(self):
        """Whatever the test did, nothing may be left of it once its connections are gone."""
        self.spoiled = True
        self.proxy.close_clients()
        try:
            wait_until(self._has_no_connections, "ringway to close its sockets")
            self.proxy.wait_for_rest()
        finally:
            log = self.proxy.log[self._log_length:]
            print(log)
        assert not SANITIZER_REPORT.search(log)
        errors, self.backend.errors = self.backend.errors, []
        assert not errors, errors[0]
        self.spoiled = False

    def client(self, **options):
        options.setdefault("dribble", self.backend.dribble)
        return self.proxy.client(self.protocol, self.ports[self.protocol], **options)

    def serve(self, handler):
        """Makes a function the backend's handler. May decorate it."""
        self.backend.handler = handler
        return handler

    @property
    def seen(self):
        """The last request that reached the backend."""
        return self.backend.requests[-1]

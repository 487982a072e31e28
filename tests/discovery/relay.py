"""A TCP relay that a test can close, or have hold a request back."""

import contextlib
import select
import socket
import ssl
import threading

from harness import wait_until


class Relay:
    def __init__(self, lab, target_port, context=None):
        """With a `context` it speaks TLS to the target."""
        self.port = lab.port()
        self.target_port = target_port
        self.context = context
        self.replies = bytearray()
        self._pattern = None
        self._held = threading.Event()
        self._released = threading.Event()
        self._clients = []
        self._listener = None
        self.open()
        lab.cleanup.callback(self.close)

    def open(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self):
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
            self._listener.close()
            self._listener = None
        for client in self._clients:
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def hold(self, pattern):
        """Keeps back requests that hold these bytes until `release`, and only then connects for them."""
        self._pattern = pattern

    def wait_until_held(self):
        wait_until(self._held.is_set, "the request to hold")

    def release(self):
        self._released.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._clients.append(self._listener.accept()[0])
                threading.Thread(target=self._serve, args=(self._clients[-1],), daemon=True).start()

    def _connect(self):
        target = socket.create_connection(("127.0.0.1", self.target_port))
        return self.context.wrap_socket(target, server_hostname="localhost") if self.context else target

    def _serve(self, client):
        with contextlib.suppress(OSError), client, contextlib.ExitStack() as targets:
            target = targets.enter_context(self._connect())
            while True:
                ready = select.select([client, target], [], [])[0][0]
                ready.setblocking(False)
                try:
                    data = ready.recv(1 << 16)
                except ssl.SSLWantReadError:
                    continue
                finally:
                    ready.setblocking(True)
                if not data:
                    return
                if ready is target:
                    self.replies += data
                    client.sendall(data)
                    continue
                if self._pattern and self._pattern in data:
                    self._held.set()
                    self._released.wait()
                    target = targets.enter_context(self._connect())
                target.sendall(data)

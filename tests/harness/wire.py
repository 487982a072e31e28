"""A connected socket, plain or TLS, that one thread may read while another writes."""

import contextlib
import select
import socket
import ssl
import struct
import threading
import time

from .message import Truncated
from .waiting import PATIENCE_SECONDS

DRIBBLED_BYTES = 300


class Wire:
    def __init__(self, connected, dribble=False):
        self.socket = connected
        self.dribble = dribble  # Whether to send a byte at a time.
        self.patience = PATIENCE_SECONDS
        self.unread = bytearray()
        self._lock = threading.Lock()
        connected.setblocking(False)
        if connected.family != socket.AF_UNIX:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _wait(self, events, seconds):
        poller = select.poll()
        with self._lock:
            if self.socket.fileno() < 0:
                return True
            poller.register(self.socket, events)
        return bool(poller.poll(seconds * 1000))

    def _attempt(self, action, events):
        deadline = time.monotonic() + self.patience
        while True:
            try:
                with self._lock:
                    if self.socket.fileno() < 0:
                        raise ConnectionAbortedError("closed by the test")
                    return action()
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"no progress; unread: {bytes(self.unread[:200])}") from None
                self._wait(events, 0.5)
            except ssl.SSLZeroReturnError as error:
                raise BrokenPipeError("TLS was closed") from error
            except ssl.SSLError as error:
                if "EOF" not in str(error):
                    raise
                raise ConnectionResetError("TLS ended without close_notify") from error

    def start_tls(self, context, **options):
        with self._lock:
            self.socket = context.wrap_socket(
                self.socket, do_handshake_on_connect=False, suppress_ragged_eofs=False, **options)
        self._attempt(self.socket.do_handshake, select.POLLIN)

    def _send_piece(self, piece):
        view = memoryview(piece)
        while view:
            view = view[self._attempt(lambda: self.socket.send(view[:1 << 18]), select.POLLOUT):]

    def send(self, data):
        """While dribbling, only the two ends of a long text go singly, and the middle in odd pieces."""
        data = data.encode() if isinstance(data, str) else data
        if not self.dribble:
            return self._send_piece(data)
        at = 0
        while at < len(data):
            size = 1 if at < DRIBBLED_BYTES else max(1, min(4093, len(data) - at - 20))
            self._send_piece(data[at:at + size])
            at += size
            time.sleep(0.00005)

    def _receive(self):
        try:
            return self._attempt(lambda: self.socket.recv(1 << 16), select.POLLIN)
        except BrokenPipeError:
            return b""

    def _take(self, count):
        data = bytes(self.unread[:count])
        del self.unread[:count]
        return data

    def _fill(self):
        data = self._receive()
        if not data:
            raise Truncated(f"closed early; unread: {bytes(self.unread[:200])}")
        self.unread += data

    def read_some(self, most=1 << 17):
        """Returns b"" at an orderly end, and raises ConnectionError at a reset."""
        if not self.unread:
            self.unread += self._receive()
        return self._take(most)

    def read_exactly(self, count):
        while len(self.unread) < count:
            self._fill()
        return self._take(count)

    def read_through(self, delimiter):
        while (at := self.unread.find(delimiter)) < 0:
            self._fill()
        return self._take(at + len(delimiter))

    def read_to_end(self):
        return b"".join(iter(self.read_some, b""))

    def ends(self):
        """Waits for what comes next: true for a close or a reset, false for bytes."""
        try:
            if not self.unread:
                self._fill()
        except ConnectionError:
            return True
        return False

    def is_quiet(self, seconds=0.05):
        """Whether the connection stays open and silent for that long."""
        patience, self.patience = self.patience, 0
        try:
            if not self.unread:
                self._wait(select.POLLIN, seconds)
            self.ends()
            return False
        except TimeoutError:
            return True
        finally:
            self.patience = patience

    def _notify_close(self):
        if isinstance(self.socket, ssl.SSLSocket):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                self.socket._sslobj.shutdown()  # unwrap() would stop decrypting what is still to come.

    def half_close(self):
        with self._lock, contextlib.suppress(OSError):
            self._notify_close()
            socket.socket.shutdown(self.socket, socket.SHUT_WR)

    def _release(self):
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, socket.SHUT_RD)  # Wakes a reader and sends nothing.
        self.socket.close()

    def close(self):
        with self._lock:
            self._notify_close()
            self._release()

    def reset(self):
        with self._lock:
            with contextlib.suppress(OSError):
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._release()

"""A connected socket, plain or TLS, that one thread may read while another writes."""

import contextlib
import fcntl
import select
import socket
import ssl
import struct
import threading
import time

from .message import Truncated
from .waiting import PATIENCE_SECONDS

DRIBBLED_BYTES = 300
SIOCOUTQNSD = 0x894B


class Tls:
    """TLS in memory: a socket of the ssl module cannot send close_notify and then go on reading."""

    def __init__(self, context, **options):
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self.incoming, self.outgoing, **options)
        self.has_ended = False
        self._lock = threading.Lock()

    def encrypt(self, data):
        with self._lock:
            try:
                self.session.write(data)
            except ssl.SSLError as error:
                raise BrokenPipeError("TLS has been closed") from error
            return self.outgoing.read()

    def decrypt(self, records):
        pieces = []
        with self._lock, contextlib.suppress(ssl.SSLWantReadError):
            self.incoming.write(records)
            with contextlib.suppress(ssl.SSLZeroReturnError):
                while piece := self.session.read(1 << 14):
                    pieces.append(piece)
            self.has_ended = True
        return b"".join(pieces)

    def close_notify(self):
        with self._lock:
            with contextlib.suppress(ssl.SSLError):
                self.session.unwrap()
            return self.outgoing.read()


class Wire:
    def __init__(self, connected, dribble=False):
        self.socket = connected
        self.dribble = dribble  # Whether to send a byte at a time; with TLS, of its records.
        self.patience = PATIENCE_SECONDS
        self.unread = bytearray()
        self._tls = None
        self._lock = threading.Lock()  # Keeps the descriptor from being closed during a call.
        connected.setblocking(False)
        if connected.family != socket.AF_UNIX:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _wait(self, events, seconds):
        poller = select.poll()
        with self._lock:
            if self.socket.fileno() < 0:
                return
            poller.register(self.socket, events)
        poller.poll(seconds * 1000)

    def _attempt(self, action, argument, events):
        deadline = time.monotonic() + self.patience
        while True:
            try:
                with self._lock:
                    if self.socket.fileno() < 0:
                        raise ConnectionAbortedError("closed by the test")
                    return action(argument)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"no progress; unread: {bytes(self.unread[:200])}") from None
                self._wait(events, 0.5)

    def _send_piece(self, piece):
        view = memoryview(piece)
        while view:
            view = view[self._attempt(self.socket.send, view, select.POLLOUT):]

    def _send_raw(self, data):
        """While dribbling, only the two ends of a long text go singly, and the middle in odd pieces."""
        if not self.dribble:
            return self._send_piece(data)
        at = 0
        while at < len(data):
            size = 1 if at < DRIBBLED_BYTES else max(1, min(4093, len(data) - at - 20))
            self._send_piece(data[at:at + size])
            at += size
            time.sleep(0.00005)

    def _receive_raw(self):
        data = self._attempt(self.socket.recv, 1 << 16, select.POLLIN)
        if not data and self._tls:
            raise ConnectionResetError("TLS ended without close_notify")
        return data

    def unsent(self):
        """How many bytes the kernel has yet to send."""
        return struct.unpack("i", fcntl.ioctl(self.socket, SIOCOUTQNSD, bytes(4)))[0]

    def start_tls(self, context, **options):
        self._tls = Tls(context, **options)
        while True:
            try:
                self.tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                pass
            finally:
                self._send_raw(self._tls.outgoing.read())
            self._tls.incoming.write(self._receive_raw())
        self.unread += self._tls.decrypt(b"")

    @property
    def tls(self):
        """The ssl.SSLObject."""
        return self._tls.session

    def send(self, data):
        data = data.encode() if isinstance(data, str) else data
        if data:
            self._send_raw(self._tls.encrypt(data) if self._tls else data)

    def _receive(self):
        if not self._tls:
            return self._receive_raw()
        while not self._tls.has_ended:
            if data := self._tls.decrypt(self._receive_raw()):
                return data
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
        if self._tls:
            with contextlib.suppress(OSError):
                self.socket.send(self._tls.close_notify())

    def half_close(self):
        with self._lock, contextlib.suppress(OSError):
            self._notify_close()
            self.socket.shutdown(socket.SHUT_WR)

    def _release(self):
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RD)  # Wakes a reader and sends nothing.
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

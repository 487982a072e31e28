"""One connection to the proxy."""

import functools
import socket
import ssl
import threading

from .http1 import Http1Stream
from .http2 import Http2Connection, Http2Stream
from .message import Head, pairs
from .waiting import PATIENCE_SECONDS
from .wire import Wire

PROTOCOLS = ["http1", "http2", "http1+tls", "http2+tls"]
ALPN = {"http1": "http/1.1", "http2": "h2"}


class Client:
    def __init__(self, port, protocol="http1", *, host="127.0.0.1", source=None, preamble=b"", dribble=False,
                 authority=None, context=None, server_name="localhost", session=None, receive_buffer=None):
        """`preamble` goes before all else, TLS too. TLS trusts `authority`, unless a `context` is given."""
        version, _, tls = protocol.partition("+")
        self.scheme = "https" if tls else "http"
        self.http2 = None
        plain = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        if receive_buffer:
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        if source:
            plain.bind((source, 0))
        plain.settimeout(PATIENCE_SECONDS)
        try:
            plain.connect((host, port))
            self.wire = Wire(plain, dribble)
            self.wire.send(preamble)
            if tls:
                context = context or shared_context(authority, ALPN[version])
                self.wire.start_tls(context, server_hostname=server_name, session=session)
        except OSError:
            plain.close()
            raise
        if version == "http2":
            self.http2 = Http2Connection(self.wire)
            threading.Thread(target=self.http2.pump, daemon=True).start()

    @staticmethod
    def tls_context(authority, *protocols):
        context = ssl.create_default_context(cafile=authority.path)
        if protocols:
            context.set_alpn_protocols(protocols)
        return context

    def prepare(self, method="GET", target="/", fields=(), key=None):
        """A stream whose request is still to be sent. `key` goes in X-Key, which lab.pool hashes."""
        head = Head(method, target, fields=pairs(fields))
        if "Host" not in head:
            head.fields.insert(0, ("Host", "site.test"))
        if key is not None:
            head.fields.append(("X-Key", str(key)))
        return Http2Stream(self.http2, head, self.scheme) if self.http2 else Http1Stream(self.wire, head)

    def start(self, method="GET", target="/", fields=(), key=None):
        """Sends a head, and returns the stream on which to send the body."""
        stream = self.prepare(method, target, fields, key)
        stream.send_head(stream.request, end=False)
        return stream

    def send_request(self, method="GET", target="/", fields=(), body=None, key=None):
        body = body.encode() if isinstance(body, str) else body
        length = [] if body is None else [("Content-Length", len(body))]
        stream = self.prepare(method, target, [*pairs(fields), *length], key)
        stream.send_message(stream.request, body)
        return stream

    def request(self, method="GET", target="/", fields=(), body=None, key=None):
        return self.send_request(method, target, fields, body, key).read_response()

    def get(self, target="/", fields=(), key=None):
        return self.request("GET", target, fields, key=key)

    def expect(self, method="GET"):
        """The stream that answers a request sent as raw bytes."""
        return Http1Stream(self.wire, Head(method))

    def raw(self, data, method="GET"):
        self.wire.send(data)
        return self.expect(method).read_response()

    def close(self):
        self.wire.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()


shared_context = functools.lru_cache(Client.tls_context)

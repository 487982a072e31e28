"""One connection to the proxy."""

import socket
import ssl
import threading

from .http1 import Http1Stream
from .http2 import Http2Connection, head_to_headers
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
                context = context or self.tls_context(authority, ALPN[version])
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
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        if protocols:
            context.set_alpn_protocols(protocols)
        return context

    def start(self, method="GET", target="/", fields=(), key=None, end=False):
        """Sends a head and returns its stream. `key` goes in X-Key, which lab.proxy's pool hashes."""
        head = Head(method, target, fields=pairs(fields))
        if "Host" not in head:
            head.fields.insert(0, ("Host", "site.test"))
        if key is not None:
            head.fields.append(("X-Key", key))
        if self.http2:
            stream = self.http2.open(head_to_headers(head, self.scheme), end)
            stream.request = head
        else:
            stream = Http1Stream(self.wire, head)
            stream.send_head(head, end)
        return stream

    def send_request(self, method="GET", target="/", fields=(), body=None, key=None):
        if body is None:
            return self.start(method, target, fields, key, end=True)
        body = body.encode() if isinstance(body, str) else body
        stream = self.start(method, target, [*pairs(fields), ("Content-Length", len(body))], key, not body)
        if body:
            stream.send_data(body)
            stream.send_end()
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

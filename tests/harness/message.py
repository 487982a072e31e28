"""Messages and streams, whatever the HTTP version. Text is Latin-1, so it stands for exact bytes."""

import contextlib
from dataclasses import dataclass, field


class Malformed(AssertionError):
    """The proxy sent something that HTTP forbids."""


class Truncated(ConnectionError):
    """A message ended before it was complete, in a way that its reader can tell."""


def pairs(fields):
    return [(name, str(value)) for name, value in (fields.items() if isinstance(fields, dict) else fields)]


@dataclass
class Head:
    """A request or a response. `body` and `trailers` fill in as its stream is read."""

    method: str = None
    target: str = None
    status: int = None
    reason: str = ""
    version: str = "HTTP/1.1"
    fields: list = field(default_factory=list)
    raw: bytes = field(default=b"", repr=False)
    body: bytes = field(default=b"", repr=False)
    trailers: list = field(default_factory=list)
    interim: list = field(default_factory=list)
    complete: bool = False

    def all(self, name):
        name = name.lower()
        return [value for found, value in self.fields if found.lower() == name]

    def __getitem__(self, name):
        """The value of a field that occurs once, or None if it is missing."""
        values = self.all(name)
        assert len(values) <= 1, f"{name} is repeated: {values}"
        return values[0] if values else None

    def __contains__(self, name):
        return bool(self.all(name))

    def tokens(self, name):
        return [token.strip().lower() for value in self.all(name) for token in value.split(",")]

    @property
    def text(self):
        return self.body.decode()

    @property
    def backend(self):
        """The name of the test backend that answered."""
        return self["X-Served-By"]


class Stream:
    """One exchange, seen from a client or from a backend.

    A version supplies send_head(head, end), send_data(data), send_end(trailers), reset(), read_head() and
    read_some(), which returns b"" at the end of a complete body and raises ConnectionError otherwise.
    """

    request = None
    response = None
    received = None  # Whichever of the two this side reads.
    backend = None

    def in_one_write(self):
        """Within this, what is sent is gathered, if the version allows that."""
        return contextlib.nullcontext()

    def read_exactly(self, count):
        data = b""
        while len(data) < count:
            piece = self.read_some()
            assert piece, f"the body ended after {data[-100:]}"
            data += piece
        assert len(data) == count
        return data

    def read_body(self):
        self.received.body += b"".join(iter(self.read_some, b""))
        return self.received.body

    def read_final_head(self):
        interim = []
        while (head := self.read_head()).status < 200 and head.status != 101:
            interim.append(head)
        head.interim = interim
        return head

    def read_response(self):
        if self.response is None or self.response.status < 200:
            self.read_final_head()
        self.read_body()
        return self.response

    def send_message(self, head, body):
        with self.in_one_write():
            self.send_head(head, end=not body)
            if body:
                self.send_data(body)
                self.send_end()

    def _response_head(self, status, fields):
        self.response = Head(status=status, fields=[("X-Served-By", self.backend.name), *pairs(fields)])
        return self.response

    def start_response(self, status=200, fields=(), end=False):
        """With no Content-Length among the fields, the body is chunked on HTTP/1."""
        self.send_head(self._response_head(status, fields), end)

    def respond(self, status=200, fields=(), body=b""):
        body = body.encode() if isinstance(body, str) else body
        head = self._response_head(status, [*pairs(fields), ("Content-Length", len(body))])
        self.send_message(head, b"" if self.request.method == "HEAD" else body)

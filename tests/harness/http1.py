"""HTTP/1 with a reader that forgives nothing."""

import contextlib
import re

from .message import Head, Malformed, Stream, Truncated, pairs

TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
TEXT = r"[\t\x20-\x7e\x80-\xff]*"
REQUEST_LINE = re.compile(rf"({TOKEN}) ([\x21-\x7e\x80-\xff]+) (HTTP/1\.[01])")
STATUS_LINE = re.compile(rf"(HTTP/1\.[01]) ([1-9]\d\d) ({TEXT})")
FIELD_LINE = re.compile(rf"({TOKEN}):({TEXT})")
CHUNK_LINE = re.compile(r"([0-9a-fA-F]+)\r\n")

CHUNKED, UNTIL_CLOSE = "chunked", "until close"


def parse(pattern, line):
    match = pattern.fullmatch(line)
    if not match:
        raise Malformed(f"{line[:200]!r} is not {pattern.pattern}")
    return match.groups()


def parse_field(line):
    name, value = parse(FIELD_LINE, line)
    return name, value.strip(" \t")


def parse_head(raw, is_request):
    first, *lines = raw[:-4].decode("latin-1").split("\r\n")
    head = Head(raw=raw, fields=[parse_field(line) for line in lines])
    if is_request:
        head.method, head.target, head.version = parse(REQUEST_LINE, first)
    else:
        head.version, status, head.reason = parse(STATUS_LINE, first)
        head.status = int(status)
    return head


def framing(head, method):
    """The length of a message's body, CHUNKED or UNTIL_CLOSE. `method` is that of the exchange."""
    lengths, codings = head.all("Content-Length"), head.tokens("Transfer-Encoding")
    if len(lengths + codings) > 1 or codings not in ([], ["chunked"]) or not all(map(str.isdigit, lengths)):
        raise Malformed(f"ambiguous framing in {head}")
    if head.status and (method == "HEAD" or head.status < 200 or head.status in (204, 304)):
        return 0
    if codings:
        return CHUNKED
    if lengths:
        return int(lengths[0])
    return UNTIL_CLOSE if head.status else 0


def format_fields(fields):
    return "".join(f"{name}: {value}\r\n" for name, value in pairs(fields)).encode("latin-1") + b"\r\n"


def format_head(head):
    line = f"HTTP/1.1 {head.status} Scripted" if head.status else f"{head.method} {head.target} HTTP/1.1"
    return f"{line}\r\n".encode("latin-1") + format_fields(head.fields)


class Http1Stream(Stream):
    def __init__(self, wire, request=None):
        """A client's stream is given its request, and a backend's reads one."""
        self.wire = wire
        self.request = request
        self._sends_chunks = False
        self._framing = self._left = 0
        self._send = wire.send

    @contextlib.contextmanager
    def in_one_write(self):
        pieces = []
        self._send = pieces.append
        yield
        self._send = self.wire.send
        self._send(b"".join(pieces))

    def send_head(self, head, end):
        interim = head.status and head.status < 200
        self._sends_chunks = not (end or interim or "Content-Length" in head)
        if self._sends_chunks:
            head.fields.append(("Transfer-Encoding", "chunked"))
        self._send(format_head(head))

    def send_data(self, data):
        if data:
            self._send(b"%x\r\n%b\r\n" % (len(data), data) if self._sends_chunks else data)

    def send_end(self, trailers=()):
        if self._sends_chunks:
            self._send(b"0\r\n" + format_fields(trailers))

    def reset(self):
        self.wire.reset()

    def read_head(self):
        head = self.received = parse_head(self.wire.read_through(b"\r\n\r\n"), self.request is None)
        if head.status:
            self.response = head
        else:
            self.request = head
        self._framing = framing(head, self.request.method)
        self._left = self._framing if isinstance(self._framing, int) else 0
        head.complete = self._framing == 0
        return head

    def _read_line(self):
        return self.wire.read_through(b"\r\n").decode("latin-1")

    def _start_chunk(self):
        self._left = int(parse(CHUNK_LINE, self._read_line())[0], 16)
        if self._left == 0:
            self.received.trailers = [parse_field(line[:-2]) for line in iter(self._read_line, "\r\n")]
            self.received.complete = True

    def read_some(self):
        if self._framing == CHUNKED and not self._left and not self.received.complete:
            self._start_chunk()
        if self.received.complete:
            return b""
        if self._framing == UNTIL_CLOSE:
            data = self.wire.read_some()
            self.received.complete = not data
            return data
        data = self.wire.read_some(self._left)
        if not data:
            raise Truncated(f"closed with {self._left} bytes to come")
        self._left -= len(data)
        if not self._left and self._framing != CHUNKED:
            self.received.complete = True
        elif not self._left and self.wire.read_exactly(2) != b"\r\n":
            raise Malformed("a chunk is longer than it said")
        return data

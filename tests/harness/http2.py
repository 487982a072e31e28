"""HTTP/2 for both sides. A stream's window opens only as the test reads it, so not reading stalls it."""

import collections
import contextlib
import threading

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h2.settings
from h2.errors import ErrorCodes
from hpack import HeaderTuple, NeverIndexedHeaderTuple

from .message import Head, Malformed, Stream, Truncated, pairs
from .waiting import PATIENCE_SECONDS

CONNECTION_WINDOW = 1 << 30


def encode_fields(fields, never_indexed=()):
    return [(NeverIndexedHeaderTuple if name in never_indexed else HeaderTuple)(
        name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs(fields)]


def never_indexed_names(headers):
    return {header[0].decode() for header in headers if not header.indexable}


def lower_case(fields):
    return [(name.lower(), value) for name, value in pairs(fields)]


def decode_fields(headers):
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def head_to_headers(head, scheme):
    """Host becomes :authority."""
    if head.status:
        return [(":status", head.status), *lower_case(head.fields)]
    pseudo = {":method": head.method, ":scheme": scheme, ":authority": head["Host"], ":path": head.target}
    return [*pseudo.items(), *(item for item in lower_case(head.fields) if item[0] != "host")]


def headers_to_head(headers):
    fields = decode_fields(headers)
    pseudo = {name: value for name, value in fields if name.startswith(":")}
    head = Head(pseudo.get(":method"), pseudo.get(":path"), version="HTTP/2", fields=fields[len(pseudo):])
    head.scheme = pseudo.get(":scheme")
    head.never_indexed = never_indexed_names(headers)
    if ":status" in pseudo:
        head.status = int(pseudo[":status"])
    if ":authority" in pseudo and "host" not in head:
        head.fields.insert(0, ("host", pseudo[":authority"]))
    return head


class Http2Connection:
    """Some thread must be in `pump`. A backend's connection calls `on_request` with each new stream."""

    def __init__(self, wire, on_request=None, max_streams=1000):
        self.wire = wire
        self.on_request = on_request
        self.changed = threading.Condition()
        self.streams = {}
        self.failure = None  # Why the connection ended.
        self.goaway = None  # The error code of the proxy's GOAWAY.
        self.settings = None  # The proxy's, once they have come.
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(
            client_side=on_request is None, validate_outbound_headers=False,
            normalize_outbound_headers=False, normalize_inbound_headers=False))
        self.h2.local_settings = h2.settings.Settings(
            on_request is None, {h2.settings.SettingCodes.MAX_CONCURRENT_STREAMS: max_streams})
        self.h2.decoder.max_header_list_size = 1 << 20
        self.h2._frame_dispatch_table[h2.connection.GoAwayFrame] = self._receive_goaway
        with self.sending():
            self.h2.initiate_connection()
            self.h2.increment_flow_control_window(CONNECTION_WINDOW)

    def _receive_goaway(self, frame):
        """The library would refuse all later frames, though earlier streams may finish."""
        self.goaway = frame.error_code
        for stream in self.streams.values():
            if stream.id > frame.last_stream_id and not self.on_request:
                stream.reset_code = ErrorCodes.REFUSED_STREAM
        return [], []

    @contextlib.contextmanager
    def sending(self):
        """Gives the library's connection under the lock, and then writes what it produced."""
        with self.changed:
            try:
                yield self.h2
            except h2.exceptions.StreamClosedError as error:
                raise Truncated("the stream is closed") from error
            self.wire.send(self.h2.data_to_send())

    def send_frame(self, frame):
        """Writes a frame behind the library's back."""
        with self.changed:
            self.wire.send(frame.serialize())

    def wait(self, condition, what, seconds=PATIENCE_SECONDS):
        with self.changed:
            if not self.changed.wait_for(condition, seconds):
                raise TimeoutError(f"waited in vain for {what}")

    def _dispatch(self, event):
        stream = self.streams.get(getattr(event, "stream_id", None))
        if isinstance(event, h2.events.RemoteSettingsChanged):
            self.settings = self.h2.remote_settings
        elif isinstance(event, h2.events.RequestReceived):
            stream = self.streams[event.stream_id] = Http2Stream(self, headers_to_head(event.headers))
            stream.id, stream.received = event.stream_id, stream.request
            stream.request.complete = event.stream_ended is not None
            self.on_request(stream)
        elif isinstance(event, h2.events.StreamReset) and stream:
            stream.reset_code = event.error_code
        elif stream and not isinstance(event, (h2.events.WindowUpdated, h2.events.PriorityUpdated)):
            stream.events.append(event)

    def pump(self):
        failure = Truncated("the connection closed")
        self.wire.patience = 3600
        try:
            while data := self.wire.read_some():
                with self.changed:
                    for event in self.h2.receive_data(data):
                        self._dispatch(event)
                    if self.h2.inbound_flow_control_window < CONNECTION_WINDOW // 2:
                        self.h2.increment_flow_control_window(CONNECTION_WINDOW // 2)
                    self.changed.notify_all()
                    with contextlib.suppress(OSError):  # What has arrived is still to be read.
                        self.wire.send(self.h2.data_to_send())
        except OSError as error:
            failure = Truncated(f"the connection failed: {error}")
        except h2.exceptions.ProtocolError as error:
            failure = Malformed(repr(error))
        with self.changed:
            self.failure = failure
            self.changed.notify_all()


class Http2Stream(Stream):
    def __init__(self, connection, request, scheme=None):
        self.connection = connection
        self.request = request
        self.scheme = scheme
        self.id = None
        self.events = collections.deque()
        self.reset_code = None
        self.owed = 0
        self.never_indexed = ()  # The names of the fields to send with that mark.

    def _failure(self):
        if self.reset_code is not None:
            return Truncated(f"the stream was reset: {self.reset_code!r}")
        return self.connection.failure

    @contextlib.contextmanager
    def _sending(self):
        with self.connection.sending() as library:
            if self._failure():
                raise self._failure()
            yield library

    def send_head(self, head, end):
        with self._sending() as library:
            if self.id is None:
                self.id = library.get_next_available_stream_id()
                self.connection.streams[self.id] = self
            headers = encode_fields(head_to_headers(head, self.scheme), self.never_indexed)
            library.send_headers(self.id, headers, end_stream=end)

    def window(self):
        with self._sending() as library:
            return min(library.local_flow_control_window(self.id), library.max_outbound_frame_size)

    def send_data(self, data):
        view = memoryview(data)
        while view:
            with self._sending() as library:
                self.connection.wait(lambda: self.window() > 0, "the window to open")
                size = self.window()
                library.send_data(self.id, bytes(view[:size]))
            view = view[size:]

    def send_end(self, trailers=()):
        with self._sending() as library:
            if trailers:
                headers = encode_fields(lower_case(trailers), self.never_indexed)
                library.send_headers(self.id, headers, end_stream=True)
            else:
                library.end_stream(self.id)

    def reset(self, code=ErrorCodes.CANCEL):
        with contextlib.suppress(ConnectionError), self._sending() as library:
            library.reset_stream(self.id, code)
            self.reset_code = code
            self.connection.changed.notify_all()

    def _next_event(self):
        self.connection.wait(lambda: self.events or self._failure(), "the stream's next frame")
        if not self.events:
            raise self._failure()
        return self.events.popleft()

    def read_head(self):
        self.response = self.received = headers_to_head(self._next_event().headers)
        return self.response

    def _give_back(self, length):
        """In batches: a dribbled update for each dribbled byte would take minutes."""
        self.owed += length
        with contextlib.suppress(OSError, KeyError), self._sending() as library:
            if library.streams[self.id].open and self.owed >= library.local_settings.initial_window_size // 4:
                library.increment_flow_control_window(self.owed, self.id)
                self.owed = 0

    def read_some(self):
        while not self.received.complete:
            event = self._next_event()
            if isinstance(event, h2.events.StreamEnded):
                self.received.complete = True
            elif isinstance(event, h2.events.TrailersReceived):
                self.received.trailers = decode_fields(event.headers)
                self.received.never_indexed |= never_indexed_names(event.headers)
            elif event.data:
                self._give_back(event.flow_controlled_length)
                return event.data
        return b""

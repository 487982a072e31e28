"""Peers that stop halfway, go silent, or use corners of TLS and HTTP/2."""

import contextlib
import hmac
import itertools
import json
import socket
import ssl
import struct
import threading

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from h2.errors import ErrorCodes

from harness import PATIENCE_SECONDS, Background, Gate, echo, reply, wait_until

HTTP2 = {"protocol": "http2", "health": False}


def in_turn(*handlers):
    """A handler that uses each of these once, and then echoes."""
    remaining = itertools.chain(handlers, itertools.repeat(echo))
    return lambda stream: next(remaining)(stream)


def test_a_client_that_stops_its_upload_on_an_error_gets_all_of_that_error(lab, io):
    def finish(stream):
        stream.send_data(b"sorry")

    def refuse(stream):
        stream.start_response(413, {"Content-Length": 5})
        gate(stream)

    gate = Gate(finish)
    proxy = lab.proxy([lab.backend(refuse)])
    client = proxy.client()
    stream = client.start("POST", fields={"Content-Length": 1000})
    assert stream.read_final_head().status == 413
    client.wire.half_close()
    assert client.wire.is_quiet()
    gate.open()
    assert stream.read_body() == b"sorry"


def test_half_of_a_second_request_does_not_cost_the_first_its_response(lab, io):
    client = lab.proxy([lab.backend()]).client()
    client.wire.send(b"GET / HTTP/1.1\r\nHost: a\r\n\r\nGET /")
    client.wire.half_close()
    assert client.wire.read_to_end().startswith(b"HTTP/1.1 200 ")


def test_a_new_shard_refuses_no_request(lab):
    a, b = lab.backends(2)
    proxy = lab.proxy([a], {"failover": False})
    client, done = proxy.client(), threading.Event()

    def statuses():
        keys = itertools.takewhile(lambda _: not done.is_set(), itertools.count())
        return {client.get(key=f"key-{number}").status for number in keys}

    load = Background(statuses)
    proxy.config["pools"]["web"]["backends"] = [a, b]
    proxy.reload()
    wait_until(lambda: proxy.members()["b"]["requests"], "the new shard to serve")
    done.set()
    assert load.result() == {200}


def test_a_silent_http2_connection_is_given_up(lab):
    def hang(stream):
        with stream.connection.changed:  # Nothing is sent on the connection while this is held.
            gate(stream)

    gate = Gate(lambda stream: None)
    proxy = lab.proxy([lab.backend(in_turn(echo, hang), protocol="http2")], HTTP2,
                      timeouts={"response": "500ms", "backend_idle": "1h"})
    assert [proxy.get().status for _ in range(2)] == [200, 504]
    wait_until(lambda: proxy.get().status == 200, "a new connection to be used")
    gate.open()


def test_a_reset_stream_is_a_failure_and_not_a_stale_connection(lab):
    handler = in_turn(echo, lambda stream: stream.reset(ErrorCodes.INTERNAL_ERROR))
    backend = lab.backend(handler, protocol="http2")
    proxy = lab.proxy([backend], {**HTTP2, "retries": 0})
    assert [proxy.get().status for _ in range(2)] == [200, 502]
    assert proxy.members()["a"]["failures"] == 1


def test_trailers_that_follow_an_empty_body_arrive(lab):
    def answer(stream):
        stream.start_response(fields={"Content-Length": 0})
        gate(stream)

    gate = Gate(lambda stream: stream.send_end({"grpc-status": "0"}))
    proxy = lab.proxy([lab.backend(answer, protocol="http2")], HTTP2, "http2")
    stream = proxy.client().send_request()
    stream.read_final_head()
    gate.open()
    assert stream.read_response().trailers == [("grpc-status", "0")]


def test_a_long_held_body_is_sent_again_after_a_refusal(lab):
    backend = lab.backend(in_turn(lambda stream: stream.reset(ErrorCodes.REFUSED_STREAM)), protocol="http2")
    body = json.dumps({"session": "a", "prompt": "x" * 100_000}).encode()
    assert lab.proxy([backend], {**HTTP2, "key": "json:/session"}).request("POST", body=body).body == body


class RawTls12:
    """A TLS 1.2 session that can send records which no library would."""

    HANDSHAKE, DATA = 22, 23

    def __init__(self, lab, proxy):
        context = ssl.create_default_context(cafile=lab.authority.path)
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers("ECDHE+AES128+AESGCM")
        context.keylog_filename = lab.folder / "secrets"
        self.socket = socket.create_connection(("127.0.0.1", proxy.port), PATIENCE_SECONDS)
        lab.cleanup.enter_context(self.socket)
        server_random = self._shake_hands(context)[11:43]

        client_random, master = map(bytes.fromhex, (lab.folder / "secrets").read_text().split()[-2:])
        seed = link = b"key expansion" + server_random + client_random
        keys = b""
        while len(keys) < 40:
            link = hmac.digest(master, link, "sha256")
            keys += hmac.digest(master, link + seed, "sha256")
        self.cipher, self.salt, self.numbers = AESGCM(keys[:16]), keys[32:36], itertools.count(1)

    def _shake_hands(self, context):
        incoming, outgoing, received = ssl.MemoryBIO(), ssl.MemoryBIO(), b""
        session = context.wrap_bio(incoming, outgoing, server_hostname="localhost")
        while True:
            try:
                session.do_handshake()
                return received
            except ssl.SSLWantReadError:
                self.socket.sendall(outgoing.read())
                data = self.socket.recv(1 << 16)
                assert data
                incoming.write(data)
                received += data

    def send(self, kind, data):
        number = struct.pack(">Q", next(self.numbers))
        header = struct.pack(">BHH", kind, 0x303, len(data))
        sealed = self.cipher.encrypt(self.salt + number, data, number + header)
        self.socket.sendall(struct.pack(">BHH", kind, 0x303, len(number + sealed)) + number + sealed)

    def read_to_reset(self):
        with pytest.raises(ConnectionResetError):
            while self.socket.recv(1 << 16):
                pass


def test_a_client_cannot_pile_up_tls_alerts(lab):
    session = RawTls12(lab, lab.proxy([lab.backend()], protocol="http1+tls"))
    session.send(session.DATA, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    assert session.socket.recv(1 << 16)
    session.send(session.HANDSHAKE, b"\1\0\0\0" * 4096)
    session.read_to_reset()


def test_a_response_never_vanishes_into_a_tls_session_that_is_mid_handshake(lab):
    gate = Gate()
    proxy = lab.proxy([lab.backend(gate)], protocol="http1+tls")
    session = RawTls12(lab, proxy)
    session.send(session.DATA, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    gate.wait_for()
    session.send(session.HANDSHAKE, b"\1\0\0\x10")  # The start of a message, which leaves it mid-handshake.
    assert proxy.request("OPTIONS", fields={"Max-Forwards": 0}).status == 200  # So the worker has read it.
    gate.open()
    with contextlib.suppress(ConnectionResetError):  # OpenSSL 3.0 cannot write in this state; 3.5 can.
        assert session.socket.recv(1 << 16)
    proxy.wait_for_rest()


def test_bytes_behind_a_response_that_fills_a_read_answer_no_other_request(lab, io):
    def response(size):
        head = b"HTTP/1.1 200 OK\r\nContent-Length: %07d\r\n\r\n"
        length = size - len(head % 0)
        return head % length + bytes(length)

    # After a large body, the next read takes just 4 KiB.
    backend = lab.backend(in_turn(reply(response(1 << 20)), reply(response(4096) + response(100))))
    client = lab.proxy([backend], timeouts={"backend_idle": "1h"}).client()
    client.get()
    streams = [client.send_request(), client.send_request()]
    assert [stream.read_response().backend for stream in streams] == [None, "a"]

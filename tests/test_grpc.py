"""A real gRPC client and servers."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import PATIENCE_SECONDS


class Service:
    def __init__(self, lab, name, secure):
        self.name = name
        self.address = f"127.0.0.1:{lab.port()}"
        self.cancelled = threading.Event()
        server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("test", {
            "Greet": grpc.unary_unary_rpc_method_handler(self.greet),
            "Fail": grpc.unary_unary_rpc_method_handler(self.fail),
            "Chat": grpc.stream_stream_rpc_method_handler(self.chat),
            "Watch": grpc.unary_stream_rpc_method_handler(self.watch)})])
        if secure:
            pair = [lab.certificate[part].read_bytes() for part in ("key", "cert")]
            server.add_secure_port(self.address, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(self.address)
        server.start()
        lab.cleanup.callback(lambda: server.stop(0).wait())

    def greet(self, request, context):
        context.set_trailing_metadata([("server", self.name), ("proof-bin", b"\0\xff")])
        return request

    def fail(self, request, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing: é")

    def chat(self, requests, context):
        for request in requests:
            yield request.upper()
        context.abort(grpc.StatusCode.DATA_LOSS, "after the messages")

    def watch(self, request, context):
        context.add_callback(self.cancelled.set)
        yield b"watching"
        self.cancelled.wait(3 * PATIENCE_SECONDS)


@pytest.mark.parametrize("protocol", ["http2", "http2+tls"])
def test_grpc_calls(lab, io, protocol):
    secure, limit = "tls" in protocol, {"timeout": 2 * PATIENCE_SECONDS}
    services = [Service(lab, name, secure) for name in "abc"]
    proxy = lab.proxy([{"name": each.name, "address": each.address} for each in services],
                      {"protocol": protocol, "key": "header:user"}, protocol)
    target, options = f"127.0.0.1:{proxy.port}", [("grpc.enable_http_proxy", 0)]
    trust = grpc.ssl_channel_credentials(lab.authority.path.read_bytes())
    with (grpc.secure_channel(target, trust, options) if secure
          else grpc.insecure_channel(target, options)) as channel:
        greet = channel.unary_unary("/test/Greet")
        for user, owner in proxy.owners([f"user-{number}" for number in range(20)]).items():
            answer, call = greet.with_call(b"hello", metadata=[("user", user)], **limit)
            assert answer == b"hello"
            assert dict(call.trailing_metadata()) == {"server": owner, "proof-bin": b"\0\xff"}
        assert greet(bytes(3 << 20), **limit) == bytes(3 << 20)

        failure = channel.unary_unary("/test/Fail").future(b"", **limit)
        assert (failure.code(), failure.details()) == (grpc.StatusCode.NOT_FOUND, "no such thing: é")

        words = queue.Queue()
        chat = channel.stream_stream("/test/Chat")(iter(words.get, None), **limit)
        for word in (b"ping", b"pong"):
            words.put(word)
            assert next(chat) == word.upper()
        words.put(None)
        with pytest.raises(grpc.RpcError):
            next(chat)
        assert chat.code() == grpc.StatusCode.DATA_LOSS

        watch = channel.unary_stream("/test/Watch")(b"", metadata=[("user", proxy.key_of(services[0]))],
                                                    **limit)
        assert next(watch) == b"watching"
        watch.cancel()
        assert services[0].cancelled.wait(PATIENCE_SECONDS)
        proxy.wait_for_rest()

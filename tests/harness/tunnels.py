"""Both ends of an Upgrade."""


def offer(protocol="websocket", key="tunnel"):
    return (f"GET / HTTP/1.1\r\nHost: site.test\r\nX-Key: {key}\r\n"
            f"Connection: keep-alive, Upgrade\r\nUpgrade: {protocol}\r\n\r\n")


def open_tunnel(client, key="tunnel"):
    assert client.raw(offer(key=key)).status == 101
    return client.wire


def switch(stream, greeting=b""):
    """Accepts the offer, with the tunnel's first bytes in the same write."""
    stream.wire.send(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %b\r\n\r\n%b"
                     % (stream.request["Upgrade"].encode(), greeting))


def echo_tunnel(stream, greeting=b""):
    switch(stream, greeting)
    while data := stream.wire.read_some():
        stream.wire.send(data)

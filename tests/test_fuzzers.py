"""A short seeded run of each libFuzzer target; with --long, ten minutes each."""

import subprocess
from pathlib import Path

import pytest

from harness.ringway import program_from

REQUESTS = [
    b"GET /a/b/../%62?k=%41&j HTTP/1.1\r\nHost: x.a.b:80\r\nCookie: j=1; k=\"2\"\r\nK: v\r\n\r\n",
    b"POST /a/ HTTP/1.1\r\nHost: a.b\r\nContent-Length: 33\r\n\r\n" b'{"a": [{"b/": [1.5]}], "k": "\\n"}',
    b"PUT http://a.b?k HTTP/1.1\r\nHost: b\r\nTransfer-Encoding: chunked\r\nTE: trailers\r\n\r\n"
    b"3;x=\"y\"\r\nabc\r\n0\r\nSum: 1\r\n\r\n",
    b"GET /b HTTP/1.1\r\nHost: [::1]\r\nConnection: Upgrade, J\r\nUpgrade: websocket\r\nJ:\r\n\r\n",
    b"OPTIONS * HTTP/1.0\r\nMax-Forwards: 2\r\nX-Forwarded-For: 1.2.3.4:5, [fd00::1]\r\nX_Real_IP: 1\r\n\r\n",
]
RESPONSES = [
    b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 02\r\n\r\nok",
    b"HTTP/1.1 200\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nSum: 1\r\n\r\n",
    b"HTTP/1.0 404 Gone\r\nConnection: keep-alive\r\n\r\nuntil the end",
    b"HTTP/1.1 101 Yes\r\nConnection: upgrade\r\nUpgrade: tcp\r\n\r\n",
    b"HTTP/1.1 204 None\r\nContent-Length: 5\r\n\r\n",
]
SEEDS = {
    "http1": [b"\0\0" + each for each in REQUESTS] + [b"\1\2" + each for each in RESPONSES],
    "key": REQUESTS,
    "proxy_header": [
        b"PROXY TCP4 1.2.3.4 5.6.7.8 1 2\r\nGET", b"PROXY TCP6 ::1 fd00::2 1 2\r\n", b"PROXY UNKNOWN\r\n",
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + bytes(12), b"\r\n\r\n\0\r\nQUIT\n\x21\x21\0\x24" + bytes(36),
    ],
    "config": [b"\0" + (Path(__file__).parents[1] / "config/ringway.toml").read_bytes(), b"\2[::1]:80",
               b"\5header:a + json:/a:5", b"\x081.5m"],
}


@pytest.mark.parametrize("target", SEEDS)
def test_a_fuzzer_finds_nothing(target, tmp_path, long):
    for number, seed in enumerate(SEEDS[target]):
        (tmp_path / str(number)).write_bytes(seed)
    extent = "-max_total_time=600" if long else "-runs=50000"
    done = subprocess.run([program_from("RINGWAY_FUZZERS") / target, "-seed=1", "-max_len=2048", extent, "."],
                          cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-4000:]
    print(done.stderr.splitlines()[-1])

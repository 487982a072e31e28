"""Real clients in front of ringway, and real servers behind it."""

import asyncio
import random
import re
import ssl
import subprocess
import sys
import textwrap
import urllib.request

import pytest
import websockets

from harness import PROTOCOLS, echo
from harness.site import http1_only, http2_client

BLOB = random.Random(5).randbytes(2_000_000)


def output(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, timeout=60, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def no_web_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def url(site):
    return f"{'https' if 'tls' in site.protocol else 'http'}://127.0.0.1:{site.ports[site.protocol]}/"


@pytest.fixture
def blob_path(tmp_path):
    (tmp_path / "blob").write_bytes(BLOB)
    return tmp_path / "blob"


def test_curl(site, url, blob_path):
    @site.serve
    def _(stream):
        if "Expect" in stream.request:
            stream.start_response(100)
        echo(stream)

    version = {"http1": "--http2", "http1+tls": "--http1.1", "http2": "--http2-prior-knowledge",
               "http2+tls": "--http2"}[site.protocol]
    curl = ["curl", "-sSf", version, "--cacert", site.proxy.lab.authority.path, url]
    assert output(*curl, "-w", " %{http_version}") == (b"a 2" if "http2" in site.protocol else b"a 1.1")
    assert output(*curl, "--data-binary", f"@{blob_path}") == BLOB
    assert output(*curl, "--upload-file", "-", input=BLOB) == BLOB

    site.serve(lambda stream: stream.respond(413, body="too large"))
    curl[1] = "-sS"
    assert output(*curl, "-H", "Expect:", "--data-binary", "@-", input=BLOB * 15) == b"too large"


@http1_only
def test_wget(site, url, blob_path):
    trust = f"--ca-certificate={site.proxy.lab.authority.path}"
    assert output("wget", "-qO-", "--tries=1", trust, f"--post-file={blob_path}", url, url) == BLOB * 2


@http1_only
def test_ab_with_keep_alive(site, url):
    report = output("ab", "-k", "-n", 200, "-c", 4, url).decode()
    counts = dict(re.findall(r"(Complete|Failed|Keep-Alive|Non-2xx) re\w+: +(\d+)", report))
    assert counts == {"Complete": "200", "Failed": "0", "Keep-Alive": "200"}


@http1_only
def test_urllib(site, url):
    context = ssl.create_default_context(cafile=site.proxy.lab.authority.path)
    for data in (BLOB, iter([BLOB[:5], BLOB[5:]])):
        with urllib.request.urlopen(url, data, context=context) as response:
            assert response.read() == BLOB


@http1_only
def test_nodes_fetch(site, url, monkeypatch):
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(site.proxy.lab.authority.path))
    script = """fetch(process.argv[1], {method: "POST", body: process.stdin, duplex: "half"})
        .then(response => response.arrayBuffer()).then(body => process.stdout.write(Buffer.from(body)))"""
    assert output("node", "-e", script, url, input=BLOB) == BLOB


@http2_client
def test_nghttp_and_h2load(site, url, blob_path):
    assert output("nghttp", "--no-verify-peer", "--data", blob_path, url) == BLOB
    assert b"status codes: 300 2xx" in output("h2load", "-n", 300, "-c", 3, "-m", 10, url)


@pytest.mark.parametrize("protocol", ["http1", "http1+tls"])
def test_websockets(lab, io, protocol):
    port = lab.port()
    proxy = lab.proxy([f"127.0.0.1:{port}"], {"health": False}, protocol)
    context = ssl.create_default_context(cafile=lab.authority.path) if "tls" in protocol else None

    async def serve(connection):
        await connection.send("welcome")
        async for message in connection:
            await connection.send(message)

    async def talk():
        async with websockets.serve(serve, "127.0.0.1", port, max_size=None):
            async with websockets.connect(proxy.url.replace("http", "ws"), ssl=context,
                                          max_size=None) as client:
                assert await client.recv() == "welcome"
                await client.send(BLOB)
                assert await client.recv() == BLOB
                await (await client.ping())
            assert client.close_code == 1000

    asyncio.run(asyncio.wait_for(talk(), 60))


# Each server keeps what is PUT, and gives it back on GET.


def start_nginx(lab, port):
    temporary = "".join(f"{kind}_temp_path {lab.folder}/{kind};"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (lab.folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {lab.folder}/nginx.pid; events {{}}
        http {{
            {temporary} access_log off; client_max_body_size 0; keepalive_requests 3;
            server {{ listen 127.0.0.1:{port}; root {lab.folder}; dav_methods PUT; }}
        }}""")
    lab.spawn(["nginx", "-e", "stderr", "-c", lab.folder / "nginx.conf"], port)


def start_node(lab, port):
    script = """let kept = [];
        require("http").createServer(async (request, response) => {
            if (request.method == "PUT") kept = await request.toArray();
            else kept.forEach(piece => response.write(piece));
            response.end();
        }).listen(+process.argv[1], "127.0.0.1")"""
    lab.spawn(["node", "-e", script, port], port)


def start_gunicorn(lab, port):
    (lab.folder / "keeper.py").write_text(textwrap.dedent("""
        kept = []
        def application(environment, start):
            start("200 OK", [])
            if environment["REQUEST_METHOD"] == "PUT":
                kept[:] = [environment["wsgi.input"].read()]
            return kept if environment["REQUEST_METHOD"] == "GET" else []"""))
    lab.spawn([sys.executable, "-m", "gunicorn", "--bind", f"127.0.0.1:{port}", "keeper"], port,
              cwd=lab.folder)


@pytest.mark.parametrize("start", [start_nginx, start_node, start_gunicorn])
def test_a_real_server(lab, io, start):
    ports = {protocol: lab.port() for protocol in PROTOCOLS}
    start(lab, port := lab.port())
    proxy = lab.proxy([f"127.0.0.1:{port}"], listen=[lab.listener(ports[name], name) for name in ports])
    for protocol, port in ports.items():
        client = proxy.client(protocol, port)
        assert client.request("PUT", "/file", body=BLOB).status < 300
        assert client.request("HEAD", "/file").status == 200
        assert client.get("/file").body == BLOB
        stream = client.start("PUT", "/file", {"Expect": "100-continue"})
        assert stream.read_head().status == 100
        stream.send_data(b"streamed")
        stream.send_end()
        assert stream.read_response().status < 300
        assert client.get("/file").text == "streamed"

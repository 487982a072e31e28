"""The nginx and haproxy algorithms give each key the backend that the real program does."""

import contextlib
import http.client
import ipaddress
import os
import random
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Client, Lab, wait_until

KEY_COUNT = 10_000
WEIGHTS = [1, 3, 2, 1, 5, 2]
DOWN = 2  # The place of the backend that is dead, in the cases that have one.


@dataclass
class Case:
    algorithm: str
    hashing: str  # In the peer's words.
    key: str
    down: bool = False
    ids: tuple = (None,) * len(WEIGHTS)


CASES = {
    "nginx header": Case("nginx", "$http_x_key", "header:X-Key"),
    "nginx uri, one down": Case("nginx", "$request_uri", "uri", down=True),
    "haproxy header": Case("haproxy", "hdr(X-Key)", "header:X-Key"),
    "haproxy path, one down": Case("haproxy", "uri", "path", down=True),
    "haproxy uri, some ids": Case("haproxy", "uri whole", "uri", ids=(None, 1, None, 70000, None, 5)),
    "haproxy source, one down": Case("haproxy", "source", "client_ip", down=True, ids=(9, 8, 7, 30, 2, 1)),
}


def make_keys(source):
    chance = random.Random(1)

    def make(number):
        if source == "client_ip":
            bits = chance.getrandbits(32) if number % 2 else 1 << 125 | chance.getrandbits(125)
            return str(ipaddress.ip_address(bits))
        word = chance.randbytes(chance.randrange(12)).hex()
        return {"path": f"/{word}x/{number}", "uri": f"/{number}?q=%20{word}"}.get(source, f"{word}é{number}")

    return [make(number) for number in range(KEY_COUNT)]


def ask(port, source, keys):
    """The name of the backend that answers each key."""
    names = []
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        for key in keys:
            target = {"path": f"{key}?ignored", "uri": key}.get(source, "/")
            field = "X-Forwarded-For" if source == "client_ip" else "X-Key"
            connection.request("GET", target, headers={field: key.encode()})
            response = connection.getresponse()
            assert response.status == 200
            names.append(response.read().decode())
    return names


def find(program):
    path = shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin")
    assert path, f"{program} is not installed"
    return path


def haproxy_hashes_ids():
    banner = subprocess.check_output([find("haproxy"), "-v"], text=True)
    version = tuple(map(int, re.search(r"version (\d+)\.(\d+)\.(\d+)", banner).groups()))
    return (3, 0, 0) <= version <= (3, 0, 11)


def start_nginx(lab, port, http_block):
    config = lab.folder / f"nginx-{port}.conf"
    folders = "".join(f"{kind}_temp_path {lab.folder};"
                      for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    config.write_text(f"""
        daemon off; master_process off; pid {config}.pid; error_log stderr crit;
        events {{}}
        http {{ access_log off; keepalive_requests 1000000; {folders} {http_block} }}
    """)
    lab.spawn([find("nginx"), "-e", "stderr", "-c", config], port)


def start_backends(lab, case):
    """Returns the pool's members. Each answers with its address, which is also its name."""
    ports = [lab.port() for _ in WEIGHTS[1:]]
    addresses = [f"127.0.0.1:{port}" for port in ports] + [f"unix:{lab.folder}/last.sock"]
    alive = [address for place, address in enumerate(addresses) if not (case.down and place == DOWN)]
    start_nginx(lab, ports[0], "".join(f'server {{ listen {each}; return 200 "{each}"; }}' for each in alive))
    wait_until((lab.folder / "last.sock").exists, "the last backend to listen")
    return [{"address": address, "weight": weight, "id": number}
            for address, weight, number in zip(addresses, WEIGHTS, case.ids)]


def start_nginx_balancer(lab, port, case, members):
    servers = "".join("server {address} weight={weight} fail_timeout=1h;".format(**each) for each in members)
    start_nginx(lab, port, f"""
        upstream pool {{ hash {case.hashing} consistent; {servers} keepalive 16; }}
        server {{
            listen 127.0.0.1:{port}; set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
            location / {{ proxy_pass http://pool; proxy_http_version 1.1; proxy_set_header Connection ""; }}
        }}
    """)


def start_haproxy_balancer(lab, port, case, members, protocol="http1"):
    options = " proto h2" if protocol == "http2" else ""
    if "tls" in protocol:
        both = lab.folder / "both.pem"
        both.write_text("".join(Path(lab.certificate[part]).read_text() for part in ("cert", "key")))
        options = f" ssl crt {both} alpn h2"
    lines = [
        "global", "nbthread 1", "maxconn 100", "listen pool", "mode http", f"bind 127.0.0.1:{port}{options}",
        "timeout connect 20s", "timeout client 20s", "timeout server 20s", "http-reuse always",
        "http-request set-src hdr(X-Forwarded-For)", f"balance {case.hashing}", "hash-type consistent",
    ]
    for place, member in enumerate(members):
        address = member["address"].replace("unix:", "unix@")
        lines.append(f"server s{place} {address} weight {member['weight']}"
                     + (f" id {member['id']}" if member["id"] else "")
                     + (" check inter 100ms" if case.down and place == DOWN else ""))
    config, log = lab.folder / "haproxy.cfg", lab.folder / "haproxy.log"
    config.write_text("\n".join(lines) + "\n")
    with log.open("w") as errors:
        lab.spawn([find("haproxy"), "-db", "-f", config], port, stderr=errors)
    if case.down:
        wait_until(lambda: "is DOWN" in log.read_text(), "HAProxy to see the dead backend")


@dataclass
class Peer:
    case: Case
    members: list
    keys: list
    answers: list

    def config(self, members):
        pool = {"algorithm": self.case.algorithm, "key": self.case.key, "backends": members}
        if self.case.algorithm == "haproxy":
            pool["hashed_ids"] = haproxy_hashes_ids()
        return {"trusted_proxies": ["127.0.0.1"], "pools": {"web": pool}}

    def disagreements(self, answers):
        return [(key, theirs, ours)
                for key, theirs, ours in zip(self.keys, self.answers, answers, strict=True) if theirs != ours]


@pytest.fixture(scope="module", params=CASES)
def peer(request):
    case = CASES[request.param]
    with Lab() as lab:
        members, port, keys = start_backends(lab, case), lab.port(), make_keys(case.key)
        start_balancer = start_nginx_balancer if case.algorithm == "nginx" else start_haproxy_balancer
        start_balancer(lab, port, case, members)
        answers = ask(port, case.key, keys)
        assert len(set(answers)) == len(members) - case.down
        yield Peer(case, members, keys, answers)


def test_route_agrees(lab, peer):
    members = [{**member, "drain": peer.case.down and place == DOWN}
               for place, member in enumerate(peer.members)]
    owners = lab.prepare(peer.config(members)).owners(peer.keys)
    assert peer.disagreements([owners[key] for key in peer.keys]) == []


def test_a_running_proxy_agrees(lab, peer):
    proxy = lab.start(peer.config(peer.members))
    assert peer.disagreements(ask(proxy.port, peer.case.key, peer.keys)) == []


def odd_requests():
    chance = random.Random(2)
    for number, address in enumerate(make_keys("client_ip")[:400]):
        value = f"{number}{chance.choice(['', '%41', '%20b', '+c', '=d', ';e'])}"
        query = chance.choice(["id={}", "a=1&id={}&id=2", "ID={0}x&id={0}", "id&xid=1&id={}",
                               "%69d=1&id={}"]).format(value)
        host = chance.choice(["site.test", "Site.test:8080", "site.test:80", "site.test:443"])
        yield f"/{number}/%7Ea?{query}", {"Host": host, "X-Forwarded-For": address}


@pytest.mark.parametrize("algorithm, hashing, key, protocol", [
    ("nginx", "$binary_remote_addr", "binary_client_ip", "http1"),
    ("nginx", "$arg_id", "arg:id", "http1"),
    ("haproxy", "url_param id", "raw_query:id", "http1"),
    *[("haproxy", hashing, key, protocol)
      for hashing, key in [("uri", "haproxy_uri"), ("uri whole", "haproxy_uri:whole")]
      for protocol in ["http1", "http2", "http2+tls"]],
])
def test_keys_that_are_particular_to_a_balancer_agree(lab, algorithm, hashing, key, protocol):
    case = Case(algorithm, hashing, key)
    members, port = start_backends(lab, case), lab.port()
    if algorithm == "nginx":
        start_nginx_balancer(lab, port, case, members)
    else:
        start_haproxy_balancer(lab, port, case, members, protocol)
    proxy = lab.start(Peer(case, members, [], []).config(members), protocol)
    with Client(port, protocol, authority=lab.authority) as theirs, proxy.client() as ours:
        answers = [(request, theirs.get(*request).text, ours.get(*request).text)
                   for request in odd_requests()]
    assert [answer for answer in answers if answer[1] != answer[2]] == []
    assert len({answer[1] for answer in answers}) == len(members)

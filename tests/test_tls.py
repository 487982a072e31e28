"""TLS towards clients and towards backends."""

import os
import shutil
import signal
import ssl
import time
from pathlib import Path

import pytest

from harness import Authority, Background, Client, wait_until
from harness.load import Load

SECURE = ["http1+tls", "http2+tls"]
VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


def context_for(lab, *protocols, version=None):
    context = Client.tls_context(lab.authority, *protocols)
    if version:
        context.minimum_version = context.maximum_version = version
    return context


def secure_proxy(lab, *certificates, **top):
    listener = {"certificates": certificates or [lab.certificate]}
    return lab.proxy([lab.backend()], protocol="http1+tls", listener=listener, **top)


def presented(proxy, **options):
    """The common name of the certificate that a client is shown."""
    with proxy.client(**options) as client:
        assert client.get().status == 200
        return client.wire.tls.getpeercert()["subject"][0][0][1]


def test_alpn_chooses_the_protocol(lab, io):
    proxy = secure_proxy(lab)
    for version in VERSIONS:
        for offered, chosen in [(["h2", "http/1.1"], "h2"), (["http/1.1"], "http/1.1"), ([], None)]:
            protocol = "http2+tls" if chosen == "h2" else "http1+tls"
            client = proxy.client(protocol, context=context_for(lab, *offered, version=version))
            assert client.wire.tls.selected_alpn_protocol() == chosen
            assert client.get().status == 200


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tls_1_1_is_refused(lab):
    context = context_for(lab, version=ssl.TLSVersion.TLSv1_1)
    context.set_ciphers("ALL:@SECLEVEL=0")
    with pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"):
        secure_proxy(lab).client(context=context)


def test_the_server_name_chooses_the_certificate(lab):
    issue = lab.authority.issue
    chained = Authority(lab.folder, Authority(lab.folder, lab.authority)).issue("chained.test")
    proxy = secure_proxy(lab, issue("first.test"), issue("*.site.test"),
                         issue("exact.site.test", "alias.test"),
                         chained)
    for name, certificate in [
        ("first.test", "first.test"), ("a.site.test", "*.site.test"), ("A.SITE.test", "*.site.test"),
        ("exact.site.test", "exact.site.test"), ("alias.test", "exact.site.test"),
        ("chained.test", "chained.test"),
    ]:
        assert presented(proxy, server_name=name) == certificate

    lenient = context_for(lab)
    lenient.check_hostname = False
    for name in (None, "unknown.test", "site.test", "a.b.site.test"):
        assert presented(proxy, context=lenient, server_name=name) == "first.test"
    assert presented(proxy, context=lenient, server_name="alias.test.") == "exact.site.test"


@pytest.mark.parametrize("kinds", [("rsa", "ecdsa"), ("ecdsa", "rsa")], ids="-".join)
def test_one_name_may_have_an_rsa_and_an_ecdsa_certificate(lab, kinds):
    certificates = [lab.authority.issue(kind=kind, common_name=kind) for kind in kinds]
    proxy = secure_proxy(lab, lab.authority.issue("other.test", kind="rsa"), *certificates)
    for kind in kinds:
        context = context_for(lab, version=ssl.TLSVersion.TLSv1_2)
        context.set_ciphers(f"ECDHE-{kind.upper()}-AES128-GCM-SHA256")
        assert presented(proxy, context=context) == kind
    assert presented(proxy) == "ecdsa"


@pytest.mark.parametrize("version", VERSIONS, ids=lambda version: version.name)
def test_a_session_resumes_on_every_worker(lab, io, version):
    proxy = secure_proxy(lab, lab.authority.issue("other.test"), lab.certificate, workers=4)
    context = context_for(lab, version=version)
    first = proxy.client(context=context)
    first.get()
    for _ in range(20):
        client = proxy.client(context=context, session=first.wire.tls.session)
        assert client.get().status == 200 and client.wire.tls.session_reused


@pytest.mark.parametrize("version", VERSIONS, ids=lambda version: version.name)
def test_a_session_resumes_after_a_reload(lab, version):
    proxy, context = secure_proxy(lab), context_for(lab, version=version)
    client = proxy.client(context=context)
    for _ in range(2):
        client.get()
        proxy.reload()
        client = proxy.client(context=context, session=client.wire.tls.session)
        assert client.wire.tls.session_reused


def test_renewed_files_are_taken_up_once_they_match(lab, io):
    def link(files, *parts):
        for part in parts:
            links[part].with_suffix(".new").symlink_to(files[part])
            links[part].with_suffix(".new").replace(links[part])

    links = {part: lab.folder / f"live.{part}" for part in ("cert", "key")}
    old, new = (lab.authority.issue(common_name=name, days=days) for name, days in [("old", 20), ("new", 90)])
    link(old, "cert", "key")
    proxy = secure_proxy(lab, links)
    kept, expiry = proxy.client(), proxy.metric("certificate_expiry_timestamp_seconds")
    link(new, "cert")
    proxy.wait_for_log("keeps its certificates")
    assert presented(proxy) == "old" and proxy.log_lines("does not match")
    link(new, "key")
    proxy.wait_for_log("renewed the certificates")
    assert presented(proxy) == "new" and kept.get().status == 200
    assert proxy.status()["config"]["generation"] == 1
    assert round((proxy.metric("certificate_expiry_timestamp_seconds") - expiry) / 86400) == 70


def test_a_key_may_come_from_a_pipe(lab):
    pipe = lab.folder / "key.pipe"
    os.mkfifo(pipe)
    Background(pipe.write_bytes, lab.certificate["key"].read_bytes())
    assert presented(secure_proxy(lab, {**lab.certificate, "key": pipe})) == "localhost"


def test_a_listener_and_a_pool_renew_after_a_reload_and_fail_no_request(lab, io):
    files, mine = lab.authority.issue(), lab.authority.issue("first", days=20)
    backend = lab.backend(protocol="http1+tls", client_authority=lab.authority)
    proxy = lab.proxy([backend], {"tls": {"ca": lab.authority.path, **mine}}, "http1+tls",
                      {"certificates": files}, workers=2)

    def renew(name):
        for old in files, mine:
            for part, path in lab.authority.issue(common_name=name, days=90).items():
                path.replace(old[part])

    def shown_to_backend():
        return backend.requests[-1].wire.tls.getpeercert()["subject"][0][0][1]

    def days_left():
        return round((proxy.metric("pool_certificate_expiry_timestamp_seconds") - time.time()) / 86400)

    assert days_left() == 20
    with Load(proxy, reconnect=True) as load:
        load.wait_for(10)
        renew("second")
        proxy.reload()
        renew("third")
        wait_until(lambda: presented(proxy) == shown_to_backend() == "third", "the last certificates")
        load.wait_for(10)
    assert load.statuses == {200} and shown_to_backend() == "third" and days_left() == 90
    assert proxy.status()["config"]["generation"] == 2 and not proxy.log_lines("is down")


def test_plain_http_on_a_tls_port_is_logged(lab, io):
    proxy = secure_proxy(lab)
    client = proxy.client("http1", preamble=b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    proxy.wait_for_log("(?i)plain HTTP|http request", "TLS")
    assert client.wire.ends() or not client.wire.read_some().startswith(b"HTTP/1.1 200")
    assert proxy.get().status == 200


def replace(files, new_files, parts=("cert", "key")):
    for part in parts:
        shutil.copy(new_files[part], files[part])


@pytest.mark.parametrize("protocol", SECURE)
def test_replacing_a_certificate_under_load_fails_no_request(lab, io, protocol):
    proxy = lab.proxy([lab.backend()], protocol=protocol, workers=2)
    with Load(proxy, clients=2) as kept, Load(proxy, clients=2, reconnect=True) as fresh:
        for number in range(4):
            fresh.wait_for(10)
            replace(lab.certificate, lab.authority.issue(common_name=f"renewal {number}"))
            proxy.reload()
            wait_until(lambda: presented(proxy) == f"renewal {number}", "the new certificate")
    assert kept.statuses == fresh.statuses == {200}


@pytest.mark.parametrize("fault", ["mismatched", "missing", "garbled"])
def test_a_bad_certificate_on_reload_leaves_the_old_one(lab, fault):
    proxy = secure_proxy(lab)
    replace(lab.certificate, lab.authority.issue(common_name="new"), ["cert"])
    if fault == "missing":
        lab.certificate["key"].unlink()
    elif fault == "garbled":
        lab.certificate["key"].write_text("not a key")
    proxy.signal(signal.SIGHUP)
    assert Path(lab.certificate["key"]).name in wait_until(lambda: proxy.status()["config"]["last_error"])
    assert presented(proxy) == "localhost"


@pytest.mark.parametrize("protocol", SECURE)
@pytest.mark.parametrize("fault, cause", [
    ("wrong name", "mismatch"), ("unknown issuer", "issuer"), ("expired", "expired"),
    ("system roots", "issuer"),
])
def test_a_backend_that_fails_verification_gets_no_request(lab, protocol, fault, cause):
    certificate = {"wrong name": lab.authority.issue("other.test"), "expired": lab.authority.issue(days=-1),
                   "unknown issuer": Authority(lab.folder).issue(), "system roots": lab.certificate}[fault]
    backend = lab.backend(name="alpha", protocol=protocol, certificate=certificate)
    pool = {"protocol": protocol, "health": False, **({"tls": True} if fault == "system roots" else {})}
    proxy = lab.proxy([backend], pool)
    assert proxy.get().status in (502, 503)
    proxy.wait_for_log("web", "alpha", cause)
    assert backend.requests == []


@pytest.mark.parametrize("path", [None, "/healthz"])
def test_a_probe_verifies_too(lab, path):
    good, bad = (lab.backend(protocol="http1+tls", certificate=lab.authority.issue(name))
                 for name in ("127.0.0.1", "other.test"))
    proxy = lab.proxy([good, bad], {"protocol": "http1+tls", "health": {"interval": "20ms", "path": path}})
    assert {proxy.request("POST", key=number).backend for number in range(20)} == {"a"}
    proxy.wait_for_state(bad, "down")
    wait_until(lambda: "mismatch" in proxy.members()["b"]["reason"], "a probe's verdict")
    assert bad.probes == bad.requests == []


def test_an_intermediate_in_ca_is_trusted_for_what_it_issued_alone(lab, io):
    trusted, sibling = Authority(lab.folder, lab.authority), Authority(lab.folder, lab.authority)
    for issuer, status in (trusted, 200), (sibling, 502), (lab.authority, 502):
        backend = lab.backend(protocol="http1+tls", certificate=issuer.issue())
        assert lab.proxy([backend], {"tls": {"ca": trusted.path}, "health": False}).get().status == status


def test_a_reload_reads_roots_that_have_changed_under_the_same_name(lab):
    roots = lab.folder / "roots.pem"
    shutil.copy(Authority(lab.folder).path, roots)
    proxy = lab.proxy([lab.backend(protocol="http1+tls")], {"tls": {"ca": roots}, "health": False})
    assert proxy.get().status == 502
    shutil.copy(lab.authority.path, roots)
    proxy.reload()
    assert proxy.get().status == 200


def test_the_systems_roots_are_the_default(lab):
    pool = lab.pool([lab.backend(protocol="http1+tls")], tls=True)
    proxy = lab.start({"pools": {"web": pool}}, environment={"SSL_CERT_FILE": str(lab.authority.path)})
    assert proxy.get().status == 200


@pytest.mark.parametrize("host, server_name, expected", [
    ("127.0.0.1", "origin.test", "origin.test"), ("localhost", None, "localhost"), ("127.0.0.1", None, None),
    ("127.0.0.1", "origin.test.", "origin.test"),
])
def test_the_name_sent_to_a_backend_is_the_one_verified(lab, host, server_name, expected):
    backend = lab.backend(protocol="http1+tls", certificate=lab.authority.issue(expected or host))
    proxy = lab.proxy([backend.member(address=f"{host}:{backend.port}")],
                      {"tls": {"ca": lab.authority.path, "server_name": server_name}})
    proxy.wait_for_state(backend, "up")
    assert proxy.get().status == 200
    assert set(backend.server_names) == {expected}


@pytest.mark.parametrize("protocol", SECURE)
def test_a_backend_may_demand_a_client_certificate(lab, io, protocol):
    backend = lab.backend(protocol=protocol, client_authority=lab.authority)
    proxy = lab.proxy([backend], {"protocol": protocol, "health": False})
    assert proxy.get().status in (502, 503) and backend.requests == []
    proxy.config["pools"]["web"]["tls"].update(lab.authority.issue("ringway.test"))
    proxy.reload()
    wait_until(lambda: proxy.get().status == 200, "the certificate to be used")
    assert backend.requests[0].wire.tls.getpeercert()["subject"][0][0][1] == "ringway.test"


def test_a_connection_verified_for_one_pool_is_not_lent_to_another(lab):
    backend = lab.backend(protocol="http1+tls")
    pools = {"web": lab.pool([backend], "http1+tls"),
             "strict": lab.pool([backend], tls={"ca": Authority(lab.folder).path})}
    proxy = lab.start({"pools": pools, "timeouts": {"backend_idle": "1m"},
                       "routes": [{"path_prefix": "/strict", "pool": "strict"}, {"pool": "web"}]})
    assert proxy.get().status == 200
    assert proxy.get("/strict").status in (502, 503)

    pools["web"]["tls"] = pools["strict"]["tls"]
    proxy.reload()
    wait_until(lambda: proxy.get().status in (502, 503), "the old trust to end")

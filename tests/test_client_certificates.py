"""A listener that verifies its clients."""

import hashlib
import json
import ssl

import pytest

from harness import Authority
from test_tls import VERSIONS, context_for

pytestmark = pytest.mark.parametrize("version", VERSIONS, ids=lambda version: version.name)
FIELDS = {"set": {"X-Subject": "${client_subject}", "X-Print": "${client_fingerprint}"}}
FORGED = {"X-Subject": "CN=root", "x_subject": "CN=root"}


@pytest.fixture
def issuer(lab):
    return Authority(lab.folder)


def start(lab, issuer, rule, **top):
    listener = {"certificates": [lab.authority.issue("other.test"), lab.certificate],
                "client_ca": issuer.path,
                "client_certificate": rule}
    backend = lab.backend()
    return lab.proxy([backend], {"request_headers": FIELDS}, "http1+tls", listener, **top), backend


def holding(lab, version, files, *protocols):
    context = context_for(lab, *protocols, version=version)
    if files:
        context.load_cert_chain(files["cert"], files["key"])
    return context


def is_closed(client):
    if not client.http2:
        return client.wire.ends()
    client.http2.wait(lambda: client.http2.failure, "the close")
    return client.http2.goaway == 0


def is_served(proxy, **options):
    try:
        return proxy.client(**options).get().status == 200
    except OSError:
        return False


@pytest.mark.parametrize("protocol, alpn", [("http1+tls", "http/1.1"), ("http2+tls", "h2")])
def test_the_subject_and_fingerprint_are_sources(lab, io, issuer, version, protocol, alpn):
    files = Authority(lab.folder, issuer).issue(common_name="ann,\nO=é")
    route = {"when": {"client_subject": True, "json:/a": "b"}, "pool": "web"}
    proxy, backend = start(lab, issuer, "required", routes=[route])
    client = proxy.client(protocol, context=holding(lab, version, files, alpn))
    for padding in 0, 300_000:
        assert client.request("POST", fields=FORGED,
                              body=json.dumps({"a": "b", "c": "x" * padding})).status == 200
    leaf = ssl.PEM_cert_to_DER_cert("".join(files["cert"].read_text().partition(ssl.PEM_FOOTER)[:2]))
    assert {(seen["X-Subject"], seen["X-Print"], seen["x_subject"]) for seen in backend.requests} == {
        (r"CN=ann\,\0AO=\C3\A9", hashlib.sha256(leaf).hexdigest(), None)}


@pytest.mark.parametrize("rule", ["required", "optional"])
def test_only_a_good_certificate_passes_under_any_server_name(lab, issuer, version, rule):
    proxy, backend = start(lab, issuer, rule)
    for name in "localhost", "other.test":
        served = [is_served(proxy, context=holding(lab, version, files), server_name=name)
                  for files in [issuer.issue(), lab.authority.issue(), issuer.issue(days=-1), None]]
        assert served == [True, False, False, rule == "optional"]
    if rule == "optional":
        proxy.client(context=holding(lab, version, None)).get(fields=FORGED)
        assert not any(name in backend.requests[-1] for name in [*FORGED, "X-Print"])


def test_a_session_from_elsewhere_or_earlier_gets_nobody_in(lab, issuer, version):
    proxy, _ = start(lab, issuer, "required")
    open_port = lab.port()
    proxy.config["listen"].append(lab.listener(open_port, "http1+tls"))
    proxy.reload()
    contexts = [holding(lab, version, None), holding(lab, version, issuer.issue())]
    clients = [proxy.client(port=port, context=context)
               for port, context in zip([open_port, proxy.port], contexts)]
    assert [client.get().status for client in clients] == [200, 200]
    assert not is_served(proxy, context=contexts[0], session=clients[0].wire.tls.session)
    proxy.config["listen"][0]["client_ca"] = lab.authority.path
    proxy.reload()
    assert not is_served(proxy, context=contexts[1], session=clients[1].wire.tls.session)


@pytest.mark.parametrize("protocol, alpn", [("http1+tls", "http/1.1"), ("http2+tls", "h2")])
def test_naming_a_guarded_host_on_another_ones_connection_gains_nothing(lab, issuer, version, protocol, alpn):
    routes = [{"host": "inner.test", "when": {"client_fingerprint": True}, "pool": "web"}, {"respond": 403}]
    proxy, _ = start(lab, issuer, "optional", routes=routes)
    clients = [proxy.client(protocol, context=holding(lab, version, files, alpn), server_name="other.test")
               for files in (None, issuer.issue())]
    assert [client.get(fields={"Host": "inner.test"}).status for client in clients] == [403, 200]


def test_a_changed_client_ca_is_taken_up_without_a_reload(lab, issuer, version):
    proxy, _ = start(lab, issuer, "required")
    successor = Authority(lab.folder)
    successor.path.replace(issuer.path)
    proxy.wait_for_log("renewed the certificates")
    assert [is_served(proxy, context=holding(lab, version, each.issue()))
            for each in (issuer, successor)] == [False, True]


@pytest.mark.parametrize("protocol, alpn", [("http1+tls", "http/1.1"), ("http2+tls", "h2")])
@pytest.mark.parametrize("change", ["added", "required", "replaced"])
def test_clients_that_an_earlier_rule_let_in_must_leave(lab, io, issuer, version, protocol, alpn, change):
    rules = {"added": {}, "required": {"client_ca": issuer.path, "client_certificate": "optional"},
             "replaced": {"client_ca": issuer.path}}
    proxy = lab.proxy([lab.backend()], {}, "http1+tls", rules[change], workers=2)
    other_port = lab.port()
    proxy.config["listen"].append(lab.listener(other_port, "http1+tls"))
    proxy.reload()
    context = holding(lab, version, issuer.issue() if change == "replaced" else None, alpn)
    bystander = proxy.client(protocol, context=context, port=other_port)
    busy, idle = (proxy.client(protocol, context=context) for _ in range(2))
    assert [client.get().status for client in (bystander, busy, idle)] == [200] * 3
    upload = busy.start("POST")
    upload.send_data(b"x")

    if change == "replaced":
        Authority(lab.folder).path.replace(issuer.path)
    else:
        proxy.config["listen"][0].update(client_ca=issuer.path, client_certificate="required")
        proxy.reload()
    assert is_closed(idle)
    upload.send_end()
    assert upload.read_response().status == 200 and is_closed(busy)
    assert [bystander.get().status for _ in range(2)] == [200] * 2


def test_a_reload_or_a_renewal_that_keeps_the_rule_closes_nothing(lab, issuer, version):
    files = lab.authority.issue()
    proxy = lab.proxy([lab.backend()], {}, "http1+tls", {"certificates": files, "client_ca": issuer.path})
    client = proxy.client(context=holding(lab, version, issuer.issue()))
    assert client.get().status == 200
    for part, path in lab.authority.issue().items():
        path.replace(files[part])
    proxy.wait_for_log("renewed the certificates")
    proxy.reload()
    assert [client.get().status for _ in range(3)] == [200] * 3


def test_trailers_cannot_forge_the_subject(lab, issuer, version):
    proxy, backend = start(lab, issuer, "optional")
    stream = proxy.client(context=holding(lab, version, None)).start("POST")
    stream.send_data(b"x")
    stream.send_end({**FORGED, "X-Sum": "1"})
    assert stream.read_response().status == 200 and backend.requests[0].trailers == [("X-Sum", "1")]

"""docker/kubernetes.yaml on a real API server, with ringway started as the kubelet would start it."""

import subprocess
import tomllib
import urllib.error
from pathlib import Path

import pytest
import yaml

from discovery.scenario import isolated, source, wait_for_names
from discovery.servers import Kubernetes, program
from harness import wait_until

TEXT = (Path(__file__).parents[1] / "docker/kubernetes.yaml").read_text()
MANIFESTS = {manifest["kind"]: manifest for manifest in yaml.safe_load_all(TEXT)}
NAMESPACE = "/api/v1/namespaces/default"


@pytest.fixture(autouse=True)
def server_is_installed():
    program("kube-apiserver")


class KubernetesWithRoles(Kubernetes):
    def command(self):
        return [*super().command(), "--authorization-mode=RBAC"]

    def create(self, manifest):
        version, kind = manifest["apiVersion"], manifest["kind"].lower()
        folder = NAMESPACE if version == "v1" else f"/apis/{version}/namespaces/default"
        self.call("POST", f"{folder}/{kind}s?fieldValidation=Strict", manifest)


def mount_service_account(lab, token):
    subprocess.run(["mount", "-t", "tmpfs", "none", "/var/run"], check=True)
    account = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    account.mkdir(parents=True)
    (account / "namespace").write_text("default")
    (account / "ca.crt").write_bytes(lab.authority.path.read_bytes())
    (account / "token").write_text(token)


@isolated
def test_the_manifests_are_accepted_and_their_role_suffices(lab):
    cluster = KubernetesWithRoles(lab).start()
    restricted = {"name": "default", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    cluster.call("PUT", NAMESPACE, {"metadata": restricted})
    for manifest in MANIFESTS.values():
        cluster.create(manifest)
    pod = MANIFESTS["Deployment"]["spec"]["template"]["spec"]
    cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ringway-0"}, "spec": pod})

    account = f"{NAMESPACE}/serviceaccounts/{pod['serviceAccountName']}"
    token = cluster.call("POST", f"{account}/token", {"spec": {}})["status"]["token"]
    mount_service_account(lab, token)
    container, = pod["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    proxy = lab.prepare(tomllib.loads(MANIFESTS["ConfigMap"]["data"]["ringway.toml"]))
    proxy.port, proxy.admin_port = ports["http"], ports["admin"]
    proxy.launch(environment={"KUBERNETES_SERVICE_HOST": "127.0.0.1",
                              "KUBERNETES_SERVICE_PORT": str(cluster.port)})
    for probe in container["readinessProbe"]["httpGet"], container["livenessProbe"]["httpGet"]:
        kubelet = proxy.client(port=ports[probe["port"]], host="192.0.2.9")
        wait_until(lambda: kubelet.get(probe["path"], {"Host": "192.0.2.9:7464"}).status == 200, "a probe")

    backend = lab.backend(host="192.0.2.1")
    cluster.write("web-1", [cluster.pod("web-0", "192.0.2.1")], [{"name": "http", "port": backend.port}])
    wait_for_names(proxy, "web-0")
    wait_until(lambda: proxy.get().backend == backend.name, "traffic to reach the pod")
    assert source(proxy)["errors"] == 0

    cluster.fields = {"Authorization": f"Bearer {token}"}
    with pytest.raises(urllib.error.HTTPError, match="403"):
        cluster.call("GET", f"{NAMESPACE}/secrets")

"""The Helm chart and the alert rules."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import KVROUTE, ROOT, run, wait_until
from servers import Etcd, Kubernetes

pytestmark = pytest.mark.unsanitized

CHART = ROOT / "deploy/helm/kvroute"
OPERATORS_KINDS = [("monitoring.coreos.com", "v1", "ServiceMonitor"), ("monitoring.coreos.com", "v1", "PrometheusRule"),
                   ("keda.sh", "v1alpha1", "ScaledObject")]


def test_the_alerts_pass_their_unit_tests_and_are_in_the_runbook():
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    tested = run("promtool", "test", "rules", ROOT / "deploy/alerts_test.yaml")
    assert tested.returncode == 0, tested.stdout + tested.stderr
    names = [set(re.findall(r"Kvroute\w+", path.read_text()))
             for path in (CHART / "files/alerts.yaml", ROOT / "deploy/alerts_test.yaml", ROOT / "docs/runbook.md")]
    assert names[0] == names[1] == names[2]


def test_the_program_has_the_version_of_the_chart_and_the_changelog_leads_with_it():
    version = re.search(r"^version: (.*)", (CHART / "Chart.yaml").read_text(), re.M)[1]
    assert run(KVROUTE, "--version").stdout.split() == ["kvroute", version]
    assert version.startswith(re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] + ".")


def define(api, group, version, kind):
    """A stand-in for an operator's own definition, which takes any fields."""
    plural = kind.lower() + "s"
    api.change("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [{
            "name": version, "served": True, "storage": True,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}}]}})
    wait_until(lambda: kind.encode() in api.call("GET", f"/apis/{group}/{version}", headers=api.ADMIN).body)


def test_the_chart_installs_and_upgrades_on_a_real_api_server(start, tmp_path):
    api = start(Kubernetes(tmp_path, start(Etcd(tmp_path)).await_ready())).await_ready()
    for each in OPERATORS_KINDS:
        define(api, *each)

    def helm(**values):
        done = run(Path(os.environ["KVROUTE_KUBE_APISERVER"]).with_name("helm"), "upgrade", "--install", "kvroute",
                   CHART, "--kube-apiserver", api.url, "--kube-token", "admin-token", "--kube-ca-file", api.ca_file,
                   "--namespace", "default", "--values", "-", stdin=json.dumps(values),
                   env={"HOME": str(tmp_path), "KUBECONFIG": os.devnull})
        assert done.returncode == 0, done.stderr

    def get(path, name="kvroute"):
        group, plural = path.rsplit("/", 1)
        return api.change("GET", f"/{group}/namespaces/default/{plural}/{name}").json

    def config():
        text = get("api/v1/configmaps")["data"]["kvroute.json"]
        (tmp_path / "keys").write_text("key")
        checked = run(KVROUTE, "config", "check", "-", stdin=text.replace("/auth/", f"{tmp_path}/"))
        assert checked.returncode == 0, checked.stderr
        return json.loads(text)

    helm()
    token, pod = get("api/v1/secrets")["data"]["token"], get("apis/apps/v1/deployments")["spec"]["template"]
    assert config()["pools"][0]["discovery"]["kubernetes"] == {"service": "vllm", "port": 8000}
    assert get("apis/policy/v1/poddisruptionbudgets")["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    account = api.change("POST", "/api/v1/namespaces/default/serviceaccounts/kvroute/token", {}).json["status"]["token"]
    statuses = [api.call("GET", path, headers={"Authorization": f"Bearer {account}"}).status for path in (
        "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", "/api/v1/namespaces/default/secrets")]
    assert statuses == [200, 403]

    helm(replicas=5, auth={"secret": "keys", "tenantsSecret": "teams"}, serviceMonitor={"enabled": True},
         alerts={"enabled": True}, env=[{"name": "A", "value": "b"}],
         config={"timeouts": {"drain_s": 300}, "models": {"m": {"wait_s": 60}},
                 "tenants": {"tokens_per_minute": 2000000}},
         keda={"enabled": True, "models": [{"model": "m", "deployment": "vllm", "minReplicas": 0}]})
    spec = get("apis/apps/v1/deployments")["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["terminationGracePeriodSeconds"]) == (5, 320)
    assert spec["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"] == "/healthz"
    assert config()["auth"] == {"keys_file": "/auth/keys"} and get("api/v1/secrets")["data"]["token"] == token
    assert get("apis/keda.sh/v1alpha1/scaledobjects", "vllm")["spec"]["minReplicaCount"] == 0
    assert len(get("apis/monitoring.coreos.com/v1/prometheusrules")["spec"]["groups"][0]["rules"]) > 10
    assert get("apis/monitoring.coreos.com/v1/servicemonitors")["spec"]["endpoints"][0]["port"] == "control"

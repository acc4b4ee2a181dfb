"""The Helm chart and the alert rules."""

import json
import re
import shutil

import pytest

from harness import KVROUTE, ROOT, run
from servers import Etcd, Kubernetes, make_certificate

pytestmark = pytest.mark.unsanitized

CHART = ROOT / "deploy/helm/kvroute"
OPERATORS_KINDS = [("monitoring.coreos.com", "v1", "ServiceMonitor"), ("monitoring.coreos.com", "v1", "PrometheusRule"),
                   ("keda.sh", "v1alpha1", "ScaledObject"), ("gateway.networking.k8s.io", "v1", "HTTPRoute"),
                   ("inference.networking.k8s.io", "v1", "InferencePool")]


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


def test_the_chart_installs_and_upgrades_on_a_real_api_server(start, tmp_path):
    api = start(Kubernetes(tmp_path, start(Etcd(tmp_path)).await_ready())).await_ready()
    for each in OPERATORS_KINDS:
        api.define(*each)

    def get(path, name="kvroute"):
        group, plural = path.rsplit("/", 1)
        return api.change("GET", f"/{group}/namespaces/default/{plural}/{name}").json

    def config():
        files = get("api/v1/configmaps")["data"]
        for name, content in files.items():
            (tmp_path / name).write_text(content)
        text = files["kvroute.json"].replace('"/config"', json.dumps(str(tmp_path)))
        (tmp_path / "keys").write_text("key")
        checked = run(KVROUTE, "config", "check", "-", stdin=re.sub("/(auth|picker)/", f"{tmp_path}/", text))
        assert checked.returncode == 0, checked.stderr
        return json.loads(text)

    api.install_chart()
    token, pod = get("api/v1/secrets")["data"]["token"], get("apis/apps/v1/deployments")["spec"]["template"]
    assert config()["pools"][0]["discovery"]["kubernetes"] == {"service": "vllm", "port": 8000}
    assert get("apis/policy/v1/poddisruptionbudgets")["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    account = api.token_of("kvroute")
    statuses = [api.call("GET", path, headers={"Authorization": f"Bearer {account}"}).status for path in (
        "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", "/api/v1/namespaces/default/secrets")]
    assert statuses == [200, 403]

    api.install_chart(
        replicas=5, auth={"secret": "keys", "tenantsSecret": "teams"}, serviceMonitor={"enabled": True},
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

    as_backend, as_picker = re.findall(r"<<END\n(.*?)END", (ROOT / "docs/guides/gateway.md").read_text(), re.S)

    def backend_after(values):
        done = api.helm(values)
        assert done.returncode == 0, done.stderr
        return get("apis/gateway.networking.k8s.io/v1/httproutes")["spec"]["rules"][0]["backendRefs"]
    assert backend_after(as_backend) == [{"name": "kvroute", "port": 80}] and "picker" not in config()
    assert [(each["kind"], each["name"]) for each in backend_after(as_picker)] == [("InferencePool", "llama")]
    make_certificate(tmp_path, "tls")
    assert config()["pools"][0]["discovery"]["kubernetes"] == {"inference_pool": "llama"}
    picker = get("apis/inference.networking.k8s.io/v1/inferencepools", "llama")["spec"]["endpointPickerRef"]
    [port] = [each for each in get("api/v1/services", picker["name"])["spec"]["ports"]
              if each["port"] == picker["port"]["number"]]
    [container] = get("apis/apps/v1/deployments")["spec"]["template"]["spec"]["containers"]
    [number] = [each["containerPort"] for each in container["ports"] if each["name"] == port["targetPort"]]
    assert config()["picker"]["listen"] == f"[::]:{number}"
    assert "/picker" in [each["mountPath"] for each in container["volumeMounts"]]
    [with_script] = re.findall(r"```yaml\n(scripts:.*?)```", (ROOT / "docs/scaling.md").read_text(), re.S)
    assert api.helm(with_script).returncode == 0 and config()["strategy"] == {"with": ["gold"]}
    assert "needs picker.allowFrom" in api.helm("picker: {enabled: true}").stderr

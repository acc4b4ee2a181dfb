"""The real etcd, kube-apiserver and Prometheus, on loopback."""

import base64
import contextlib
import http.client
import json
import os
import shutil
import ssl
import subprocess
import urllib.parse
from pathlib import Path

import pytest

from harness import PATIENCE_S, ROOT, Reply, free_port, run, wait_until


def make_certificate(folder, name):
    """One for 127.0.0.1 that is its own authority. Returns its path and its key's."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    made = run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/O=tests", "-addext",
               "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key)
    assert made.returncode == 0, made.stderr
    return str(cert), str(key)


class Daemon:
    """Speaks JSON on `port`."""

    context = None

    def __init__(self, log_file, command):
        self.log_file, self.command = log_file, [str(each) for each in command]
        self.start()

    def start(self):
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def call(self, method, path, body=None, headers=None):
        connection = (http.client.HTTPSConnection("127.0.0.1", self.port, timeout=PATIENCE_S, context=self.context)
                      if self.context else http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S))
        with contextlib.closing(connection):
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            return Reply(connection.getresponse())

    def await_ready(self, path, headers=None):
        def ready():
            assert self.process.poll() is None, self.log_file.read_text()[-3000:]
            with contextlib.suppress(OSError, http.client.HTTPException):
                return self.call("GET", path, headers=headers).status == 200
        wait_until(ready)


def coded(text):
    return base64.b64encode(text.encode()).decode()


class EtcdMember(Daemon):
    def __init__(self, folder, name, peer_urls, certificate):
        self.port, self.data = free_port(), folder / name
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        tls = []
        if certificate:
            cert, key = certificate
            tls = ["--cert-file", cert, "--key-file", key, "--trusted-ca-file", cert, "--client-cert-auth"]
            self.context = ssl.create_default_context(cafile=cert)
            self.context.load_cert_chain(cert, key)
        super().__init__(folder / f"{name}.log", [
            "etcd", "--name", name, "--data-dir", self.data, "--listen-client-urls", self.url,
            "--advertise-client-urls", self.url, "--listen-peer-urls", peer_urls[name],
            "--initial-advertise-peer-urls", peer_urls[name], "--bcrypt-cost", 4,
            "--initial-cluster", ",".join(f"{each}={url}" for each, url in peer_urls.items()), *tls])

    def post(self, route, **body):
        reply = self.call("POST", f"/v3/{route}", body)
        assert reply.status == 200, reply.body
        return reply.json

    def keys(self):
        return set(self.values())

    def values(self):
        listed = self.post("kv/range", key=coded("/kvroute/"), range_end=coded("/kvroute0"))
        return {base64.b64decode(each["key"]).decode(): base64.b64decode(each.get("value", "")).decode()
                for each in listed.get("kvs", [])}

    def revision(self):
        return int(self.post("maintenance/status")["header"]["revision"])

    def is_leader(self):
        status = self.post("maintenance/status")
        return status.get("leader") == status["header"]["member_id"]


class Etcd:
    def __init__(self, folder, count=1, certificate=None):
        if not shutil.which("etcd"):
            pytest.skip("needs etcd on the PATH")
        peer_urls = {f"etcd{i}": f"http://127.0.0.1:{free_port()}" for i in range(count)}
        self.members = [EtcdMember(folder, name, peer_urls, certificate) for name in peer_urls]
        self.urls = [member.url for member in self.members]

    def await_ready(self):
        for member in self.members:
            member.await_ready("/health")
        return self

    def stop(self):
        for member in self.members:
            member.stop()


class Kubernetes(Daemon):
    """Knows an administrator, and the service accounts that it is given."""

    ADMIN = {"Authorization": "Bearer admin-token"}

    def __init__(self, folder, etcd):
        if "KVROUTE_KUBE_APISERVER" not in os.environ:
            pytest.skip("needs kube-apiserver; run scripts/install-kubernetes")
        self.port, self.folder = free_port(), folder
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca_file, key = make_certificate(folder, "api")
        self.context = ssl.create_default_context(cafile=self.ca_file)
        (folder / "tokens.csv").write_text("admin-token,admin,1,system:masters\n")
        super().__init__(folder / "api.log", [
            os.environ["KVROUTE_KUBE_APISERVER"], "--etcd-servers", etcd.urls[0], "--bind-address", "127.0.0.1",
            "--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none", "--secure-port", self.port,
            "--tls-cert-file", self.ca_file, "--tls-private-key-file", key, "--token-auth-file", folder / "tokens.csv",
            "--authorization-mode", "RBAC", "--service-account-key-file", key,
            "--service-account-signing-key-file", key, "--service-account-issuer", self.url,
            "--service-cluster-ip-range", "10.96.0.0/24"])

    def await_ready(self):
        super().await_ready("/api/v1/namespaces/default", self.ADMIN)
        # Its range of addresses for Services comes later, and it makes its own Service then.
        super().await_ready("/api/v1/namespaces/default/services/kubernetes", self.ADMIN)
        return self

    def change(self, method, path, body=None, content_type="application/json"):
        reply = self.call(method, f"{path}?fieldValidation=Strict", body, {**self.ADMIN, "Content-Type": content_type})
        assert reply.status in (200, 201), reply.body
        return reply

    def token_of(self, account):
        path = f"/api/v1/namespaces/default/serviceaccounts/{account}/token"
        return self.change("POST", path, {}).json["status"]["token"]

    def define(self, group, version, kind):
        """A stand-in for an operator's own definition, which takes any fields."""
        plural = kind.lower() + "s"
        self.change("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
            "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [{
                "name": version, "served": True, "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}}]}})
        wait_until(lambda: kind.encode() in self.call("GET", f"/apis/{group}/{version}", headers=self.ADMIN).body)

    def helm(self, values):
        return run(Path(os.environ["KVROUTE_KUBE_APISERVER"]).with_name("helm"), "upgrade", "--install", "kvroute",
                   ROOT / "deploy/helm/kvroute", "--kube-apiserver", self.url, "--kube-token", "admin-token",
                   "--kube-ca-file", self.ca_file, "--namespace", "default", "--values", "-", stdin=values,
                   env={"HOME": str(self.folder), "KUBECONFIG": os.devnull})

    def install_chart(self, **values):
        done = self.helm(json.dumps(values))
        assert done.returncode == 0, done.stderr


class Prometheus(Daemon):
    """Scrapes a router five times a second."""

    def __init__(self, folder, router, rules):
        if not shutil.which("prometheus"):
            pytest.skip("needs prometheus on the PATH")
        self.port = free_port()
        (folder / "prometheus.json").write_text(json.dumps({
            "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"}, "rule_files": [str(rules)],
            "scrape_configs": [{"job_name": "kvroute",
                                "static_configs": [{"targets": [f"127.0.0.1:{router.control_port}"]}]}]}))
        super().__init__(folder / "prometheus.log", [
            "prometheus", f"--config.file={folder}/prometheus.json", f"--storage.tsdb.path={folder}/tsdb",
            f"--web.listen-address=127.0.0.1:{self.port}"])

    def query(self, expression):
        reply = self.call("GET", "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        assert reply.status == 200, reply.body
        return reply.json["data"]["result"]

    def alerts(self):
        """Those whose conditions hold now, however briefly they have."""
        return {each["metric"]["alertname"]: each["metric"] for each in self.query("ALERTS")}

"""Gateways in front of a picker: the mock, and the real Envoy where KVROUTE_ENVOY names one."""

import json
import os
import socket
import subprocess

from harness import PATIENCE_S, ROOT, call, chat_body, free_port, wait_until

KINDS = ["mock", *(["envoy"] if "KVROUTE_ENVOY" in os.environ else [])]
SUBSET = "x-test-subset"  # Both make this header the subset hint.
DENIED, IMPATIENT = "x-test-denied", "x-test-impatient"  # An earlier filter answers 403; the route soon times out.
EXTENSIONS = "type.googleapis.com/envoy.extensions"


def picking(**settings):
    """The `picker` section of a config."""
    return {"listen": f"127.0.0.1:{free_port()}", **settings}


def envoy_config(port, picker_port, tls_files):
    """The one that is shipped."""
    hint = {"name": "hint", "typed_config": {
        "@type": f"{EXTENSIONS}.filters.http.header_to_metadata.v3.Config",
        "request_rules": [{"header": SUBSET, "on_header_present": {
            "metadata_namespace": "envoy.lb.subset_hint", "key": "x-gateway-destination-endpoint-subset"}}]}}
    denial = {"name": "denial", "typed_config": {"@type": f"{EXTENSIONS}.filters.http.rbac.v3.RBAC", "rules": {
        "action": "DENY", "policies": {"marked": {"principals": [{"any": True}],
                                                  "permissions": [{"header": {"name": DENIED}}]}}}}}
    impatient = {"match": {"prefix": "/", "headers": [{"name": IMPATIENT}]},
                 "route": {"cluster": "workers", "timeout": "0.2s", "idle_timeout": "0.5s"}}
    authority, cert, key = [{"filename": each} for each in [*tls_files, None, None, None][:3]]
    tls = {"name": "tls", "typed_config": {
        "@type": f"{EXTENSIONS}.transport_sockets.tls.v3.UpstreamTlsContext", "common_tls_context": {
            "validation_context": {"trusted_ca": authority},
            "tls_certificates": [{"certificate_chain": cert, "private_key": key}] * (len(tls_files) == 3)}}}
    text = (ROOT / "deploy/envoy.yaml").read_text()
    for old, new in [
            ("port_value: 8080", f"port_value: {port}"), ("port_value: 9002", f"port_value: {picker_port}"),
            *(("http_filters:\n", f"http_filters:\n{' ' * 18}- {json.dumps(each)}\n") for each in (hint, denial)),
            (" routes:\n", f" routes:\n{' ' * 24}- {json.dumps(impatient)}\n"),
            ("failure_mode_allow: false", f"failure_mode_allow: false\n{' ' * 22}metadata_options: "
                                          "{forwarding_namespaces: {untyped: [envoy.lb.subset_hint]}}")]:
        assert old in text
        text = text.replace(old, new)
    return text + f"      transport_socket: {json.dumps(tls)}\n" * bool(tls_files)


class Gateway:
    """`tls_files` are the picker's authority, and perhaps the gateway's own certificate and key."""

    def __init__(self, kind, router, *tls_files):
        self.port = free_port()
        self.url, folder = f"http://127.0.0.1:{self.port}", router.config_file.parent
        if kind == "mock":
            command = ["/usr/bin/python3", "-B", ROOT / "tests/e2e/envoy_mock.py", self.port, router.picker_port,
                       *tls_files]
        else:
            config = folder / f"envoy{self.port}.yaml"
            config.write_text(envoy_config(self.port, router.picker_port, tls_files))
            command = [os.environ["KVROUTE_ENVOY"], "-c", config, "--concurrency", 1, "--disable-hot-restart",
                       "-l", "error"]
        self.process = subprocess.Popen([str(each) for each in command])
        wait_until(self._listens)

    def _listens(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def post(self, path, body, headers=None):
        return call(self.port, "POST", path, body, headers)

    def chat(self, content="hi", headers=None, **fields):
        return self.post("/v1/chat/completions", chat_body(content, **fields), headers)

    def stop(self):
        self.process.kill()
        self.process.wait(PATIENCE_S)

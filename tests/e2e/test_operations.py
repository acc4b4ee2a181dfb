"""What an operator does and sees: the worker API, stopping, keys, TLS, metrics, logs and the dashboard."""

import base64
import http.client
import json
import re
import shutil
import signal
import ssl
import urllib.parse

import pytest

import mocks
from harness import KVROUTE, PATIENCE_S, ROOT, begin, call, chat_body, run, wait_until


@pytest.mark.threads
def test_a_worker_is_added_drained_and_removed_with_a_request_in_flight(serve, worker):
    router = serve()
    entry, path = {"id": "a/b c", "url": worker.url}, "/v1/workers/" + urllib.parse.quote("a/b c", safe="")
    assert router.control("/v1/workers", {**entry, "api_key_env": "HOME"}).status == 422
    assert router.control("/v1/workers", entry).status == 201 and router.chat("long " * 500).status == 200
    assert router.control("/admin/reload", {}).status == router.control(path + "/drain", {}).status == 200
    assert router.chat().status == 503 and router.workers()["a/b c"]["state"] == "draining"
    router.control(path + "/undrain", {})
    worker.answer(mocks.Exchange.hang)
    running = begin(router.port, "POST", "/v1/chat/completions", chat_body())
    wait_until(router.inflight)
    assert [call(router.control_port, "DELETE", path).status for _ in range(2)] == [200, 404]
    router.control("/v1/workers", entry)
    running.close()
    wait_until(lambda: router.metric("bookings") == 0)
    offer = router.control("/v1/explain", chat_body("long " * 500)).json["workers"][0]
    assert (offer["inflight"], offer["cached_tokens"]) == (0, 0)


def test_after_sigterm_it_is_not_ready_and_goes_on_accepting_for_the_set_time(serve, worker):
    router = serve(workers=[worker.url], timeouts={"shutdown_delay_s": 600})
    router.process.send_signal(signal.SIGTERM)
    wait_until(lambda: router.control("/readyz").status == 503)
    assert router.chat().status == 200


@pytest.mark.threads
def test_client_keys_are_checked_and_no_secret_is_shown_or_passed_on(serve, worker, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfsecret-1\r\n\r\n# old\r\nsecret-2\r\n")
    router = serve("--access-log", "--log-format", "json", "--log-level", "debug", workers=[worker.url],
                   auth={"keys_file": str(tmp_path / "keys")})
    assert router.chat().status == router.chat(headers={"Authorization": "Bearer secret"}).status == 401
    assert call(router.port, "GET", "/health").status == 200
    for headers in ({"Authorization": "bearer secret-1"}, {"x-api-key": "secret-2"}):
        sent = {**headers, "traceparent": "00-1-2-01", "x-request-id": 'a"b'}
        assert router.chat("secret", sent, cache_salt="secret").status == 200
        got = worker.received[-1].headers
        assert "secret" not in str(got) and (got["traceparent"], got["x-request-id"]) == ("00-1-2-01", 'a"b')
    wait_until(lambda: router.log.count('"status":200') == 2)
    wait_until(lambda: 'a"b' in [json.loads(line).get("id") for line in router.log.splitlines()])
    assert "secret" not in router.log + str([router.control(path).body for path in ("/metrics", "/dashboard/state")])


def test_the_control_port_refuses_foreign_names_and_takes_its_token_as_a_password(serve):
    router = serve(control={"hosts": ["Router.test"], "token_env": "T"}, env={"T": "to:ken"})
    for host, status in [("page.test", 403), ("localhost:1", 200), ("[::1]:1", 200), ("router.test", 200)]:
        assert router.control("/metrics", headers={"Host": host}).status == status
    assert router.control("/").status == router.control("/dashboard/state").status == 401
    for password, status in [(b"to:ken", 200), (b"to", 401)]:
        assert router.control("/", headers={"Authorization": b"Basic " + base64.b64encode(b"x:" + password)}).status \
            == status


@pytest.mark.threads
def test_tls_on_both_sides_with_verification(serve, worker, tmp_path):
    cert, key = str(tmp_path / "cert"), str(tmp_path / "key")
    assert run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj",
               "/CN=test", "-addext", "subjectAltName=DNS:localhost", "-out", cert, "-keyout", key).returncode == 0
    worker.answer(lambda e: e.body)
    back = serve(workers=[worker.url], tls={"cert_file": cert, "key_file": key})
    client = http.client.HTTPSConnection("localhost", back.port, timeout=PATIENCE_S,
                                         context=ssl.create_default_context(cafile=cert))
    for _ in range(2):
        client.request("POST", "/v1/chat/completions", json.dumps(chat_body()))
        assert json.load(client.getresponse()) == chat_body()
    client.close()
    front = serve(workers=[f"HTTPS://LocalHost:{back.port}/v1/"], tls={"ca_file": cert})
    for size in (1, 8 << 20, 1):
        assert front.chat("x" * size).json == chat_body("x" * size)
    for host, tls in [("localhost", {}), ("127.0.0.1", {"ca_file": cert})]:
        assert b"TLS handshake" in serve(workers=[f"https://{host}:{back.port}"], tls=tls).chat().body
    swapped = run(KVROUTE, "config", "check", "-", stdin=json.dumps({"tls": {"cert_file": key, "key_file": cert}}))
    assert swapped.returncode == 2 and "tls.cert_file" in swapped.stderr


@pytest.fixture
def busy(serve, start, worker):
    """A router that has refused KV to a worker with an awkward name."""
    kdn = start(mocks.Kdn({"doc": {"content": "text", "kv_ready": 1}}))
    router = serve(kdns=[{"id": "k", "url": kdn.url, "capabilities": mocks.CAPABILITIES}],
                   workers=[{"id": '<script>"\\', "url": worker.url, "control_port": worker.port,
                             "capabilities": mocks.differing("kv_cache", dtype="fp8")}]).await_indexes()
    assert router.chat(knowledge_ids=["doc"], stream=True).status == 200
    return router


def test_metrics_count_and_pass_promtool(busy):
    wait_until(lambda: busy.metric('requests_total{code="200"}') == 1)
    assert busy.metric('gate_denials_total{field="kv_cache.dtype"}') == 1
    assert busy.metric('decision_seconds_count{pool="default"}') == 1
    assert busy.metric('kdn_index_age_seconds{kdn="k"}') < 600
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    checked = run("promtool", "check", "metrics", stdin=busy.control("/metrics").body.decode())
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_the_charts_address_takes_clients_of_either_family():
    [address] = re.findall(r'dict "listen" "(.*):7001"',
                           (ROOT / "deploy/helm/kvroute/templates/_helpers.tpl").read_text())
    script = f"""ip link set lo up && echo 1 > /proc/sys/net/ipv6/bindv6only || exit
        {KVROUTE} serve --listen '{address}:7001' & trap "kill $!" EXIT
        for host in 127.0.0.1 '[::1]'; do
          curl -gso /dev/null -w '%{{http_code}} ' --noproxy '*' --retry 20 --retry-delay 1 --retry-connrefused \
            "http://$host:7001/none"
        done"""
    if run("unshare", "--map-root-user", "--net", "true").returncode != 0:
        pytest.skip("needs a network namespace")
    assert run("unshare", "--map-root-user", "--net", "sh", "-c", script).stdout == "404 404 "

"""Taking a running CacheRoute fleet over, and what its real nodes were seen to do when they fail."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import vllm_mock
from harness import KVROUTE, PATIENCE_S, free_port, run, wait_until
from mocks import INJECT, Kdn, Mock, Worker

DOCS = {"doc": {"content": "x" * 1889, "kv_ready": 1}}


def report(error=None):
    return vllm_mock.event({"trace": {}, "kv_ready_kids": [], "error": error}, "cacheroute_meta") + vllm_mock.DONE


@pytest.fixture
def proxies(start):
    return [start(Worker(models=None)) for _ in range(2)]


def test_adopt_reads_the_scheduler_and_waits_for_the_router(serve, start, proxies):
    scheduler, kdn, port = start(Mock()), start(Kdn(DOCS)), free_port()
    scheduler.routes["/v1/proxy/list"] = lambda _: [
        {"proxy_id": "p", "host": "127.0.0.1", "port": proxies[0].port, "inflight": 0, "is_alive": True},
        {"proxy_id": "bad", "host": "127.0.0.1", "port": 0}]
    scheduler.routes["/v1/kdn/list"] = lambda _: [{"kdn_id": "k", "host": "127.0.0.1", "port": kdn.port, "items": 1}]
    adopting = subprocess.Popen([KVROUTE, "adopt", scheduler.url, "--control", str(port)], text=True,
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert "now stop the Scheduler" in adopting.stderr.readline()
    router = serve("--cacheroute", control_port=port)
    printed, refused = adopting.communicate(timeout=PATIENCE_S)
    assert (adopting.returncode, printed) == (1, "kdn k\nproxy p\n") and "proxy bad was refused" in refused
    assert router.beat("proxy", "p").status == 200
    assert router.await_indexes().chat(knowledge_ids=["doc"]).headers["x-kvroute-kdn"] == "k"
    assert "name the Scheduler's control port" in run(KVROUTE, "adopt", kdn.url, "--control", port).stderr


def test_a_proxy_without_an_instance_has_failed(serve, proxies):
    router = serve(strategy="round_robin")
    proxies[0].answer(lambda exchange: vllm_mock.send(exchange, [report("ready_failed: 502")]))
    proxies[1].answer(lambda exchange: vllm_mock.send(exchange, [*vllm_mock.stream(vllm_mock.CHAT).tokens, report()]))
    router.register("proxy", "dead", proxies[0])
    assert router.chat(stream=True).status == 502 and router.outcomes() == {"failed": 1}
    router.register("proxy", "p", proxies[1])
    assert {router.chat(stream=True).headers["x-kvroute-worker"] for _ in range(4)} == {"p"}


@pytest.mark.parametrize("answer", [
    lambda e: {"choices": [], "_cacheroute_meta": {"error": "prepare_failed: refused"}},
    lambda e: vllm_mock.send(e, [*vllm_mock.stream(vllm_mock.CHAT).tokens, report("prepare_failed: refused")]),
    lambda e: vllm_mock.send(e, [b'{"choices":[]}' + report("prepare_failed: refused")])])
def test_a_kdn_that_a_proxy_could_not_reach_is_passed_over(serve, start, proxies, answer):
    with_kv, other = start(Kdn(DOCS)), start(Kdn({"doc": {**DOCS["doc"], "kv_ready": 0}}))
    router = serve(kdns=[{"id": "kv", "url": with_kv.url}, {"id": "text", "url": other.url}]).await_indexes()
    router.register("proxy", "p", proxies[0])
    proxies[0].answer(answer)
    with_kv.stop()
    replies = [router.chat(knowledge_ids=["doc"]) for _ in range(2)]
    assert [(each.status, each.headers["x-kvroute-kdn"]) for each in replies] == [(200, "kv"), (200, "text")]


@pytest.mark.parametrize("model, lengths", [("Qwen3-8B", (100, 473)), ("m", (400, 1889))])
def test_lengths_are_in_tokens_where_cacheroute_counts_tokens(serve, start, proxies, model, lengths):
    router = serve(kdns=[start(Kdn(DOCS)).url]).await_indexes()
    router.register("proxy", "p", proxies[0])
    router.chat("y" * 400, model=model, knowledge_ids=["doc"])
    sent = proxies[0].received[0].json
    assert (sent["Prompt"]["token_length"], sent["Service"]["Knowledge_length"]) == lengths


def test_instances_that_share_a_control_port_get_text_until_one_has_its_own(serve, start):
    a, b, kdn = start(Worker()), start(Worker()), start(Kdn(DOCS))
    for nodes, loads in [({}, 0), ({"b": {"control_port": b.port}}, 1)]:
        router = serve(strategy="round_robin", kdns=[kdn.url], registry={"nodes": nodes}).await_indexes()
        for name, mock in [("a", a), ("b", b)]:
            router.register("instance", name, mock, meta={"control_port": a.port})
        for _ in range(2):
            router.chat(knowledge_ids=["doc"])
        assert [len(each.calls(INJECT)) for each in (a, b)] == [loads, loads]


def test_after_a_restart_a_request_for_knowledge_waits_for_its_kdn(serve, start, proxies, tmp_path):
    registry = {"state_file": str(tmp_path / "state.json")}
    router = serve(registry=registry)
    router.register("proxy", "p", proxies[0])
    router.register("kdn", "k", start(Kdn(DOCS)))
    router.stop()
    router = serve(registry=registry)
    router.beat("proxy", "p")
    refused = router.chat(knowledge_ids=["doc"])
    assert (refused.status, refused.json["error"]["code"]) == (503, "knowledge_pending") and not proxies[0].received
    assert router.chat().status == 200
    with ThreadPoolExecutor() as client:
        waiting = client.submit(router.chat, knowledge_ids=["doc"])
        router.beat("kdn", "k")
        assert waiting.result().headers["x-kvroute-reuse"] == "kv"


def test_headers_are_true_and_the_log_has_a_line_for_each_loss(serve, start, proxies):
    router = serve(kdns=[start(Kdn(DOCS)).url], registry={"ttl_s": 1}).await_indexes()
    router.register("proxy", "p", proxies[0])
    headers = router.chat(knowledge_ids=["nowhere"]).headers
    assert (headers["x-kvroute-reuse"], headers["x-kvroute-missing"]) == ("text", "1"), json.dumps(dict(headers))
    router.beat("kdn", "stranger")
    for line in ("were not found, among nowhere", "kdn stranger sends heartbeats", "proxy p has expired"):
        wait_until(lambda: line in router.log)

"""CacheRoute Proxies as workers, and the original Scheduler's faults."""

import json
import threading

import pytest

from harness import KVROUTE, PATIENCE_S, Reply, begin, chat_body, run, wait_until
from mocks import CAPABILITIES, Kdn, Worker, differing

DOCS = {"doc": {"content": "Stored.", "kv_ready": 1}, "plain": {"content": "Plain."}}
TALK = [{"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "One"}, {"type": "image_url", "image_url": {}}]},
        {"role": "assistant", "content": None}, {"role": "user", "content": "Two"}]


@pytest.fixture
def proxy(start):
    return start(Worker(models=None))


def test_nothing_is_altered_silently_and_no_kdn_is_needed(serve, proxy):
    router = serve("--cacheroute")
    router.register("proxy", "p", proxy)
    reply = router.chat(messages=TALK, temperature=0, max_completion_tokens=7, stop=["x"])
    prompt = proxy.received[0].json["Prompt"]
    assert prompt["user_prompt"] == "system: Be brief.\nuser: One\nassistant: \nuser: Two"
    assert (prompt["temperature"], prompt["max_tokens"]) == (0, 7)
    assert (reply.status, reply.headers["x-kvroute-dropped"]) == (200, "stop, image_url")

    router = serve(proxies={"history": "drop"})
    router.register("proxy", "p", proxy)
    assert "history" in router.chat(messages=TALK).headers["x-kvroute-dropped"]
    assert proxy.received[1].json["Prompt"]["user_prompt"] == "Two"


def test_statuses_and_content_types_pass_and_a_dead_proxy_is_passed_over(serve, proxy):
    router = serve(strategy="round_robin")
    dead = Worker()
    dead.stop()
    router.register("proxy", "dead", dead)
    router.register("proxy", "p", proxy)
    for status, kind in [(200, "text/event-stream"), (429, "application/json"), (503, "text/plain")]:
        proxy.answer(lambda exchange: exchange.reply(b"body", status, content_type=kind))
        reply = router.chat()
        assert (reply.status, reply.headers["Content-Type"], reply.body) == (status, kind, b"body")


def test_a_proxy_gets_a_key_only_if_the_config_says_so(serve, proxy):
    for registry, expected in [({}, None), ({"forward_client_keys": True}, "Bearer client"),
                               ({"nodes": {"p": {"api_key_env": "KEY"}}}, "Bearer own")]:
        router = serve(registry=registry, env={"KEY": "own", "OPENAI_API_KEY": "routers"})
        router.register("proxy", "p", proxy)
        router.chat(headers={"Authorization": "Bearer client"})
        assert proxy.received[-1].headers["Authorization"] == expected


def test_a_denied_proxy_gets_the_text_and_no_ids(serve, start):
    good, bad, kdn = start(Worker(models=None)), start(Worker(models=None)), start(Kdn(DOCS))
    router = serve(strategy="round_robin", registry={"nodes": {
        "k": {"capabilities": CAPABILITIES}, "good": {"capabilities": CAPABILITIES},
        "bad": {"capabilities": differing("kv_cache", dtype="fp8")}}})
    for kind, name, mock in [("kdn", "k", kdn), ("proxy", "good", good), ("proxy", "bad", bad)]:
        router.register(kind, name, mock)
    router.await_indexes()

    def sent(mock, **fields):
        replies = {reply.headers["x-kvroute-worker"]: reply for reply in (router.chat(**fields), router.chat(**fields))}
        envelope = mock.received[-1].json
        return (envelope["Service"]["Injection_type"], envelope["Service"]["Knowledge_List"],
                envelope["Prompt"]["user_prompt"], replies[envelope["Task"]["P_proxy_id"]].headers["x-kvroute-reuse"])
    assert sent(good, knowledge_ids=["doc"]) == ("kvcache", ["doc"], "hi", "kv")
    assert sent(good, knowledge_ids=["doc"], Injection_type="text") == ("text", ["doc"], "hi", "text")
    assert sent(bad, knowledge_ids=["plain", "doc"]) == ("text", [], "Stored.\nPlain.\nhi", "text")
    assert sent(bad, knowledge_ids=["doc"], Injection_type="text") == ("text", [], "Stored.\nhi", "text")
    # The KDN may have made KV for it since the last refresh.
    assert sent(bad, knowledge_ids=["plain"]) == ("text", [], "Plain.\nhi", "text")


def test_attached_capabilities_hold_until_a_node_names_a_model_and_an_unread_index_is_unsafe(serve, start, proxy):
    kdn = start(Kdn(DOCS))
    kdn.routes["/knowledge/snapshot"] = lambda exchange: exchange.reply({}, 503)
    router = serve(registry={"nodes": {"p": {"capabilities": CAPABILITIES}}}, kdns=[kdn.url])
    router.register("proxy", "p", proxy)
    attached = router.workers()["p"]["capability_fingerprint"]
    assert router.beat("proxy", "p", capability_fingerprint=attached).json == {"ok": True}
    router.register("proxy", "p", proxy, capabilities={})
    assert router.workers()["p"]["capability_fingerprint"] == attached
    router.chat(knowledge_ids=["doc"])
    assert proxy.received[0].json["Service"]["Knowledge_List"] == []


def test_round_robin_is_even_whatever_the_heartbeats_do(serve, proxy):
    router = serve(strategy="round_robin")
    for name in "ab":
        router.register("proxy", name, proxy)
    order = ""
    for name in "ababab":
        router.beat("proxy", name)
        order += router.chat().headers["x-kvroute-worker"]
    assert order == "ababab"


def test_a_partial_heartbeat_or_a_new_registration_zeroes_nothing(serve, proxy):
    release = threading.Event()
    proxy.answer(lambda _: {"released": release.wait(PATIENCE_S)})
    router = serve()
    router.register("proxy", "p", proxy)
    connection = begin(router.port, "POST", "/v1/chat/completions", chat_body())
    wait_until(lambda: proxy.received)
    router.beat("proxy", "p", qps_1m=2, inflight=0)
    router.beat("proxy", "p", gpu_util=0.5)
    router.register("proxy", "p", proxy)
    [entry] = router.control("/v1/proxy/list").json
    assert (entry["inflight"], entry["qps_1m"], entry["gpu_util"]) == (1, 2, 0.5)
    release.set()
    assert Reply(connection.getresponse()).status == 200 and router.inflight() == 0


def test_links_steer_and_a_bad_one_fails_nothing(serve, start, proxy):
    kdn = start(Kdn(DOCS))
    router = serve("--cacheroute", env={"SCHEDULER_KDN_TTL_S": "90"})
    assert router.register("kdn", "k", kdn).json["ttl_s"] == 90
    for name, links in [("a", {"k": {"bandwidth_mbps": "fast"}}), ("b", {"k": [1]}), ("c", 7),
                        ("d", {"k": {}, f"kdn://127.0.0.1:{kdn.port}": {"bandwidth_mbps": "10"}})]:
        assert router.register("proxy", name, proxy, meta={"kdn_links": links}).json["ttl_s"] == 30
    assert [router.chat().headers["x-kvroute-worker"] for _ in range(3)] == ["d"] * 3


@pytest.mark.threads
def test_a_restart_loses_nobody(serve, start, proxy, worker, tmp_path):
    kdn = start(Kdn(DOCS))
    registry = {"state_file": str(tmp_path / "state.json"), "max_expired": 0}
    first = serve(registry=registry)
    first.register("kdn", "k", kdn)
    first.register("proxy", "p", proxy, max_capacity=8)
    first.register("proxy", "gone", proxy)
    stored = first.register("instance", "w", worker, capabilities=CAPABILITIES).json["capability_fingerprint"]
    first.beat("proxy", "p", meta_patch={"zone": "a", "deep": json.loads("[" * 126 + "]" * 126)})
    first.control("/v1/proxy/unregister", {"proxy_id": "gone"})
    first.crash()

    second = serve(registry=registry)
    assert second.chat().status == 503 and second.beat("proxy", "gone").status == 404
    assert second.beat("kdn", "k").json == second.beat("proxy", "p").json == {"ok": True}
    assert second.beat("instance", "w", capability_fingerprint=stored).json == {"ok": True}
    [entry] = second.control("/v1/proxy/list").json
    assert (entry["max_capacity"], entry["meta"]["zone"]) == (8, "a")
    assert second.await_indexes().chat(knowledge_ids=["doc"]).headers["x-kvroute-reuse"] == "kv"


@pytest.mark.parametrize("text, message", [
    ('{"version": 2, "nodes": []}', "not a state file of version 1"),
    ('{"version": 1, "nodes": [', "invalid JSON"),
    ('{"version": 1, "nodes": [{"kind": "kdn"}]}', "nodes[0]"),
])
def test_a_state_file_that_cannot_be_read_is_left_alone(tmp_path, text, message):
    state = tmp_path / "state.json"
    state.write_text(text)
    result = run(KVROUTE, "serve", "--config", "-", "--listen", "0", "--control", "0",
                 stdin=json.dumps({"registry": {"state_file": str(state)}}))
    assert result.returncode == 2 and message in result.stderr and state.read_text() == text


def test_debug_routes_on_the_data_port_keep_the_control_ports_rules(serve):
    assert serve().post("/admin/refresh_knowledge", {}).status == 404
    router = serve(control={"debug_on_data_port": True, "token_env": "TOKEN"}, env={"TOKEN": "t"})
    assert router.post("/admin/refresh_knowledge", {}).status == 401
    assert router.post("/admin/refresh_knowledge", {}, {"Authorization": "Bearer t"}).status == 200
    assert router.post("/v1/proxy/register", {}, {"Authorization": "Bearer t"}).status == 404


def test_resources_and_the_best_links_are_listed(serve, worker):
    router = serve()
    for name, latency in [("a", 2), ("b", 1)]:
        router.register("instance", name, worker)
        router.control("/v1/topology/report",
                       {"instance_id": name, "links": {"k": {"bandwidth_mbps": 10, "latency_ms": latency}}})
    assert router.control("/v1/topology/kdn_links").json["kdn_links"]["k"]["reported_by"] == "b"
    router.control("/v1/instance/unregister", {"instance_id": "b"})
    assert router.control("/v1/topology/kdn_links").json["kdn_links"]["k"]["reported_by"] == "a"
    router.control("/v1/instance/resource_snapshot", {"instance_id": "a", "snapshot": {"devices": {
        "gpu": [{"utilization_pct": 10}, {"utilization_pct": "30"}], "cpu": "?"}}})
    resource = router.control("/v1/instance/list").json[0]["resource"]
    assert (resource["gpu_util_avg"], resource["cpu_util"]) == (20, None)

import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import KVROUTE, run, wait_until
from mocks import CAPABILITIES, INJECT, Exchange, Kdn, Worker, differing

DOCS = {"doc": {"content": "Stored.", "kv_ready": 1}, "plain": {"content": "Plain."}}
FP8 = differing("kv_cache", dtype="fp8")
MISMATCHES = {
    "model.revision": differing("model", revision="2"),
    "tokenizer.identifier": differing("tokenizer", identifier="u"),
    "adapters": {**CAPABILITIES, "adapters": [{"identifier": "lora"}]},
    "kv_cache.layout": differing("kv_cache", layout="flat"),
    "kv_cache.dtype": FP8,
    "parallelism.tensor_parallel_size": differing("parallelism", tensor_parallel_size=2),
}


def fingerprint(capabilities):
    return run(KVROUTE, "fingerprint", "-", stdin=json.dumps(capabilities)).stdout.strip()


def reuse(router, *ids, **fields):
    reply = router.chat(knowledge_ids=list(ids or ["doc"]), **fields)
    assert reply.status == 200
    return reply.headers["x-kvroute-reuse"]


@pytest.fixture
def gated(serve, start):
    """Starts a router with one KDN, whose KV was made under CAPABILITIES."""
    def started(items=DOCS, **config):
        kdn = start(Kdn(items))
        return serve(kdns=[{"id": "k", "url": kdn.url, "capabilities": CAPABILITIES}], **config).await_indexes()
    return started


@pytest.mark.parametrize("strategy", ["cacheroute", {"name": "scripted", "config": {"worker": 0, "kdn": 0}}])
def test_each_mismatch_is_caught_before_any_injection(gated, worker, strategy):
    router = gated(strategy=strategy)
    for path, capabilities in MISMATCHES.items():
        router.register("instance", "w", worker, capabilities=capabilities)
        assert [reuse(router), reuse(router)] == ["text", "text"]
        assert worker.received[-1].json["messages"][0]["content"] == "Stored."
        [pair] = router.control("/v1/explain", {"messages": [], "knowledge_ids": ["doc"]}).json["pairs"]
        assert (pair["verdict"], pair["allowed"], pair["mismatches"][0]["field"]) == ("incompatible", False, path)
        wait_until(lambda: f"{path} differs" in router.log)
    wait_until(lambda: router.log.count("KV reuse denied") >= len(MISMATCHES))
    assert not worker.calls(INJECT) and router.log.count("KV reuse denied") == len(MISMATCHES)

    router.register("instance", "w", worker, capabilities=CAPABILITIES)
    assert (reuse(router, "plain", "doc"), reuse(router, "plain"), reuse(router, Injection_type="text")) == (
        "kv", "text", "text")
    [call] = worker.calls(INJECT)
    assert call.json == {"request_id": 13, "kdn_addr": router.kdns()["k"]["url"][7:], "model": "m",
                         "knowledge_ids": ["doc"]}
    assert router.control("/v1/stats").json["gate"] == {"compatible": 1, "allowed_unknown": 0, "denied": 12}


@pytest.mark.parametrize("gate, capabilities, expected", [
    ({}, None, "kv"),
    ({"on_unknown": "deny"}, None, "text"),
    ({"on_unknown": "deny"}, differing("runtime", vllm_version=None), "text"),
    ({"on_unknown": "deny", "ignore": ["runtime.vllm_version"]}, differing("runtime", vllm_version=None), "kv"),
    ({"on_unknown": "deny", "ignore": ["runtime.vllm_version"]}, differing("runtime", vllm_version="2"), "kv"),
])
def test_the_policy_changes_the_decision_and_not_the_comparison(gated, worker, gate, capabilities, expected):
    router = gated(gate=gate, workers=[
        {"id": "w", "url": worker.url, "control_port": worker.port, "capabilities": capabilities}])
    assert reuse(router) == expected
    assert not router.control("/v1/compatibility", {"left_id": "k", "right_id": "w"}).json["compatible"]


def test_an_items_own_fingerprint_beats_its_kdns(gated, worker):
    router = gated({**DOCS, "own": {"content": "Own.", "kv_ready": 1, "capability_fingerprint": fingerprint(FP8)},
                    "odd": {"content": "Odd.", "kv_ready": 1, "capability_fingerprint": 7}})
    for capabilities, loaded, text in [(CAPABILITIES, "doc", "Stored.\nOdd.\nOwn."),
                                       (FP8, "own", "Own.\nOdd.\nStored.")]:
        router.register("instance", "w", worker, capabilities=capabilities)
        assert reuse(router, "odd", "own", "doc") == "kv"
        assert worker.calls(INJECT)[-1].json["knowledge_ids"] == [loaded]
        assert worker.received[-1].json["messages"][0]["content"] == text


@pytest.mark.parametrize("fault, calls", [
    (Exchange.hang, 3), (lambda e: e.reply({}, 500), 5), (lambda e: {"ok": False}, 5)])
def test_a_failed_or_slow_injection_goes_on_as_text(gated, worker, fault, calls):
    worker.routes[INJECT] = fault
    router = gated(knowledge={"inject_timeout_s": 0.3})
    router.register("instance", "w", worker, capabilities=CAPABILITIES)
    assert [reuse(router) for _ in range(5)] == ["text"] * 5
    assert router.control("/v1/stats").json["kv_loads"] == {"total": calls, "failed": calls}


def test_a_contradicting_heartbeat_stops_reuse_and_not_service(gated, worker):
    router = gated()
    reply = router.register("instance", "w", worker, capabilities=CAPABILITIES, capability_fingerprint="sha256:00")
    stored = reply.json["capability_fingerprint"]
    assert stored == fingerprint(CAPABILITIES) == router.workers()["w"]["capability_fingerprint"]
    assert router.beat("instance", "w", capability_fingerprint=stored).json == {"ok": True}
    assert router.beat("instance", "w", capability_fingerprint="sha256:00").json["requires_capabilities"]
    router.beat("instance", "w")
    assert reuse(router) == "text"
    router.beat("instance", "w", capabilities=CAPABILITIES)
    assert reuse(router) == "kv"

    bad = router.register("instance", "w", worker, capabilities={"model": {"revision": 1}, "adapters": [{}]})
    assert bad.status == 422 and [each["loc"][2:] for each in bad.json["detail"]] == [
        ["model", "revision"], ["adapters", 0, "identifier"]]
    assert router.beat("instance", "w", capabilities={"x": 1}).status == 422
    assert reuse(router) == "kv"


@pytest.mark.threads
def test_a_rolling_upgrade_fails_no_request_and_reuses_nothing_across_it(gated, start):
    router = gated(strategy="round_robin", threads=2)
    old, new = [start(Worker()) for _ in range(3)], [start(Worker()) for _ in range(3)]
    for i, each in enumerate(old):
        router.register("instance", f"w{i}", each, capabilities=CAPABILITIES)
    done = threading.Event()

    def traffic():
        while not done.is_set():
            reuse(router)
    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(traffic) for _ in range(4)]
        try:
            wait_until(lambda: all(each.calls(INJECT) for each in old))
            for i, each in enumerate(new):
                if i == 0:  # One leaves first; the others come back under the same id.
                    router.control("/v1/instance/unregister", {"instance_id": "w0"})
                router.register("instance", f"w{i}", each, capabilities=FP8)
                wait_until(lambda: len(each.received) >= 10)
        finally:
            done.set()
    assert [client.exception() for client in clients] == [None] * 4
    assert not any(each.calls(INJECT) for each in new) and router.inflight() == 0


def test_an_old_record_does_not_vouch_for_a_new_process(gated, start, worker):
    router = gated(strategy="round_robin")
    router.register("instance", "old", worker, capabilities=CAPABILITIES)
    router.register("instance", "new", worker, capabilities=FP8)
    assert [reuse(router), reuse(router)] == ["text", "text"]

    router = gated(strategy="round_robin")
    router.register("instance", "a", start(Worker()), capabilities=CAPABILITIES, meta={"control_port": worker.port})
    router.register("instance", "b", worker, capabilities=FP8)
    assert [reuse(router), reuse(router)] == ["text", "text"] and not worker.calls(INJECT)
    router.control("/v1/instance/unregister", {"instance_id": "b"})
    router.beat("instance", "a")
    assert reuse(router) == "kv"


def test_a_contradicted_or_moved_kdn_vouches_for_none_of_its_items(serve, start, worker):
    items = {"doc": {**DOCS["doc"], "capability_fingerprint": fingerprint(CAPABILITIES)}}
    router, moved = serve(), start(Kdn(items))
    router.register("instance", "w", worker, capabilities=CAPABILITIES)
    router.register("kdn", "k", start(Kdn(items)), capabilities=CAPABILITIES)
    assert reuse(router.await_indexes()) == "kv"
    router.beat("kdn", "k", capability_fingerprint="sha256:00")
    assert reuse(router) == "text"
    moved.routes["/knowledge/snapshot"] = lambda exchange: exchange.reply({}, 503)
    router.register("kdn", "k", moved, capabilities=FP8)
    assert reuse(router) == "text"


def test_a_base_models_kv_is_not_used_under_an_adapter(gated, worker):
    router = gated(workers=[{"url": worker.url, "models": ["m"], "control_port": worker.port,
                             "capabilities": CAPABILITIES}])
    for spelling in ({"model": "m:lora"}, {"lora_path": "lora"}, {"lora_path": [None, "lora"]},
                     {"model": None, "lora_path": "/" + "long" * 50},
                     {"lora": [{"id": 0, "scale": 1}], "lora_path": None}):
        assert reuse(router, **spelling) == "text"
    assert not worker.calls(INJECT) and reuse(router, lora_path=None) == "kv"


def test_nor_is_it_where_the_workers_models_are_unknown(gated, start):
    unlisted = start(Worker(models=None))
    router = gated(workers=[{"url": unlisted.url, "control_port": unlisted.port, "capabilities": CAPABILITIES}])
    assert [reuse(router, model="m:lora"), reuse(router, lora_path="lora"), reuse(router)] == ["text", "text", "kv"]
    unlisted.routes["/v1/models"] = lambda e: e.reply({}, 401)
    wait_until(lambda: "api_key_env" in router.log)
    assert [reuse(router, model="lora"), reuse(router)] == ["text", "kv"]


def test_explain_changes_nothing(serve, start):
    router = serve(strategy="round_robin", workers=[{"id": name, "url": start(Worker()).url} for name in "ab"])
    assert [router.control("/v1/explain", {"prompt": "x"}).json["decision"]["worker"] for _ in range(3)] == ["a"] * 3
    assert router.inflight() == 0 and router.chat().headers["x-kvroute-worker"] == "a"


def test_compatibility_route(serve):
    router = serve()
    assert router.control("/v1/compatibility", {"left": CAPABILITIES, "right": FP8}).json["mismatches"] == [
        {"field": "kv_cache.dtype", "left": "bf16", "right": "fp8", "reason": "value_mismatch"}]
    assert router.control("/v1/compatibility", {"left": None, "right": {"x": 1}}).json["status"] == "unknown"
    assert router.control("/v1/compatibility", {"left": {}, "right": {"x": 1}}).json["detail"][0]["loc"] == [
        "body", "right", "x"]
    assert router.control("/v1/compatibility", {"left": {}}).status == 422
    assert router.control("/v1/compatibility", {"left": {}, "right_id": "nobody"}).status == 404


def test_the_commands_read_json_and_yaml(tmp_path, serve, worker):
    same, other = tmp_path / "same.yaml", tmp_path / "other.json"
    same.write_bytes(("\ufeff" + "".join(f"{k}: {json.dumps(v)}\r\n" for k, v in CAPABILITIES.items())).encode())
    other.write_text(json.dumps(FP8))
    canonical = run(KVROUTE, "fingerprint", "--canonical", same).stdout
    assert fingerprint(CAPABILITIES) == "sha256:" + hashlib.sha256(canonical.encode()).hexdigest()
    router = serve(workers=[{"id": "w", "url": worker.url, "capabilities": "../same.yaml"}])
    assert router.workers()["w"]["capability_fingerprint"] == fingerprint(CAPABILITIES)

    assert run(KVROUTE, "compat", same, "-", stdin=json.dumps(CAPABILITIES)).returncode == 0
    table = run(KVROUTE, "compat", same, other)
    assert table.returncode == 1
    assert table.stdout.splitlines()[-1].split() == ["kv_cache.dtype", '"bf16"', '"fp8"', "value_mismatch"]
    assert json.loads(run(KVROUTE, "compat", same, other, "--json").stdout)["status"] == "incompatible"
    bad = run(KVROUTE, "compat", same, "-", stdin="model: {revision: 1}\nadapters: [{}]")
    assert bad.returncode == 2 and "model.revision must" in bad.stderr and "adapters[0].identifier is" in bad.stderr


def test_the_probe_drafts_only_what_it_is_told(start):
    vllm, sglang = start(Worker()), start(Worker())
    vllm.routes.update({
        "/v1/models": lambda _: {"data": [{"id": "m", "root": "/weights"}, {"id": "lora", "parent": "m"}]},
        "/version": lambda _: {"version": "0.10.2"},
        "/metrics": lambda _: b'# HELP x\nvllm:cache_config_info{block_size="16",cache_dtype="auto"} 1.0\n'})
    sglang.routes.update({
        "/get_model_info": lambda _: {"model_path": "org/m", "tokenizer_path": "org/t"},
        "/server_info": lambda _: {"tp_size": 2, "page_size": None, "kv_cache_dtype": "fp8_e5m2", "version": "0.5"}})
    for server, draft, unlearned in [
        (vllm, {"runtime": {"vllm_version": "0.10.2"}, "adapters": [{"identifier": "lora"}],
                "kv_cache": {"block_size": 16}}, "kv_cache.dtype"),
        (sglang, {"tokenizer": {"identifier": "org/t"}, "kv_cache": {"dtype": "fp8_e5m2"},
                  "parallelism": {"tensor_parallel_size": 2}}, "kv_cache.block_size"),
    ]:
        result = run(KVROUTE, "fingerprint", "--probe", server.url)
        assert json.loads(result.stdout) == {"schema_version": "1", "model": {"identifier": "m"}, **draft}
        assert unlearned in result.stderr

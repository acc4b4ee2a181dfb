"""Keys that name a tenant, its limits and its usage."""

import json
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
import vllm_mock
from harness import KVROUTE, begin, call, chat_body, free_port, run, wait_until
from vllm_mock import ASKS, CHAT, RESPONSES, Vllm, events_of

KEYS = {"A": "key-a, key-a2", "B": "key-b", "ANYONE": "key-0"}
A, B, ANONYMOUS = ({"Authorization": f"Bearer key-{name}"} for name in "ab0")


def teams(a=None, b=None, **usual):
    return {"env": KEYS, "auth": {"keys_env": "ANYONE"}, "tenants": {**usual, "overrides": {
        "a": {"keys_env": "A", **(a or {})}, "b": {"keys_env": "B", **(b or {})}}}}


def usage(router):
    return {(row["tenant"], row["model"]): [row[name] for name in (
        "requests", "prompt_tokens", "cached_tokens", "completion_tokens", "estimated_requests")]
        for row in router.control("/v1/usage").json["usage"]}


def access_log(router, count):
    wait_until(lambda: router.log.count('"served_model"') >= count)
    return [json.loads(line[line.index("{"):]) for line in router.log.splitlines() if '"served_model"' in line]


@pytest.fixture
def vllm(start):
    return start(Vllm())


def test_the_key_decides_the_tenant(serve, vllm):
    router = serve(workers=[vllm.url], log={"access": True}, **teams())
    assert router.chat().status == router.chat(headers={"x-tenant-id": "a"}).status == 401
    for headers in (A, {"x-api-key": "key-a2"}, B, ANONYMOUS):
        assert router.chat(headers={**headers, "X-Tenant-Id": "b"}).status == 200
    assert sorted((each["status"], each["tenant"]) for each in access_log(router, 6)) == [
        (200, ""), (200, "a"), (200, "a"), (200, "b"), (401, ""), (401, "")]
    assert [each.headers["x-tenant-id"] for each in vllm.received] == ["a", "a", "b", None]
    assert "key-" not in router.log and not any(each.headers["Authorization"] for each in vllm.received)


def test_a_header_can_lower_a_keys_priority_and_never_raise_it(serve, worker):
    gate = threading.Event()
    worker.answer(lambda _: gate.wait() and {"choices": []})
    router = serve(workers=[worker.url], **teams(a={"priority": 3, "max_inflight": 1}, cache_salt=False))
    claims = {"first": "0", "low": "9", "unstated": "", "claims": "-5"}
    with ThreadPoolExecutor(4) as pool:
        for place, (name, claim) in enumerate(claims.items()):
            pool.submit(router.chat, name, {**A, "x-priority": claim, "X-Vllm-Priority": "-9"}, priority=-9)
            wait_until(lambda: worker.received and router.metric("queue_length") == place)
        gate.set()
    assert [each.json["messages"][0]["content"] for each in worker.received] == ["first", "unstated", "claims", "low"]
    assert not any("priority" in each.json or each.headers["X-Vllm-Priority"] for each in worker.received)


def test_keys_rotate_by_reload(serve, worker, tmp_path):
    file = tmp_path / "keys"
    file.write_bytes(b"\xef\xbb\xbf# the search team\r\nkey-a\r\n\r\n")
    config = {"workers": [worker.url], "tenants": {"overrides": {"a": {"keys_file": str(file)}}}}
    router = serve(**config)
    for text, statuses in (("key-a\nkey-b", [200, 200]), ("key-b", [401, 200]), ("", [401, 401])):
        assert router.chat().status == 401
        file.write_text(text)
        assert router.reload(**config).status == 200
        assert [router.chat(headers=each).status for each in (A, B)] == statuses


@pytest.mark.parametrize("config, message", [
    ({"tenants": {"overrides": {"a": {"keys_env": "A"}, "b": {"keys_env": "A"}}}},
     'tenants.overrides.b: has a key that the tenant "a" has too'),
    ({"tenants": {"overrides": {"a": {"keys_env": None}}}}, "tenants.overrides.a: names no keys"),
    ({"tenants": {"overrides": {"a": {"models": None}}}}, "tenants.overrides.a.models: is empty"),
    ({"tenants": {"weight": 0}}, "tenants.weight: must be a number from"),
    ({"models": {"x": {"split": {"a": 0}}}}, "models.x.split: needs a model with a weight above 0"),
    ({"models": {"x": "a*"}}, "models.x: must name one model"),
    ({"cors": {"origins": ["chat.example"]}}, "cors.origins[0]: must be"),
])
def test_a_bad_config_is_named(config, message):
    result = run(KVROUTE, "config", "check", "-", stdin=json.dumps(config), env=KEYS)
    assert result.returncode != 0 and message in result.stderr and "key-a" not in result.stderr


def models_named(received):
    """All that some engine could take for the name of a model or an adapter."""
    pairs = json.loads(received.body, object_pairs_hook=list)
    last = {name: value for name, value in pairs if name.lower() in ("model", "lora_path", "lora")}
    names = [*last.values(), received.headers["X-Amzn-SageMaker-Adapter-Identifier"],
             *re.findall("model=([^&]*)", received.path)]
    return {part for name in names if name for part in str(name).split(":")}


@pytest.mark.parametrize("seed", range(3))
def test_no_header_field_or_spelling_gets_round_a_key(serve, start, seed):
    rng = random.Random(seed)
    own, other = start(mocks.Worker(["own-1", "secret-adapter"])), start(mocks.Worker(["secret", "Secret:latest"]))
    unlisted = start(mocks.Worker(None))
    paths = [*ASKS, "/v1/embeddings", "/tokenize", "/invocations", "/v1/chat/%63ompletions", CHAT + "?model=secret"]
    for mock in (own, other, unlisted):
        mock.routes.update({path: lambda e: vllm_mock.whole(CHAT) for path in paths})
    router = serve(workers=[own.url, other.url, unlisted.url], models={"chat": "own-1", "own-alias-*": "own-1"},
                   **teams(a={"models": ["chat", "own-*", "*-1"]}))
    wait_until(lambda: sum(bool(each["models"]) for each in router.workers().values()) == 2)
    names = ["secret", "SECRET", "secret:latest", "secret:x-1", "own-1:secret-adapter", "secret-adapter", " secret", "",
             "own-alias-:secret", "secret\0", None, ["secret"], *["chat", "own-1", "own-alias-x"] * 6]
    keys = [*['"model"'] * 6, '"Model"', '"mod\\u0065l"', '"lora_path"', '"lora"', '"user"', '"tenant"']
    claims = {"x-tenant-id": "b", "X-TENANT-ID": "b", "x-api-key": "key-x", "Connection": "x-tenant-id",
              "X-Amzn-SageMaker-Adapter-Identifier": "secret-adapter", "Content-Type": "text/plain"}
    served = 0
    for _ in range(300):
        members = [f"{rng.choice(keys)}:{json.dumps(rng.choice(names))}" for _ in range(rng.randrange(4))]
        body = "{" + ",".join([*members, '"messages":[],"prompt":"hi"']) + "}"
        reply = router.post(rng.choice(paths), body, {**A, **dict(rng.sample(sorted(claims.items()), 2))})
        served += reply.status == 200
        assert b"On offer" not in reply.body or b"secret" not in reply.body.split(b"On offer")[1]
    assert served > 50 and other.received == unlisted.received == []
    allowed = {"own-1", "chat", "own-alias-x"}
    assert all(models_named(each) <= allowed and each.headers.get_all("x-tenant-id") == ["a"] for each in own.received)
    assert set(usage(router)) == {("a", "own-1")}
    assert {card["id"] for card in call(router.port, "GET", "/v1/models", headers=A).json["data"]} == {"own-1", "chat"}
    assert call(router.port, "GET", "/v1/models/secret", headers=A).status == 404


def test_a_stored_response_belongs_to_its_tenant(serve, vllm):
    router = serve(workers=[vllm.url], **teams())
    name = router.post(RESPONSES, {**ASKS[RESPONSES], "request_id": "mine"}, A).json["id"]
    assert re.fullmatch("resp_[0-9a-f]{40}", vllm.received[0].json["request_id"])
    for headers, status in ((B, 404), (ANONYMOUS, 404), (A, 200)):
        assert call(router.port, "GET", f"{RESPONSES}/{name}", headers=headers).status == status
        assert router.post(f"{RESPONSES}/{name}/cancel", None, headers).status == status
        assert router.post(RESPONSES, {**ASKS[RESPONSES], "previous_response_id": name}, headers).status == status
    assert usage(router)["a", "m"][0] == 2


def test_each_salted_tenant_has_its_own_cache_and_nobody_can_send_its_salt(serve, vllm):
    router = serve(workers=[vllm.url], **teams(a={"cache_salt": True}, b={"cache_salt": "b's"}))

    def salt_sent(headers, **fields):
        assert router.chat("word " * 500, headers, **fields).status == 200
        return vllm.received[-1].json.get("cache_salt")
    salts = [salt_sent(A), salt_sent(B), salt_sent(ANONYMOUS)]
    assert router.pool_metric("predicted_cached_tokens_total") == 0
    assert salt_sent(A) == salts[0] and router.pool_metric("predicted_cached_tokens_total") > 0
    salts += [salt_sent(headers, cache_salt=salt) for headers in (A, B, ANONYMOUS) for salt in (salts[0], "a")]
    assert len(set(salts)) == len(salts) and salts[2] is None


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("path", ASKS)
def test_usage_is_the_engines_and_a_client_sees_only_what_it_asked_for(serve, vllm, path, resume):
    router = serve(workers=[vllm.url], resume={"enabled": resume}, **teams())
    plain = {name: value for name, value in ASKS[path].items() if name != "stream_options"}
    router.post(path, plain, A)
    for options in ({}, {"stream_options": None}, {"stream_options": {"include_usage": False, "other": 1}}):
        events = events_of(router.post(path, {**plain, **options, "stream": True}, A).body)
        if "stream_options" in ASKS[path]:
            assert vllm.received[-1].json["stream_options"] == {
                **(options.get("stream_options") or {}), "include_usage": True, "continuous_usage_stats": True}
            assert not any("usage" in data for _, data in events) and events[-1][1] == "[DONE]"
    assert b'"usage"' in router.post(path, {**ASKS[path], "stream": True}, A).body
    prompt = sum(len(each.body) // 4 for each in vllm.received)
    assert usage(router) == {("a", "m"): [5, prompt, 0, 10, 0]}
    assert router.metric('usage_prompt_tokens_total{tenant="a",model="m"}') == prompt


@pytest.mark.parametrize("tokens", [0, 7])
def test_an_abandoned_stream_is_counted(serve, worker, tokens):
    def stall(exchange):
        vllm_mock.send(exchange, vllm_mock.stream(CHAT, tokens=tokens).tokens, end=False)
        exchange.hang()
    worker.answer(stall)
    router = serve(workers=[worker.url], **teams())
    connection = begin(router.port, "POST", CHAT, chat_body("word " * 800, stream=True), A)
    wait_until(lambda: worker.received)
    if tokens:
        response = connection.getresponse()
        assert sum(response.readline().startswith(b"data") for _ in range(2 * tokens)) == tokens
        response.close()
    connection.close()
    requests, prompt, _, completion, estimated = wait_until(lambda: usage(router))["a", "m"]
    assert (requests, completion, estimated) == (1, tokens, 1) and 700 < prompt < 1500


def test_a_limit_is_charged_on_an_estimate_and_settled_on_usage(serve, worker):
    worker.answer(lambda _: vllm_mock.whole(CHAT, prompt=20, output=5))
    router = serve(workers=[worker.url], **teams(a={"tokens_per_minute": 60}))
    replies = [router.chat(headers=A, max_tokens=1) for _ in range(4)]
    assert [each.status for each in replies] == [200, 200, 200, 429] and len(worker.received) == 3
    left = [int(each.headers["x-ratelimit-remaining-tokens"]) for each in replies]
    assert left == sorted(left, reverse=True) and left[0] > 50 and left[3] == 0
    refused = replies[3]
    assert refused.json["error"]["code"] == "rate_limit_exceeded" and 1 <= int(refused.headers["Retry-After"]) <= 25
    assert refused.headers["x-ratelimit-limit-tokens"] == "60"
    assert re.fullmatch(r"1m\d+(\.\d+)?s", refused.headers["x-ratelimit-reset-tokens"])
    assert router.chat(headers=B).status == 200 and router.metric('tenant_refusals_total{tenant="a"}') == 1


def test_a_whole_reply_that_is_abandoned_is_charged_for_its_time(serve, worker):
    worker.answer(lambda e: e.hang())
    router = serve(workers=[{"url": worker.url, "costs": dict.fromkeys(
        ["step_ms", "token_us", "decode_us", "context_ns", "attention_ns"], 1e-6)}], **teams())
    connection = begin(router.port, "POST", CHAT, chat_body(max_tokens=30, n=2), A)
    wait_until(lambda: worker.received)
    connection.close()
    assert wait_until(lambda: usage(router))["a", "m"][3] == 60


def test_every_reply_of_a_batch_is_charged(serve, worker):
    router = serve(workers=[worker.url], **teams(tokens_per_minute=10_000))
    reply = router.post("/v1/completions", {"model": "m", "prompt": ["a", "b"], "n": 3, "max_tokens": 100}, A)
    assert 9300 < int(reply.headers["x-ratelimit-remaining-tokens"]) < 9400


def test_a_tenant_that_has_filled_the_queue_makes_way(serve, worker):
    gate = threading.Event()
    worker.answer(lambda e: gate.wait() and vllm_mock.send(e, vllm_mock.stream(CHAT).events))
    router = serve(workers=[{"url": worker.url, "capacity": 1}], strategy="round_robin", queue={"max_length": 4},
                   shedding={"enabled": False}, **teams(b={"priority": 1}))
    with ThreadPoolExecutor(7) as pool:
        try:
            flood = [pool.submit(router.chat, "flood", A, stream=True) for _ in range(6)]
            wait_until(lambda: len(worker.received) == 2 and router.metric("queue_length") == 4)
            quiet = pool.submit(router.chat, "quiet", B, stream=True)
            wait_until(lambda: any(each.done() for each in [*flood, quiet]))
        finally:
            gate.set()
    assert quiet.result().status == 200 and sorted(each.result().status for each in flood) == [200] * 5 + [429]


def test_a_request_that_fails_costs_nothing(serve, worker):
    worker.answer(lambda e: e.reply({"error": {"message": "x"}}, 400))
    router = serve(workers=[worker.url], **teams(tokens_per_minute=300))
    assert [router.chat(headers=A).status for _ in range(5)] == [400] * 5 and usage(router) == {}


def test_trusted_headers_name_tenants_where_none_has_keys(serve, vllm):
    router = serve(workers=[vllm.url], tenants={"overrides": {"a": {"tokens_per_minute": 1}}})
    assert [router.chat(headers={"x-tenant-id": name}).status for name in "aazz"] == [200, 429, 200, 200]
    assert {name: counts[0] for name, counts in usage(router).items()} == {("a", "m"): 1, ("z", "m"): 2}
    assert router.metric('usage_requests_total{tenant="(other)",model="m"}') == 2


@pytest.mark.threads
def test_a_limit_holds_for_all_routers_together(serve, worker):
    worker.answer(lambda _: vllm_mock.whole(CHAT, prompt=1000))
    ports = [free_port() for _ in range(3)]
    config = {"workers": [worker.url], "cluster": {"peers": [f"127.0.0.1:{port}" for port in ports]},
              **teams(a={"tokens_per_minute": 100})}
    first, second = (serve(control_port=port, **config) for port in ports[:2])
    wait_until(lambda: first.metric("cluster_peers") == second.metric("cluster_peers") == 1)
    assert first.chat(headers=A).status == 200
    worker.answer(lambda e: e.reply({}, 400))  # So that asking costs nothing.
    wait_until(lambda: second.chat(headers=A).status == 429)
    late = serve(control_port=ports[2], **config)
    wait_until(lambda: int(late.chat(headers=A).headers.get("Retry-After", 0)) > 300)


@pytest.mark.threads
def test_a_quiet_tenant_passes_anothers_line(serve, worker):
    may_end = threading.Semaphore(0)

    def answer(exchange):
        may_end.acquire()
        vllm_mock.send(exchange, vllm_mock.stream(CHAT).events)
    worker.answer(answer)
    router = serve(workers=[{"url": worker.url, "capacity": 4}], strategy="round_robin", shedding={"enabled": False},
                   **teams())
    with ThreadPoolExecutor(13) as pool:
        flood = [pool.submit(router.chat, f"flood {n}", A, stream=True) for n in range(12)]
        try:
            wait_until(lambda: len(worker.received) + router.metric("queue_length") == 12)
            quiet = pool.submit(router.chat, "quiet", B, stream=True)
            wait_until(lambda: len(worker.received) + router.metric("queue_length") == 13)
            assert len(worker.received) == 5  # One more than it runs.
            may_end.release()  # Only one, since requests that are sent together reach the worker in any order.
            wait_until(lambda: len(worker.received) >= 6)
        finally:
            may_end.release(13)
    assert {each.result().status for each in [*flood, quiet]} == {200}
    assert b"quiet" in worker.received[5].body

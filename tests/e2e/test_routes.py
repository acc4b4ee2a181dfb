"""The whole of the engines' API: methods, ids, forms, compressed bodies, stored responses and sessions."""

import gzip
import json
import subprocess
import zlib

import pytest

from harness import BENCH, call, chat_body, free_port, run, wait_until
from teams import RED, red_and_blue
from vllm_mock import ASKS, CHAT, MESSAGES, RESPONSES, Vllm, events_of, metrics, send


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


@pytest.mark.parametrize("method, path", [
    ("POST", "/v1/chat/completions/batch"), ("POST", "/v1/responses/compact"), ("POST", "/v2/rerank"),
    ("POST", "/pooling"), ("POST", "/infill"), ("POST", "/v1/tokenize"), ("PUT", "/generate"), ("GET", "/v1/files/a"),
    ("DELETE", "/v1/files/a"), ("OPTIONS", "/v1/messages"), ("OPTIONS", "/v1/models"), ("GET", "/mine/a/b")])
def test_a_method_and_a_path_reach_a_worker(serve, worker, method, path):
    router = serve(workers=[{"url": worker.url, "models": ["m", "n"]}], routes=["/mine/*"])
    worker.routes[path] = lambda e: {"asked": f"{e.command} {e.path}"}
    body = {"model": "m"} if method in ("POST", "PUT") else None
    assert call(router.port, method, path + "?a=1", body).json == {"asked": f"{method} {path}?a=1"}


@pytest.mark.parametrize("path", [
    "/sleep", "/v1/load_lora_adapter", "/v1/unload%5Flora%5fadapter", "/v1/kv/inject_ready", "/v1/../sleep",
    "/v1/%2e%2e/sleep", "/v1//kv/inject_ready", "/v1/%252e%252e/sleep", "/mine/../sleep", "/mines",
    "/v1/model/unload", "/v1/internal/model/list", "/v1/workers"])
def test_an_engines_administration_stays_out_of_reach(serve, worker, path):
    reply = serve(workers=[worker.url], routes=["/mine/*"]).post(path, {})
    assert (reply.status, reply.json["error"]["code"]) == (404, "unknown_route") and not worker.received


def test_a_preflight_needs_a_key_once_keys_are_set(serve, worker):
    router = serve(workers=[worker.url], auth={"keys_env": "K"}, env={"K": "key"})
    assert call(router.port, "OPTIONS", CHAT).status == 401 and not worker.received


def test_the_routers_own_errors_on_messages_have_anthropics_shape(serve, worker):
    router = serve(workers=[worker.url], auth={"keys_env": "K"}, env={"K": "key"}, limits={"max_body_bytes": 999})
    router.await_models()
    for body, key, kind in [({}, "", "authentication_error"), (b"{", "key", "invalid_request_error"),
                            ({"model": "x"}, "key", "not_found_error"), (b" " * 1000, "key", "request_too_large")]:
        reply = router.post(MESSAGES, body, {"x-api-key": key}).json
        assert (reply["type"], reply["error"]["type"]) == ("error", kind)
    router = serve(workers=[worker.url], **red_and_blue(models=["other"]))
    assert router.post(MESSAGES, chat_body(), RED).json["error"]["type"] == "permission_error"


def test_counting_books_no_prefill_earns_no_credit_and_never_waits(serve, worker):
    worker.routes[MESSAGES + "/count_tokens"] = lambda _: {"input_tokens": 5000}
    router = serve(workers=[worker.url], strategy={"name": "scripted", "config": {"action": 2}},
                   queue={"max_wait_s": 600})
    body = chat_body("long " * 4000)
    assert router.post(MESSAGES + "/count_tokens", body).json == {"input_tokens": 5000}
    assert router.pool_metric("predicted_prompt_tokens_total") == 0
    assert router.explain(body)["workers"][0]["cached_tokens"] == 0


@pytest.mark.parametrize("strategy", ["round_robin", "least_delay"])
def test_counting_does_not_hide_a_sick_worker(serve, start, strategy):
    sick, sound = start(Vllm()), start(Vllm())
    sick.routes[MESSAGES] = lambda e: e.reply({}, 503)
    for each in (sick, sound):
        each.routes[MESSAGES + "/count_tokens"] = lambda _: {"input_tokens": 1}
    router = serve(workers=[sick.url, sound.url], strategy=strategy, health={"ejection_s": 600})
    for _ in range(30):
        for path in (MESSAGES, MESSAGES + "/count_tokens", MESSAGES + "/count_tokens"):
            assert router.post(path, ASKS[MESSAGES]).status == 200
    assert 0 < len(sick.calls(MESSAGES)) <= 5


def test_a_form_is_routed_by_its_model_and_passes_unchanged(serve, start):
    chat, whisper = start(Vllm()), start(Vllm({"id": "whisper"}))
    whisper.routes["/v1/audio/transcriptions"] = lambda _: {"text": "hi"}
    router = serve(workers=[chat.url, whisper.url], strategy="round_robin").await_models()
    form = (b'--b\r\nContent-Disposition: form-data; name="file"; filename="model"\r\n\r\n\xff\x00name="model"\r\n\r\nm'
            b'\r\n--b\r\ncontent-disposition: form-data; name="model"\r\n\r\nwhisper\r\n--b--\r\n')
    for _ in range(2):
        reply = router.post("/v1/audio/transcriptions", form, {"Content-Type": 'multipart/form-data; boundary="b"'})
        assert reply.json == {"text": "hi"}
    assert [each.body for each in whisper.received] == [form] * 2 and not chat.received


@pytest.mark.parametrize("encoding, pack", [("gzip", gzip.compress), ("deflate", zlib.compress), ("ZSTD", zstd)])
def test_a_compressed_body_is_read_and_goes_on_plain(serve, worker, encoding, pack):
    router = serve(workers=[worker.url], limits={"max_body_bytes": 1_000_000})
    body, headers = json.dumps(chat_body("long " * 50_000)).encode(), {"Content-Encoding": encoding}
    assert router.post(CHAT, pack(body), headers).status == 200
    assert worker.received[0].body == body and "Content-Encoding" not in worker.received[0].headers
    assert router.explain(body)["workers"][0]["cached_tokens"] > 60_000
    for wrong, code in [(pack(body)[:-5], "invalid_encoding"), (body, "invalid_encoding"),
                        (pack(b" " * 50_000_000), "too_large")]:
        assert router.post(CHAT, wrong, headers).json["error"]["code"] == code


@pytest.fixture
def six(start):
    """More workers than a request has attempts."""
    return [start(Vllm()) for _ in range(6)]


def respond(router, streamed=False, **fields):
    reply = router.post(RESPONSES, {**ASKS[RESPONSES], "stream": streamed, **fields})
    assert reply.status == 200, reply.body
    made = events_of(reply.body)[-1][1]["response"] if streamed else reply.json
    return made["id"], reply.headers["x-kvroute-worker"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_stored_response_is_found_through_any_router_and_while_its_worker_drains(serve, six, streamed):
    first, second = [serve(workers=[each.url for each in six], strategy="round_robin") for _ in range(2)]
    for drained in (False, True):
        for _ in range(6):
            name, owner = respond(first, streamed)
            for router in (first, second):
                router.control(f"/v1/workers/{owner}/{'drain' if drained else 'undrain'}", {})
                assert respond(router, streamed, previous_response_id=name)[1] == owner
                assert call(router.port, "GET", f"{RESPONSES}/{name}").json["id"] == name
                assert router.post(f"{RESPONSES}/{name}/cancel", None).status == 200
                router.control(f"/v1/workers/{owner}/undrain", {})
    assert first.metric("retries_total") == 0
    assert call(second.port, "GET", f"{RESPONSES}/resp_none").status == 404
    assert {each["state"] for each in second.workers().values()} == {"up"}


@pytest.mark.threads
def test_routers_that_hear_each_other_need_not_search(serve, six):
    ports = [free_port(), free_port()]
    first, second = [serve(workers=[each.url for each in six], strategy="round_robin", control_port=port,
                           cluster={"peers": [f"127.0.0.1:{each}" for each in ports]}) for port in ports]
    wait_until(lambda: first.metric("cluster_peers") == second.metric("cluster_peers") == 1)
    names = [respond(first)[0] for _ in range(6)]
    later = chat_body("long " * 500)
    first.post(CHAT, later)
    wait_until(lambda: any(each["cached_tokens"] for each in second.explain(later)["workers"]))
    for name in reversed(names):
        respond(second, previous_response_id=name)
    assert second.metric("retries_total") == 0


def test_a_busy_owner_is_not_reported_as_a_lost_response(serve, six):
    router = serve(workers=[each.url for each in six], strategy="round_robin")
    name, _ = respond(router)
    six[0].routes[RESPONSES] = lambda e: e.reply({}, 503)
    assert router.post(RESPONSES, {**ASKS[RESPONSES], "previous_response_id": name}).status == 503


def test_a_search_goes_on_past_a_busy_worker_and_also_finds_other_objects(serve, six):
    name, owner = respond(serve(workers=[six[5].url]))
    six[5].routes["/v1/files/f"] = lambda _: {"id": "f"}
    six[4].routes[RESPONSES] = lambda e: e.reply({}, 503)
    router = serve(workers=[each.url for each in six], strategy={"name": "scripted", "config": {"worker": 0}})
    assert respond(router, previous_response_id=name)[1] == owner
    assert call(router.port, "GET", "/v1/files/f").json == {"id": "f"}


def test_an_owners_refusal_or_sleep_is_not_reported_as_a_lost_response(serve, start):
    owner, roomier = start(Vllm({"id": "m", "max_model_len": 1024})), start(Vllm())
    owner.routes["/metrics"] = metrics("num_requests_running 0")
    router = serve(workers=[{"id": "owner", "url": owner.url}, roomier.url], strategy="round_robin",
                   health={"interval_s": 0.02}).await_models()
    follow_up = {**ASKS[RESPONSES], "previous_response_id": respond(router)[0]}
    owner.routes[RESPONSES] = lambda e: e.reply({"error": {"message": "maximum context length"}}, 400)
    assert router.post(RESPONSES, follow_up).status == 400
    owner.routes["/metrics"] = metrics('engine_sleep_state{sleep_state="awake"} 0')
    wait_until(lambda: router.workers()["owner"]["state"] == "asleep")
    assert router.post(RESPONSES, follow_up).status == 503


def test_a_replay_that_breaks_costs_its_worker_nothing(serve, six):
    router = serve(workers=[each.url for each in six[:2]], health={"eject_after": 1})
    body = {"model": "m", "input": "long " * 500}
    name, _ = respond(router, **body)
    for each in six:
        each.routes[f"{RESPONSES}/{name}"] = lambda e: send(e, [])
    assert call(router.port, "GET", f"{RESPONSES}/{name}?stream=true").status == 502
    assert {each["state"] for each in router.workers().values()} == {"up"}
    assert any(each["cached_tokens"] for each in router.explain(body)["workers"])


@pytest.mark.threads
def test_follow_ups_are_booked_and_recorded_with_their_history(serve, six, tmp_path):
    trace = tmp_path / "trace.jsonl"
    router = serve("--record", trace, workers=[six[0].url])
    name, _ = respond(router, input=[{"role": "developer", "content": "first " * 3000}, *ASKS[CHAT]["messages"]])
    for turn in range(10):
        name, _ = respond(router, streamed=turn % 2 == 0, input=f"{turn}abc " * 200, previous_response_id=name)
    assert router.estimate("bytes_per_token")["value"] == 4
    for kind in ("prompt", "cached"):
        assert router.pool_metric(f"predicted_{kind}_tokens_total") == pytest.approx(
            router.pool_metric(f"reported_{kind}_tokens_total"), rel=0.05)
    wait_until(lambda: trace.read_text().count("\n") == 11)
    replay = run(BENCH, "compare", "--trace", trace, "--workers", 1, "--load", 0.01, "--strategies", "random",
                 "--json", "-")
    assert json.loads(replay.stdout)["results"][0]["hit_rate"] > 0.85


def test_explain_reads_a_body_as_its_own_api(serve, six):
    router = serve(workers=[six[0].url])
    result = {"type": "tool_result", "tool_use_id": "1", "content": "four" * 10_000}
    for path, api, body in [(MESSAGES, "messages", chat_body([result], system="Be brief.")),
                            (RESPONSES, "responses", {"model": "m", "input": "five " * 8000})]:
        router.post(path, body)
        explained = router.explain(body)
        assert explained["api"] == api and explained["prompt_tokens"] == pytest.approx(10_000, rel=0.01)
        assert explained["workers"][0]["cached_tokens"] > 9900
    assert router.explain(body, "?api=Other")["api"] == "other" and "chat, " in router.explain(body, "?api=x")["detail"]


def test_a_session_is_read_from_what_agents_send(serve, six):
    def workers(router, **how):
        return {router.chat(str(n), **how).headers["x-kvroute-worker"] for n in range(12)}
    fleet = {"workers": [each.url for each in six], "strategy": "consistent_hash"}
    router = serve(**fleet)
    home = workers(router, headers={"x-session-id": "s1"})
    assert len(home) == 1 < len(workers(router, metadata={"user_id": "someone"}))
    for name in ("X-Claude-Code-Session-Id", "session_id", "session-id", "x-session-affinity"):
        assert workers(router, headers={name: "s1"}, prompt_cache_key="other") == home
    for fields in ({"prompt_cache_key": "s1"}, {"session_id": "s1"},
                   {"metadata": {"user_id": f"user_{'0' * 64}_account__session_s1"}},
                   {"metadata": {"user_id": json.dumps({"device_id": "0" * 64, "session_id": "s1"})}}):
        assert workers(router, **fields) == home
    for names in ("X-Mine", ["x-other", "X-Mine"]):
        assert workers(serve(**fleet, headers={"session": names}), headers={"x-mine": "s1"}) == home

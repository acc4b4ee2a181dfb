"""No route, field or hang-up makes tokens free, and a limit refuses only what it must."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import vllm_mock
from connector_mocks import Engine, Wire
from harness import begin, call, chat_body, wait_until
from teams import RED, red_and_blue, usage_of
from vllm_mock import CHAT, RESPONSES, Vllm, event, send, whole

TOKENS = ("prompt_tokens", "completion_tokens")
INSTANT = dict.fromkeys(["step_ms", "token_us", "decode_us", "context_ns", "attention_ns"], 1e-6)


def hang_up_after(router, body, lines):
    connection = begin(router.port, "POST", CHAT, body, RED)
    with connection.getresponse() as response:
        read = [response.readline() for _ in range(lines)]
    connection.close()
    return read


def test_a_stream_on_any_route_is_asked_for_its_usage(serve, start):
    engine = start(Vllm())
    engine.routes["/invocations"] = lambda e: send(e, vllm_mock.stream(CHAT, tokens=7).events)
    router = serve(workers=[engine.url], **red_and_blue()).await_models()
    router.post("/invocations", chat_body(stream=True, stream_interval=1000), RED)
    [sent] = engine.received
    assert sent.json["stream_options"]["include_usage"] and "stream_interval" not in sent.json
    assert usage_of(router, "red", *TOKENS, "estimated_requests") == [10, 7, 0]


@pytest.mark.parametrize("counts, booked", [
    ({}, 200), ({"usage": {"prompt_tokens": 9, "completion_tokens": 333}}, 333)])
def test_a_hang_up_after_a_chunk_of_many_tokens_pays_for_all(serve, start, counts, booked):
    def stall(exchange):
        send(exchange, [event({"choices": [{"delta": {"content": " word" * 200}}], **counts})], end=False)
        exchange.hang()
    engine = start(Vllm())
    engine.answer(stall)
    router = serve(workers=[engine.url], **red_and_blue()).await_models()
    [line] = hang_up_after(router, chat_body(stream=True), 1)
    assert json.loads(line[6:]).get("usage") is None
    assert wait_until(lambda: usage_of(router, "red", "completion_tokens")) == [booked]


def test_hidden_reasoning_is_charged_by_its_time_if_the_client_hangs_up(serve, worker):
    def stall(exchange):
        send(exchange, vllm_mock.stream(CHAT).tokens[:1], end=False)
        exchange.hang()
    worker.answer(stall)
    router = serve(workers=[{"url": worker.url, "costs": INSTANT}], **red_and_blue())
    hang_up_after(router, chat_body(stream=True, include_reasoning=False, max_tokens=40), 1)
    assert wait_until(lambda: usage_of(router, "red", "completion_tokens")) == [40]


def test_each_reply_of_a_list_is_counted(serve, worker):
    replies = [{"index": n, "meta_info": {"prompt_tokens": 5, "completion_tokens": 10 * (n + 1)}} for n in range(3)]
    router = serve(workers=[worker.url], **red_and_blue())
    worker.routes["/generate"] = lambda _: replies
    router.post("/generate", {"text": ["a", "b", "c"]}, RED)
    worker.routes["/generate"] = lambda e: send(e, [*map(event, replies * 2), vllm_mock.DONE])
    router.post("/generate", {"text": ["a", "b", "c"], "stream": True}, RED)
    assert usage_of(router, "red", *TOKENS) == [30, 120]


@pytest.mark.unsanitized
@pytest.mark.parametrize("streamed", [False, True])
def test_llama_cpps_batch_is_booked_with_all_of_its_replies(serve, llama, streamed):
    router = serve(workers=[llama()], **red_and_blue()).await_models()
    ask = {"model": "tiny", "prompt": ["a", "b" * 1500], "max_tokens": 20, "ignore_eos": True, "stream": streamed}
    assert router.post("/v1/completions", {**ask, "temperature": 0}, RED).status == 200
    prompt, written, estimated = usage_of(router, "red", *TOKENS, "estimated_requests")
    assert prompt >= 1500 / 4 and 40 <= written <= 42 and estimated == 1


def test_a_response_that_is_written_in_the_background_is_booked_when_it_is_fetched(serve, worker):
    worker.routes[RESPONSES] = lambda _: {"id": "r", "status": "queued", "usage": None}
    worker.routes[RESPONSES + "/r"] = lambda _: whole(RESPONSES, output=700, name="r")
    router = serve(workers=[worker.url], **red_and_blue())
    router.post(RESPONSES, {"model": "m", "input": "hi", "background": True}, RED)
    assert [call(router.port, "GET", RESPONSES + "/r", headers=RED).status for _ in range(2)] == [200, 200]
    assert usage_of(router, "red", "requests", "completion_tokens") == [1, 700]


@pytest.mark.parametrize("reply, estimated", [({"usage": {"type": "duration", "seconds": 600}}, 0),
                                              ({"duration": "599.5"}, 0), (b"Only the text.", 1)])
def test_a_transcription_is_booked_in_seconds(serve, worker, reply, estimated):
    worker.routes["/v1/audio/transcriptions"] = lambda _: reply
    router = serve(workers=[worker.url], **red_and_blue())
    form = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + bytes(9_590_000) + b"\r\n--b--\r\n"
    router.post("/v1/audio/transcriptions", form, {**RED, "Content-Type": "multipart/form-data; boundary=b"})
    assert usage_of(router, "red", "audio_seconds", "estimated_requests") == [600, estimated]
    assert b'kvroute_usage_audio_seconds_total{tenant="red",model="m"} 600' in router.control("/metrics").body


def test_a_split_is_booked_with_the_prefill_workers_hits(serve, start):
    wire = Wire()
    prefill, decode = (start(Engine(wire, "nixl", role)) for role in ("prefill", "decode"))
    decode.routes[CHAT] = lambda _: whole(CHAT, prompt=50_000, cached=49_999)
    router = serve(workers=[prefill.entry("p"), decode.entry("d")], **red_and_blue()).await_weights()
    assert router.chat("word " * 40_000, RED).headers["x-kvroute-prefill-worker"] == "p"
    assert usage_of(router, "red", "prompt_tokens", "cached_tokens") == [50_000, 0]


def test_counting_tokens_is_free_and_leaves_no_hit(serve, worker):
    worker.routes[CHAT + "/input_tokens"] = lambda _: {"input_tokens": 1000}
    router = serve(workers=[worker.url], **red_and_blue(tokens_per_minute=2000))
    assert {router.post(CHAT + "/input_tokens", chat_body("word " * 800), RED).status for _ in range(5)} == {200}
    assert usage_of(router, "red") is None and router.chat("word " * 800, RED).status == 200
    assert router.pool_metric("predicted_cached_tokens_total") == 0


@pytest.fixture
def gate(worker):
    """The worker answers once this is set."""
    opened = threading.Event()
    worker.answer(lambda _: opened.wait() and whole(CHAT))
    yield opened
    opened.set()


def test_a_max_tokens_that_is_never_used_is_not_reserved(serve, worker, gate):
    router = serve(workers=[worker.url], **red_and_blue(tokens_per_minute=1_000_000))
    with ThreadPoolExecutor(12) as pool:
        replies = [pool.submit(router.chat, "hi", RED, max_tokens=128_000) for _ in range(12)]
        wait_until(lambda: len(worker.received) + sum(each.done() for each in replies) == 12)
        gate.set()
    assert {each.result().status for each in replies} == {200}


def test_a_long_stream_is_paid_for_as_it_goes(serve, worker):
    def stall(exchange):
        send(exchange, vllm_mock.stream(CHAT, tokens=1).tokens, end=False)
        exchange.chunk(b"".join(vllm_mock.stream(CHAT, tokens=2000).tokens))
        exchange.hang()
    worker.answer(lambda e: stall(e) if b'"stream"' in e.body else e.reply({}, 400))
    router = serve(workers=[worker.url], **red_and_blue(tokens_per_minute=1000))
    connection = begin(router.port, "POST", CHAT, chat_body(stream=True), RED)
    with connection.getresponse() as response:
        assert sum(response.readline().startswith(b"data") for _ in range(4002)) == 2001
        assert router.chat(headers=RED).status == 429
    connection.close()


@pytest.mark.parametrize("limit, soonest, latest", [(6000, 30, 41), (3000, 50, 60)])
def test_retry_after_is_the_true_time_and_at_most_a_minute(serve, worker, gate, limit, soonest, latest):
    router = serve(workers=[worker.url], **red_and_blue(tokens_per_minute=limit))
    with ThreadPoolExecutor() as pool:
        pool.submit(router.chat, "four" * 5000, RED, max_tokens=1)
        wait_until(lambda: worker.received)
        refused = router.chat("four" * 5000, RED, max_tokens=1)
        gate.set()
    assert refused.status == 429 and soonest <= int(refused.headers["Retry-After"]) <= latest


def test_a_tenant_whose_places_stay_taken_is_told_to_wait_longer_each_time(serve, worker, gate):
    router = serve(workers=[worker.url], queue={"max_wait_s": 1.1}, **red_and_blue(max_inflight=1))
    with ThreadPoolExecutor() as pool:
        pool.submit(router.chat, headers=RED)
        wait_until(lambda: worker.received)
        first, second = (router.chat(headers=RED) for _ in range(2))
        gate.set()
    assert first.json["error"]["code"] == "tenant_limit"
    assert 2 <= int(first.headers["Retry-After"]) < int(second.headers["Retry-After"]) <= 60

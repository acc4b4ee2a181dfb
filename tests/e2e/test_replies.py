"""Streams and whole replies of each API: their first token, their failures and their usage."""

import threading

import pytest

import vllm_mock
from harness import PATIENCE_S, begin, wait_until
from vllm_mock import ASKS, CHAT, MESSAGES, RESPONSES, Vllm, event, events_of, failure, send, stream, typed

each_api = pytest.mark.parametrize("path", ASKS)


@pytest.fixture
def bad(start):
    return start(Vllm())


@pytest.fixture
def pair(serve, start, bad):
    """Its first request goes to `bad`."""
    workers = [{"id": "bad", "url": bad.url}, {"id": "good", "url": start(Vllm()).url}]
    return lambda **config: serve(strategy="round_robin", workers=workers, **config)


def ask(router, path):
    return router.post(path, {**ASKS[path], "stream": True})


def drop(exchange):
    exchange.close_connection = True


def reported(router):
    return router.pool_metric("reported_prompt_tokens_total"), router.pool_metric("reported_cached_tokens_total")


@each_api
def test_opening_events_are_no_first_token_and_reach_the_client_with_it(serve, bad, path):
    parts, opened, go_on = stream(path, 100, 32), threading.Event(), threading.Event()

    def answer(exchange):
        send(exchange, [b": keep-alive\n\n", *parts.opening], end=False)
        opened.set()
        go_on.wait(PATIENCE_S)
        for each in [*parts.tokens, *parts.ending, b""]:
            exchange.chunk(each)
    bad.routes[path] = answer
    router = serve(workers=[bad.url], threads=1)
    connection = begin(router.port, "POST", path, {**ASKS[path], "stream": True})
    assert opened.wait(PATIENCE_S)
    router.post("/v1/none", {})  # Its one thread has read the opening by the time that it answers this.
    assert router.pool_metric("time_to_first_token_seconds_count") == 0
    go_on.set()
    assert connection.getresponse().read() == b": keep-alive\n\n" + b"".join(parts.events)
    assert router.pool_metric("time_to_first_token_seconds_count") == 1 and reported(router) == (100, 32)


@each_api
@pytest.mark.parametrize("then", ["error", "end", "drop", "silence"])
def test_a_failure_after_the_opening_goes_to_another_worker_and_ejects(pair, bad, path, then):
    def answer(exchange):
        send(exchange, stream(path).opening + (failure(path) if then == "error" else []), end=then in ("error", "end"))
        if then == "silence":
            exchange.hang()
        drop(exchange)
    bad.routes[path] = answer
    router = pair(health={"ejection_s": 600, "eject_after": 2},
                  timeouts={"first_byte_s": 1 if then == "silence" else 60})
    for reply in (ask(router, path) for _ in range(6)):
        assert reply.headers["x-kvroute-worker"] == "good" and len(events_of(reply.body)) == len(stream(path).events)
    assert router.workers()["bad"]["state"] == "ejected" and router.outcomes() == {"ok": 6, "failed": 2}


@each_api
def test_with_no_other_worker_the_client_gets_the_early_error_event(serve, bad, path):
    events = b"".join(stream(path).opening + failure(path))
    bad.routes[path] = lambda e: send(e, [events])
    reply = ask(serve(workers=[bad.url]), path)
    assert (reply.body, reply.headers["Content-Type"]) == (events, "text/event-stream")


@each_api
def test_an_error_event_after_tokens_is_relayed_and_is_a_failure(pair, bad, path):
    events = stream(path).opening + stream(path).tokens + failure(path)
    bad.routes[path] = lambda e: send(e, events)
    router = pair(resume={"enabled": False})
    assert ask(router, path).body == b"".join(events) and router.outcomes() == {"failed": 1}


@each_api
def test_an_error_event_with_code_400_is_the_clients_fault(pair, bad, path):
    bad.routes[path] = lambda e: send(e, failure(path, 400))
    router = pair(health={"eject_after": 1})
    assert ask(router, path).body == b"".join(failure(path, 400))
    assert router.outcomes() == {"refused": 1} and router.workers()["bad"]["state"] == "up"


@pytest.mark.parametrize("code, attempts", [("invalid_image", 1), ("new_to_us", 2)])
def test_a_request_that_fails_on_every_worker_ejects_none(serve, start, code, attempts):
    workers = [start(Vllm()) for _ in range(2)]
    for each in workers:
        each.routes[RESPONSES] = lambda e: send(e, [typed("response.failed", response={"error": {"code": code}})])
    router = serve(workers=[each.url for each in workers], health={"eject_after": 1})
    assert code.encode() in ask(router, RESPONSES).body and sum(router.outcomes().values()) == attempts
    assert {each["state"] for each in router.workers().values()} == {"up"}


@each_api
def test_a_worker_that_dies_inside_an_event_leaves_whole_events_and_the_apis_error(pair, bad, path):
    begun = stream(path).opening + stream(path).tokens
    bad.routes[path] = lambda e: (send(e, [*begun, begun[-1][:-9]], end=False), drop(e))[-1]
    router = pair(resume={"enabled": False})
    body = ask(router, path).body
    assert body.startswith(b"".join(begun)) and router.outcomes() == {"failed": 1}
    (name, data), *more = events_of(body)[len(begun):]
    assert data["error"]["code"] == "worker_failed"
    assert (name, data.get("type")) == (("error", "error") if path in (MESSAGES, RESPONSES) else ("", None))
    assert [(name, data["response"]["id"], data["sequence_number"]) for name, data in more] == (
        [("response.failed", "resp_1", 7)] if path == RESPONSES else [])


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
def test_a_stream_that_stops_cleanly_without_its_end_event_has_failed(pair, bad, path):
    bad.routes[path] = lambda e: send(e, stream(path).opening + stream(path).tokens)
    router = pair(resume={"enabled": False})
    assert b"worker_failed" in ask(router, path).body and router.outcomes() == {"failed": 1}


@each_api
def test_a_client_that_leaves_after_the_end_event_has_a_complete_reply(serve, bad, path):
    events = stream(path, 100, 32).events
    bad.routes[path] = lambda e: (send(e, events, end=False), e.hang())[-1]
    router = serve(workers=[bad.url])
    connection = begin(router.port, "POST", path, {**ASKS[path], "stream": True})
    assert connection.getresponse().read(sum(map(len, events))) == b"".join(events)
    connection.close()
    assert bad.hung_up.wait(PATIENCE_S)
    assert router.outcomes() == {"ok": 1} and reported(router) == (100, 32)


@pytest.mark.parametrize("agent, prompt, fresh", [("claude-cli/2", 96, 1), ("claude-cli/2", 100, 4), ("other", 96, 0)])
def test_only_claude_code_is_never_told_of_no_input(serve, bad, agent, prompt, fresh):
    bad.routes[MESSAGES] = lambda e: send(e, stream(MESSAGES, prompt, 32).events)
    router = serve(workers=[bad.url])
    reply = router.post(MESSAGES, {**ASKS[MESSAGES], "stream": True}, {"User-Agent": agent})
    assert dict(events_of(reply.body))["message_delta"]["usage"] == {
        "input_tokens": fresh, "cache_creation_input_tokens": prompt - 32 - fresh, "cache_read_input_tokens": 32,
        "output_tokens": 2}
    assert reported(router) == (prompt, 32)


def test_usage_that_only_message_start_has_is_read_however_long_the_stream(serve, bad):
    start = typed("message_start", message={"usage": {"input_tokens": 10, "cache_read_input_tokens": 90}})
    end = [typed("message_delta", usage={"output_tokens": 500}), typed("message_stop")]
    bad.routes[MESSAGES] = lambda e: send(e, [start, *stream(MESSAGES, tokens=500).tokens, *end])
    router = serve(workers=[bad.url])
    assert ask(router, MESSAGES).status == 200 and reported(router) == (100, 90)


@each_api
@pytest.mark.parametrize("after", [0, 1000, 500_000])
def test_usage_is_read_wherever_it_stands_in_a_whole_reply(serve, bad, path, after):
    bad.routes[path] = lambda _: {**vllm_mock.whole(path, 2009, 0), "prompt_token_ids": [1234] * after}
    router = serve(workers=[bad.url])
    assert len(router.post(path, ASKS[path]).json["prompt_token_ids"]) == after
    wait_until(lambda: reported(router) == (2009, 0))


def test_absent_cache_details_are_a_miss_once_the_worker_has_reported_any(serve, bad):
    router = serve(workers=[bad.url])
    for details, counted in [(None, (0, 0)), ({"cached_tokens": 99}, (100, 99)), (None, (200, 99))]:
        bad.answer(lambda _: {"usage": {"prompt_tokens": 100, "prompt_tokens_details": details}})
        assert router.chat().status == 200 and reported(router) == counted


def test_generate_streams_have_usage_and_an_abort_goes_to_another_worker(serve, start, bad):
    good = start(Vllm())
    abort = {"text": "", "meta_info": {"finish_reason": {"type": "abort", "status_code": 503, "message": "full"}}}
    text = {"text": "a", "meta_info": {"prompt_tokens": 100, "cached_tokens": 32, "finish_reason": None}}
    bad.routes["/generate"] = lambda e: send(e, [event(abort), vllm_mock.DONE])
    good.routes["/generate"] = lambda e: send(e, [event(text), vllm_mock.DONE])
    router = serve(workers=[bad.url, good.url], strategy="round_robin")
    assert events_of(router.post("/generate", {"text": "hi", "stream": True}).body)[0][1] == text
    assert router.outcomes() == {"ok": 1, "failed": 1} and reported(router) == (100, 32)


def test_a_worker_is_not_asked_to_compress_what_the_router_must_read(serve, bad):
    assert serve(workers=[bad.url]).post(CHAT, ASKS[CHAT], {"Accept-Encoding": "gzip"}).status == 200
    assert "Accept-Encoding" not in bad.received[-1].headers

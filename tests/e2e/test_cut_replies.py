"""No reply that an engine has cut off, or has begun again, passes as whole."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
from harness import chat_body, wait_until
from vllm_mock import ASKS, CHAT, COMPLETIONS, DONE, MESSAGES, RESPONSES, Vllm, event, events_of, send, stream, typed

ABORT = {"choices": [{"index": 0, "delta": {}, "finish_reason": "abort"}]}
WHOLE = {CHAT: ABORT, COMPLETIONS: ABORT, MESSAGES: {"type": "message", "content": []},
         RESPONSES: {"id": "r", "status": "cancelled"}}
ENDS = {CHAT: [event(ABORT), DONE], COMPLETIONS: [event(ABORT), DONE],
        MESSAGES: [typed("message_delta", delta={"stop_reason": None}), typed("message_stop")],
        RESPONSES: [typed("response.completed", response={"status": "cancelled"})]}
WORDS = [f" word{n}" for n in range(20)]


def abort(exchange):
    if not json.loads(exchange.body).get("stream"):
        return WHOLE[exchange.path]
    begun = stream(exchange.path, tokens=7)
    send(exchange, begun.opening + begun.tokens + ENDS[exchange.path])


@pytest.fixture
def aborting(start):
    engine = start(Vllm())
    engine.routes.update(dict.fromkeys(ASKS, abort))
    return engine


@pytest.mark.parametrize("path", ASKS)
def test_an_aborted_stream_ends_in_an_error_and_the_worker_is_not_blamed(serve, aborting, path):
    router = serve(workers=[aborting.url], health={"eject_after": 1}).await_models()
    body = router.post(path, {**ASKS[path], "stream": True}).body
    assert b"worker_aborted" in body and not any(each in body for each in ENDS[path])
    assert router.outcomes() == {"failed": 1} and [each["healthy"] for each in router.workers().values()] == [True]


@pytest.mark.parametrize("path", ASKS)
def test_an_aborted_whole_reply_is_asked_of_another_worker(serve, start, aborting, path):
    assert serve(workers=[aborting.url]).await_models().post(path, ASKS[path]).status == 503
    router = serve(workers=[aborting.url, start(Vllm()).url], strategy="round_robin").await_models()
    assert all("usage" in router.post(path, ASKS[path]).json for _ in range(4)) and len(aborting.received) > 1


def test_sglangs_failed_response_is_an_abort_too(serve, worker):
    failed = {"id": "r", "status": "failed", "error": {"code": "server_error", "message": "Aborted"}}
    router = serve(workers=[worker.url])
    for answer in (lambda _: failed, lambda e: send(e, [typed("response.failed", response=failed)])):
        worker.routes[RESPONSES] = answer
        assert router.post(RESPONSES, ASKS[RESPONSES]).json["error"]["code"] == "worker_aborted"


def test_an_abort_is_passed_on_to_trainers(serve, aborting):
    router = serve(workers=[aborting.url], resume={"enabled": True, "on_abort": "pass"}).await_models()
    assert router.chat().json == ABORT and router.chat(stream=True).body.endswith(b"".join(ENDS[CHAT]))
    aborting.routes["/inference/v1/generate"] = lambda _: ABORT
    assert serve(workers=[aborting.url]).post("/inference/v1/generate", {"token_ids": [1]}).json == ABORT


@pytest.mark.parametrize("named, status", [("mine", 200), ("mine-too", 503)])
def test_an_abort_that_the_client_has_asked_for_is_passed_on(serve, aborting, named, status):
    asked = threading.Event()
    aborting.routes["/abort_request"] = lambda _: asked.set() or {}
    aborting.answer(lambda _: asked.wait() and {**ABORT, "id": "mine"})
    router = serve(workers=[aborting.url], routes=["/abort_request"])
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(router.chat, rid="mine")
        wait_until(lambda: aborting.received)
        router.post("/abort_request", {"rid": named})
    assert pending.result().status == status


def test_a_request_that_always_ends_in_an_error_meets_only_two_workers(serve, start):
    workers = [start(mocks.Worker()) for _ in range(4)]
    for each in workers:
        each.answer(lambda _: {"choices": [{"finish_reason": "error"}]})
    assert serve(workers=[each.url for each in workers]).chat().json["error"]["code"] == "worker_failed"
    assert sum(len(each.received) for each in workers) == 2


def test_a_text_that_only_speaks_of_an_abort_is_whole(serve, worker):
    reply = {"choices": [{"text": json.dumps(ABORT), "message": ABORT["choices"][0], "finish_reason": "stop"}]}
    worker.answer(lambda _: reply)
    assert serve(workers=[worker.url]).chat().json == reply


@pytest.mark.parametrize("reasons", [[None], ["stop", None]])
def test_a_stream_that_stops_short_of_a_finish_reason_is_cut(serve, worker, reasons):
    choices = [{"index": n, "delta": {"content": "a"}, "finish_reason": each} for n, each in enumerate(reasons)]
    worker.answer(lambda e: send(e, [event({"choices": [each]}) for each in choices]))
    assert b"worker_failed" in serve(workers=[worker.url]).chat(stream=True).body


def write(exchange, words, is_whole=True):
    chunks = [event({"id": "c", "choices": [{"delta": {"content": word}}]}) for word in words]
    end = [event({"id": "c", "choices": [{"delta": {}, "finish_reason": "stop"}]}), DONE]
    send(exchange, chunks + (end if is_whole else []), end=is_whole)
    exchange.close_connection = not is_whole


def answered_in_turn(serve, start, *answers, **fields):
    """The text of a stream, and whether it has ended in an error."""
    answers, workers = list(answers), [start(mocks.Worker()) for _ in answers]
    for each in workers:
        each.answer(lambda exchange: answers.pop(0)(exchange))
    router = serve(workers=[each.url for each in workers], resume={"enabled": True}).await_weights()
    *chunks, last = [data for _, data in events_of(router.post(CHAT, chat_body(stream=True, **fields)).body)]
    return "".join(each["choices"][0]["delta"].get("content", "") for each in chunks), last != "[DONE]"


@pytest.mark.parametrize("cut", [1, 3, 12, 20])
def test_an_engine_that_begins_the_reply_again_is_passed_over(serve, start, cut):
    answers = [lambda e: write(e, WORDS[:cut], False), lambda e: write(e, WORDS), lambda e: write(e, WORDS[cut:])]
    assert answered_in_turn(serve, start, *answers) == ("".join(WORDS), False)
    assert answered_in_turn(serve, start, *answers[:2]) == ("".join(WORDS[:cut]), True)


def test_a_short_start_that_recurs_in_prose_hides_no_new_start(serve, start):
    words = ["I", " will", " check.", " If", " it", " fails,", " I", " will", " say", " so", " at", " once."]
    answers = [lambda e: write(e, words[:1], False), lambda e: write(e, words)]
    assert answered_in_turn(serve, start, *answers) == ("I", True)


@pytest.mark.parametrize("cut", [1, 2, 15])
def test_a_text_that_repeats_itself_is_still_resumed(serve, start, cut):
    answers = [lambda e: write(e, [" tok"] * cut, False), lambda e: write(e, [" tok"] * (40 - cut))]
    assert answered_in_turn(serve, start, *answers) == (" tok" * 40, False)


def test_a_refrain_is_no_new_start_and_hides_none(serve, start):
    refrain = " Row, row, row your boat, gently down the stream."
    words = [refrain, " One.", refrain, " Two.", refrain, " Three."]
    for rest, result in ((words[4:], ("".join(words), False)), (words, ("".join(words[:4]), True))):
        assert answered_in_turn(serve, start, lambda e: write(e, words[:4], False), lambda e: write(e, rest)) == result


def test_a_short_reply_is_not_written_twice(serve, start):
    answers = [lambda e: write(e, ["It is", " Paris."], False), lambda e: write(e, ["It is", " Paris."])]
    assert answered_in_turn(serve, start, *answers) == ("It is Paris.", True)


def test_a_stream_with_hidden_reasoning_is_not_resumed(serve, start):
    answers = [lambda e: write(e, WORDS[:7], False), lambda e: write(e, [])]
    assert answered_in_turn(serve, start, *answers, include_reasoning=False) == ("".join(WORDS[:7]), True)


@pytest.mark.parametrize("stop, is_cut", [("word6 word7", True), ("word6 word8", False)])
def test_a_reply_never_goes_on_past_a_stop_string_across_the_seam(serve, start, stop, is_cut):
    answers = [lambda e: write(e, WORDS[:7], False), lambda e: write(e, WORDS[7:])]
    assert answered_in_turn(serve, start, *answers, stop=[stop]) == ("".join(WORDS[:7] if is_cut else WORDS), is_cut)

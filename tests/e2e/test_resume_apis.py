"""Streams with reasoning and tool calls are resumed at default settings, in Chat, Messages and Responses."""

import itertools
import random

import pytest

import authors
import mocks
import streams
import vllm_mock
from harness import begin, wait_until
from vllm_mock import CHAT, MESSAGES, RESPONSES, asking, events_of

PATHS = [CHAT, MESSAGES, RESPONSES]
THOUGHT, TEXT = "<think>Plan %d is good.\n</think>", "Take %d reads café."
CALLS = '<call>read{"take": %d}<call>edit{}'
SCRIPTS = {"text": TEXT, "reasoning": THOUGHT + TEXT, "calls": THOUGHT + TEXT + CALLS, "only calls": CALLS,
           "no text": THOUGHT + CALLS}


def ask_for(path, limit=100, **fields):
    usage = {"stream_options": {"include_usage": True}} if path == CHAT else {}
    return asking(path, "hi", limit, stream=True, tools=[{"name": "read"}], **usage, **fields)


@pytest.fixture
def fleet(serve, start):
    """Unless `samples` is false, each reply that is begun has another number in it."""
    def started(script=SCRIPTS["calls"], samples=True, card=None, count=2, **config):
        takes = itertools.count(1, samples)
        writers = authors.Authors(start, lambda _: script.replace("%d", str(next(takes))), count, card)
        return serve(workers=writers.urls, health={"eject_after": 0}, **config).await_models(), writers
    return started


def unbroken(router, writers, path, ask, reply):
    """What the router gives for the same reply when nothing breaks."""
    script, writers.script, writers.cuts = writers.script, lambda _: reply.removesuffix("<end>"), []
    whole = streams.read(path, router.post(path, ask))
    writers.script = script
    return whole


def is_error(path, reply):
    last = events_of(reply.body)[-1][1]
    return last != "[DONE]" and bool(last.get("error") or last.get("type") == "response.failed")


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("script, limit", [*((name, 100) for name in SCRIPTS), ("calls", 4), ("calls", 10)])
def test_a_stream_cut_at_any_event_is_the_unbroken_one(fleet, path, script, limit):
    router, writers = fleet(SCRIPTS[script])
    ask = ask_for(path, limit)
    for cut in range(1, len(events_of(router.post(path, ask).body))):
        writers.cuts, writers.replies = [cut], []
        resumed = streams.read(path, router.post(path, ask))
        assert resumed == unbroken(router, writers, path, ask, writers.replies[-1]), cut
    assert router.metric("resumes_total") > 0 == router.metric("resumes_failed_total")
    wait_until(lambda: router.inflight() == 0 == router.metric("resume_bytes"))


@pytest.mark.parametrize("path", PATHS)
def test_a_stream_that_breaks_again_and_again_is_the_unbroken_one(fleet, path):
    words = "".join(f" w{n}" for n in range(25))
    router, writers = fleet(f"<think>Plan %d{words}\n</think>Take %d{words}{CALLS}")
    draw, ask = random.Random(1), ask_for(path)
    for _ in range(40):
        writers.cuts, writers.ending = [draw.randint(16, 22) for _ in range(3)], draw.choice(
            [[], [b""], [b"data: {"], [*vllm_mock.failure(path), b""]])
        resumed = streams.read(path, router.post(path, ask))
        assert resumed == unbroken(router, writers, path, ask, writers.replies[-1])
    assert router.metric("resumes_total") > 80


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("lack", ["ids are ignored", "no /tokenize", "llama.cpp", "gpt-oss"])
def test_a_reply_that_begins_anew_counts_only_if_it_is_the_same(fleet, path, lack):
    for samples in (False, True):
        card = {"llama.cpp": {"owned_by": "llamacpp"}, "gpt-oss": {"root": "openai/gpt-oss-20b"}}.get(lack)
        router, writers = fleet(samples=samples, card=card)
        writers.takes_ids = lack != "ids are ignored"
        for worker in writers.all if lack == "no /tokenize" else []:
            del worker.routes["/tokenize"], worker.routes["/detokenize"]
        writers.cuts = [{CHAT: 12, MESSAGES: 13, RESPONSES: 18}[path]]
        reply = router.post(path, ask_for(path))
        if samples:
            assert is_error(path, reply) and reply.body.count(b'"Plan"') == 1 == reply.body.count(b'"Take"')
        else:
            assert streams.read(path, reply) == unbroken(router, writers, path, ask_for(path), writers.replies[0])


@pytest.mark.parametrize("path", PATHS)
def test_a_worker_that_swallows_the_rest_does_not_pass_for_an_end(fleet, path):
    router, writers = fleet("One %d" + "</think>" * 9)
    writers.cuts = [{CHAT: 3, MESSAGES: 4, RESPONSES: 6}[path]]
    assert is_error(path, router.post(path, ask_for(path)))


@pytest.mark.parametrize("path", PATHS)
def test_the_rest_of_the_reasoning_never_passes_for_the_answer(fleet, path, monkeypatch):
    """Some of vLLM's parsers begin with the answer, whatever the prompt ends with."""
    router, writers = fleet(SCRIPTS["reasoning"])
    right = authors.pieces_of
    monkeypatch.setattr(authors, "pieces_of", lambda tokens, start: right(tokens[start:], 0))
    writers.cuts = [{CHAT: 4, MESSAGES: 4, RESPONSES: 6}[path]]
    reply = router.post(path, ask_for(path))
    assert is_error(path, reply) and b"good" not in reply.body


@pytest.mark.parametrize("path", [MESSAGES, RESPONSES])
def test_a_worker_that_would_indent_otherwise_is_given_the_indent(fleet, path):
    router, writers = fleet("if a:\n  ")
    writers.cuts = [{MESSAGES: 8, RESPONSES: 10}[path]]
    send = writers.send

    def change_of_mind(*call):
        writers.replies[:] = ["if a:\n  (1)<end>", "if a:\nb<end>"]
        send(*call)
    writers.send = change_of_mind
    assert streams.read(path, router.post(path, ask_for(path))).text == "if a:\n  (1)"


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
def test_a_vllm_that_ignores_the_ids_goes_on_from_the_text(fleet, path):
    router, writers = fleet(TEXT + CALLS)
    writers.takes_ids, writers.cuts = False, [6]
    resumed = streams.read(path, router.post(path, ask_for(path)))
    assert resumed == unbroken(router, writers, path, ask_for(path), writers.replies[0])


def test_a_role_that_was_held_with_a_call_is_not_lost(fleet):
    router, writers = fleet(CALLS)
    call = {"role": "assistant", "tool_calls": [{"index": 0, "id": "c", "function": {"name": "read"}}]}
    writers.cuts, writers.ending = [0], [vllm_mock.event({"id": "a", "created": 1, "choices": [{"delta": call}]})]
    reply = router.post(CHAT, ask_for(CHAT))
    assert len(streams.read(CHAT, reply).calls) == 2 and reply.body.count(b'"role"') == 1


def test_a_reply_that_has_its_finish_reason_needs_no_further_worker(fleet):
    router, writers = fleet(" a" * 16, resume={"max_resumes": 1})
    writers.cuts = [11, 8]
    assert streams.read(CHAT, router.post(CHAT, ask_for(CHAT)))[1:] == (" a" * 16, [], "stop", (4, 17, None))


@pytest.mark.parametrize("path", PATHS)
def test_words_come_at_once_and_a_tool_call_with_the_end(fleet, path):
    router, writers = fleet(admission={"keep_alive_s": 0.2})

    def stop_short(exchange, ask, events):
        vllm_mock.send(exchange, events[:-3], end=False)
        exchange.hang()
    writers.send = stop_short
    response, seen = begin(router.port, "POST", path, ask_for(path)).getresponse(), b""
    while not any(each in seen.partition(b"caf")[2] for each in (b": waiting", b"ping", b"keepalive")):
        seen += response.readline()
    assert b"Plan" in seen and b'"read"' not in seen
    response.close()


@pytest.mark.parametrize("path", PATHS)
def test_a_worker_that_is_no_known_engine_gets_no_probes_and_no_fields(fleet, path):
    router, writers = fleet(card={"owned_by": "openai"})
    probes = []
    for each in writers.all:
        each.routes[mocks.WEIGHING] = probes.append
    assert streams.read(path, router.post(path, ask_for(path))).calls
    writers.cuts = [8]
    assert is_error(path, router.post(path, ask_for(path)))
    assert [each.json for worker in writers.all for each in worker.received] == [ask_for(path)] * 2
    assert not probes and {each["weights"] for each in router.workers().values()} == {"unmeasured"}


@pytest.mark.parametrize("path, fields", [
    (MESSAGES, {"tool_choice": {"type": "any"}}), (MESSAGES, {"output_config": {"format": {"type": "json_schema"}}}),
    (RESPONSES, {"text": {"format": {"type": "json_schema"}}}), (RESPONSES, {"previous_response_id": "resp_1"}),
    (RESPONSES, {"include": ["message.output_text.logprobs"]}), (RESPONSES, {"tools": [{"type": "mcp"}]}),
    (RESPONSES, {"tools": [{"type": "file_search"}]})])
def test_what_cannot_be_resumed_ends_with_its_apis_error(fleet, path, fields):
    router, writers = fleet()
    writers.cuts = [8]
    assert is_error(path, router.post(path, ask_for(path) | fields)) and len(writers.asked) == 1


def test_a_resumed_response_is_not_stored_without_its_beginning(fleet):
    router, writers = fleet()
    writers.cuts = [8]
    streams.read(RESPONSES, router.post(RESPONSES, ask_for(RESPONSES, store=True)))
    assert [each["store"] for each in writers.asked] == [True, False]


@pytest.mark.parametrize("path", PATHS)
def test_a_held_call_goes_out_when_the_memory_limit_is_reached(fleet, path):
    router, writers = fleet("Now<call>write" + " word" * 3000, resume={"max_bytes": 50_000})
    assert streams.read(path, router.post(path, ask_for(path, 5000))).calls == [["write", " word" * 3000]]
    assert router.metric("resumes_over_limit_total") == 1

"""A trainer pauses real vLLM servers and gives them new weights. Run with -s for the figures."""

import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents import prose
from harness import begin, wait_until
from vllm_mock import CHAT, COMPLETIONS, MESSAGES, RESPONSES, asking, events_of

pytestmark = pytest.mark.slow

SOURCE, WORKER = "x-kvroute-kv-source", "x-kvroute-worker"
TOKENS = 60


@pytest.fixture
def trained(pair):
    yield pair[0]
    pair[0].post("/resume")
    pair[0].update_weights(0, "default")


def text_of(body):
    if body.startswith(b"{"):
        return json.loads(body)["choices"][0]["text"]
    *chunks, done = [data for _, data in events_of(body)]
    assert done == "[DONE]", body[-300:]
    return "".join(each["choices"][0]["text"] for each in chunks)


@pytest.mark.parametrize("is_labelled", [True, False])
def test_no_kv_and_no_stream_crosses_a_swap_and_no_request_fails(serve, pair, trained, is_labelled):
    """Each prompt ends alike, so each set of weights has one reply to all.

    The servers have no connector, and compute what they are told to pull. A stream would teach the router that pulls
    gain nothing, so the long prompts are not streamed.
    """
    def ask(head="", **fields):
        return asking(COMPLETIONS, head + " and so on," * 4, **{"stream": True, "max_tokens": TOKENS, **fields})
    texts = []
    for seed in (1, 0):
        trained.update_weights(seed)
        texts.append(text_of(trained.post(COMPLETIONS, ask()).body))
    router = serve(workers=[{"url": each.url, "kv_transfer": "p2p"} for each in pair], strategy="round_robin",
                   resume={"enabled": True}, health={"eject_after": 0}).await_weights()
    served, spans_apart, is_over, numbers = [], [], threading.Event(), itertools.count()

    def keep_asking():
        while not is_over.is_set():
            head = prose(random.Random(f"{is_labelled} {next(numbers)}"), 1500)
            for body in (ask(head, stream=False), ask(head, stream=False), ask()):
                began, reply = time.monotonic(), router.post(COMPLETIONS, body)
                served.append((began, time.monotonic(), reply))

    def await_replies(count, is_wanted=lambda reply: True):
        since = time.monotonic()
        wait_until(lambda: sum(began > since and is_wanted(reply) for began, _, reply in served) >= count)

    def swap(mode, seed):
        trained.post(f"/pause?mode={mode}")
        began = time.monotonic()
        trained.update_weights(seed, ["default", "next"][seed] if is_labelled else None)
        ended = time.monotonic()
        trained.post("/resume")
        return began, ended

    def break_one_stream():
        connection = begin(router.port, "POST", COMPLETIONS, ask(max_tokens=10_000))
        with connection.getresponse() as response:
            name = json.loads(response.readline()[6:])["id"]
            [server] = [each for each in pair if each.id == response.headers[WORKER]]
            server.post("/abort_requests", {"request_ids": [f"{name}-0"]})
            assert b"worker_aborted" in response.read().splitlines()[-2]
        connection.close()

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for _ in range(3):
                await_replies(1, lambda reply: SOURCE in reply.headers)
                _, apart_from = swap("wait", 1)
                await_replies(9)
                break_one_stream()
                spans_apart.append((apart_from, swap("wait", 0)[0]))
        finally:
            is_over.set()
    assert [each.result() for each in clients] == [None] * 3
    assert {reply.status for _, _, reply in served} == {200} and {text_of(each[2].body) for each in served} == {*texts}
    apart = [reply for began, ended, reply in served if any(a < began and ended < b for a, b in spans_apart)]
    assert len(apart) >= 27 and not any(SOURCE in each.headers for each in apart)
    print(f"{len(served)} requests, {len(apart)} while apart, {sum(SOURCE in e[2].headers for e in served)} pulls")


def test_a_stream_that_a_pause_has_aborted_goes_on_with_the_same_weights(serve, pair, trained):
    router = serve(workers=[trained.url], resume={"enabled": True}).await_weights()
    ask = asking(COMPLETIONS, "Go on.", stream=True, max_tokens=300)
    connection = begin(router.port, "POST", COMPLETIONS, ask)
    with connection.getresponse() as response:
        router.control("/v1/workers", {"url": pair[1].url})
        trained.post("/pause")
        assert text_of(response.read()) == text_of(pair[1].post(COMPLETIONS, ask).body)
    connection.close()
    assert router.metric("resumes_total") == 1


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES])
def test_a_reply_that_a_pause_has_aborted_ends_in_an_error(serve, trained, path, streamed):
    router = serve(workers=[trained.url]).await_models()
    written = trained.metric("generation_tokens_total")
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(router.post, path, asking(path, "Go on.", 10_000, stream=streamed))
        wait_until(lambda: trained.metric("generation_tokens_total") > written + 5)
        trained.post("/pause")
    reply = pending.result()
    assert reply.status == (200 if streamed else 503) and b"worker_aborted" in reply.body
    assert not any(end in reply.body for end in (b"[DONE]", b"message_stop", b"response.completed"))

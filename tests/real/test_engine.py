"""What a real vLLM says of itself, its other routes, and how it fails."""

import gzip
import json
import random

import anthropic
import openai
import pytest

import vllm_mock
from agents import prose
from engines import Vllm, running
from harness import begin, call, chat_body, wait_until
from vllm_mock import ASKS, events_of


def test_the_cache_size_and_the_load_are_read_with_only_a_url(serve, pair):
    server = pair[0]
    router = serve("--worker", server.url)
    wait_until(lambda: router.estimate("cache_tokens") == {"value": server.cache_tokens, "source": "engine"})
    assert router.estimate("block_tokens") == {"value": 16, "source": "engine"}
    others = [begin(server.port, "POST", "/v1/chat/completions", chat_body(prose(random.Random(n), 500), stream=True))
              for n in range(3)]
    wait_until(lambda: router.estimate("foreign_requests")["value"] == 3)
    wait_until(lambda: router.estimate("foreign_tokens")["value"] > 1500)
    for each in others:
        each.close()
    wait_until(lambda: router.inflight() == 0)


@pytest.mark.slow
@pytest.mark.parametrize("which", [0, 1], ids=["by_the_engines_clock", "by_the_routers_clock"])
def test_the_cost_of_a_token_is_learned_and_warm_turns_do_not_move_it(serve, pair, cleanup, which):
    """At this scale a token costs 150 µs, and the router starts from 30."""
    server, rng = pair[which], random.Random(which)
    server.set_time_scale(5)
    cleanup.callback(server.set_time_scale, 1)
    router = serve("--worker", server.url)

    def ask(text):
        assert router.chat(text, stream=True, max_tokens=1, stream_options={"include_usage": True}).status == 200
    for _ in range(8):
        ask(prose(rng, 2500))
    history = prose(rng, 9000)
    for _ in range(20):
        history += prose(rng, 20)
        ask(history)
    learned = {name: router.estimate(name) for name in ("prefill_token_us", "prompt_token_us")}
    print(learned)
    assert 75 < learned["prefill_token_us"]["value"] < 300 and learned["prompt_token_us"]["source"] == "learned"


def test_both_served_names_share_a_cache_and_a_wrong_name_is_told_what_is_on_offer(serve, pair):
    router = serve(workers=[each.url for each in pair]).await_models()
    text = prose(random.Random(1), 1000)
    first, second = [router.chat(text, model=name, max_tokens=1) for name in ("m", "m-too")]
    assert first.headers["x-kvroute-worker"] == second.headers["x-kvroute-worker"]
    cached = second.json["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert router.pool_metric("predicted_cached_tokens_total") > cached / 2 > 500
    with pytest.raises(anthropic.NotFoundError, match="On offer: m, m-too"):
        anthropic.Anthropic(base_url=router.url, api_key="unused").messages.create(**chat_body(model="x", max_tokens=1))


def test_the_other_routes_work_through_the_official_clients(serve, pair):
    router, other = [serve(workers=[each.url for each in pair]).await_models() for _ in range(2)]
    client, second = [openai.OpenAI(base_url=each.url + "/v1", api_key="unused") for each in (router, other)]
    assert client.models.retrieve("m-too").id == "m-too"
    count = anthropic.Anthropic(base_url=router.url, api_key="unused").messages.count_tokens(**chat_body("a " * 900))
    assert count.input_tokens > 900 and router.pool_metric("predicted_prompt_tokens_total") == 0
    for n in range(6):
        made = client.responses.create(model="m", input=str(n), max_output_tokens=2)
        assert second.responses.retrieve(made.id).output_text == made.output_text
    with pytest.raises(openai.NotFoundError):
        second.responses.retrieve("resp_none")
    batch = {"model": "m", "max_tokens": 1, "messages": [chat_body(text)["messages"] for text in "ab"]}
    assert len(router.post("/v1/chat/completions/batch", batch).json["choices"]) == 2
    packed = gzip.compress(json.dumps(chat_body(max_tokens=1)).encode())
    assert router.post("/v1/chat/completions", packed, {"Content-Encoding": "gzip"}).status == 200
    preflight = call(router.port, "OPTIONS", "/v1/messages",
                     headers={"Origin": "https://chat.example", "Access-Control-Request-Method": "POST"})
    assert preflight.headers["Access-Control-Allow-Origin"] == "https://chat.example"


@pytest.mark.parametrize("text", [prose(random.Random(2), 20000), "1 2 3 4 5 6 7 8 9 0 " * 1300],
                         ids=["plainly_long", "denser_than_it_looks"])
def test_a_long_prompt_goes_where_it_fits(serve, pair, large, text):
    router = serve(workers=[pair[0].url, large.url], strategy="round_robin").await_models()
    for reply in [router.chat(text, max_tokens=1) for _ in range(2)]:
        assert (reply.status, reply.headers["x-kvroute-worker"]) == (200, large.id)


def test_a_sleeping_server_gets_no_work(serve, pair, large):
    router = serve(workers=[large.url, pair[0].url], strategy="round_robin", health={"interval_s": 0.2})
    large.post("/sleep")
    try:
        wait_until(lambda: router.workers()[large.id]["state"] == "asleep")
        assert {router.chat(max_tokens=1).headers["x-kvroute-worker"] for _ in range(4)} == {pair[0].id}
    finally:
        large.post("/wake_up")
    wait_until(lambda: router.chat(max_tokens=1).headers["x-kvroute-worker"] == large.id)


@pytest.mark.slow
def test_a_full_queue_is_busy_and_not_sick(serve, pair, tmp_path, cleanup):
    with running(lambda: Vllm(tmp_path, 20_800, "--max-num-seqs", 1, "--max-num-queued-reqs", 1)) as [full]:
        router = serve(workers=[full.url, pair[0].url], strategy="round_robin", health={"eject_after": 1})
        router.await_weights()
        cleanup.callback(begin(full.port, "POST", "/v1/chat/completions", chat_body(stream=True)).close)
        wait_until(lambda: full.metric("num_requests_running") == 1)
        for streamed in (False, True):
            wait_until(lambda: not router.workers()[full.id]["backing_off"])
            for _ in range(2):
                assert router.chat(max_tokens=1, stream=streamed).headers["x-kvroute-worker"] == pair[0].id
        assert router.outcomes()["refused"] >= 2 and "ejected" not in router.log


def is_part_of(mock, real):
    """Whether all that the mock says has the same place and type in what vLLM says."""
    if isinstance(mock, dict):
        return isinstance(real, dict) and all(key in real and is_part_of(mock[key], real[key]) for key in mock)
    if isinstance(mock, (list, tuple)):
        return len(mock) == len(real) and all(map(is_part_of, mock, real))
    return type(mock) is type(real)


@pytest.mark.parametrize("path", ASKS)
def test_the_mock_says_what_vllm_says(pair, path):
    ask = {**ASKS[path], "max_output_tokens" if path == "/v1/responses" else "max_tokens": 2}
    real = events_of(pair[1].post(path, {**ask, "stream": True}).body)
    mock = events_of(b"".join(vllm_mock.stream(path, tokens=2).events))
    assert [name for name, _ in mock] == [name.replace("incomplete", "completed") for name, _ in real]
    assert is_part_of(mock, real), real
    assert is_part_of(vllm_mock.whole(path), pair[1].post(path, ASKS[path] | ask | {"stream_options": None}).json)

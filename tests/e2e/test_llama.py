"""Real llama.cpp servers and the official OpenAI client."""

import json
import os
import random

import pytest

import streams
from calibration import predicted_and_live
from cutters import Cutters
from harness import KVROUTE, call, run, wait_until
from mocks import Kdn, Worker
from vllm_mock import CHAT, MESSAGES, asking, events_of

pytestmark = pytest.mark.unsanitized


def client_for(router):
    import openai
    return openai.OpenAI(base_url=router.url + "/v1", api_key="unused", max_retries=0)


def test_cacheroute_gets_more_cached_tokens_than_round_robin(serve, start, llama):
    words = random.Random(1)
    kdn = start(Kdn({f"doc{i}": {"content": "".join(words.choices("abcdefgh ", k=500))} for i in range(6)}))
    questions = [(f"doc{words.randrange(6)}", f"Question {n}?") for n in range(36)]

    def hit_rate(strategy):
        router = serve(strategy=strategy, workers=[llama() for _ in range(3)], kdns=[kdn.url])
        wait_until(lambda: all(each["items"] for each in router.kdns().values()))
        cached = total = 0
        for document, question in questions:
            chunks = list(client_for(router).chat.completions.create(
                model="tiny", messages=[{"role": "user", "content": question}], max_tokens=4, temperature=0,
                stream=True, stream_options={"include_usage": True}, extra_body={"knowledge_ids": [document]}))
            assert len("".join(each.choices[0].delta.content or "" for each in chunks if each.choices)) == 4
            cached += chunks[-1].usage.prompt_tokens_details.cached_tokens
            total += chunks[-1].usage.prompt_tokens
        assert total > 500 * len(questions) and router.inflight() == 0
        return cached / total

    rates = {strategy: hit_rate(strategy) for strategy in ("round_robin", "cacheroute")}
    print(rates)
    assert rates["cacheroute"] > rates["round_robin"] + 0.2


def test_the_client_lists_models_completes_and_understands_errors(serve, llama):
    router = serve("--worker", llama() + "/v1/")
    wait_until(lambda: all(each["models"] for each in router.workers().values()))
    client = client_for(router)
    assert [model.id for model in client.models.list()] == ["tiny"]
    assert client.completions.create(model="tiny", prompt="Hello", max_tokens=3).usage.completion_tokens == 3
    assert router.post("/v1/completions", {"prompt": {"prompt_string": "hi"}, "max_tokens": 1}).status == 200

    import openai
    with pytest.raises(openai.NotFoundError, match="On offer: tiny"):
        client.completions.create(model="other", prompt="Hello")
    with pytest.raises(openai.BadRequestError, match="exceed"):
        client.completions.create(model="tiny", prompt="x" * 5000, stream=True)


def test_a_long_prompt_goes_to_the_server_whose_slots_have_room(serve, llama):
    router = serve(workers=[llama("-c", "512"), {"id": "roomy", "url": llama()}], strategy="round_robin").await_models()
    for reply in [router.chat("x" * 600, model="tiny", max_tokens=1) for _ in range(2)]:
        assert (reply.status, reply.headers["x-kvroute-worker"]) == (200, "roomy")


def test_anthropics_api_has_its_usage_read(serve, llama):
    router = serve(workers=[llama()])
    for _ in range(2):
        body = {"model": "tiny", "max_tokens": 2, "stream": True, "messages": [{"role": "user", "content": "x" * 600}]}
        assert b"message_stop" in router.post("/v1/messages", body).body
    assert router.outcomes() == {"ok": 2} and router.pool_metric("reported_prompt_tokens_total") > 1200
    assert 590 < router.pool_metric("reported_cached_tokens_total") < 700


def test_the_probe_reads_llama_cpp(llama):
    result = run(KVROUTE, "fingerprint", "--probe", llama(), "--no-weights")
    assert json.loads(result.stdout) == {"schema_version": "1", "model": {"identifier": "tiny"}}
    assert "llama.cpp" in result.stderr and "kv_cache.dtype" in result.stderr


def test_retrieval_with_real_embeddings(serve, start, llama, worker):
    """The model's weights are random, so only near copies of a text are near it."""
    url = llama("--embeddings", "--pooling", "mean")
    import openai
    texts = ["Otters hold hands while they sleep.", "BASALT FORMS WHEN LAVA COOLS QUICKLY", "3.14159 26535 89793 23846"]
    vectors = openai.OpenAI(base_url=url + "/v1", api_key="unused").embeddings.create(model="tiny", input=texts).data
    kdns = [start(Kdn({f"t{each.index}": {"content": texts[each.index], "embedding": each.embedding}}))
            for each in vectors]
    router = serve(workers=[worker.url], kdns=[kdn.url for kdn in kdns], knowledge={"embeddings": {"url": url}})
    assert router.control("/admin/refresh_knowledge", {}).json["entries"] == 3
    for text in texts:
        assert router.chat(text[:-4] + "?", RAG=True).headers["x-kvroute-retrieval"] == "ok"
        assert worker.received[-1].json["messages"][0]["content"] == text


def test_least_delay_keeps_prefixes_cached_with_nothing_configured(serve, llama):
    """Six system prompts, of which each server can keep two. One request at a time."""
    rng = random.Random(1)
    systems = ["".join(rng.choices("abcdefgh ", k=600)) for _ in range(6)]
    router = serve(workers=[llama() for _ in range(3)], estimates={"scrape_metrics": False})
    cached = total = 0
    for n in range(60):
        messages = [{"role": "system", "content": rng.choice(systems)}, {"role": "user", "content": f"{n}?"}]
        usage = router.chat(model="tiny", messages=messages, max_tokens=1).json["usage"]
        cached += usage["prompt_tokens_details"]["cached_tokens"]
        total += usage["prompt_tokens"]
    assert cached / total > 0.8
    learned = next(iter(router.workers().values()))["estimates"]["bytes_per_token"]
    assert learned["source"] == "learned" and learned["value"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
def test_llama_cpp_goes_on_from_the_text_of_a_broken_stream(serve, start, llama, path):
    port, cuts = int(llama().rsplit(":", 1)[1]), []

    def relay(exchange):
        events = call(port, "POST", exchange.path, exchange.body).body.split(b"\n\n")[:-1]
        exchange.begin_stream()
        for each in events[:cuts.pop()] if cuts else events:
            exchange.chunk(each + b"\n\n")
        exchange.close_connection = True

    def text():
        ask = {"model": "m", "stream": True, "temperature": 0, "max_tokens": 16, "ignore_eos": True}
        ask |= {"messages": [{"role": "user", "content": "Go on."}]} if "chat" in path else {"prompt": "Go on."}
        *chunks, done = [data for _, data in events_of(router.post(path, ask).body)]
        assert done == "[DONE]"
        return "".join(each.get("text") or each.get("delta", {}).get("content") or ""
                       for chunk in chunks for each in chunk["choices"])

    cutters = [start(Worker()) for _ in range(2)]
    for cutter in cutters:
        cutter.answer(relay)
    router = serve(workers=[each.url for each in cutters], resume={"enabled": True})
    unbroken = text()
    for cut in (2, 3, 6):
        cuts.append(cut)
        assert text() == unbroken
    assert router.metric("resumes_total") == 3


def test_a_calibrated_simulator_predicts_the_hit_rate(llama, tmp_path):
    """Run it alone with -s for the figures. Which slot llama.cpp reuses depends on how busy the machine is."""
    scale = int(os.environ.get("KVROUTE_CALIBRATION_SCALE", 1))
    # The tiny model has a token for each byte.
    predicted, live, profile, _ = predicted_and_live(llama("-c", "8192", "--cache-ram", "1024"), tmp_path, 8 * scale,
                                                     40 * scale, 2, 32, tokens_per_word=4)
    assert profile["batch_limit"] == 2 and predicted["hit_rate"] == pytest.approx(live["hit_rate"], abs=0.15)


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
def test_a_stream_that_is_cut_goes_on_from_its_text(serve, start, llama, path):
    """The tiny model's tokens are letters, so its text is cut into the same ones again."""
    cutters = Cutters(start, [int(llama().rpartition(":")[2])] * 2)
    router = serve(workers=cutters.urls).await_weights()
    usage = {"stream_options": {"include_usage": True}} if path == CHAT else {}
    ask = asking(path, "Go on.", 24, model="tiny", stream=True, temperature=0, **usage)
    whole = streams.read(path, router.post(path, ask))
    cutters.cuts = [12]
    assert streams.read(path, router.post(path, ask)) == whole
    assert cutters.streams[-1]["messages"][-1]["role"] == "assistant"

"""Three teams on two models, through the official clients and a page in Chromium. Run with -s for the figures."""

import asyncio
import gc
import json
import os
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

import mocks
from agents import prose
from browser import rendered
from harness import wait_until

pytestmark = pytest.mark.slow

TEAMS = ("search", "agents", "web")
COUNTERS = {"prompt_tokens": "prompt_tokens_total", "cached_tokens": "prompt_tokens_cached_total",
            "completion_tokens": "generation_tokens_total"}
PAGE = """<body><script>
fetch("%s/v1/chat/completions", {method: "POST",
  headers: {Authorization: "Bearer web", "Content-Type": "application/json"},
  body: JSON.stringify({model: "chat", max_tokens: 5, stream: true, messages: [{role: "user", content: "hi"}]})})
  .then(async reply => document.body.textContent = [reply.headers.get("x-kvroute-model"), await reply.text()]);
</script>"""


@pytest.fixture
def config(pair, large):
    """The two models are two names of the servers' one."""
    return {"workers": [*({"url": each.url, "models": ["m"]} for each in pair),
                        {"url": large.url, "models": ["m-too"]}],
            "models": {"chat": "m", "claude-*": "m-too"}, "cors": {"origins": ["http://127.0.0.1:*"]},
            "tenants": {"cache_salt": True, "overrides": {name: {"keys_env": name.upper()} for name in TEAMS}}}


@pytest.fixture
def front(serve, config):
    return lambda: serve(env={name.upper(): name for name in TEAMS}, **config).await_models()


def client(router, team, kind=openai.OpenAI):
    return kind(base_url=router.url + "/v1", api_key=team, max_retries=0)


def asking(text, model="chat"):
    return {"model": model, "max_tokens": 8, "messages": [{"role": "user", "content": text}]}


def test_usage_equals_the_engines_counters(front, pair, large, start, tmp_path):
    def counted():
        return {model: {name: sum(each.metric(counter) for each in servers) for name, counter in COUNTERS.items()}
                for model, servers in (("m", pair), ("m-too", [large]))}
    router, rng = front(), random.Random(1)
    before, text = counted(), prose(rng, 400)
    search, claude = client(router, "search"), anthropic.Anthropic(base_url=router.url, api_key="agents", max_retries=0)
    for _ in range(3):
        assert all(chunk.choices for chunk in search.chat.completions.create(**asking(text), stream=True))
        assert all(chunk.choices for chunk in search.chat.completions.create(**asking(text, "m-too"), stream=True))
        list(search.responses.create(model="chat", input=text, max_output_tokens=16, stream=True))
        list(claude.messages.create(**asking(text, "claude-opus"), stream=True))
        assert claude.messages.create(**asking(text, "claude-opus")).usage.cache_read_input_tokens > 0
    assert not client(router, "web").chat.completions.create(
        **asking(text, "m-too")).usage.prompt_tokens_details.cached_tokens
    site = start(mocks.Mock())
    site.routes["/"] = lambda e: e.reply((PAGE % router.url).encode(), content_type="text/html")
    page = rendered(site.url, tmp_path)
    assert "<body>m,data: " in page and "[DONE]" in page

    rows = router.control("/v1/usage").json["usage"]
    assert {row["tenant"] for row in rows} == set(TEAMS) and not any(row["estimated_requests"] for row in rows)
    ours = {model: {name: before[model][name] + sum(row[name] for row in rows if row["model"] == model)
                    for name in COUNTERS} for model in before}
    wait_until(lambda: counted() == ours)


def test_a_stored_response_is_its_tenants_at_a_router_that_has_never_seen_it(front):
    name = client(front(), "search").responses.create(model="chat", input="hi", max_output_tokens=16).id
    other = front()
    with pytest.raises(openai.NotFoundError):
        client(other, "agents").responses.retrieve(name)
    assert client(other, "search").responses.retrieve(name).id == name
    client(other, "search").responses.create(model="chat", input="more", max_output_tokens=16,
                                             previous_response_id=name)


def test_an_alias_moves_to_the_other_model_under_load(front, config):
    router, is_over, models = front(), threading.Event(), []

    def keep_asking(team):
        chat = client(router, team).chat.completions
        while not is_over.is_set():
            with chat.create(**asking(team), stream=True) as stream:
                assert list(stream)[-1].choices[0].finish_reason == "length"
                models.append(stream.response.headers["x-kvroute-model"])
    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(keep_asking, team) for team in 2 * TEAMS]
        try:
            for rule in ({"split": {"m": 1, "m-too": 1}}, "m-too", "m-too"):
                wanted = len(models) + 20
                wait_until(lambda: len(models) > wanted)
                assert router.reload(**{**config, "models": {"chat": rule}}).status == 200
        finally:
            is_over.set()
    assert [each.result() for each in clients] == [None] * 6 and (models[0], models[-1]) == ("m", "m-too")


SLOWDOWN, WORDS = 4, 1600  # Slower engines leave this machine the CPU to make a flood.
FLOOD_S = float(os.environ.get("KVROUTE_FLOOD_S", 12))


async def first_token_s(chat, text):
    """None if it is refused."""
    began = time.monotonic()
    try:
        times = [time.monotonic() async for _ in await chat.create(**asking(text), stream=True)]
    except openai.RateLimitError:
        return None
    return times[0] - began


async def offer(router, team, per_s, seed):
    rng, tasks = random.Random(seed), []
    text = prose(rng, WORDS)
    async with client(router, team, openai.AsyncOpenAI) as api:
        began, due = time.monotonic(), 0
        while (due := due + (rng.expovariate(per_s) if per_s > 5 else 1 / per_s)) < FLOOD_S:
            await asyncio.sleep(began + due - time.monotonic())
            tasks.append(asyncio.create_task(first_token_s(api.chat.completions, f"{rng.random()} {text}")))
        return await asyncio.gather(*tasks)


def test_a_flood_is_refused_and_the_other_team_is_not(front, pair, cleanup):
    for server in pair:
        server.set_time_scale(SLOWDOWN)
        cleanup.callback(server.set_time_scale, 1)
    gc.disable()  # A full collection stops these clients for over 0.1 s, which would count as the router's time.
    cleanup.callback(gc.enable)
    router = front()
    quiet = asyncio.run(offer(router, "search", 1.3, 1))
    tokens = router.control("/v1/usage").json["usage"][0]["prompt_tokens"] / len(quiet)
    capacity = len(pair) / (SLOWDOWN * (6e-3 + 30e-6 * tokens))
    with ThreadPoolExecutor(2) as pool:
        flood, beside = pool.map(asyncio.run, [offer(router, "agents", 5 * capacity, 2),
                                               offer(router, "search", 1.3, 3)])
    assert None not in quiet + beside and flood.count(None) > len(flood) / 3
    quiet_s, beside_s = (statistics.quantiles(times, n=100, method="inclusive")[98] for times in (quiet, beside))
    print(json.dumps({"capacity_per_s": capacity, "flood_served_per_s": (len(flood) - flood.count(None)) / FLOOD_S,
                      "p99_s": quiet_s, "p99_beside_flood_s": beside_s}))
    records = router.control("/v1/requests?limit=1000").json["requests"]
    assert beside_s < 1.5 * quiet_s, max((each["ttft_ms"], json.dumps(each)) for each in records
                                         if each["tenant"] == "search")

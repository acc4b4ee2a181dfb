"""How well the router knows one real server's cache, told only its URL. Run with -s for the figures."""

import random

import pytest

from agents import prose
from engines import Sglang, Vllm, host_tier, running
from harness import call, wait_until
from traffic import KINDS, Traffic, await_events, listening, share_right
from vllm_mock import CHAT, COMPLETIONS, asking, cached_tokens

pytestmark = pytest.mark.slow

CACHE_TOKENS = 20_800


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caches")
    makers = {
        "vllm_page_1": lambda: Vllm(folder, CACHE_TOKENS, block=1, events=True),
        "vllm_page_64": lambda: Vllm(folder, CACHE_TOKENS, block=64, events=True),
        "vllm_host": lambda: Vllm(folder, 10_240, *host_tier(Vllm, 2, 10_240), events=True),
        "sglang_host": lambda: Sglang(folder, 10_240, *host_tier(Sglang, 2, 10_240), events=True)}
    with running(*makers.values()) as started:
        yield dict(zip(makers, started))


@pytest.fixture(params=["vllm_page_1", "vllm_page_64", "vllm_host", "sglang_page_1", "sglang_page_64", "sglang_host"])
def each_cache(request, others, sglangs, quick):
    return quick({**others, "sglang_page_1": sglangs[1], "sglang_page_64": sglangs[2]}[request.param])


def test_with_events_hits_are_known_despite_other_clients_a_reset_and_a_restart(serve, either, quick):
    server = quick(either[1])
    router = listening(serve, server)
    traffic = Traffic([router.url] * 6 + [server.url] * 3, KINDS, 1)
    traffic.play(120)
    server.clear_cache()
    traffic.play(120)
    server.stop()
    server.start()
    server.await_start()
    server.set_time_scale(0.05)
    await_events(router, server)
    traffic.play(120)
    assert share_right(router, server) >= 0.95


def test_a_router_that_starts_late_knows_them_too(serve, each_cache):
    Traffic([each_cache.url] * 6, KINDS, 2).play(30)
    router = listening(serve, each_cache)
    Traffic([router.url] * 6 + [each_cache.url] * 3, KINDS, 3).play(200)
    assert share_right(router, each_cache) >= 0.9


def test_with_no_events_and_no_other_clients_they_are_inferred(serve, each_cache):
    router = serve(workers=[{"url": each_cache.url, "kv_events": False}]).await_weights()
    Traffic([router.url] * 9, KINDS, 4).play(200)
    assert share_right(router, each_cache) >= 0.9


def evict_all(server):
    """As another client."""
    for n in range(6):
        server.post(COMPLETIONS, asking(COMPLETIONS, prose(random.Random(n), CACHE_TOKENS // 6), 1))


def test_a_hit_that_is_announced_again_is_gone_once_it_is_evicted(serve, pair, quick):
    router = listening(serve, quick(pair[1]))
    ask = asking(CHAT, prose(random.Random("again"), 400), vllm_xargs={"kv_cache_report_mode": "full"})
    assert [cached_tokens(router.post(CHAT, ask).json) > 400 for _ in range(3)] == [False, True, True]
    evict_all(pair[1])
    wait_until(lambda: router.explain(ask)["workers"][0]["cached_tokens"] == 0)


def test_a_late_router_learns_a_system_prompts_length_from_the_first_reply(serve, pair, quick):
    """Its words have more bytes than the rest, so its share of the bytes says too much."""
    server, rng = quick(pair[1]), random.Random(5)
    system = {"role": "system", "content": "international configuration " * 580}

    def ask(url, text):
        body = {"model": "m", "max_tokens": 1, "messages": [system, {"role": "user", "content": text}]}
        return call(url, "POST", CHAT, body)
    ask(server.port, "hi")
    router = listening(serve, server)
    sessions = [" ".join(str(rng.randrange(100)) for _ in range(250)) for _ in range(8)]
    for text in sessions:
        ask(router.port, text)
    for n in range(12):
        ask(server.port, prose(random.Random(n), 1600))
    before = router.workers()[server.id]["hits"]
    hits = [cached_tokens(ask(router.port, text).json) for text in sessions]
    assert len(set(hits)) == 1 and router.workers()[server.id]["hits"]["right"] - before["right"] >= len(sessions) - 1

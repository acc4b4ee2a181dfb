"""The dashboard in Chromium, before a real vLLM."""

import random
import re

import pytest

from agents import prose
from engines import Vllm, running

pytestmark = pytest.mark.slow

PROMPT = prose(random.Random(1), 600)


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """It wants a key, and states no cached tokens, which is vLLM's default."""
    folder = tmp_path_factory.mktemp("locked")
    with running(lambda: Vllm(folder, 20_800, "--api-key", "right", "--no-enable-prompt-tokens-details")) as [server]:
        yield server


def shown_hit_rate(router, browser, server):
    """After a prompt has been sent four times: the percentage, its source, and the engine's own percentage."""
    names = ("prompt_tokens_cached_total", "prompt_tokens_total")
    router.await_weights()
    before = [server.metric(name) for name in names]
    replies = [router.chat(PROMPT, max_tokens=2) for _ in range(4)]
    assert [each.status for each in replies] == [200] * 4
    browser.open(router)
    browser.awaits("#status", "all is well")
    cached, prompt = (server.metric(name) - earlier for name, earlier in zip(names, before))
    rate, source = re.search(r"(\d+)%\s+(measured|predicted)\s", browser.text("#models")).groups()
    return int(rate), source, 100 * cached / prompt


def test_with_cached_counts_the_hit_rate_is_the_engines(serve, browser, quick, large):
    rate, source, true = shown_hit_rate(serve(workers=[quick(large).url]), browser, large)
    assert source == "measured" and rate == pytest.approx(true, abs=3) and rate > 70


def test_without_them_it_is_marked_as_predicted(serve, browser, locked):
    router = serve(workers=[{"url": locked.url, "api_key_env": "KEY"}], env={"KEY": "right"})
    rate, source, true = shown_hit_rate(router, browser, locked)
    assert source == "predicted" and rate == pytest.approx(true, abs=10)


def test_a_wrong_worker_key_is_a_trouble(serve, browser, locked):
    router = serve(workers=[{"url": locked.url, "api_key_env": "KEY"}], env={"KEY": "wrong"})
    assert [router.chat(max_tokens=1).status for _ in range(5)] == [401] * 5
    browser.open(router)
    browser.awaits("#troubles", "5 of 5 requests in the last minute failed: 5 with 401 worker_refuses_key")
    assert "api_key_env" in browser.text("#troubles") and router.metric('requests_total{code="401"}') == 5

"""Agents' sessions, through the router to two real servers. Run with -s for the figures."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents import Chat, Messages, Responses, StoredResponses, prose

pytestmark = pytest.mark.slow

SESSIONS, TURNS, AT_ONCE = 8, 6, 2
KINDS = [Chat, Responses, StoredResponses, Messages]


def play(kind, streamed, url, servers):
    """Returns the engine's own counts of the prompt tokens, the cached ones, and those of prompts with no hit."""
    for server in servers:
        server.clear_cache()
    system = prose(random.Random(kind.__name__), 300)
    agents = [kind(url, streamed, system, f"{kind.__name__} {streamed} {n}") for n in range(SESSIONS)]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        usages = [usage for _ in range(TURNS) for usage in pool.map(kind.turn, agents)]
    return [*map(sum, zip(*usages)), sum(prompt for prompt, cached in usages if cached == 0)]


@pytest.mark.parametrize(("either", "kind", "streamed"), [
    *(("servers", kind, streamed) for kind in KINDS for streamed in (True, False)),
    *(("sglangs", kind, kind in (Chat, Messages)) for kind in KINDS)], indirect=["either"])
def test_two_servers_behind_the_router_hit_like_one_with_both_caches(serve, either, kind, streamed):
    """The sessions do not fit into one of the two, so they must be both kept in place and spread."""
    *pair, large = either
    # By itself, SGLang has no hit behind a billing block.
    one = serve(workers=[large.url]).await_models() if large.name == "sglang" else large
    ideal_prompt, ideal_cached, _ = play(kind, streamed, one.url, [large])
    router = serve(workers=[each.url for each in pair]).await_models()
    prompt, cached, missed = play(kind, streamed, router.url, pair)
    predicted_prompt = router.pool_metric("predicted_prompt_tokens_total")
    predicted_cached = router.pool_metric("predicted_cached_tokens_total")
    print(f"\nhit rate {cached / prompt:.3f}, one server {ideal_cached / ideal_prompt:.3f}; predicted over true: "
          f"prompt {predicted_prompt / prompt:.3f}, cached {predicted_cached / cached:.3f}; µs a token:",
          *(round(router.estimate("prefill_token_us", each.id)["value"]) for each in pair))

    assert ideal_cached / ideal_prompt > 0.65
    assert cached / prompt == pytest.approx(ideal_cached / ideal_prompt, abs=0.03)
    assert (predicted_prompt, predicted_cached) == pytest.approx((prompt, cached), rel=0.1)
    # SGLang's Messages leave a count of 0 out, so until its first hit a server seems not to report any.
    unreported = missed if (large.name, kind) == ("sglang", Messages) else 0
    assert prompt - unreported <= router.pool_metric("reported_prompt_tokens_total") <= prompt
    assert router.pool_metric("reported_cached_tokens_total") == cached
    assert router.outcomes() == {"ok": SESSIONS * TURNS}

"""vLLM's own cache manager, for a model with Mamba layers or sliding windows. Run with -s for the figures."""

import json
import random
import subprocess

import pytest

from engines import Vllm, running
from harness import BENCH, call
from traffic import KINDS, Traffic, listening, share_right
from vllm_mock import COMPLETIONS, asking, cached_tokens

pytestmark = pytest.mark.slow

CACHE_TOKENS = 24_000
WORDS = [" the", " and", " for", " you", " not", " are", " but", " was"]  # A token each, for the worker model too.


@pytest.fixture(scope="module")
def hybrids(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hybrids")
    flags = ["--max-num-batched-tokens", 512]  # As on a real server, a step is far shorter than the context.
    with running(*(lambda kind=kind: Vllm(folder, CACHE_TOKENS, *flags, events=True, hybrid=kind)
                   for kind in ("mamba", "window"))) as started:
        yield dict(zip(("mamba", "window"), started))


@pytest.fixture(params=["mamba", "window"])
def hybrid(request, hybrids, quick):
    return quick(hybrids[request.param])


def prompts(seed, sessions, turns):
    """Conversations behind one system prompt. They grow, are sent again, or have their history cut back."""
    rng = random.Random(seed)
    system = rng.choices(WORDS, k=300)
    histories = [[] for _ in range(sessions)]
    for _ in range(turns):
        history = rng.choice(histories)
        if rng.random() < 0.25 or len(history) > 3000:
            del history[rng.randrange(len(history) + 1):]
        history += rng.choices(WORDS, k=rng.choice([0, *[rng.randrange(50, 600)] * 5]))
        yield "".join(system + history)


@pytest.mark.parametrize(("sessions", "least"), [(3, 1), (24, 0.9)], ids=["with_room", "with_evictions"])
def test_the_worker_model_has_the_hits_of_vllm(hybrids, quick, cleanup, sessions, least):
    real = quick(hybrids["mamba"])
    flags = ["--hybrid", "--workers", 1, "--block-tokens", 16, "--cache-tokens", CACHE_TOKENS, "--speed", 100]
    fleet = cleanup.enter_context(subprocess.Popen([BENCH, "fleet", *map(str, flags)], stdout=subprocess.PIPE))
    cleanup.callback(fleet.terminate)
    port = int(json.loads(fleet.stdout.readline())["workers"][0]["url"].rpartition(":")[2])
    hits = [[cached_tokens(call(each, "POST", COMPLETIONS, asking(COMPLETIONS, text, 1)).json)
             for each in (real.port, port)] for text in prompts(sessions, sessions, 12 * sessions)]
    share = sum(one == other for one, other in hits) / len(hits)
    print(f"\n{share:.3f} of {len(hits)} hits are the same; tokens: {[sum(each) for each in zip(*hits)]}")
    assert share >= least and len({one for one, _ in hits}) > 10, hits


def test_with_events_only_the_hits_that_a_checkpoint_allows_are_predicted(serve, hybrid):
    router = listening(serve, hybrid)
    for text in prompts(1, 10, 200):
        router.post(COMPLETIONS, asking(COMPLETIONS, text, 20))
    assert share_right(router, hybrid) >= 0.9


def test_with_no_events_the_checkpoints_are_inferred(serve, hybrid):
    router = serve(workers=[{"url": hybrid.url, "kv_events": False}]).await_weights()
    assert router.estimate("is_hybrid")["value"]
    Traffic([router.url] * 9, KINDS, 4).play(200)
    assert share_right(router, hybrid) >= 0.85


def test_with_events_conversations_are_known_despite_other_clients(serve, hybrid):
    router = listening(serve, hybrid)
    Traffic([router.url] * 6 + [hybrid.url] * 3, KINDS, 3).play(200)
    assert share_right(router, hybrid) >= 0.9


def test_a_dense_model_is_no_hybrid(serve, either):
    router = serve(workers=[each.url for each in either]).await_weights()
    assert not any(router.estimate("is_hybrid", each.id)["value"] for each in either)

"""Real servers, started once for all tests here. scripts/test runs these, once both engines are installed."""

import re

import pytest

from engines import Sglang, Vllm, installed, running


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    with running(lambda: Vllm(folder, 20_800, "--enable-per-request-metrics"),
                 lambda: Vllm(folder, 20_800, events=True),
                 lambda: Vllm(folder, 41_600, "--enable-sleep-mode")) as started:
        yield started


@pytest.fixture(scope="session")
def sglangs(tmp_path_factory):
    """Like `servers`. The second has SGLang's default page of one token, and the third has no metrics."""
    folder = tmp_path_factory.mktemp("sglang")
    store = "--enable-response-store"
    with running(lambda: Sglang(folder, 20_800, store, "--enable-metrics", block=1),
                 lambda: Sglang(folder, 20_800, store, "--enable-metrics", block=1, events=True),
                 lambda: Sglang(folder, 41_600, store, block=64, events=True)) as started:
        yield started


@pytest.fixture(params=["servers", "sglangs"], ids=["vllm", "sglang"])
def either(request):
    """Runs a test on each engine's three servers."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def reasoner(tmp_path_factory):
    """A server with a context of 40,000, whose model reasons. Two spare tokens are renamed for that."""
    folder = tmp_path_factory.mktemp("reasoner")
    for each in (installed("vllm") / "model").glob("*.json"):
        text = each.read_text().replace("<jupyter_start>", "<think>").replace("<jupyter_text>", "</think>")
        text = re.sub(r'("content": "</?think>",[^}]*"special": )true', r"\1false", text)
        (folder / each.name).write_text(re.sub(r'\n *"</?think>",', "", text))
    with running(lambda: Vllm(folder, 40_016, "--reasoning-parser", "qwen3", model=folder)) as [server]:
        yield server


@pytest.fixture
def pair(servers):
    """Two servers of one size. The first reports its own timings, and the second publishes KV events."""
    return servers[:2]


@pytest.fixture
def large(servers):
    """A server with the caches of both."""
    return servers[2]


@pytest.fixture
def quick(cleanup):
    """Empties a server's cache, and makes it twenty times faster for the test."""
    def made_quick(server):
        server.set_time_scale(0.05)
        cleanup.callback(server.set_time_scale, 1)
        server.clear_cache()
        return server
    return made_quick

"""The official clients and a coding agent, through a gateway whose picker is the router, to real servers."""

import random

import anthropic
import openai
import pytest

from agents import Chat, Messages, Responses, StoredResponses, prose
from gateways import KINDS, Gateway, picking
from harness import chat_body
from programs import ClaudeCode, Codex, assert_undisturbed

pytestmark = pytest.mark.slow

SYSTEM, TURNS = prose(random.Random(0), 300), 6


@pytest.fixture(params=KINDS)
def behind(request, serve, start):
    def started(servers, **config):
        router = serve(workers=[each.url for each in servers], picker=picking(), **config).await_models()
        return start(Gateway(request.param, router)), router
    return started


def test_the_official_clients_get_what_the_server_itself_gives_them(behind, pair):
    def replies(url):
        client = openai.OpenAI(base_url=url + "/v1", api_key="unused", max_retries=0)
        other, ask = anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0), chat_body(max_tokens=12)
        chunks = client.chat.completions.create(**ask, stream=True)
        with other.messages.stream(**ask) as messages, client.responses.stream(
                model="m", input="hi", max_output_tokens=16) as responses:
            return [client.chat.completions.create(**ask).choices[0].message.content,
                    "".join(each.choices[0].delta.content for each in chunks),
                    client.completions.create(model="m", prompt="hi", max_tokens=12).choices[0].text,
                    messages.get_final_text(), "".join(getattr(each, "delta", "") for each in responses),
                    other.messages.count_tokens(**chat_body()).input_tokens]
    gateway, router = behind(pair)
    assert replies(gateway.url) == replies(pair[0].url) and all(replies(gateway.url))
    assert router.outcomes() == {"ok": 12}


def test_the_hit_rate_is_the_data_ports(behind, serve, pair):
    """The sessions do not fit into one server, so they must be both kept in place and spread."""
    def hit_rate(url):
        for server in pair:
            server.clear_cache()
        agents = [kind(url, streamed, SYSTEM, f"{kind.__name__} {streamed}")
                  for kind in (Chat, Responses, StoredResponses, Messages) for streamed in (True, False)]
        prompt, cached = map(sum, zip(*(each.turn() for _ in range(TURNS) for each in agents)))
        return cached / prompt
    gateway, router = behind(pair)
    picked, proxied = hit_rate(gateway.url), hit_rate(serve(workers=[each.url for each in pair]).await_models().url)
    print(f"\nhit rate through the picker {picked:.3f}, through the data port {proxied:.3f}")
    assert picked == pytest.approx(proxied, abs=0.02) and proxied > 0.65
    assert router.outcomes() == {"ok": 8 * TURNS}


def test_coding_agents_work_through_a_gateway(behind, start, reasoner, tmp_path):
    gateway, router = behind([reasoner])
    for kind in (ClaudeCode, Codex):
        assert_undisturbed(start(kind(tmp_path / kind.name)).connect(gateway.url).start(), 4)
    assert router.outcomes() == {"ok": 10} and router.pool_metric("reported_cached_tokens_total") > 0

"""The real engines' streams, cut at every event, and the real coding agents in front of vLLM."""

import random

import anthropic
import openai
import pytest

import streams
from agents import CUE, SCHEMA
from cutters import Cutters
from harness import call
from programs import ClaudeCode, Codex, Opencode, assert_undisturbed
from vllm_mock import CHAT, COMPLETIONS, MESSAGES, RESPONSES, asking, events_of

READ = {"name": "read", "description": "Reads a file."}
TOOLS = {CHAT: {"type": "function", "function": {**READ, "parameters": SCHEMA}},
         MESSAGES: {**READ, "input_schema": SCHEMA}, RESPONSES: {"type": "function", **READ, "parameters": SCHEMA}}


def ask_for(path, text, limit, **fields):
    usage = {"stream_options": {"include_usage": True}} if path in (CHAT, COMPLETIONS) else {}
    return asking(path, text, limit, stream=True, **usage, **fields)


def behind_cutters(serve, start, servers):
    cutters = Cutters(start, [each.port for each in servers])
    return serve(workers=cutters.urls, health={"eject_after": 0, "interval_s": 0.2}).await_weights(), cutters


def cut_everywhere(serve, start, servers, path, ask):
    """Returns the unbroken reply, and the resumed ones."""
    router, cutters = behind_cutters(serve, start, servers)
    direct = call(servers[0].port, "POST", path, ask)
    resumed = []
    for cut in range(1, len(events_of(direct.body))):
        cutters.cuts = [cut]
        resumed.append(streams.read(path, router.await_weights().post(path, ask)))
    # A reply that is begun again would be the same here, and so would prove nothing.
    assert cutters.went_by_ids() >= router.metric("resumes_total") > 0
    return streams.read(path, direct), resumed


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, MESSAGES, RESPONSES])
def test_text_that_is_cut_anywhere_has_the_text_and_the_usage_of_the_whole(serve, start, pair, path):
    whole, resumed = cut_everywhere(serve, start, pair, path, ask_for(path, "Go on.", 8))
    assert resumed == [whole] * len(resumed) and whole.usage[1] == 8


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, MESSAGES, RESPONSES])
def test_so_has_text_on_sglang(serve, start, sglangs, path):
    """Chat and Completions go on by their text, and the others are written again."""
    router, cutters = behind_cutters(serve, start, sglangs[:2])
    ask = ask_for(path, "Go on.", 8)
    direct = call(sglangs[0].port, "POST", path, ask)
    events, whole = events_of(direct.body), streams.read(path, direct)
    for cut in range(1, len(events)):
        cutters.cuts = [cut]
        resumed = streams.read(path, router.await_weights().post(path, ask))
        # With only the usage lost, no worker is asked again, and the prompt's tokens are the router's estimate.
        if path in (CHAT, COMPLETIONS) and cut == len(events) - 2:
            resumed = resumed._replace(usage=(whole.usage[0], *resumed.usage[1:]))
        assert resumed == whole, cut
    assert router.metric("resumes_total") > 0


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
def test_text_that_was_held_back_for_a_stop_string_goes_on_too(serve, start, pair, path):
    """It ends in the middle of a token, so the words that follow are others."""
    whole, resumed = cut_everywhere(serve, start, pair, path, ask_for(path, "Go on.", 12, stop=["never said"]))
    assert {each[3:] for each in resumed} == {whole[3:]}


@pytest.mark.slow
@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_reasoning_text_and_a_call_that_are_cut_anywhere_are_the_whole(serve, start, cleanup, reasoner, path):
    # vLLM joins the tokens that come while its API server is behind, and an event does not say how many are reasoning.
    reasoner.set_time_scale(4)
    cleanup.callback(reasoner.set_time_scale, 1)
    whole, resumed = cut_everywhere(serve, start, [reasoner] * 2, path, ask_for(path, CUE, 200, tools=[TOOLS[path]]))
    assert whole.reasoning and "café" in whole.text and whole.calls == [["read", '{"path": "src/next.py"}']]
    assert resumed == [whole] * len(resumed)


@pytest.mark.slow
def test_the_official_clients_take_streams_that_were_kept_alive_and_resumed(serve, start, reasoner):
    cutters = Cutters(start, [reasoner.port] * 2)
    router = serve(workers=cutters.urls, admission={"keep_alive_s": 0.01}).await_weights()
    cutters.cuts = [8]
    with openai.OpenAI(base_url=router.url + "/v1", api_key="unused").responses.stream(model="m", input="hi") as stream:
        assert stream.get_final_response().output_text.endswith("café.")
    cutters.cuts = [8]
    with anthropic.Anthropic(base_url=router.await_weights().url, api_key="unused").messages.stream(
            **asking(MESSAGES, "hi", 200)) as stream:
        assert stream.get_final_text().endswith("café.")
    assert router.metric("resumes_total") == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Opencode])
def test_an_agent_never_notices_that_each_reply_breaks(serve, start, reasoner, tmp_path, kind):
    cutters = Cutters(start, [reasoner.port] * 2)
    router = serve(workers=cutters.urls).await_weights()
    draw = random.Random(kind.name)
    cutters.cut = lambda ask, events: None if len(cutters.streams) % 2 == 0 else draw.randrange(1, len(events) - 2)
    assert_undisturbed(start(kind(tmp_path / "agent")).connect(router.url).start(), 4)
    assert len(cutters.streams) == 10 and cutters.went_by_ids() == router.metric("resumes_total") > 2


@pytest.mark.slow
def test_claude_code_is_served_with_its_own_name_and_limit(serve, start, reasoner, tmp_path):
    """It asks for 128,000 tokens."""
    router = serve(workers=[reasoner.url], models={"claude-*": "m"}).await_models()
    program = start(ClaudeCode(tmp_path / "agent"))
    program.take_settings(f"export ANTHROPIC_BASE_URL={router.url}\nexport ANTHROPIC_AUTH_TOKEN=none")
    assert_undisturbed(program.start(), 4)

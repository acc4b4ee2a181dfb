"""Streams whose engine dies under them. These tests kill the servers, and so come last."""

import anthropic
import openai
import psutil
import pytest

from harness import chat_body

pytestmark = pytest.mark.slow


def client_of(url):
    return openai.OpenAI(base_url=url + "/v1", api_key="unused", max_retries=0)


def ask(url, api, tokens, **fields):
    fields |= {"model": "m", "stream": True, "stream_options": {"include_usage": True}, "max_tokens": tokens}
    if api == "chat":
        return client_of(url).chat.completions.create(messages=[{"role": "user", "content": "Go on."}], **fields)
    return client_of(url).completions.create(prompt="Go on.", **fields)


def read(chunks):
    chunks = list(chunks)
    choices = [choice for each in chunks for choice in each.choices]
    assert len({each.id for each in chunks}) == 1
    text = "".join((each.delta.content or "") if hasattr(each, "delta") else each.text for each in choices)
    return text, choices[-1].finish_reason, chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens


def kill_engine(server):
    for child in psutil.Process(server.process.pid).children():
        if "EngineCore" in " ".join(child.cmdline()):
            child.kill()


def test_a_dead_engine_ends_what_cannot_be_resumed_in_each_apis_own_form(serve, large, pair):
    plain = serve(workers=[large.url], resume={"enabled": False})
    resuming = serve(workers=[large.url]).await_weights()
    client = client_of(plain.url)
    lost = [client.chat.completions.create(**chat_body(stream=True)),
            client.responses.create(model="m", input="hi", stream=True),
            anthropic.Anthropic(base_url=plain.url, api_key="unused").messages.create(
                **chat_body(stream=True, max_tokens=20_000))]
    kept = {api: ask(resuming.url, api, 300) for api in ("chat", "completions")}
    assert resuming.control("/v1/workers", {"url": pair[0].url}).status == 201
    kill_engine(large)
    for stream in lost:
        with pytest.raises((openai.APIError, anthropic.APIStatusError)) as raised:
            list(stream)
        assert not isinstance(raised.value, openai.APIConnectionError)
    assert plain.outcomes() == {"failed": 3}
    for api, stream in kept.items():
        assert read(stream) == read(ask(pair[0].url, api, 300))
    assert resuming.metric("resumes_total") == 2


def test_a_stream_whose_server_is_killed_gives_the_same_text(serve, either):
    pair = either[:2]
    router = serve(workers=[pair[0].url]).await_weights()
    streams = {api: ask(router.url, api, 300) for api in ("chat", "completions")}
    assert router.control("/v1/workers", {"url": pair[1].url}).status == 201
    pair[0].stop()
    for api, stream in streams.items():
        assert read(stream) == read(ask(pair[1].url, api, 300))
    assert router.metric("resumes_total") == 2

"""What one tenant can learn of another, and what it is charged, on the real engines."""

import json
import random

import pytest

from agents import prose
from harness import begin, wait_until
from teams import BLUE, RED, red_and_blue, usage_of
from vllm_mock import CHAT, COMPLETIONS, MESSAGES, RESPONSES, asking, cached_tokens


@pytest.fixture
def large(either):
    return either[2]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES, "/invocations"])
def test_a_tenant_gets_no_hit_from_anothers_prompt(serve, large, path):
    router = serve(workers=[large.url], **red_and_blue()).await_models()
    ask = asking(path, prose(random.Random(path), 600))
    hits = [cached_tokens(router.post(path, ask, who).json) for who in (RED, RED, BLUE, BLUE)]
    assert hits[0] == hits[2] == 0 and hits[1] == hits[3] > 500


@pytest.mark.parametrize("path", [CHAT, "/invocations"])
def test_a_stream_is_booked_with_the_engines_count_whatever_its_interval(serve, large, path):
    router = serve(workers=[large.url], **red_and_blue()).await_models()
    reply = router.post(path, asking(CHAT, "hi", stream=True, stream_interval=1000, max_tokens=150), RED)
    assert b'"usage":{' not in reply.body
    assert usage_of(router, "red", "completion_tokens", "estimated_requests") == [150, 0]


def test_a_client_that_hangs_up_is_booked_with_the_engines_count_of_its_prompt(serve, large):
    router = serve(workers=[large.url], **red_and_blue()).await_models()
    ask = asking(CHAT, "1 2 " * 500, max_tokens=10_000)
    prompt = large.post(CHAT, {**ask, "max_tokens": 1}).json["usage"]["prompt_tokens"]
    connection = begin(router.port, "POST", CHAT, {**ask, "stream": True}, RED)
    with connection.getresponse() as response:
        chunks = [json.loads(response.readline()[6:] + response.readline()) for _ in range(10)]
    connection.close()
    booked, written = wait_until(lambda: usage_of(router, "red", "prompt_tokens", "completion_tokens"))
    assert booked == prompt and written >= 9 and not any(each.get("usage") for each in chunks)

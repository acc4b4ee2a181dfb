"""Pages from other origins."""

import pytest

from harness import call
from vllm_mock import CHAT

KEY = {"Authorization": "Bearer key"}
PAGE = {"Origin": "https://chat.example"}
ASKING = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}


@pytest.fixture
def router(serve, worker):
    worker.answer(lambda e: e.reply({}, headers=[("Access-Control-Allow-Origin", "*")]))
    return serve(workers=[worker.url], env={"KEYS": "key"}, auth={"keys_env": "KEYS"}, limits={"max_body_bytes": 999},
                 cors={"origins": ["HTTPS://Chat.Example:443/", "https://*.apps.example"]})


@pytest.mark.parametrize("origin, status", [
    ("https://chat.example", 204), ("https://x.apps.example", 204), ("http://chat.example", 403),
    ("https://chat.example.evil", 403), ("null", 403)])
def test_a_preflight_needs_no_key_and_no_worker(router, worker, origin, status):
    reply = call(router.port, "OPTIONS", CHAT, headers={"Origin": origin, **ASKING})
    assert reply.status == status and worker.received == []
    assert reply.headers["Access-Control-Allow-Origin"] == (origin if status == 204 else None)
    assert status == 403 or reply.headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"


def test_a_page_can_read_every_answer(router):
    replies = [router.chat(headers={**PAGE, **KEY}), router.chat(headers=PAGE), router.chat("x" * 999, {**PAGE, **KEY}),
               router.chat(headers={**PAGE, **KEY}, model="typo"),
               call(router.port, "GET", "/v1/models", headers={**PAGE, **KEY})]
    assert [each.status for each in replies] == [200, 401, 413, 404, 200]
    assert all(each.headers.get_all("Access-Control-Allow-Origin") == [PAGE["Origin"]] for each in replies)
    assert "Access-Control-Allow-Origin" not in router.chat(headers={"Origin": "https://evil.example", **KEY}).headers

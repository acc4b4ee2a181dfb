"""Aliases, splits, fallbacks and scaling from zero."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
from harness import begin, call, chat_body, wait_until
from vllm_mock import CHAT, RESPONSES, Vllm

MODEL = "x-kvroute-model"
TEAM = {"x-tenant-id": "team"}


@pytest.fixture
def pair(start):
    return [start(Vllm({"id": name, "max_model_len": length})) for name, length in (("old", 9000), ("new", 8000))]


@pytest.fixture
def named(serve, pair):
    return lambda models, **config: serve(workers=[each.url for each in pair], models=models, **config).await_models()


def test_an_alias_changes_only_the_model_and_shares_its_cache(named, pair):
    router = named({"chat": "old", "claude-*": "chat"})
    body = b'{ "z": 1.50, "model" : "claude-opus", "messages": [{"role": "user", "content": "%s"}]}' % (b"word " * 500)
    assert router.post(CHAT, body).headers[MODEL] == "old"
    assert pair[0].received[0].body == body.replace(b' "claude-opus"', b'"old"')
    for name in ("old", "chat"):
        [offer] = router.explain(chat_body("word " * 500, model=name))["workers"]
        assert offer["cached_tokens"] > 400


def test_a_form_is_renamed_too(named, pair):
    pair[0].routes["/v1/audio/transcriptions"] = lambda _: {}
    form = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper\r\n--b--\r\n'
    reply = named({"whisper": "old"}).post("/v1/audio/transcriptions", form,
                                           {"Content-Type": "multipart/form-data; boundary=b"})
    assert reply.status == 200 and pair[0].received[0].body == form.replace(b"whisper", b"old")


def test_names_are_listed_and_exist_without_a_worker(named):
    router = named({"chat": {"split": {"old": 1, "new": 1}}, "claude-*": "new", "cold": None, "alias": "gone"})
    cards = {card["id"]: card for card in call(router.port, "GET", "/v1/models").json["data"]}
    assert set(cards) == {"old", "new", "chat", "cold", "alias"} and cards["chat"]["max_model_len"] == 8000
    assert call(router.port, "GET", "/v1/models/claude-x").json["id"] == "claude-x"
    assert [router.chat(model=name).status for name in ("cold", "alias", "typo")] == [503, 503, 404]


def test_a_split_keeps_each_conversation_on_one_side(named):
    router = named({"chat": {"split": {"old": 70, "new": 30}}})
    sides = []
    for n in range(60):
        first = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"question {n}"}]
        later = [*first, {"role": "assistant", "content": "answer"}, {"role": "user", "content": "and then?"}]
        [side] = {router.post(CHAT, {"model": "chat", "messages": each}).headers[MODEL] for each in (first, later)}
        assert len({router.chat(text, {"x-session-id": str(n)}, model="chat").headers[MODEL] for text in "abc"}) == 1
        sides.append(side)
    assert 8 <= sides.count("new") <= 28


def test_a_stored_conversation_stays_when_the_weights_change(named, pair):
    router = named({"chat": {"split": {"old": 1, "new": 0}}})
    name = router.post(RESPONSES, {"model": "chat", "input": "hi"}).json["id"]
    router.reload(workers=[each.url for each in pair], models={"chat": {"split": {"old": 0, "new": 1}}})
    assert router.post(RESPONSES, {"model": "chat", "input": "hi"}).headers[MODEL] == "new"
    reply = router.post(RESPONSES, {"model": "chat", "input": "more", "previous_response_id": name})
    assert (reply.status, reply.headers[MODEL]) == (200, "old")


@pytest.mark.parametrize("trouble", ["dead", 429, 500, 503, 400])
def test_a_model_that_is_down_or_full_falls_back(named, pair, trouble):
    router = named({"old": {"fallback": ["missing", "new"]}}, tenants={"max_inflight": 1})
    assert router.chat(model="old").headers[MODEL] == "old"
    pair[0].routes[CHAT] = lambda e: e.reply({"error": {"message": "x"}}, trouble)
    if trouble == "dead":
        pair[0].dispatch = lambda e: setattr(e, "close_connection", True)
        pair[0].stop()
    reply = router.chat(model="old")
    assert (reply.status, reply.headers[MODEL]) == ((400, "old") if trouble == 400 else (200, "new"))


@pytest.mark.threads
def test_an_alias_moves_under_load_and_no_request_fails(named, pair):
    router = named({"chat": "old"})
    is_over, replies = threading.Event(), []

    def keep_asking():
        while not is_over.is_set():
            replies.append(router.chat(model="chat", stream=True))
    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(keep_asking) for _ in range(4)]
        try:
            wait_until(lambda: len(pair[0].received) > 20)
            assert router.reload(workers=[pair[1].url], models={"chat": "new"}).status == 200
            wait_until(lambda: len(pair[1].received) > 20)
        finally:
            is_over.set()
    assert [each.result() for each in clients] == [None] * 4 and {each.status for each in replies} == {200}


def generation(worker, name, models=("chat",), **rule):
    """A config in which the alias, its worker and its tenant's labels belong together."""
    return {"workers": [{"url": worker.url, "labels": {"of": name}}], "models": {"chat": {"split": {name: 1}, **rule}},
            "tenants": {"overrides": {"team": {"require": {"of": name}, "models": list(models), "max_inflight": 1}}}}


def test_a_reload_takes_effect_whole_once_its_new_worker_has_been_probed(serve, pair):
    router = serve(**generation(pair[0], "old")).await_models()
    replies = []

    def ask_during_the_probe(exchange):
        pair[1].routes["/v1/models"] = listing
        replies.append(router.chat("hi", TEAM, model="chat"))
        return listing(exchange)
    listing, pair[1].routes["/v1/models"] = pair[1].routes["/v1/models"], ask_during_the_probe
    assert router.reload(**generation(pair[1], "new")).status == 200
    replies.append(router.chat("hi", TEAM, model="chat"))
    assert [(each.status, each.headers.get(MODEL)) for each in replies] == [(200, "old"), (200, "new")]


@pytest.mark.parametrize(("wait_s", "allowed", "status"), [(0, "chat", 200), (600, "chat", 200), (0, "other", 503)])
def test_a_queued_request_follows_its_name_if_it_still_may(serve, pair, wait_s, allowed, status):
    router = serve(**generation(pair[0], "old", wait_s=wait_s)).await_models()
    may_answer, answer = threading.Event(), pair[0].routes[CHAT]
    pair[0].routes[CHAT] = lambda exchange: may_answer.wait() and answer(exchange)
    with ThreadPoolExecutor(2) as pool:
        replies = [pool.submit(router.chat, "hi", TEAM, model="chat") for _ in range(2)]
        try:
            wait_until(lambda: router.control("/v1/stats").json["held"] == 1)
            assert router.reload(**generation(pair[1], "new", [allowed], wait_s=wait_s)).status == 200
        finally:
            may_answer.set()
    assert sorted(each.result().status for each in replies) == [200, status]
    assert len(pair[1].calls(CHAT)) == (status == 200)


def test_a_request_that_waits_for_a_model_follows_its_name(named, pair):
    router = named({"chat": {"split": {"cold": 1}, "wait_s": 600}})
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(router.chat, model="chat")
        wait_until(lambda: router.control("/v1/stats").json["held"] == 1)
        router.reload(workers=[pair[1].url], models={"chat": "new"})
    assert (reply.result().status, reply.result().headers[MODEL]) == (200, "new")


def test_a_new_rule_for_the_same_model_repeats_no_request(named, pair):
    router = named({"chat": "old"})

    def fail(exchange):
        router.reload(workers=[pair[0].url], models={"chat": {"split": {"old": 1}, "wait_s": 1}})
        exchange.reply({"error": {"message": "x"}}, 500)
    pair[0].routes[CHAT] = fail
    assert router.chat(model="chat").status == 500 and len(pair[0].calls(CHAT)) == 1


@pytest.mark.parametrize(("name", "before", "after"), [
    ("chat", {"chat": "old"}, {"chat": "new"}),
    ("chat", {"chat": {"split": {"old": 1}, "wait_s": 600}}, {"chat": "new"}),
    ("old", {}, {"old": "new"}),
    ("new", {"new": "old"}, {}),
])
def test_a_request_follows_its_name_when_a_reload_has_taken_its_worker(named, pair, name, before, after):
    router = named(before)

    def go_away(exchange):
        router.reload(workers=[pair[1].url], models=after)
        exchange.reply({"error": {"message": "shutting down"}}, 503)
    pair[0].routes[CHAT] = go_away
    assert router.chat(model=name).status == 200
    assert [each.json["model"] for worker in pair for each in worker.calls(CHAT)] == ["old", "new"]


@pytest.mark.threads
def test_a_request_waits_while_its_model_scales_from_zero(named, start):
    router = named({"cold": {"wait_s": 60}, "never": {"wait_s": 0.01}})
    assert router.chat(model="never").json["error"]["code"] == "model_starting"

    def waiting(count):
        return b'model_waiting{model="cold"} %d\n' % count in router.control("/metrics").body
    leaving = begin(router.port, "POST", CHAT, chat_body(model="cold"))
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(router.chat, model="cold")
        wait_until(lambda: waiting(2))
        leaving.close()
        wait_until(lambda: waiting(1))
        router.control("/v1/workers", {"url": start(mocks.Worker(["cold"])).url})
    assert reply.result().status == 200 and waiting(0)

import json

import pytest

from harness import wait_until
from mocks import Exchange, Kdn

SNAPSHOT, TEXT = "/knowledge/snapshot", "/knowledge/search/text"
DOCS = {"plain": {"content": ' Say "é".\n'}, "ready": {"content": "Stored.", "kv_ready": 1}}


@pytest.fixture
def indexed(serve, worker):
    """Starts a router over KDNs named k0, k1, ..., and waits for their indexes."""
    def started(*kdns, strategy="cacheroute", **knowledge):
        router = serve(workers=[worker.url], strategy=strategy, knowledge=knowledge,
                       kdns=[{"id": f"k{i}", "url": kdn.url} for i, kdn in enumerate(kdns)])
        return router.await_indexes()
    return started


@pytest.mark.threads
def test_text_goes_in_front_kv_ready_first_and_is_fetched_once(indexed, start, worker):
    kdn = start(Kdn(DOCS))
    router = indexed(kdn)
    reply = router.chat(knowledge_ids=["plain", " READY "], Injection_type="text", temperature=0)
    assert worker.received[0].json == {"model": "m", "temperature": 0, "messages": [
        {"role": "system", "content": 'Stored.\nSay "é".'}, {"role": "user", "content": "hi"}]}
    assert [reply.headers[f"x-kvroute-{name}"] for name in ("kdn", "reuse", "missing")] == ["k0", "text", None]

    router.post("/v1/completions", {"prompt": "Q", "knowledge_ids": ["ready"]})
    assert worker.received[1].json == {"prompt": "Stored.\nQ"}
    assert len(kdn.calls(TEXT)) == 1
    assert "x-kvroute-kdn" not in router.chat().headers


def test_missing_ids_are_counted_or_refused(indexed, serve, start, worker):
    kdn = start(Kdn(DOCS))
    reply = indexed(kdn).chat(knowledge_ids=["no", "nor"])
    assert (reply.status, reply.headers["x-kvroute-missing"], reply.headers["x-kvroute-kdn"]) == (200, "2", "k0")
    assert len(worker.received[0].json["messages"]) == 1

    reply = serve(workers=[worker.url]).chat(knowledge_ids=["ready"])
    assert (reply.status, reply.headers["x-kvroute-missing"], reply.headers["x-kvroute-kdn"]) == (200, "1", None)

    strict = indexed(kdn, on_missing="error")
    assert strict.chat(knowledge_ids=["ready", "no"]).json["error"]["code"] == "knowledge_not_found"
    assert strict.inflight() == 0


@pytest.mark.threads
def test_the_index_is_paged_follows_changes_and_goes_nowhere(indexed, start, worker):
    kdn = start(Kdn({f"private-{i}": {"content": f"text {i}"} for i in range(25)}))
    router = indexed(kdn, page_size=10, refresh_s=0.02)
    assert [each.json["offset"] for each in kdn.calls(SNAPSHOT)[:3]] == [0, 10, 20]
    assert router.kdns()["k0"]["items"] == 25
    router.chat(knowledge_ids=["private-24"])

    kdn.items = {"private-24": {"content": "rewritten"}}
    wait_until(lambda: router.kdns()["k0"]["items"] == 1)
    router.chat(knowledge_ids=["private-24"])
    assert [each.json["messages"][0]["content"] for each in worker.received] == ["text 24", "rewritten"]
    shown = router.control("/debug/strategy").body + b"".join(each.body for each in worker.received)
    router.stop()
    assert "private" not in shown.decode() + router.log


def endless(exchange):
    ask = json.loads(exchange.body)
    return {"items": [{"kid": f"n{ask['offset'] + i}"} for i in range(ask["limit"])]}


@pytest.mark.parametrize("fault", [
    Exchange.hang,
    lambda e: e.reply({}, 500),
    lambda e: e.reply(b'{"items":[{"kid":"a","len'),
    lambda e: {"items": "none"},
    lambda e: {"items": [{"length": 5}]},
    lambda e: {"items": [{"kid": "a"}], "count": 2},
    lambda e: {"items": [{"kid": f"same{i}"} for i in range(10)]},
    endless,
], ids=["hangs", "500", "truncated", "no-list", "no-id", "miscounted", "repeats", "endless"])
def test_a_bad_kdn_keeps_its_index_and_spoils_no_other(indexed, start, fault):
    bad, good = start(Kdn(DOCS)), start(Kdn({}))
    router = indexed(bad, good, refresh_s=0.02, timeout_s=0.5, page_size=10, max_items=100)
    bad.routes[SNAPSHOT] = fault
    good.items = {"new": {"content": "New."}}
    wait_until(lambda: router.kdns()["k0"]["stale"] and router.kdns()["k1"]["items"] == 1)
    assert router.kdns()["k0"]["items"] == 2
    for kid, kdn in [("ready", "k0"), ("new", "k1")]:
        reply = router.chat(knowledge_ids=[kid])
        assert (reply.headers["x-kvroute-kdn"], reply.headers["x-kvroute-missing"]) == (kdn, None)


def test_a_kdn_that_hangs_from_the_start_holds_up_nothing(serve, start, worker):
    hung, good = start(Kdn(DOCS)), start(Kdn(DOCS))
    hung.routes = {SNAPSHOT: Exchange.hang, TEXT: Exchange.hang}
    router = serve(workers=[worker.url], kdns=[{"id": "a", "url": hung.url}, {"id": "b", "url": good.url}],
                   knowledge={"timeout_s": 3600}, strategy="cacheroute")
    wait_until(lambda: router.kdns()["b"]["items"])
    assert router.chat(knowledge_ids=["ready"]).headers["x-kvroute-kdn"] == "b"
    assert router.chat(knowledge_ids=["unknown"]).headers["x-kvroute-missing"] == "1"


@pytest.mark.threads
def test_text_comes_from_another_kdn_when_the_chosen_one_fails(indexed, start):
    first, second = start(Kdn(DOCS)), start(Kdn(DOCS))
    router = indexed(first, second, timeout_s=0.5, cache_bytes=0)
    first.routes[TEXT] = Exchange.hang
    for _ in range(3):
        reply = router.chat(knowledge_ids=["ready"])
        assert (reply.headers["x-kvroute-kdn"], reply.headers["x-kvroute-missing"]) == ("k1", None)
    assert len([each for each in first.calls(TEXT) if each.json["knowledge_ids"]]) == 1

    first.routes[TEXT] = first.search
    wait_until(lambda: router.chat(knowledge_ids=["ready"]).headers["x-kvroute-kdn"] == "k0")
    first.items = {}
    assert router.chat(knowledge_ids=["ready"]).headers["x-kvroute-kdn"] == "k1"


@pytest.mark.parametrize("fault, tries", [(Exchange.hang, 1), (lambda e: e.reply({}, 500), 3)])
def test_the_only_kdn_is_left_alone_while_its_texts_fail(indexed, start, fault, tries):
    kdn = start(Kdn(DOCS))
    router = indexed(kdn, timeout_s=0.5, refresh_s=0.02)
    kdn.routes[TEXT] = fault
    assert [router.chat(knowledge_ids=["ready"]).headers["x-kvroute-missing"] for _ in range(8)] == ["1"] * 8
    assert len([each for each in kdn.calls(TEXT) if each.json["knowledge_ids"]]) == tries

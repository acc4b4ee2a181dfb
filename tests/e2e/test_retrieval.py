import pytest

from harness import wait_until
from mocks import Embedder, Exchange, Kdn, embedded

TEXT = "/knowledge/search/text"
OTTERS, LAVA = "Otters hold hands while they sleep.", "Basalt forms when lava cools quickly."


@pytest.fixture
def embedder(start):
    return start(Embedder())


@pytest.fixture
def rag(serve, worker, embedder):
    """Starts a router, registers the KDNs as k0, k1, ..., and refreshes them."""
    def started(*kdns, **knowledge):
        router = serve(workers=[worker.url],
                       knowledge={"embeddings": {"url": embedder.url, "model": "e5"}, **knowledge})
        for i, kdn in enumerate(kdns):
            router.register("kdn", f"k{i}", kdn)
        refresh(router)
        return router
    return started


def refresh(router):
    return router.control("/admin/refresh_knowledge", {}).json


def ask(router, worker, question):
    """The outcome of retrieval, and the text that it put in front."""
    reply = router.chat(question, RAG=True)
    *context, _ = worker.received[-1].json["messages"]
    assert reply.status == 200 and "RAG" not in worker.received[-1].json
    return reply.headers["x-kvroute-retrieval"], "".join(each["content"] for each in context)


@pytest.mark.threads
def test_the_union_is_searched_and_only_changes_are_fetched(rag, start, worker, embedder):
    first, second = start(Kdn({"otters": embedded(OTTERS)})), start(Kdn({"lava": embedded(LAVA)}))
    router = rag(first, second)
    for _ in range(2):
        assert refresh(router)["entries"] == 2 and router.control("/debug/status").json["faiss_total"] == 2
        assert ask(router, worker, " Do otters hold hands? ") == ("ok", OTTERS)
        assert ask(router, worker, "when lava cools") == ("ok", LAVA)
    assert embedder.received[0].json == {"model": "e5", "input": "Do otters hold hands?"}
    assert ask(router, worker, "???") == ("no_match", "")

    second.items = {"comets": embedded("Comets have two tails."), "lava": embedded("Sourdough rises.")}
    first.items = {}
    result = refresh(router)
    assert [result[key] for key in ("ok", "added", "updated", "removed", "entries")] == [True, 1, 1, 1, 2]
    assert [each.json["knowledge_ids"] for each in second.calls(TEXT) if "embedding" in each.json["need_fields"]] == [
        ["lava"], ["comets", "lava"]]
    assert ask(router, worker, "sourdough rises") == ("ok", "Sourdough rises.")
    router.control("/v1/kdn/unregister", {"kdn_id": "k1"})
    wait_until(lambda: router.control("/debug/status").json["faiss_total"] is None)


@pytest.mark.parametrize("settings, expected", [
    ({}, 1), ({"top_k": 3}, 2), ({"top_k": 3, "min_ratio": 0}, 3), ({"top_k": 3, "min_score": 0.95}, 1)])
def test_the_cut_offs_are_settings(rag, start, worker, embedder, settings, expected):
    embedder.routes["/v1/embeddings"] = lambda _: {"data": [{"embedding": [2, 0]}]}
    vectors = {"a": [1, 0], "b": [0.8, 0.6], "c": [0.6, 0.8], "d": [0, 1]}
    kdn = start(Kdn({name: {"content": name, "embedding": vector} for name, vector in vectors.items()}))
    assert ask(rag(kdn, **settings), worker, "?") == ("ok", "\n".join("abc"[:expected]))


@pytest.mark.threads
def test_a_bad_item_or_kdn_spoils_only_itself_and_a_failed_fetch_is_repeated(rag, start, worker):
    items = {"short": {"content": "x", "embedding": [1, 0]}, "lying": embedded("otters sleep", embed_dim=8),
             "junk": {"content": "x", "embedding": ["a"] * 32}, "": embedded("no id"), "not hex!": embedded(OTTERS)}
    good, flaky, down = start(Kdn(items)), start(Kdn({"lava": embedded(LAVA)})), Kdn({})
    flaky.routes[TEXT] = lambda exchange: exchange.reply(b'{"items":[{"id":"lava","embedding":[0.1,')
    down.stop()
    router = rag(down, good, flaky)
    assert [(each["kdn_id"], each["ok"], each["entries"], each["skipped"]) for each in refresh(router)["kdns"]] == [
        ("k0", False, 0, 0), ("k1", True, 4, 1), ("k2", False, 1, 0)]
    router.register("kdn", "rival", start(Kdn({"not hex!": {"content": OTTERS, "embedding": [1] + [0] * 31}})))
    refresh(router)
    assert ask(router, worker, "otters sleep") == ("ok", OTTERS)
    flaky.routes[TEXT] = flaky.search
    refresh(router)
    assert ask(router, worker, "when lava cools") == ("ok", LAVA)


def test_a_failed_retrieval_says_why_and_costs_no_request(rag, serve, start, worker, embedder):
    def says(router, reason):
        assert ask(router, worker, "otters") == (reason, "")
        assert router.control("/v1/stats").json["retrieval"][reason] > 0
        wait_until(lambda: reason in router.log)
    says(serve(workers=[worker.url]), "no_embedder")
    says(rag(), "no_vectors")
    router = rag(start(Kdn({"otters": embedded(OTTERS)})), timeout_s=0.5)
    for reason, fault in [("embedder_failed", Exchange.hang), ("embedder_failed", lambda _: {"data": 1}),
                          ("wrong_dimension", lambda _: {"data": [{"embedding": [1, 0]}]})]:
        embedder.routes["/v1/embeddings"] = fault
        says(router, reason)

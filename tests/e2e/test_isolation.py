"""Nothing that one tenant leaves on a worker is within another's reach."""

import itertools
import json
import random
import re
import uuid

import pytest

import mocks
from harness import KVROUTE, ROOT, call, run
from teams import BLUE, RED, red_and_blue
from vllm_mock import CHAT, COMPLETIONS, MESSAGES, RESPONSES, Vllm, asking, cached_tokens

APIS = [CHAT, COMPLETIONS, RESPONSES, MESSAGES]


class Store(mocks.Worker):
    """Answers on every path, and shows whatever it has stored to anyone who asks."""

    def __init__(self, engine="vllm"):
        super().__init__()
        self.routes["/v1/models"] = lambda _: {"data": [{"id": "m", "owned_by": engine}]}
        self.things = []

    def dispatch(self, exchange):
        path = exchange.path.split("?")[0]
        if "x-request-id" not in exchange.headers:  # It is one of the router's own probes.
            return super().dispatch(exchange)
        self.received.append(mocks.Received(exchange))
        if exchange.command == "GET" and path.count("/") == 2:
            return exchange.reply({"data": [{"id": each} for each in self.things]})
        named = [each for each in self.things if each in path]
        self.things += [] if named else [uuid.uuid4().hex]
        exchange.reply({"id": (named or self.things)[-1]})


@pytest.mark.unsanitized
@pytest.mark.parametrize("path", APIS)
def test_on_llama_cpp_a_tenant_gets_no_hit_from_anothers_prompt(serve, llama, path):
    router = serve(workers=[llama()], **red_and_blue()).await_models()
    ask = asking(path, "".join(random.Random(1).choices("abcdefgh ", k=1000)), model="tiny")
    own, other = [cached_tokens(router.post(path, ask, who).json) for who in (RED, RED, BLUE)][1:]
    unrelated = cached_tokens(router.post(path, asking(path, "z" * 1000, model="tiny"), RED).json)
    assert own > 1000 and other <= unrelated < 50


@pytest.mark.unsanitized
def test_on_llama_cpp_token_ids_find_nothing_of_another_tenant(serve, llama):
    url = llama()
    router = serve(workers=[url], **red_and_blue()).await_models()
    ask = {"model": "tiny", "prompt": [70 + n % 7 for n in range(300)], "max_tokens": 1, "cache_prompt": True}
    assert [router.post(COMPLETIONS, ask, who).json["timings"]["cache_n"] for who in (RED, BLUE)] == [0, 0]


def test_a_stream_that_llama_cpp_keeps_is_its_tenants(serve, start):
    engine, kept = start(mocks.Worker()), []
    engine.answer(lambda e: kept.append(e.headers["X-Conversation-Id"]) or {"choices": []})
    engine.routes["/v1/streams/lookup"] = lambda _: [{"conversation_id": each} for each in kept]
    router = serve(workers=[engine.url], **red_and_blue())
    assert router.chat(headers={**RED, "X-Conversation-Id": "chat-1"}).status == 200
    engine.routes[f"/v1/stream/{kept[0]}"] = engine.routes["/v1/stream"] = lambda _: {}
    lookup = {"conversation_ids": ["chat-1"]}
    assert router.post("/v1/streams/lookup", lookup, BLUE).status == 404
    assert router.post("/v1/streams/lookup", lookup, RED).json == [{"conversation_id": "chat-1"}]
    for method, path in itertools.product(("GET", "DELETE"), ("/v1/stream/chat-1", "/v1/stream?conv_id=chat-1")):
        assert [call(router.port, method, path, headers=who).status for who in (BLUE, RED)] == [404, 200]
    assert call(router.port, "GET", f"/v1/stream/{kept[0]}", headers=BLUE).status == 404


def test_sglangs_messages_route_gets_a_marker_since_it_has_no_salt(serve, start):
    engine = start(Store("sglang"))
    router = serve(workers=[engine.url], **red_and_blue()).await_models()
    for who in (RED, RED, BLUE):
        assert router.post(MESSAGES, asking(MESSAGES, "hi", system="Be brief."), who).status == 200
    first, again, other = [each.json["system"] for each in engine.received]
    assert first == again != other and re.fullmatch(r"\[[0-9a-f]{12}]\nBe brief.", other)


@pytest.mark.parametrize("word", ["yes", "on", "true", "True", "1"])
def test_a_word_for_true_is_no_shared_salt(serve, start, word):
    engine = start(Vllm())
    router = serve(workers=[engine.url], **red_and_blue({"cache_salt": word}, {"cache_salt": word})).await_models()
    assert [router.chat(headers=who).status for who in (RED, BLUE)] == [200, 200]
    assert len({each.json["cache_salt"] for each in engine.received}) == 2


@pytest.mark.parametrize("word", ["no", "off", "false", "auto"])
def test_a_word_that_may_have_been_meant_as_a_flag_is_an_error(word):
    config = {"tenants": {"overrides": {"a": {"cache_salt": word}}}}
    done = run(KVROUTE, "config", "check", "-", stdin=json.dumps(config))
    assert done.returncode == 2 and "tenants.overrides.a.cache_salt: must be true, false" in done.stderr


def test_tenants_share_a_cache_if_the_operator_says_so(serve, start):
    engine = start(Vllm())
    router = serve(workers=[engine.url], **red_and_blue(cache_salt=False)).await_models()
    assert router.chat(headers=RED).status == 200 and "cache_salt" not in engine.received[0].json


def test_a_key_with_a_list_of_models_gets_its_own_job_and_no_other(serve, start):
    router = serve(workers=[start(Store()).url], **red_and_blue(models=["m"])).await_models()
    job = router.post("/v1/videos", {"model": "m", "prompt": "a cat"}, RED).json["id"]
    for path in (f"/v1/videos/{job}", f"/v1/videos/{job}/content"):
        assert [call(router.port, "GET", path, headers=who).status for who in (RED, BLUE)] == [200, 404]


def test_a_file_is_its_tenants_in_a_prompt_too_and_after_a_restart(serve, start, tmp_path):
    config = {"workers": [start(Store()).url], "registry": {"state_file": str(tmp_path / "state")}, **red_and_blue()}
    first = serve(**config)
    file = first.post("/v1/files", b"text", {**RED, "Content-Type": "text/plain"}).json["id"]
    first.stop()
    router = serve(**config)
    content = [{"type": "file", "file": {"file_id": file}}]
    tools = [{"type": "code_interpreter", "container": {"file_ids": [file]}}]
    for fields in ({"content": content}, {"tools": tools}):
        assert [router.chat(headers=who, **fields).status for who in (RED, BLUE)] == [200, 404]
    schema = {"properties": {"file_id": {"type": "string"}, "file_ids": {"type": "array"}}}
    own_data = {"guided_json": schema, "tools": [{"parameters": schema}], "documents": [{"file_id": "mine"}]}
    assert router.chat(headers=BLUE, **own_data).status == 200


def test_a_kdn_can_be_kept_for_some_tenants(serve, start, worker):
    kdn = start(mocks.Kdn({"doc": {"content": "The plans."}}))
    router = serve(workers=[worker.url], kdns=[{"url": kdn.url, "tenants": ["red"]}], **red_and_blue()).await_indexes()
    for who in (RED, BLUE):
        router.chat(headers=who, knowledge_ids=["doc"])
    assert [b"The plans." in each.body for each in worker.received] == [True, False]


def test_a_route_that_is_not_known_is_closed_to_tenants_until_it_is_opened(serve, start):
    engine = start(Store())
    closed, opened = (serve(workers=[engine.url], routes=routes, **red_and_blue()) for routes in ([], ["/v1/new"]))
    assert closed.post("/v1/new", {"model": "m"}, RED).json["error"]["code"] == "route_closed"
    assert opened.post("/v1/new", {"model": "m"}, RED).status == serve(workers=[engine.url]).post("/v1/new", {}).status


def stated_rules():
    """Each route's rule, from the table in the manual."""
    table = (ROOT / "docs/tenants.md").read_text().split("| rule | routes |")[1].split("\n\n")[0]
    rows = [line.split("|")[1:3] for line in table.splitlines()[2:]]
    return {(path, rule.strip(" *").lower()) for rule, paths in rows for path in re.findall("`(/[^`]*)`", paths)}


def routers_table():
    source = (ROOT / "engine/protocol/routes.cpp").read_text().split("kRoutes = ")[1].split("});")[0]
    routes = re.findall(r'{"(/[^"]*)", \w+, Ownership::(\w+)(.*)},', source)
    assert len(routes) == source.count('{"') > 50
    return [(path, "closed" if "stays_closed" in rest else rule) for path, rule, rest in routes]


class Walk:
    """Red goes first on a route, and then blue tries to reach what red has left."""

    def __init__(self, router, engine, rng):
        self.router, self.engine, self.rng = router, engine, rng

    def sent(self, path, body):
        assert [self.router.post(path, body, who).status for who in (RED, BLUE)] == [200, 200], path
        return [each.json for each in self.engine.received[-2:]]

    def is_hidden(self, method, path, body=None):
        count = len(self.engine.received)
        return call(self.router.port, method, path, body, BLUE).status == 404 and len(self.engine.received) == count

    def none(self, path):
        name = f"name-{self.rng.random()}"
        part = {"type": self.rng.choice(["image_url", "input_image", "video_url", "input_audio"]), "uuid": name}
        red, blue = self.sent(path, asking(CHAT, [part], session_id=name))
        assert red["messages"][0]["content"][-1]["uuid"] != blue["messages"][0]["content"][-1]["uuid"], path
        assert red["session_id"] != blue["session_id"], path

    def input(self, path):
        self.none(path)
        red, blue = self.sent(path, {"model": "m", "input": "hi", "cache_salt": "same"})
        assert red["cache_salt"] != blue["cache_salt"] or red["cache_prompt"] is blue["cache_prompt"] is False, path

    def prompt(self, path):
        self.none(path)
        red, blue = self.sent(path, {"model": "m", "prompt": "hi"})
        assert red != blue and any(red.get(key) != blue.get(key) for key in ("cache_salt", "extra_key", "prompt")), path

    def response(self, path):
        name = self.router.post(path, {"model": "m", "input": "hi"}, RED).json["id"]
        assert self.is_hidden("GET", f"{path}/{name}") and self.is_hidden("POST", f"{path}/{name}/cancel")
        assert self.is_hidden("POST", path, {"model": "m", "previous_response_id": name})

    def object(self, path):
        name = self.router.post(path, {"model": "m"}, RED).json["id"]
        shelf = "/".join(path.split("/")[:3])
        assert all(self.is_hidden(method, f"{shelf}/{name}{rest}")
                   for method in ("GET", "DELETE", "POST") for rest in ("", "/content")), path
        assert call(self.router.port, "GET", f"{shelf}/{name}", headers=RED).status == 200, path
        assert [name.encode() in call(self.router.port, "GET", shelf, headers=who).body
                for who in (RED, BLUE)] == [True, False], path

    def stream(self, path):
        name = f"chat-{self.rng.randrange(10**9)}"
        self.router.chat(headers={**RED, "X-Conversation-Id": name})
        assert self.is_hidden(*(("POST", path, {"conversation_ids": [name]}) if path.endswith("lookup") else
                                ("GET", f"{path}/{name}")))

    def closed(self, path):
        assert {call(self.router.port, method, path, {}, RED).status for method in ("GET", "POST")} == {403}


@pytest.mark.parametrize("seed, engine", list(enumerate(["vllm", "sglang", "llamacpp", ""])))
def test_every_route_has_a_stated_rule_and_keeps_to_it(serve, start, seed, engine):
    routes, rng, store = routers_table(), random.Random(seed), start(Store(engine))
    assert set(routes) == stated_rules()
    walk = Walk(serve(workers=[store.url], **red_and_blue()).await_models(), store, rng)
    for path, rule in rng.sample(routes, len(routes)):
        getattr(walk, rule)(path)

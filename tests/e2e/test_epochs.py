"""The gate follows weights that change under a running server."""

import itertools
import json

import pytest

import mocks
import vllm_mock
from connector_mocks import Engine, Wire
from harness import wait_until
from vllm_mock import CHAT

PREFILL = "x-kvroute-prefill-worker"
RARELY, OFTEN = {"interval_s": 600}, {"interval_s": 0.05}
numbers = itertools.count()


class Trained(Engine):
    """It shows an update as vLLM's development mode does, or with the connector of SGLang as that does."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.version, self.updates, self.scrapes = "default", 0, 0
        if self.connector == "sglang":
            self.cards[0]["owned_by"] = "sglang"
            self.routes["/model_info"] = lambda _: {"model_path": "/m", "weight_version": self.version}
        else:
            self.routes["/weight_info"] = lambda _: {"weight_version": self.version}
        self.page = self.routes["/metrics"](None)
        self.routes["/metrics"] = self.scrape

    def scrape(self, _):
        self.scrapes += 1
        name = b'vllm:rl_weight_update_operation_duration_seconds_count{operation="finish"}'
        return self.page + b"%s %d\n" % (name, self.updates)

    def update(self, weights, version=None):
        self.weights = weights
        if version:
            self.version = version
        else:
            self.updates += 1


@pytest.fixture
def fleet(serve, start):
    def started(connector="nixl", roles=("prefill", "decode"), prepare=lambda *engines: None, health=OFTEN, **config):
        wire = Wire()
        engines = [start(Trained(wire, connector, role)) for role in roles]
        prepare(*engines)
        router = serve(workers=[each.entry(str(n)) for n, each in enumerate(engines)], health=health, **config)
        return router.await_weights(), *engines
    return started


def is_split(router, **fields):
    return PREFILL in router.chat(f"{next(numbers)} " + "word " * 8000, **fields).headers


def denied_for(router, **fields):
    [offer] = router.explain({"model": "m", "prompt": "word " * 8000, **fields})["transfers"]
    return offer["fields"]


@pytest.mark.parametrize("version, field", [(None, "weights"), ("step-2", "model.weight_version")])
def test_the_gate_closes_at_the_first_sign_and_opens_when_both_have_the_new_weights(fleet, version, field):
    router, prefill, decode = fleet(health=RARELY)
    assert is_split(router)
    prefill.update(1, version)
    assert not is_split(router) and len(prefill.received) == 1
    wait_until(lambda: denied_for(router) == [field])
    router, prefill, decode = fleet()
    for each in (prefill, decode):
        each.update(1, version)
    wait_until(lambda: is_split(router))
    assert prefill.wire.transfers == [(1, 1)]


def test_kv_that_was_computed_just_before_an_update_does_not_move(fleet):
    router, prefill, decode = fleet(health=RARELY)
    prefill.routes[CHAT] = lambda exchange: (prefill.generate(exchange), decode.update(1))[0]
    assert not is_split(router) and len(prefill.received) == 1 and not prefill.wire.transfers


def test_sglangs_servers_are_paired_only_at_one_version(fleet):
    router, prefill, decode = fleet("sglang", health=RARELY)
    for each in (prefill, decode):
        each.update(1, "step-1")
    assert is_split(router)
    prefill.update(2, "step-2")
    assert router.chat().json["error"]["code"] == "no_prefill_worker" and prefill.wire.transfers == [(1, 1)]


def test_servers_that_cannot_be_weighed_and_have_no_label_must_have_had_the_same_updates(fleet):
    router, prefill, decode = fleet("sglang")
    for step in (1, 2):
        prefill.update(step)
        wait_until(lambda: not is_split(router))
        assert not is_split(router)
        decode.update(step)
        wait_until(lambda: is_split(router))
        assert prefill.wire.transfers[-1] == (step, step)
        for each in (prefill, decode):
            wait_until(lambda seen=each.scrapes: each.scrapes > seen + 2)


def test_a_worker_that_does_not_say_whether_it_has_new_weights_moves_nothing(fleet):
    router, prefill, _ = fleet(health=RARELY)
    prefill.routes["/weight_info"] = lambda exchange: exchange.hang()
    assert not is_split(router) and not prefill.received


def test_an_update_that_is_smaller_than_the_tolerance_shows_against_the_workers_own_signature(fleet):
    router, prefill, decode = fleet()
    prefill.update(0.02)
    wait_until(lambda: denied_for(router) == ["weights"])
    decode.update(0.02)
    wait_until(lambda: is_split(router))


def test_weights_that_change_with_no_sign_are_found_by_a_spot_check(fleet):
    router, prefill, _ = fleet()
    prefill.weights = 1
    wait_until(lambda: denied_for(router) == ["weights"])


def test_new_weights_end_a_workers_hits(fleet):
    router, engine = fleet(roles=["both"])
    ask = {"model": "m", "messages": [{"role": "user", "content": "word " * 800}]}
    router.post(CHAT, ask)
    assert router.explain(ask)["workers"][0]["cached_tokens"] > 0
    engine.update(1)
    wait_until(lambda: router.explain(ask)["workers"][0]["cached_tokens"] == 0)


def test_a_worker_with_new_weights_loads_no_kv_from_a_kdn(serve, start):
    engine, kdn = start(Trained(Wire(), "none")), start(mocks.Kdn({"doc": {"content": "Stored.", "kv_ready": 1}}))
    config = {"workers": [{"url": engine.url, "control_port": engine.port}], "kdns": [kdn.url],
              "strategy": "cacheroute", "health": RARELY}
    router = serve(**config).await_indexes()
    assert router.chat(knowledge_ids=["doc"]).headers["x-kvroute-reuse"] == "kv"
    engine.update(1)
    for each in (router, serve(**config).await_indexes()):
        assert each.chat(knowledge_ids=["doc"]).headers["x-kvroute-reuse"] == "text"


@pytest.mark.parametrize("changes", ["neither", "the first", "the second"])
def test_a_stream_is_resumed_only_with_the_weights_that_began_it(fleet, changes):
    router, *engines = fleet("none", ["both"] * 2, health=RARELY, resume={"enabled": True})

    def break_off(exchange):
        first, second = sorted(engines, key=lambda each: each is not exchange.server)
        second.routes[CHAT] = second.generate
        if changes != "neither":
            (first if changes == "the first" else second).update(1)
        vllm_mock.send(exchange, vllm_mock.stream(CHAT).tokens)
    for each in engines:
        each.routes[CHAT] = break_off
    assert router.chat(stream=True).body.endswith(vllm_mock.DONE) == (changes == "neither")
    assert sum(len(each.received) for each in engines) == (2 if changes == "neither" else 1)


def answering(values_for):
    def weigh(exchange):
        values = values_for(json.loads(exchange.body))
        return {"choices": [{"logprobs": {"top_logprobs": [dict(zip("abcde", values))]}}]}
    return weigh


@pytest.mark.parametrize("logits, fields", [([21, 20, 15], []), ([21, 18, 15], ["weights"])])
def test_raw_logits_tell_weights_apart(fleet, logits, fields):
    def prepare(prefill, decode):
        prefill.routes[mocks.WEIGHING] = answering(lambda _: [21, 20, 15])
        decode.routes[mocks.WEIGHING] = answering(lambda _: logits)
    assert denied_for(fleet(prepare=prepare)[0]) == fields


@pytest.mark.parametrize("noise, fields", [(0, ["weights"]), (0.03, [])])
def test_a_quiet_server_shows_a_change_that_a_noisy_one_could_not(fleet, noise, fields):
    def prepare(prefill, decode):
        asked = itertools.count()
        prefill.routes[mocks.WEIGHING] = answering(lambda _: [-1 - noise * (next(asked) // 12 % 2)])
        decode.routes[mocks.WEIGHING] = answering(lambda _: [-1.049])
    assert denied_for(fleet(prepare=prepare, health=RARELY)[0]) == fields


def test_an_adapter_that_is_loaded_again_from_the_same_path_is_told_apart(fleet):
    tuned = {}

    def prepare(*engines):
        for each in engines:
            each.cards.append({"id": "sql", "parent": "m", "root": "/a"})
            each.routes[mocks.WEIGHING] = answering(lambda ask, each=each: [-1 - tuned.get((each, ask["model"]), 0)])
    router, prefill, _ = fleet(prepare=prepare)
    assert is_split(router, model="sql")
    tuned[prefill, "sql"] = 0.5
    wait_until(lambda: denied_for(router, model="sql") == ["adapters"])
    assert is_split(router)

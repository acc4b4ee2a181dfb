"""Rules that must hold, and keys that are revoked."""

import json
import random

import pytest

import mocks
from connector_mocks import Engine, Wire
from harness import KVROUTE, call, run, wait_until
from teams import BLUE, RED, red_and_blue
from vllm_mock import CHAT, send, stream

PREFILL, SOURCE, WORKER = "x-kvroute-prefill-worker", "x-kvroute-kv-source", "x-kvroute-worker"
IN_EU = {"require": {"region": "eu"}}
EU_ONLY = {"name": "require", "config": {"label": "region", "value": "eu"}}


def in_regions(url, **entry):
    return [{"id": f"{region}{entry.get('pool', '')}", "url": url, "labels": {"region": region}, **entry}
            for region in ("us", "eu")]


def workers_met(router, headers=None):
    return {router.chat(str(n), headers).headers[WORKER] for n in range(20)}


@pytest.mark.parametrize("config, words", [
    ({"strategy": {"with": [{"name": "require", "config": {"tenants": ["EU"]}}]}},
     'strategy.with[0].config.tenants: "EU" is not in tenants.overrides'),
    ({"strategy": {"with": [{"name": "require", "config": {"tenants": "red, blue"}}]}}, "is taken for one name"),
    ({"pools": [{"name": "p", "strategy": {"with": {"name": "reserve", "config": {"tenants": "ue"}}}}]}, '"ue" is not'),
    ({"strategy": {"with": [{"name": "require", "config": {"tenants": ""}}]}}, "config.tenants: is empty"),
    ({"strategy": {"with": [{"name": "require", "config": {"value": None}}]}}, "config.value: is empty"),
    ({"kdns": [{"url": "127.0.0.1:1", "tenants": ["Eu"]}]}, 'kdns[0].tenants: "Eu" is not')])
def test_a_name_that_matches_no_tenant_is_an_error(config, words):
    done = run(KVROUTE, "config", "check", "-", stdin=json.dumps({**config, "tenants": {"overrides": {"eu": {}}}}))
    assert done.returncode == 2 and words in done.stderr, done.stderr


def test_a_faulty_filter_refuses(serve, worker):
    router = serve(workers=[worker.url], strategy={"with": [{"name": "wayward", "config": {"flaw": "throws"}}]})
    assert {router.chat().status for _ in range(15)} == {503} and not worker.received


def test_a_filter_outlasts_a_swap_and_holds_in_a_pool_with_its_own_strategy(serve, worker):
    router = serve(workers=in_regions(worker.url), strategy={"with": [EU_ONLY]},
                   pools=[{"name": "main"}, {"name": "canary", "strategy": "random", "workers_of": "main"}])
    assert workers_met(router) == {"eu"}
    for body in ({"name": "least_delay", "config": {"risk": 0.5}}, {"name": "round_robin", "with": ["prefer"]}):
        assert call(router.control_port, "PUT", "/v1/strategy?pool=main", body).status == 200
        assert workers_met(router) == {"eu"}
    assert {router.chat(str(n)).headers["x-kvroute-pool"] for n in range(40)} == {"main", "canary"}


@pytest.mark.parametrize("strategy", ["least_delay", "round_robin", "random", "cacheroute", "lmetric"])
def test_a_tenants_labels_hold_under_every_strategy_and_pool(serve, worker, strategy):
    router = serve(workers=[*in_regions(worker.url, pool="a"), in_regions(worker.url, pool="b")[0]], strategy=strategy,
                   pools=[{"name": "a"}, {"name": "b", "strategy": "random"}], **red_and_blue(IN_EU))
    assert workers_met(router, RED) == {"eua"} and "usb" in workers_met(router, BLUE)


def test_a_tenants_labels_hold_in_whatever_letter_case_a_gateway_names_it(serve, worker):
    router = serve(workers=in_regions(worker.url), strategy="round_robin", tenants={"overrides": {"eu": IN_EU}})
    assert workers_met(router, {"x-tenant-id": "EU"}) == {"eu"}


def test_a_tenants_labels_hold_for_a_retry_a_fallback_and_a_resumed_stream(serve, start):
    home, abroad = start(mocks.Worker()), start(mocks.Worker(["m", "spare"]))
    router = serve(workers=[{"url": home.url, "labels": {"region": "eu"}}, abroad.url], resume={"enabled": True},
                   models={"m": {"fallback": "spare"}}, health={"eject_after": 0}, **red_and_blue(IN_EU))
    router.await_weights()
    home.answer(lambda e: e.reply({}, 503))
    assert router.chat(headers=RED).status == 503
    home.answer(lambda e: send(e, stream(CHAT).tokens))
    assert b"worker_failed" in router.chat(headers=RED, stream=True).body and not abroad.received


@pytest.mark.parametrize("connector, role, header", [("nixl", "prefill", PREFILL), ("p2p", "both", SOURCE)])
def test_a_tenants_labels_hold_for_the_source_of_its_kv(serve, start, connector, role, header):
    wire, text = Wire(), "word " * 8000
    workers = [start(Engine(wire, connector, role)).entry("us"),
               {**start(Engine(wire, connector, "decode")).entry("eu"), "labels": {"region": "eu"}}]
    router = serve(workers=workers, **red_and_blue(IN_EU, cache_salt=False)).await_weights()
    if header == SOURCE:
        router.control("/v1/workers/eu/drain", {})
        assert [router.chat(each + text, BLUE).headers[WORKER] for each in "ab"] == ["us", "us"]
        router.control("/v1/workers/eu/undrain", {})
        router.control("/v1/workers/us/drain", {})
    assert [router.chat(head + text, who).headers[header] for head, who in (("a", RED), ("b", BLUE))] == [None, "us"]


@pytest.fixture
def keyed(serve, worker, tmp_path):
    """Starts a router whose two tenants have files of keys."""
    def started(*flags):
        for name in ("red", "blue"):
            (tmp_path / name).write_text(f"key-{name}\nspare-{name}\n")
        overrides = {name: {"keys_file": str(tmp_path / name)} for name in ("red", "blue")}
        return serve(*flags, workers=[worker.url], tenants={"overrides": overrides})
    return started


@pytest.mark.parametrize("flags", [[], ["--watch"]])
def test_a_key_that_leaves_its_file_stops_working(keyed, tmp_path, flags):
    router = keyed(*flags)
    assert router.chat(headers=RED).status == 200
    (tmp_path / "next").write_text("spare-red\nnew-red\n")
    (tmp_path / "next").replace(tmp_path / "red")
    wait_until(lambda: router.chat(headers=RED).status == 401)
    assert [router.chat(headers=who).status for who in ({"x-api-key": "new-red"}, BLUE)] == [200, 200]


def test_a_key_is_revoked_though_the_rest_of_the_reload_fails(keyed, tmp_path):
    router = keyed()
    (tmp_path / "blue").unlink()
    (tmp_path / "red").write_text("spare-red\n")
    assert router.control("/admin/reload", {}).status != 200
    assert [router.chat(headers=who).status for who in (RED, {"x-api-key": "spare-red"}, BLUE)] == [401, 200, 401]


def test_a_reload_cannot_open_the_port_by_accident(keyed, worker):
    router = keyed()
    assert router.reload(workers=[worker.url]).status != 200
    assert router.chat().status == router.chat(headers=RED).status == 401
    assert router.reload(workers=[worker.url], auth={}).status == router.chat().status == 200


@pytest.mark.parametrize("text", [
    "sk-abc  # alice\nsk-def", '"sk-abc"\r\n\'sk-def\'\r\n', "sk-abc,\nsk-def,", "---\n- sk-abc\n- 'sk-def' # bob\n",
    '["sk-abc", "sk-def"]', '[\n  "sk-abc",\n  "sk-def"\n]\n', "\ufeff\n\tsk-abc \n\nsk-def"])
def test_a_file_of_keys_is_read_as_people_write_it(serve, worker, tmp_path, text):
    (tmp_path / "keys").write_text(text)
    router = serve(workers=[worker.url], auth={"keys_file": str(tmp_path / "keys")})
    works = {word for word in [*text.split(), "sk-abc", "sk-def"]
             if word.isascii() and router.chat(headers={"x-api-key": word}).status == 200}
    assert works == {"sk-abc", "sk-def"}


@pytest.mark.parametrize("line", ["alice sk-secret", "alice: sk-secret", "KEY=sk-secret", '"sk-secret', "“sk-secret”",
                                  '{"alice": "sk-secret"}', "sk-secret, alice", "alice=sk-secret", "alice:sk-secret",
                                  "sk-secret#alice", '["sk-secret"]', "//secret", "None", '"sk\\/secret"'])
def test_a_line_that_may_be_no_key_is_named_and_never_shown(tmp_path, line):
    number = random.Random(line).randint(2, 9)
    (tmp_path / "keys").write_text("sk-good\n" * (number - 1) + line)
    done = run(KVROUTE, "config", "check", "-", stdin=json.dumps({"auth": {"keys_file": str(tmp_path / "keys")}}))
    assert done.returncode == 2 and f"keys: line {number}: " in done.stderr and "secret" not in done.stderr


def test_a_heading_in_brackets_never_becomes_a_key(keyed, tmp_path):
    router = keyed()
    (tmp_path / "red").write_text("[production]\nkey-red\n")
    assert router.logs("line 2: it follows the end of a list")
    assert router.chat(headers={"x-api-key": "production"}).status == 401


def test_the_name_of_a_column_is_no_key(tmp_path):
    (tmp_path / "keys").write_text("\nKey\nsk-a\n")
    done = run(KVROUTE, "config", "check", "-", stdin=json.dumps({"auth": {"keys_file": str(tmp_path / "keys")}}))
    assert done.returncode == 2 and "line 2: it is the name of a column" in done.stderr

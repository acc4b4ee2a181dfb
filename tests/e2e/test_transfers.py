"""Splits and pulls between workers, and the gate on them."""

import itertools
import json
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
from connector_mocks import Engine, Wire
from harness import BENCH, KVROUTE, ROOT, call, run, wait_until
from vllm_mock import ASKS, CHAT, MESSAGES, asking, events_of, failure, send

PREFILL, SOURCE, WORKER = "x-kvroute-prefill-worker", "x-kvroute-kv-source", "x-kvroute-worker"
SPLITTERS = ["nixl", "mooncake", "sglang", "p2p"]
numbers = itertools.count()


def long_text():
    return f"{next(numbers)} " + "word " * 8000


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture
def fleet(serve, start, wire):
    """Each keyword is a worker: its role, and any other arguments of its engine."""
    def started(connector, config=None, **workers):
        engines = {name: start(Engine(wire, connector, *each)) for name, each in workers.items()}
        router = serve(workers=[each.entry(name) for name, each in engines.items()],
                       **{"health": {"interval_s": 0.05}, **(config or {})})
        return router.await_weights(), *engines.values()
    return started


def transfers(router, kind, name="transfers_total"):
    return router.pool_metric(name, f',kind="{kind}"')


@pytest.mark.threads
@pytest.mark.parametrize("connector", SPLITTERS)
def test_a_long_prompt_is_split(fleet, wire, connector):
    router, prefill, decode = fleet(connector, p=["prefill"], d=["decode"])
    for streamed in (False, True):
        reply = router.chat(long_text(), stream=streamed, max_tokens=9, headers={"x-request-id": "one"})
        assert (reply.status, reply.headers[PREFILL], reply.headers[WORKER]) == (200, "p", "d")
        assert decode.received[-1].json["max_tokens"] == 9 and prefill.received[-1].headers["x-request-id"] == "one"
    assert wire.transfers == [(0, 0)] * 2 and transfers(router, "split") == 2
    assert (PREFILL in router.chat().headers) == (connector == "sglang")
    assert router.outcomes() == {"ok": 3} and router.inflight() == 0


@pytest.mark.parametrize("path", ASKS)
def test_every_api_is_split(fleet, wire, path):
    router, *_ = fleet("nixl", p=["prefill"], d=["decode"])
    ask = json.dumps({**ASKS[path], "stream": True}).replace('"hi"', f'"{long_text()}"').encode()
    assert router.post(path, ask).headers[PREFILL] == "p" and len(wire.transfers) == 1


@pytest.mark.parametrize("path", ASKS)
def test_a_mooncake_decoder_never_waits_for_a_prefill_whose_first_token_ends_the_text(fleet, wire, path):
    router, prefill, _ = fleet("mooncake", p=["prefill"], d=["decode"])
    prefill.ends_at_once = True
    assert router.post(path, asking(path, long_text())).status == 200
    assert len(prefill.received) == 1 and len(wire.transfers) == (path != MESSAGES)


def test_messages_with_a_thinking_budget_are_split(fleet, wire):
    router, _, decode = fleet("p2p", p=["prefill"], d=["decode"])
    thinking = {"type": "enabled", "budget_tokens": 1024}
    assert router.post(MESSAGES, asking(MESSAGES, long_text(), 2000, thinking=thinking)).headers[PREFILL] == "p"
    assert len(wire.transfers) == 1 and [each.json["thinking"] for each in decode.received] == [thinking]


def test_what_only_one_worker_can_answer_is_not_split(fleet, wire):
    router, *_ = fleet("nixl", p=["prefill"], d=["decode"])
    for fields in ({"n": 2}, {"echo": True}, {"prompt_logprobs": 0}, {"prompt": [long_text(), long_text()]}):
        assert router.post("/v1/completions", {"model": "m", "prompt": long_text(), **fields}).status == 200
    assert wire.transfers == []


def fail_with_500(exchange):
    exchange.reply({"error": {"message": "x"}}, 500)


def hang_up(exchange):
    exchange.close_connection = True


@pytest.mark.parametrize("fault", [fail_with_500, hang_up])
@pytest.mark.parametrize("connector", SPLITTERS)
def test_a_failed_prefill_closes_the_decode_leg_and_another_takes_over(fleet, wire, connector, fault):
    router, *prefills, decode = fleet(connector, p=["prefill"], q=["prefill"], d=["decode"])

    def fail_first(exchange):
        wait_until(lambda: connector == "nixl" or decode.received)
        for each in prefills:
            each.routes[CHAT] = each.generate
        fault(exchange)
    for each in prefills:
        each.routes[CHAT] = fail_first
    reply = router.chat(long_text(), stream=True)
    assert events_of(reply.body)[-1][1] == "[DONE]" and [len(each.received) for each in prefills] == [1, 1]
    assert len(wire.transfers) == 1 and transfers(router, "split", "transfers_failed_total") == 1
    wait_until(lambda: connector == "nixl" or decode.hung_up.is_set())


def test_a_failed_decoder_closes_the_prefill_leg(fleet):
    router, prefill, decode = fleet("mooncake", p=["prefill"], d=["decode"])
    prefill.routes[CHAT] = lambda exchange: exchange.hang()

    def refuse_transfers(exchange):
        if b"kv_transfer_params" not in exchange.body:
            return decode.generate(exchange)
        wait_until(lambda: prefill.received)
        send(exchange, failure(CHAT))
    decode.routes[CHAT] = refuse_transfers
    reply = router.chat(long_text(), stream=True)
    assert (reply.headers[WORKER], reply.headers[PREFILL], events_of(reply.body)[-1][1]) == ("d", None, "[DONE]")
    assert b"error" not in reply.body and router.workers()["d"]["state"] == "up"
    wait_until(prefill.hung_up.is_set)


def test_a_split_that_stalls_is_served_whole_and_not_held_against_the_decoder(fleet):
    router, prefill, _ = fleet("mooncake", {"timeouts": {"pull_s": 0.01}, "health": {"eject_after": 1}},
                               p=["prefill"], d=["decode"])
    prefill.routes[CHAT] = lambda exchange: exchange.hang()
    reply = router.chat(long_text(), stream=True)
    assert (reply.status, reply.headers[PREFILL], router.workers()["d"]["state"]) == (200, None, "up")
    assert transfers(router, "split", "transfers_failed_total") == 1


def test_one_clients_wrong_key_stops_no_other_split(fleet):
    router, *engines = fleet("nixl", p=["prefill"], d=["decode"])
    for each in engines:
        each.routes[CHAT] = lambda e, each=each: e.reply({}, 401) if e.headers["Authorization"] else each.generate(e)
    assert router.chat(long_text(), {"Authorization": "Bearer wrong"}).status == 401
    assert router.chat(long_text()).headers[PREFILL] == "p"


def test_sglangs_prefill_server_never_stands_in_for_a_decoder(fleet):
    router, _, decode = fleet("sglang", p=["prefill"], d=["decode"])
    decode.routes[CHAT] = lambda exchange: exchange.reply({}, 429)
    assert router.chat().status == 429


def test_a_worker_that_wants_a_key_for_its_signature_moves_nothing_until_it_gets_one(serve, start, wire):
    engines = [start(Engine(wire, "nixl", role)) for role in ("prefill", "decode")]
    for each in engines:
        each.routes[mocks.WEIGHING] = lambda e, w=each: w.weigh(e) if e.headers["Authorization"] else e.reply({}, 401)
    workers = [each.entry(each.role) for each in engines]
    router = serve(workers=workers, env={"KEY": "k"}, health={"interval_s": 0.05})
    wait_until(lambda: router.log.count("check its api_key_env") == 2)
    assert PREFILL not in router.chat(long_text()).headers
    router.reload(workers=[{**each, "api_key_env": "KEY"} for each in workers], health={"interval_s": 0.05})
    assert PREFILL in router.await_weights().chat(long_text()).headers


@pytest.mark.parametrize("sign", ["path", "start time"])
def test_a_restart_between_two_health_checks_is_measured_too(fleet, sign):
    router, _, decode = fleet("nixl", p=["prefill"], d=["decode"])
    decode.weights = 1
    if sign == "path":
        decode.cards = [{"id": "m", "root": "/models/next"}]
    else:
        page = decode.routes["/metrics"](None)
        decode.routes["/metrics"] = lambda _: page + b"process_start_time_seconds 1.7e9\n"
    wait_until(lambda: decode.weighings >= 48)
    assert PREFILL not in router.await_weights().chat(long_text()).headers


def test_with_no_prefill_worker_a_request_is_served_whole_where_the_engine_can(fleet):
    for connector, status in [("nixl", 200), ("sglang", 503)]:
        router, prefill, _ = fleet(connector, p=["prefill"], d=["decode"])
        prefill.stop()
        prefill.routes[CHAT] = hang_up
        reply = router.chat(long_text())
        assert (reply.status, reply.headers[PREFILL]) == (status, None)
    assert reply.json["error"]["code"] == "no_prefill_worker"


@pytest.mark.parametrize("differs, field", [([0.5], "weights"), ([0, 0, "fp8"], "kv_cache.dtype")])
def test_a_denial_names_its_field_and_the_request_is_served_whole(fleet, wire, differs, field):
    router, prefill, _ = fleet("nixl", p=["prefill"], d=["decode", *differs])
    for _ in range(2):
        assert router.chat(long_text()).headers[WORKER] == "d"
    assert not prefill.received and router.metric(f'transfer_denials_total{{field="{field}"}}') == 2
    assert router.logs(f"{field} differ") and router.log.count("a split from worker p to worker d is denied") == 1
    [offer] = router.explain({"model": "m", "prompt": long_text()})["transfers"]
    assert (offer["source"], offer["allowed"], offer["fields"]) == ("p", False, [field])
    grid = router.control("/dashboard/state").json["transferGrid"]
    assert grid["columns"] == [["p"], ["d"]] and field in grid["rows"][0]["cells"][1]["reason"]


@pytest.mark.parametrize("gate, weights, is_split", [
    ({}, 0.02, True), ({"weights_tolerance": 1}, 0.5, True), ({"measure_weights": False}, 0.5, True),
    ({}, None, True), ({"on_unknown": "deny"}, None, False)])
def test_the_operator_sets_how_strict_the_gate_is(fleet, gate, weights, is_split):
    router, _, decode = fleet("nixl", {"gate": gate}, p=["prefill"], d=["decode", weights])
    assert (PREFILL in router.chat(long_text()).headers) == is_split
    assert min(decode.weighings, 24) == (0 if "measure_weights" in gate else 1 if weights is None else 24)


def test_an_adapter_must_be_the_same_on_both(fleet):
    router, prefill, decode = fleet("nixl", p=["prefill"], d=["decode"])
    for engine, other in [(prefill, "/v1"), (decode, "/v2")]:
        engine.cards += [{"id": "same", "parent": "m", "root": "/a"}, {"id": "other", "parent": "m", "root": other}]
    wait_until(lambda: PREFILL in router.chat(long_text(), model="same").headers)
    assert PREFILL not in router.chat(long_text(), model="other").headers


def test_a_clients_transfer_fields_reach_no_worker_with_a_connector(fleet, serve, worker):
    router, engine = fleet("nixl", w=["both"])
    body = (rb'{"kv_transfer\u005fparams":{"remote_host":"x"},"model":"m","bootstrap_host":"x","messages":[]'
            b',"sampling_params":{"extra_args":{"kv_transfer_params":{}}}}')
    assert router.post(CHAT, body).status == 200 and engine.received[-1].body == b'{"model":"m","messages":[]}'
    assert serve(workers=[worker.url]).post(CHAT, body).status == 200 and worker.received[-1].body == body


def warm_and_drain(router, text, **fields):
    """Returns the worker that has `text` cached."""
    warm = router.chat(text, **fields).headers[WORKER]
    assert router.control(f"/v1/workers/{warm}/drain", {}).status == 200
    return warm


def test_a_draining_worker_stays_a_source(fleet, wire):
    router, *engines = fleet("p2p", a=["both"], b=["both"])
    text = long_text()
    warm = warm_and_drain(router, text)
    reply = router.chat(text + "more")
    assert (reply.status, reply.headers[SOURCE]) == (200, warm) and wire.transfers == [(0, 0)]
    assert [len(each.received) for each in engines] == [1, 1] and SOURCE not in router.chat(text + "more yet").headers


@pytest.mark.parametrize("streamed", [True, False])
def test_a_pull_that_stalls_is_retried_without(fleet, streamed):
    router, *engines = fleet("p2p", {"timeouts": {"pull_s": 0.1}}, a=["both"], b=["both"])
    for engine in engines:
        def stall(exchange, engine=engine):
            if b"remote_kv_source" not in exchange.body:
                return engine.generate(exchange)
            if streamed:
                exchange.begin_stream()
            exchange.hang()
        engine.routes[CHAT] = stall
    text = long_text()
    warm_and_drain(router, text)
    reply = router.chat(text, stream=streamed, max_tokens=2)
    assert (reply.status, reply.headers[SOURCE]) == (200, None) and router.logs("it has stalled")
    assert transfers(router, "pull", "transfers_failed_total") == 1


@pytest.mark.threads
def test_a_rolling_upgrade_loses_nothing_and_never_mixes_revisions(fleet, start, wire):
    roles = {"p0": "prefill", "d0": "decode", "p1": "prefill", "d1": "decode"}
    router, *engines = fleet("nixl", {"strategy": "worst_pair", "plugins": {"slow_s": 10}},
                             **{name: [role] for name, role in roles.items()})
    is_over, statuses = threading.Event(), []

    def keep_asking():
        while not is_over.is_set():
            reply = router.chat(long_text(), stream=True)
            statuses.append(reply.status == 200 and reply.body.endswith(b"[DONE]\n\n"))

    def serve_more():
        wanted = len(statuses) + 30
        wait_until(lambda: len(statuses) >= wanted)

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(keep_asking) for _ in range(4)]
        try:
            wait_until(lambda: (0, 0) in wire.transfers)
            for name, old in zip(roles, engines):
                serve_more()
                old.routes = {}
                old.dispatch = hang_up
                old.stop()
                wait_until(lambda: router.workers()[name]["state"] == "down")
                start(Engine(wire, "nixl", old.role, weights=1, port=old.port))
                router.await_weights()
                wait_until(lambda: b'transfer_denials_total{field="weights"}' in router.control("/metrics").body)
            # A pair whose transfer has failed is left alone for some seconds.
            wait_until(lambda: (1, 1) in wire.transfers)
            serve_more()
        finally:
            is_over.set()
    assert [each.result() for each in clients] == [None] * 4 and all(statuses)
    assert set(wire.transfers) == {(0, 0), (1, 1)} and router.metric('transfer_denials_total{field="weights"}') > 0


def test_roles_come_from_a_registration_a_label_and_a_pool(serve, start, wire):
    prefill, labelled, decode = (start(Engine(wire, "nixl")) for _ in range(3))
    router = serve(pools=[{"name": "decoders", "worker_defaults": {"kv_transfer": "NIXL"}}, {"name": "prefills"}],
                   workers=[{"id": "d", "url": decode.url, "labels": {"role": "decode"}},
                            {"id": "plain", "url": labelled.url, "labels": {"role": "prefill"}, "kv_transfer": False}],
                   registry={"nodes": {"p": {"pool": "prefills"}}}, health={"interval_s": 0.05})
    router.register("instance", "p", prefill, meta={"role": "prefill", "kv_transfer": {"connector": "nixl"}})
    roles = {name: each["role"] for name, each in router.workers().items()}
    assert roles == {"d": "decode", "plain": "both", "p": "prefill"}
    router.control("/v1/workers/plain/drain", {})
    wait_until(lambda: router.chat(long_text()).headers[PREFILL] == "p")


@pytest.mark.parametrize("entry, message", [
    ({"role": "decoder"}, "role: must be one of both, prefill, decode"),
    ({"kv_transfer": {"connector": "p2p", "port": 65535}, "dp_size": 2}, "the port is over 65535"),
    ({"kv_transfer": {"port": 1}}, "has no connector"), ({"kv_transfer": "ucx"}, "must be one of none, nixl")])
def test_a_wrong_role_or_connector_is_named(entry, message):
    result = run(KVROUTE, "config", "check", "-", stdin=json.dumps({"workers": [{"url": "127.0.0.1:1", **entry}]}))
    assert result.returncode != 0 and message in result.stderr


def test_the_probe_and_compare_show_the_weights(start, wire, tmp_path):
    for name, weights in [("a", 0), ("b", 0.01), ("tuned", 0.5)]:
        url = start(Engine(wire, "nixl", weights=weights)).url
        (tmp_path / name).write_text(run(KVROUTE, "fingerprint", "--probe", url).stdout)
    assert "The weights agree" in run(KVROUTE, "compare", tmp_path / "a", tmp_path / "b").stdout
    result = json.loads(run(KVROUTE, "compat", "--json", tmp_path / "a", tmp_path / "tuned").stdout)
    assert (result["status"], result["weights"]["distance"]) == ("incompatible", pytest.approx(0.5))
    bare = run(KVROUTE, "fingerprint", "--probe", url, "--no-weights").stdout
    fingerprint = run(KVROUTE, "fingerprint", "-", stdin=bare).stdout
    assert fingerprint.startswith("sha256:") and fingerprint == run(KVROUTE, "fingerprint", tmp_path / "a").stdout


def test_what_real_servers_said_over_nixl(serve, start, tmp_path):
    """Replays the recording of tests/nixl."""
    recording = json.loads((ROOT / "tests/nixl/recording.json").read_text())

    def replayer(name):
        mock = start(mocks.Mock())
        pages = recording["servers"][name]
        mock.routes = {path: lambda _, page=page: page.encode() for path, page in pages["pages"].items()}
        mock.routes[mocks.WEIGHING] = lambda exchange: pages["weighings"][json.loads(exchange.body)["prompt"]]
        mock.routes[CHAT] = lambda _: recording["prefill" if name == "prefill" else "decode"]["reply"]
        return mock

    for name in ("decode", "noisy"):
        prefill, decode = replayer("prefill"), replayer(name)
        router = serve("--record", tmp_path / name, workers=[
            {"url": each.url, "role": role, "kv_transfer": "nixl", "costs": recording["costs"]}
            for each, role in [(prefill, "prefill"), (decode, "decode")]]).await_weights()
        assert router.post(CHAT, recording["request"]).json == recording["decode"]["reply"]
        sent = [each.body.decode() for each in prefill.received + decode.received]
        if name == "noisy":
            assert [json.loads(each) for each in sent] == [recording["request"]] and router.logs("weights differ")
        else:
            assert sent == [recording["prefill"]["body"], recording["decode"]["body"]]
            assert json.loads(wait_until((tmp_path / name).read_text))["transfer"] == "split"


@pytest.mark.unsanitized
@pytest.mark.parametrize("seed, is_moved", [(1, True), (2, False)])
@pytest.mark.parametrize("flags", [[], ["-np", "-1", "--cache-ram", "64"]], ids=["slots", "host-cache"])
def test_llama_cpp_hands_a_session_over_only_between_equal_weights(serve, llama, tmp_path, seed, is_moved, flags):
    run(sys.executable, ROOT / "tests/e2e/tiny_model.py", tmp_path / "target.gguf", "--seed", seed).check_returncode()
    flags = ["--slot-save-path", str(tmp_path), *flags]
    old, new = llama(*flags), llama(*flags, "-m", str(tmp_path / "target.gguf"))
    costs = {"token_us": 500}
    router = serve(workers=[{"id": name, "url": url, "kv_transfer": "llama_cpp", "costs": costs}
                            for name, url in [("old", old), ("new", new)]]).await_weights()
    rng = random.Random(1)
    session, other = ("".join(rng.choices("abcdefgh ", k=1500)) for _ in range(2))
    router.control("/v1/workers/new/drain", {})
    for text in (session, other):
        assert router.chat(text, model="tiny", max_tokens=4).headers[WORKER] == "old"
    router.control("/v1/workers/new/undrain", {})
    router.control("/v1/workers/old/drain", {})

    ask = {"model": "tiny", "max_tokens": 16, "temperature": 0,
           "messages": [{"role": "user", "content": session + " Go on."}]}
    reply = router.post(CHAT, ask)
    cold = call(int(new.rsplit(":", 1)[1]), "POST", CHAT, {**ask, "cache_prompt": False}).json
    assert (reply.headers[WORKER], reply.headers[SOURCE]) == ("new", "old" if is_moved else None), router.log
    assert (reply.json["usage"]["prompt_tokens_details"]["cached_tokens"] >= 1500) == is_moved
    assert reply.json["choices"] == cold["choices"] and len(list(tmp_path.glob("*.bin"))) == is_moved


@pytest.mark.unsanitized
def test_llama_cpp_hands_several_sessions_over_at_once(serve, llama, tmp_path):
    urls = {name: llama("--slot-save-path", str(tmp_path), "-np", "4") for name in ("old", "new")}
    workers = [{"id": name, "url": url, "kv_transfer": "llama_cpp", "costs": {"token_us": 5000}}
               for name, url in urls.items()]
    router = serve(timeouts={"pull_s": 60}, workers=workers).await_weights()
    sessions = [letter * 800 for letter in "abcd"]
    router.control("/v1/workers/new/drain", {})
    for text in sessions:
        router.chat(text, model="tiny", max_tokens=1)
    router.control("/v1/workers/new/undrain", {})
    router.control("/v1/workers/old/drain", {})
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda text: router.chat(text + "?", model="tiny", max_tokens=1), sessions))
    assert [each.json["usage"]["prompt_tokens_details"]["cached_tokens"] >= 800 for each in replies] == [True] * 4


@pytest.mark.parametrize("flags, kind", [([], "pull"), (["--prefill-workers", "1"], "split")])
def test_simulated_live_workers_move_kv(serve, cleanup, flags, kind):
    fleet = subprocess.Popen([BENCH, "fleet", "--workers", "2", "--link-gb-per-s", "25", *flags],
                             stdout=subprocess.PIPE)
    cleanup.enter_context(fleet)
    cleanup.callback(fleet.terminate)
    router, text = serve(**json.loads(fleet.stdout.readline())).await_weights(), long_text()
    if kind == "pull":
        warm_and_drain(router, text, model="simulated")
    reply = router.chat(text, model="simulated")
    assert reply.json["usage"]["prompt_tokens_details"]["cached_tokens"] > 9000 and transfers(router, kind) == 1

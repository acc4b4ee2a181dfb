"""Filters and scorers before a strategy, as operators and their authors meet them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
from connector_mocks import Engine, Wire
from harness import BENCH, FIXTURES, KVROUTE, call, chat_body, run, wait_until

PREFILL, WORKER = "x-kvroute-prefill-worker", "x-kvroute-worker"
GOLD = {"x-tenant-id": "gold"}
RESERVE = {"name": "reserve", "config": {"label": "tier", "value": "fast", "tenants": ["gold"], "idle_below": 0}}


def labelled(url):
    return [{"id": f"{tier}-{zone}", "url": url, "labels": {"tier": tier, "zone": zone}}
            for tier in ("fast", "slow") for zone in "ab"]


def put(router, body, query=""):
    return call(router.control_port, "PUT", "/v1/strategy" + query, body)


@pytest.mark.threads
def test_stages_route_explain_their_shares_and_split_figures_by_tenant(serve, worker):
    router = serve("--strategy", "lmetric", workers=labelled(worker.url), strategy={"with": [RESERVE, "Prefer"]})
    assert {router.chat(str(n), {"x-zone": "b", "x-tenant-id": "tin"}).headers[WORKER] for n in range(8)} == {"slow-b"}
    assert {router.chat(str(n), {"x-zone": "a", **GOLD}).headers[WORKER] for n in range(6)} == {"fast-a", "slow-a"}
    reserve, prefer = router.control("/v1/explain", chat_body(), {"x-zone": "b"}).json["stages"]
    assert (reserve["name"], reserve["removed"], reserve["added"]) == ("reserve", ["fast-a", "fast-b"], [])
    assert prefer["added"] == [{"worker": "slow-a", "ms": 200}, {"worker": "slow-b", "ms": 0}]
    pool, = router.control("/v1/pools").json["pools"]
    assert {each["tenant"]: each["outcomes"]["ok"] for each in pool["tenants"]} == {"gold": 6, "tin": 8}
    assert [(each["runs"], each["runs_with_effect"]) for each in pool["strategy"]["stages"]] == [(14, 8), (14, 14)]


def test_a_filter_that_leaves_no_worker_refuses_or_waits_as_it_says(serve, worker):
    require = {"name": "require", "config": {"header": "x-zone"}}
    router = serve(workers=labelled(worker.url), strategy={"with": require}, queue={"max_wait_s": 60})
    refused = router.chat(headers={"x-zone": "c"})
    assert refused.status == 503 and "stage require" in refused.json["error"]["message"]
    explained = router.control("/v1/explain", chat_body(), {"x-zone": "c"}).json
    assert (explained["decision"], explained["would_wait"], len(explained["stages"][0]["removed"])) == (None, False, 4)

    require["config"]["wait"] = True
    assert put(router, {"name": "least_delay", "with": [require]}).status == 200
    with ThreadPoolExecutor() as clients:
        waiting = clients.submit(router.chat, headers={"x-zone": "c"})
        wait_until(lambda: router.metric("queue_length") == 1)
        router.control("/v1/workers", {"id": "new", "url": worker.url, "labels": {"zone": "c"}})
        assert waiting.result().headers[WORKER] == "new"
    router.reload(workers=labelled(worker.url), strategy={"with": require}, queue={"max_wait_s": 0.05})
    late = router.chat(headers={"x-zone": "d"})
    assert (late.status, late.json["error"]["code"], late.headers["retry-after"]) == (429, "no_allowed_worker", "1")
    told = router.control("/v1/requests/" + late.headers["x-request-id"]).json
    assert told["refusing_stage"] == "require" and "The stage require allowed it no worker." in told["reasons"]
    assert router.metric('model_saturation{model="m"}') < 1


def test_a_retry_does_not_wait_for_a_worker_that_is_ruled_out(serve, start, worker):
    failing = start(mocks.Worker())
    failing.answer(lambda e: e.reply({"error": {"message": "x"}}, 500))
    router = serve(strategy={"with": [{"name": "require", "config": {"value": "a", "wait": True}}, "reserve"]},
                   queue={"max_wait_s": 600}, workers=[{"url": failing.url, "labels": {"zone": "a"}}, worker.url])
    assert router.chat().status == 500
    assert b"the label tier, which no worker has" in router.control("/dashboard/state").body


@pytest.mark.parametrize("strategy", ["least_delay", "round_robin"])
@pytest.mark.parametrize("stage", [{"name": "require", "config": {"header": "x-zone"}},
                                   {"name": "prefer", "config": {"delay_ms": 60_000}}], ids=["require", "prefer"])
def test_stages_apply_to_each_leg_and_never_open_the_gate(serve, start, strategy, stage):
    wire = Wire()
    engines = {"p-a": ["prefill"], "p-b": ["prefill"], "p-c": ["prefill", 1], "d-a": ["decode"], "d-b": ["decode"],
               "d-c": ["decode"]}
    router = serve(strategy={"name": strategy, "with": [stage]}, workers=[
        {**start(Engine(wire, "nixl", *each)).entry(name), "labels": {"zone": name[-1]}}
        for name, each in engines.items()]).await_weights()
    for n, zone in enumerate("aabbabcc"):
        reply = router.chat(f"{n} " + "word " * 8000, {"x-zone": zone})
        assert (reply.headers[PREFILL], reply.headers[WORKER]) == (None if zone == "c" else f"p-{zone}", f"d-{zone}")
    assert set(wire.transfers) == {(0, 0)}


def test_a_faulty_stage_is_shown_and_a_swap_ends_its_quarantine(serve, worker):
    router = serve(workers=labelled(worker.url), plugins={"slow_s": 10},
                   strategy={"with": [{"name": "wayward", "config": {"flaw": "throws"}, "on_fault": "skip"},
                                      RESERVE]})
    assert {router.chat().headers[WORKER][:4] for _ in range(12)} == {"slow"}
    assert router.control("/v1/requests?limit=1").json["requests"][0]["skipped_stages"] == ["wayward"]
    state = router.control("/v1/strategy").json
    assert [each["quarantined"] for each in (state, *state["stages"])] == [False, True, False]
    assert router.pool_metric("plugin_quarantined") == 1 and router.logs("stage wayward of pool default")
    assert b"The stage wayward of the pool default is in quarantine" in router.control("/dashboard/state").body
    assert router.control("/debug/strategy").json["stages_debug"] == [[4, 0], None]
    assert put(router, state).json["stages"][0]["quarantined"] is False

    crashing = put(router, {"name": "least_delay", "with": [{"name": "wayward", "config": {"flaw": "crashes"}}]})
    assert crashing.status == 422 and 'stage "wayward" failed its trial' in crashing.json["detail"]
    assert router.control("/v1/strategy").json["with"] == state["with"]


@pytest.mark.parametrize("strategy, words", [
    ({"with": ["resrve"]}, 'stage "resrve"'), ({"with": ["random"]}, "it is no stage"), ("reserve", "it is a stage"),
    ({"with": [{"config": {}}]}, "strategy.with[0]: has no name"), ({"with": ["prefer"] * 17}, "limit of 16"),
    ({"with": [{"name": "reserve", "config": {"tenants": [{}]}}]}, '"tenants" must be a list'),
    ({"with": [{"name": "reserve", "config": {"tenant": "a"}}]}, 'stage "reserve": unknown parameter "tenant"')])
def test_a_wrong_stage_is_named(strategy, words):
    done = run(KVROUTE, "config", "check", "-", stdin=json.dumps({"strategy": strategy}))
    assert done.returncode == 2 and words in done.stderr, done.stderr


@pytest.mark.unsanitized
def test_check_finds_a_stages_faults():
    done = run(KVROUTE, "plugin", "check", FIXTURES / "wayward.so", "--config", '{"flaw": "nan"}', timeout=300)
    assert done.returncode == 1 and "score gave a delay that is not a number" in done.stdout


def compare(*arguments):
    done = run(BENCH, "compare", *arguments, "--json", "-", timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_recording_keeps_what_a_policy_reads_and_no_more(serve, worker, tmp_path):
    trace = tmp_path / "trace.jsonl"
    router = serve("--record", trace, workers=labelled(worker.url), record={"headers": ["X-Zone"]},
                   tenants={"overrides": {"gold": {}}})
    router.chat(headers={**GOLD, "x-priority": "-3", "x-zone": 'a"', "x-other": "secret"})
    router.chat(headers={"x-tenant-id": "secret"})
    wait_until(lambda: trace.read_text().count("\n") == 2)
    gold, stranger = map(json.loads, trace.read_text().splitlines())
    assert (gold["tenant"], gold["priority"], gold["headers"]) == ("gold", -3, {"x-zone": 'a"'})
    assert "secret" not in trace.read_text() and isinstance(stranger["tenant"], int)
    compared = compare("--trace", trace, "--config", router.config_file, "--strategies", "least_delay+prefer")
    assert not any("header" in note for note in compared["notes"])


def test_compare_shows_a_stages_effect_by_tenant(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({
        "workers": [{**each, "costs": {"token_us": 15 if each["labels"]["tier"] == "fast" else 60}}
                    for each in labelled("127.0.0.1:1")], "tenants": {"overrides": {"gold": {}, "tin": {}}}}))
    plain, staged = ({name: each["ttft_ms"]["mean"] for name, each in result["tenants"].items()} for result in compare(
        "--config", tmp_path / "config.json", "--strategies", "least_delay+reserve", "--set", "reserve.tenants=gold",
        "--set", "reserve.idle_below=0", "--by", "tenant", "--requests", 600, "--load", 0.2)["results"])
    assert staged["tin"] > 1.5 * plain["tin"] and staged["gold"] < plain["gold"]


def test_compare_says_what_a_plugin_has_asked_for_in_vain():
    notes = " ".join(compare("--strategies", "least_delay+reserve+prefer", "--requests", 100)["notes"])
    for words in ("the label tier", "the header x-zone", "No request has a tenant", "stage reserve treated all"):
        assert words in notes
    assert compare("--strategies", "least_delay", "--requests", 100)["notes"] == []

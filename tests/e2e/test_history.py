"""What a request says of itself afterwards: in the history, the log, the metrics and a trace."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
import vllm_mock
from connector_mocks import Engine, Wire
from harness import begin, chat_body, free_port, wait_until
from vllm_mock import CHAT, Vllm

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def told(router, reply):
    return router.control("/v1/requests/" + reply.headers["x-request-id"]).json


def listed(router, kind):
    return router.control(f"/v1/requests?kind={kind}").json["requests"]


@pytest.mark.threads
def test_a_request_explains_itself_and_shows_no_prompt(serve, start):
    bad, good = start(mocks.Worker()), start(mocks.Worker())
    bad.answer(lambda e: e.reply({"error": {"message": "secret"}}, 503))
    good.answer(lambda e: vllm_mock.send(e, vllm_mock.stream(CHAT, prompt=900, cached=16).events))
    router = serve(workers=[{"id": "bad", "url": bad.url}, {"id": "good", "url": good.url}], log={"access": True})
    request = wait_until(lambda: (each := told(router, router.chat("secret " * 500, stream=True)))["attempts"] == 2
                         and each)
    assert [(leg["worker"], leg["outcome"]) for leg in request["legs"]] == [("bad", "failed"), ("good", "ok")]
    assert (request["worker"], request["prompt_tokens"], request["cached_tokens"]) == ("good", 900, 16)
    assert 0 < request["queue_ms"] < request["ttft_ms"] <= request["ms"] + 0.1
    assert sum(request["phases_ms"].values()) == pytest.approx(request["ms"], abs=0.1)
    assert request["reasons"][0].startswith("Attempt 1 failed on worker bad")
    logged = wait_until(lambda: [line for line in router.log.splitlines() if request["id"] in line])[0]
    assert {**json.loads(logged[logged.index("{"):]), "reasons": request["reasons"],
            "placement": request["placement"]} == request
    assert "secret" not in router.log + json.dumps(listed(router, "recent"))
    assert router.metric('worker_outcomes_total{worker="bad",outcome="failed"}') == 1
    assert router.metric('model_cached_tokens_total{model="m"}') == 16
    assert router.metric('model_time_to_first_token_seconds_count{model="m"}') == 1


@pytest.mark.parametrize("strategy, scorer", [("least_delay", "strategy"), ("sticky", "host")])
def test_the_leading_candidates_have_scores(serve, worker, strategy, scorer):
    router = serve(strategy=strategy, workers=[{"id": name, "url": worker.url} for name in "abcdef"])
    body, session = chat_body("word " * 2000), {"x-session-id": "s"}
    replies = [router.post(CHAT, body, session) for _ in range(2)]
    request, explained = told(router, replies[1]), router.control("/v1/explain", body, session).json
    first, *others = request["candidates"]
    assert first["worker"] == request["worker"] and first["cached_tokens"] == request["predicted_cached_tokens"] > 0
    assert len(others) == 3 and all(first["score"] < each["score"] for each in others)
    assert request["scored_by"] == explained["scored_by"] == scorer
    assert min(explained["workers"], key=lambda each: each["score"])["id"] == first["worker"]


def test_a_split_shows_both_legs(serve, start):
    wire = Wire()
    router = serve(workers=[start(Engine(wire, "nixl", role)).entry(role) for role in ("prefill", "decode")])
    request = told(router, router.await_weights().chat("word " * 8000))
    assert [(leg["kind"], leg["worker"]) for leg in request["legs"]] == [("prefill", "prefill"), ("decode", "decode")]


def test_failed_requests_outlast_good_ones(serve, worker):
    router = serve(workers=[worker.url], history={"max_requests": 8})
    first, refused = router.chat(), router.chat(model="typo", headers={"x-request-id": "a/b c"})
    worker.answer(lambda e: (vllm_mock.send(e, vllm_mock.stream(CHAT).tokens, end=False),
                             setattr(e, "close_connection", True)) and None)
    cut = router.chat(stream=True)
    worker.answer(lambda _: {})
    for _ in range(20):
        router.chat()
    assert first.headers["x-request-id"] not in [each["id"] for each in listed(router, "recent")]
    assert len(listed(router, "recent")) == 8 and told(router, cut)["outcome"] == "cut"
    assert router.control("/v1/requests/a%2Fb%20c").json["status"] == refused.status == 404
    assert router.metric("streams_cut_total") == 1 and router.control("/v1/requests/none").status == 404
    assert b"typo" not in router.control("/metrics").body


def test_a_drain_is_no_fault_and_a_fault_has_a_reason(serve, worker):
    router = serve(workers=[{"id": "a", "url": worker.url}, {"id": "gone", "url": f"127.0.0.1:{free_port()}"}])
    router.control("/v1/workers/a/drain", {})
    assert router.metric('worker_state{worker="a",state="draining",fault="false"}') == 1
    gone = wait_until(lambda: (each := router.workers()["gone"])["state"] == "down" and each)
    assert "not be reached" in gone["reason"] and gone["since"] > 1.7e9
    assert router.metric('worker_state{worker="gone",state="down",fault="true"}') == 1


def test_saturation_counts_the_slots_that_are_asked_for(serve, worker):
    gate = threading.Event()
    worker.answer(lambda _: gate.wait() and {})
    router = serve(strategy="round_robin", workers=[{"url": worker.url, "capacity": 4}], models={"cold": None})
    assert router.metric('model_saturation{model="m"}') == router.metric('model_saturation{model="cold"}') == 0
    with ThreadPoolExecutor(6) as pool:
        try:
            for _ in range(6):
                pool.submit(router.chat)
            wait_until(lambda: router.metric('model_saturation{model="m"}') == 1.5)
        finally:
            gate.set()
    assert router.chat(model="cold").status == 503 and router.metric('model_saturation{model="cold"}') == 1


def spans_in(collector):
    return [span for call in collector.received for span in call.json["resourceSpans"][0]["scopeSpans"][0]["spans"]]


@pytest.mark.threads
def test_spans_join_the_callers_trace(serve, start):
    collector, vllm = start(mocks.Mock()), start(Vllm())
    collector.routes["/v1/traces"] = lambda _: {}
    router = serve(workers=[vllm.url], tracing={"otlp": collector.url + "/v1/traces", "sample": 0})
    for flags in ("00", "zz", "01"):
        router.chat("secret", {"traceparent": f"00-{TRACE}-{PARENT}-{flags}"}, stream=True)
    spans = {each["name"]: each for each in wait_until(lambda: spans_in(collector))}
    assert set(spans) == {CHAT, "parse", "queue", "attempt", "first token"} and len(spans_in(collector)) == 5
    assert {each["traceId"] for each in spans.values()} == {TRACE} and spans[CHAT]["parentSpanId"] == PARENT
    assert spans["attempt"]["parentSpanId"] == spans[CHAT]["spanId"]
    assert [each.headers.get_all("traceparent") for each in vllm.received[::2]] == [
        [f"00-{TRACE}-{PARENT}-00"], [f"00-{TRACE}-{spans['attempt']['spanId']}-01"]]
    assert b"secret" not in collector.received[0].body


def test_a_collector_that_hangs_holds_no_request_up(serve, start, worker):
    collector = start(mocks.Mock())
    collector.routes["/v1/traces"] = lambda e: e.hang()
    router = serve(workers=[worker.url], tracing={"otlp": collector.url})
    router.chat()
    wait_until(lambda: collector.received)
    assert [router.chat().status for _ in range(5)] == [200] * 5 and router.metric("traces_sent_total") == 0


def test_a_client_that_leaves_is_told_apart(serve, worker):
    worker.answer(lambda e: e.hang())
    router = serve(workers=[worker.url])
    connection = begin(router.port, "POST", CHAT, chat_body())
    wait_until(lambda: worker.received)
    connection.close()
    [request] = wait_until(lambda: listed(router, "recent"))
    assert (request["status"], request["outcome"]) == (499, "cancelled")

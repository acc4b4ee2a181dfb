"""The dashboard in Chromium is never green while clients fail, and says only what is so."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
import vllm_mock
from harness import ROOT, begin, chat_body, wait_until
from servers import Prometheus
from teams import BLUE, RED, red_and_blue
from vllm_mock import CHAT

pytestmark = pytest.mark.unsanitized


def give_up(router, worker):
    """As a client that times out once a worker has its request."""
    before = len(worker.received)
    connection = begin(router.port, "POST", CHAT, chat_body())
    wait_until(lambda: len(worker.received) > before)
    connection.close()


def refusing(status):
    return lambda e: e.reply({"error": {"message": "no"}}, status)


CASES = {
    "no key": (red_and_blue(), None, lambda router, _: router.chat(),
               "were rejected: 20 with 401 invalid_api_key", "KvrouteRequestsRejected"),
    "forbidden": (red_and_blue(models=["other"]), None, lambda router, _: router.chat(headers=RED),
                  "were rejected: 20 with 403 model_not_allowed", "KvrouteRequestsRejected"),
    "wrong path": ({}, None, lambda router, _: router.post("/api/v1/chat/completions", chat_body()),
                   "were rejected: 20 with 404 unknown_route", "KvrouteRequestsRejected"),
    "the client's key": ({}, refusing(401), lambda router, _: router.chat(),
                         "were rejected: 20 with 401 worker_error", "KvrouteRequestsRejected"),
    "our key": (red_and_blue(), refusing(401), lambda router, _: router.chat(headers=RED),
                "failed: 20 with 401 worker_refuses_key", "KvrouteRequestsFail"),
    "a login page": ({}, refusing(302), lambda router, _: router.chat(),
                     "failed: 20 with 302 worker_error", "KvrouteRequestsFail"),
    "time-outs": ({}, lambda e: e.hang(), give_up,
                  "were given up by their clients: 20 with 499 client_left_unanswered", "KvrouteClientsGiveUp")}


@pytest.mark.parametrize("case", CASES)
def test_failing_clients_are_a_trouble_with_the_counts_of_the_metrics(serve, start, worker, browser, tmp_path, case):
    config, answer, ask, words, alert = CASES[case]
    if answer:
        worker.answer(answer)
    router = serve(workers=[worker.url], history={"max_requests": 0}, **config)
    prometheus = start(Prometheus(tmp_path, router, ROOT / "deploy/helm/kvroute/files/alerts.yaml"))
    prometheus.await_ready("/-/ready")
    for _ in range(20):
        ask(router, worker)
    browser.open(router)
    browser.awaits("#troubles", f"20 of 20 requests in the last minute {words}")
    assert "trouble" in browser.text("#status")
    status, error = words.split()[-2:]
    assert router.metric(f'requests_total{{code="{status}"}}') == 20
    assert re.findall(r'^kvroute_request_errors_total{.*error="(.*)"} (.*)', router.control("/metrics").body.decode(),
                      re.M) == [(error, "20")]
    wait_until(lambda: [ask(router, worker)] and alert in prometheus.alerts(), pause_s=0.1)


def test_one_models_time_outs_are_not_lost_among_anothers_replies(serve, start, worker, browser):
    worker.answer(lambda e: e.hang())
    router = serve(workers=[worker.url, start(mocks.Worker(["small"])).url]).await_models()
    give_up(router, worker)
    for _ in range(150):
        router.chat(model="small")
    browser.open(router)
    browser.awaits(".trouble.bad", "By model: 1 of the 1 for m.")


def test_streams_that_hang_after_their_first_token_are_a_trouble(serve, worker, cleanup, browser):
    worker.answer(lambda e: vllm_mock.send(e, vllm_mock.stream(CHAT).events[:2], end=False) or e.hang())
    router = serve(workers=[{"id": "a", "url": worker.url}])
    for _ in range(3):
        cleanup.callback(begin(router.port, "POST", CHAT, chat_body(stream=True)).close)
    browser.open(router)
    wait_until(lambda: router.metric('worker_silent_streams{worker="a"}') == 3, patience_s=60, pause_s=0.5)
    browser.awaits(".trouble.bad", "Worker a is silent in the middle of 3 streams")


def test_the_tenant_that_gets_all_the_429s_is_named_though_it_sends_few(serve, worker, browser):
    worker.answer(lambda _: vllm_mock.whole(CHAT, prompt=900, cached=450, output=100))
    router = serve(workers=[worker.url], **red_and_blue(red={"tokens_per_day": 1000}, blue={"tokens_per_day": 50000}))
    assert [router.chat(headers=key).status for key in [RED] * 4 + [BLUE] * 30] == [200] + [429] * 3 + [200] * 30
    browser.open(router)
    browser.awaits("#troubles", "3 of 34 requests in the last minute were refused")
    assert "By tenant: 3 of red." in browser.text("#troubles")
    assert {each["tenant"]: each["refused"] for each in router.control("/v1/usage").json["usage"]} == {
        "red": 3, "blue": 0}
    assert re.search("blue.*27,000.*3,000.*50%.*13,500 tokens, measured.*20,000 of 50,000 tokens today"
                     ".*red.*3 over the day's tokens.*0 of 1,000 tokens today", browser.text("#tenants"), re.S)
    browser.keep_screenshot("tenants")


@pytest.mark.parametrize("usage, source, other", [
    ({"prompt_tokens": 1000, "completion_tokens": 1}, "predicted", "measured"),
    (vllm_mock.usage(CHAT, 1000, 900, 1), "measured", "predicted")])
def test_a_hit_rate_says_whether_it_was_measured(serve, worker, browser, usage, source, other):
    worker.answer(lambda _: {"choices": [], "usage": usage})
    router = serve(workers=[worker.url])
    for _ in range(3):
        router.chat("word " * 800)
    browser.open(router)
    browser.choose("#kind", "recent")
    for table in ("#models", "#workers", "#tenants", "#requests"):
        browser.awaits(table, source)
        assert other not in browser.text(table)
    legend = browser.text("#hits .legend")
    assert re.search(rf"\d%\s*{source}", legend) and re.search(rf"–\s*{other}", legend)


def story(router, browser, reply):
    browser.open(router)
    browser.find_request(reply.headers["x-request-id"])
    request = router.control("/v1/requests/" + reply.headers["x-request-id"]).json
    assert sum(request["phases_ms"].values()) == pytest.approx(request["ms"], abs=0.15)
    return request


def test_time_spent_loading_kv_is_not_blamed_on_the_worker(serve, start, worker, browser):
    kdn = start(mocks.Kdn({"doc": {"content": "text " * 4000, "kv_ready": 1}}))
    worker.routes[mocks.INJECT] = lambda _: time.sleep(0.5) or {"ok": True}
    router = serve(kdns=[{"id": "library", "url": kdn.url, "capabilities": mocks.CAPABILITIES}], workers=[
        {"url": worker.url, "control_port": worker.port, "capabilities": mocks.CAPABILITIES}]).await_indexes()
    request = story(router, browser, router.chat(knowledge_ids=["doc"]))
    assert request["largest_phase"] == "kv_load" and request["phases_ms"]["kv_load"] >= 500
    assert 'The largest part was "Loading KV"' in browser.text("dialog")
    assert "loading KV from the KDN library" in browser.text("dialog li")


def test_a_stall_after_the_first_token_is_slow_and_is_named(serve, worker, browser):
    def stalling(exchange):
        *early, last = vllm_mock.stream(CHAT).events
        vllm_mock.send(exchange, early, end=False)
        time.sleep(1.2)
        exchange.chunk(last)
        exchange.chunk(b"")
    worker.answer(stalling)
    router = serve(workers=[worker.url])
    request = story(router, browser, router.chat(stream=True))
    assert [each["id"] for each in router.control("/v1/requests?kind=slow").json["requests"]] == [request["id"]]
    assert request["largest_phase"] == "stall" and browser.text("dialog li").startswith("The stream stalled for 1.")


@pytest.mark.parametrize("strategy, words, has_scores", [
    ("round_robin", 'by its own rule ("Workers take turns")', False), ("least_delay", "for its lowest score", True)])
def test_a_request_says_why_its_strategy_chose_its_worker(serve, worker, browser, strategy, words, has_scores):
    router = serve(strategy=strategy, workers=[{"id": name, "url": worker.url} for name in "ab"])
    router.chat("word " * 2000)
    request = story(router, browser, router.chat("word " * 2000))
    assert f"The strategy {strategy} chose worker {request['worker']} {words}" in browser.text(".placement")
    assert ("strategy's score" in browser.text("dialog")) == has_scores


def test_a_reply_that_is_not_streamed_has_no_first_token(serve, worker, browser):
    worker.answer(lambda _: time.sleep(0.2) or vllm_mock.whole(CHAT))
    router = serve(workers=[worker.url])
    assert story(router, browser, router.chat())["ttft_ms"] is None
    assert "for the whole reply" in browser.text(".largest") and "first token" not in browser.text("dialog")
    assert "not streamed" in browser.text("#requests")
    assert re.match(r"–\s*median", browser.text("#ttft")) and re.match(r"\d+\sms\s*median", browser.text("#replies"))


def test_each_cause_of_a_denial_is_given(serve, start, worker, browser):
    kdn = start(mocks.Kdn({"doc": {"content": "text", "kv_ready": 1}}))
    odd = {"r": mocks.differing("model", revision="2"), "d": mocks.differing("kv_cache", dtype="fp8")}
    router = serve(kdns=[{"id": "k", "url": kdn.url, "capabilities": mocks.CAPABILITIES}], workers=[
        {"id": f"{kind}{n}", "url": worker.url, "capabilities": each} for kind, each in odd.items() for n in (1, 2)])
    browser.open(router.await_indexes())
    browser.awaits("#troubles", "denied")
    assert re.search(r"\(r1, r2\) are denied .*revision", text := browser.text("#troubles"))
    assert re.search(r"\(d1, d2\) are denied .*dtype", text)


def test_workers_that_hang_are_no_reason_to_add_more(serve, start, cleanup, browser):
    workers = {name: start(mocks.Worker()) for name in ("a", "b", "c")}
    router = serve(workers=[{"id": name, "url": each.url, "capacity": 1} for name, each in workers.items()],
                   strategy="round_robin", health={"stall_s": 1})
    router.chat()
    for each in workers.values():
        each.answer(lambda e: e.hang())
    for _ in range(60):
        cleanup.callback(begin(router.port, "POST", CHAT, chat_body()).close)
    browser.open(router)
    browser.awaits("#troubles", "3 workers (a, b, c) are stalled")
    assert "Add workers" not in browser.text("#troubles") and router.metric('model_saturation{model="m"}') <= 1


def test_what_is_under_the_hand_outlasts_every_refresh(serve, worker, browser):
    router = serve(workers=[worker.url])
    first = router.chat(model="typo").headers["x-request-id"]
    browser.open(router)
    browser.awaits("#requests", "404")
    browser.script("(window.held = document.querySelector('#requests button')).focus()")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: router.chat(model="other-typo"), range(40)))
    browser.awaits("#requests", "other-typo")
    assert browser.script("return document.activeElement === held")
    browser.script("held.click()")
    assert first in browser.text("dialog h2")
    browser.click("dialog form button")

    browser.point_at("#requests button", is_down=True)
    router.chat(model="third-typo")
    browser.awaits("#troubles", "42 of 42")
    assert "third-typo" not in browser.text(".paused #requests") != ""
    browser.let_go()
    browser.awaits("dialog h2", "404")


def test_a_long_name_leaves_room_for_other_columns_on_a_phone(serve, worker, browser):
    browser.open(serve(workers=[{"id": "vllm-decode-" + "x" * 100, "url": worker.url}]), width=390)
    browser.awaits("#workers", "vllm-decode")
    assert browser.script("return document.querySelectorAll('#workers td')[2].getBoundingClientRect().right") < 390


def test_charts_have_clock_times_and_values_under_the_pointer(serve, worker, browser):
    router = serve(workers=[worker.url])
    for _ in range(50):
        router.chat()

    def has_gone_quiet():
        timeline = router.control("/dashboard/state").json["timeline"]
        return timeline[-1][1] == 0 and timeline
    at, rate = wait_until(has_gone_quiet, pause_s=0.2)[0][:2]
    browser.open(router)
    browser.awaits("#rates .when", "latest")
    assert re.match(r"0\s*served", browser.text("#rates .legend"))
    assert len(re.findall(r"\d+:\d\d:\d\d", json.dumps(browser.script(
        "return [...document.querySelectorAll('#rates text')].map(each => each.textContent)")))) == 3
    browser.point_at("#rates svg text")
    browser.awaits("#rates .when", browser.script("return new Date(1000 * arguments[0]).toLocaleTimeString()", at))
    assert float(browser.text("#rates .legend b")) == pytest.approx(rate, abs=0.5) and rate > 5

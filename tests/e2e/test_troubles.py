"""Staged troubles, as the dashboard in Chromium and the alerts in a real Prometheus show them."""

import itertools
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
import vllm_mock
from browser import ENTER
from connector_mocks import Engine, Wire
from harness import ROOT, wait_until
from servers import Prometheus
from vllm_mock import CHAT

pytestmark = pytest.mark.unsanitized

ALERTS = ROOT / "deploy/helm/kvroute/files/alerts.yaml"
STAGED = {"KvrouteSlowWorker", "KvrouteCacheThrashing", "KvrouteFloodingTenant", "KvrouteTransfersDenied",
          "KvrouteKdnDown"}
numbers = itertools.count()


def streaming(delay_s=0, prompt=10, cached=0):
    def answer(exchange):
        time.sleep(delay_s)
        vllm_mock.send(exchange, vllm_mock.stream(CHAT, prompt, cached).events)
    return answer


def slow_worker(serve, start):
    workers = {name: start(mocks.Worker()) for name in ("a", "b", "tired")}
    for name, worker in workers.items():
        worker.answer(streaming(0.5 if name == "tired" else 0))
    router = serve(strategy="round_robin", workers=[{"id": name, "url": each.url} for name, each in workers.items()])
    return router, lambda: router.chat(stream=True)


def thrashing_cache(serve, start):
    worker = start(mocks.Worker())
    worker.answer(streaming(prompt=1000))
    router = serve(workers=[worker.url])
    return router, lambda: router.chat(f"{next(numbers) % 5} " + "word " * 800, stream=True)


def flooding_tenant(serve, start):
    worker = start(mocks.Worker())
    worker.answer(streaming())
    router = serve(workers=[worker.url], tenants={"overrides": {"crawler": {"tokens_per_minute": 300}}})
    return router, lambda: router.chat(headers={"x-tenant-id": "crawler" if next(numbers) % 9 else "chat"}, stream=True)


def denied_pair(serve, start):
    wire = Wire()
    engines = {"p": Engine(wire, "nixl", "prefill"), "upgraded": Engine(wire, "nixl", "decode", weights=1)}
    router = serve(workers=[start(each).entry(name) for name, each in engines.items()]).await_weights()
    return router, lambda: router.chat(f"{next(numbers)} " + "word " * 8000, stream=True)


def dead_kdn(serve, start):
    kdn, worker = start(mocks.Kdn({"doc": {"content": "text", "kv_ready": 1}})), start(mocks.Worker())
    router = serve(kdns=[{"id": "library", "url": kdn.url}], workers=[worker.url], knowledge={"refresh_s": 0.1})
    router.await_indexes()
    kdn.dispatch = lambda e: setattr(e, "close_connection", True)
    return router, lambda: router.chat(knowledge_ids=["doc"])


@pytest.fixture
def keep_asking(cleanup):
    def started(ask):
        is_over = threading.Event()

        def loop():
            while not is_over.wait(0.01):
                ask()
        client = cleanup.enter_context(ThreadPoolExecutor(1)).submit(loop)
        cleanup.callback(client.result)
        cleanup.callback(is_over.set)
    return started


@pytest.fixture
def prometheus(start, tmp_path):
    def started(router):
        server = start(Prometheus(tmp_path, router, ALERTS))
        server.await_ready("/-/ready")
        return server
    return started


@pytest.mark.parametrize("stage, words, alert, label", [
    (slow_worker, "Worker tired is slow", "KvrouteSlowWorker", "tired"),
    (thrashing_cache, "caches of the model m are thrashing", "KvrouteCacheThrashing", "m"),
    (flooding_tenant, "tenant crawler is flooding", "KvrouteFloodingTenant", "crawler"),
    (denied_pair, "upgraded is denied KV from worker p", "KvrouteTransfersDenied", "weights"),
    (dead_kdn, "library does not", "KvrouteKdnDown", "library")], ids=lambda each: getattr(each, "__name__", ""))
def test_the_dashboard_leads_with_the_cause_and_its_alert_fires(serve, start, keep_asking, browser, prometheus, stage,
                                                                words, alert, label):
    router, ask = stage(serve, start)
    server = prometheus(router)
    keep_asking(ask)
    browser.open(router)
    wait_until(lambda: words in browser.text(".trouble"), pause_s=0.1)
    assert "trouble" in browser.text("#status")
    wait_until(lambda: STAGED & set(alerts := server.alerts()) == {alert} and label in alerts[alert].values(),
               pause_s=0.1)
    browser.keep_screenshot(stage.__name__)


def test_every_grafana_query_has_an_answer(serve, start, keep_asking, prometheus):
    wire, kdn = Wire(), start(mocks.Kdn({}))
    engines = {"p": Engine(wire, "nixl", "prefill"), "d": Engine(wire, "nixl", "decode", weights=1)}
    router = serve(workers=[start(each).entry(name) for name, each in engines.items()], kdns=[kdn.url],
                   tenants={"overrides": {"a": {"tokens_per_minute": 1}}}).await_weights()
    server = prometheus(router)
    keep_asking(lambda: router.chat(f"{(n := next(numbers)) // 4} " + "word " * 8000, {"x-tenant-id": "ab"[n % 2]},
                                    stream=True))
    panels = json.loads((ROOT / "deploy/grafana/kvroute.json").read_text())["panels"]
    queries = [each["expr"].replace("$__rate_interval", "1m") for panel in panels for each in panel["targets"]]
    assert len(queries) > 20
    for query in queries:
        print(query)
        wait_until(lambda: any(each["value"][1] != "NaN" for each in server.query(query)), pause_s=0.1)


def test_a_click_leads_from_a_slow_request_to_its_reasons_at_a_phones_width(serve, start, browser):
    router, ask = slow_worker(serve, start)
    for _ in range(9):
        ask()
    browser.open(router, width=390)
    wait_until(lambda: "tired" in browser.text("#requests"), pause_s=0.1)
    assert browser.script("return document.documentElement.scrollWidth") <= 390
    browser.keep_screenshot("phone")
    browser.script("[...document.querySelectorAll('#requests tr')].find(row => row.innerText.includes('tired'))"
                   ".querySelector('button').click()")
    assert re.match(r"Worker tired gave its first token after .* was predicted", browser.text("dialog li"))
    assert browser.script("return document.querySelector('dialog').getBoundingClientRect().right") <= 390
    browser.keep_screenshot("phone_request")


def test_a_sound_fleet_says_so_and_its_charts_outlast_reloads(serve, worker, browser):
    router = serve(workers=[worker.url])
    router.chat()
    past = wait_until(lambda: [each for each in router.control("/dashboard/state").json["timeline"][:-1] if each[1]],
                      pause_s=0.1)
    router.reload(workers=[worker.url], strategy="round_robin")
    assert past[0] in router.control("/dashboard/state").json["timeline"]
    browser.open(router)
    wait_until(lambda: browser.text("#status") == "all is well", pause_s=0.1)
    assert "L" in browser.script("return document.querySelector('#rates path').getAttribute('d')")
    browser.script("getSelection().selectAllChildren(document.querySelector('#workers td'))")
    wait_until(lambda: browser.text(".paused #workers"), pause_s=0.1)


def test_a_wrong_token_is_told_so(serve, worker, browser):
    router = serve(workers=[worker.url], control={"token_env": "T"}, env={"T": "right"})
    browser.open(router)
    wait_until(lambda: "Sign in" in browser.text("#sign-in"), pause_s=0.1)
    browser.type("#token", "wrong" + ENTER)
    wait_until(lambda: "not the router's" in browser.text("#sign-in"), pause_s=0.1)
    assert browser.text("main") == ""
    browser.type("#token", "right" + ENTER)
    wait_until(lambda: worker.url in browser.text("#workers"), pause_s=0.1)


def test_each_of_many_odd_workers_can_be_found_and_names_stay_text(serve, start, worker, browser):
    kdn = start(mocks.Kdn({"doc": {"content": "text", "kv_ready": 1}}))
    odd = [{"id": f"<i>odd-{n}", "url": worker.url, "capabilities": mocks.differing("model", revision=f"r{n}")}
           for n in range(40)]
    router = serve(kdns=[{"id": "k", "url": kdn.url, "capabilities": mocks.CAPABILITIES}], workers=odd).await_indexes()
    browser.open(router)
    wait_until(lambda: "34 workers" in browser.text("#troubles"), pause_s=0.1)
    browser.type("#worker-filter", "odd-39")
    wait_until(lambda: browser.text("#workers").count("<i>odd-") == 1, pause_s=0.1)
    assert re.search("<i>odd-39.*Denied KV from KDN k: .*revision", browser.text("#workers"), re.S)
    assert browser.script("return document.querySelectorAll('i').length") == 0

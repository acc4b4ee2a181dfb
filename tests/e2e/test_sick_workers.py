"""One sick worker costs no request, and one bad request costs few workers."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
import vllm_mock
from harness import BUILD, KVROUTE, PATIENCE_S, ROOT, Reply, begin, chat_body, free_port, run, wait_until

CHAT = "/v1/chat/completions"
LONG = "long " * 500
STRATEGIES = sorted(each.stem for each in (BUILD / "lib/kvroute").glob("*.so"))
FAILURES = {"429": lambda e: e.reply({}, 429), "500": lambda e: e.reply({}, 500),
            "event": lambda e: vllm_mock.send(e, vllm_mock.stream(CHAT).opening + vllm_mock.failure(CHAT))}


def drop(exchange):
    exchange.close_connection = True


def cached(router, name):
    return next(each["cached_tokens"] for each in router.explain(chat_body(LONG))["workers"] if each["id"] == name)


@pytest.fixture
def four(start):
    return [start(vllm_mock.Vllm()) for _ in range(4)]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_one_sick_worker_of_four_loses_no_request_and_is_steered_away_from(serve, four, strategy):
    for failure in FAILURES.values():
        four[0].answer(failure)
        four[0].received.clear()
        router = serve(workers=[each.url for each in four], strategy=strategy)
        with ThreadPoolExecutor(8) as clients:
            replies = list(clients.map(lambda n: router.chat(f"{n} " * 200, stream=True), range(200)))
        assert all(each.status == 200 and b"error" not in each.body for each in replies)
        assert len(four[0].received) < 40  # Its even share is 50.


def test_a_worker_that_says_429_is_passed_over_for_a_while_and_keeps_its_prefixes(serve, start, worker):
    busy = start(mocks.Worker())
    router = serve(workers=[{"id": "busy", "url": busy.url}], strategy="round_robin")
    router.chat(LONG)
    router.control("/v1/workers", {"url": worker.url})
    busy.answer(lambda e: e.reply({}, 429, [("Retry-After", "3600")]))
    assert {router.chat().status for _ in range(6)} == {200} and len(busy.received) == 2
    assert router.workers()["busy"]["backing_off"] and router.metric('worker_up{worker="busy"}') == 1
    wait_until(lambda: not router.workers()["busy"]["backing_off"])
    assert cached(router, "busy") > 0


def test_a_429_that_is_about_one_client_steers_nobody_and_is_not_hidden_by_a_dead_worker(serve, four):
    for each in four:
        each.answer(lambda e: e.reply({}, 429, [("Retry-After", "5")]) if "x-limited" in e.headers else {})
    router = serve(workers=[*(each.url for each in four[:2]), f"127.0.0.1:{free_port()}"])
    reply = router.chat(headers={"x-limited": "1"})
    assert (reply.status, reply.headers["retry-after"]) == (429, "5")
    assert not any(each["backing_off"] for each in router.workers().values())


def test_a_request_stays_on_a_silent_worker_if_no_other_has_its_model(serve, start, worker):
    release, probes = threading.Event(), []
    slow = start(mocks.Worker(models=["m", "other"]))
    slow.answer(lambda _: {"slow": release.wait(PATIENCE_S)})
    router = serve(workers=[slow.url, worker.url], health={"interval_s": 0.02, "timeout_s": 0.2}).await_models()
    waiting = begin(router.port, "POST", CHAT, {**chat_body(), "model": "other"})
    wait_until(lambda: slow.received)
    slow.routes["/v1/models"] = lambda e: (probes.append(1), e.hang())[-1]
    wait_until(lambda: len(probes) > 5)
    release.set()
    assert Reply(waiting.getresponse()).json == {"slow": True}


@pytest.mark.parametrize("failure", [drop, *(FAILURES[name] for name in ("500", "event"))])
def test_a_request_that_breaks_workers_meets_two(serve, four, failure):
    for each in four:
        each.answer(failure)
    serve(workers=[each.url for each in four]).chat(stream=True)
    assert sum(bool(each.received) for each in four) == 2


def test_only_a_restart_costs_a_worker_its_prefixes(serve, start, worker):
    def state():
        return router.workers()["a"]["state"]
    first = start(mocks.Worker())
    router = serve(workers=[{"id": "a", "url": first.url}], strategy="round_robin",
                   health={"interval_s": 0.02, "ejection_s": 0.2})
    first.routes["/health"] = lambda _: {}
    router.chat(LONG)
    router.control("/v1/workers", {"url": worker.url})

    first.answer(lambda e: e.reply({}, 503))
    wait_until(lambda: router.chat().status == 200 and router.metric('worker_ejections_total{worker="a"}'))
    first.routes["/health"] = lambda e: e.reply({}, 503)
    wait_until(lambda: state() == "down")
    first.routes["/health"] = lambda _: {}
    wait_until(lambda: state() == "up")
    assert cached(router, "a") > 0

    first.stop()
    first.routes["/v1/models"] = drop
    wait_until(lambda: state() == "down" and "could not be reached" in router.log)
    start(mocks.Worker(port=first.port))
    wait_until(lambda: state() == "up")
    assert cached(router, "a") == 0


@pytest.fixture
def process(cleanup):
    """A worker in a process of its own, which takes requests and never answers them."""
    port = free_port()
    script = f"import mocks, signal; mocks.Worker(port={port}).answer(mocks.Exchange.hang); print(); signal.pause()"
    child = subprocess.Popen([sys.executable, "-u", "-B", "-c", script], cwd=ROOT / "tests/e2e", stdout=subprocess.PIPE,
                             env={**os.environ, "KVROUTE_BUILD": str(BUILD)})
    cleanup.callback(child.communicate)
    cleanup.callback(child.kill)
    child.stdout.readline()
    child.url = f"http://127.0.0.1:{port}"
    return child


@pytest.mark.threads
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_all_requests_on_a_worker_that_dies_or_freezes_move(serve, process, worker, ending):
    router = serve(workers=[process.url], health={"interval_s": 0.05, "timeout_s": 1}, queue={"max_length": 0})
    waiting = [begin(router.port, "POST", CHAT, chat_body(stream=n % 2 == 0)) for n in range(250)]
    wait_until(lambda: router.inflight() == len(waiting))
    router.control("/v1/workers", {"url": worker.url})
    process.send_signal(ending)
    assert {Reply(each.getresponse()).status for each in waiting} == {200}


def test_a_worker_that_fails_its_health_check_keeps_the_requests_that_it_has(serve, start, worker):
    release = threading.Event()
    slow = start(mocks.Worker())
    slow.answer(lambda _: {"slow": release.wait(PATIENCE_S)})
    slow.routes["/health"] = lambda _: {}
    router = serve(workers=[{"id": "slow", "url": slow.url}], health={"interval_s": 0.02})
    waiting = begin(router.port, "POST", CHAT, chat_body())
    wait_until(lambda: slow.received)
    router.control("/v1/workers", {"url": worker.url})
    checks = []
    slow.routes["/health"] = lambda e: (checks.append(1), e.reply({}, 503))[-1]
    wait_until(lambda: len(checks) > 5)
    release.set()
    assert Reply(waiting.getresponse()).json == {"slow": True}


@pytest.mark.threads
def test_a_retry_keeps_its_tenants_permit(serve, start, worker):
    fail, finish = threading.Event(), threading.Event()
    bad = start(mocks.Worker())
    bad.answer(lambda e: (fail.wait(PATIENCE_S), e.reply({}, 503))[-1])
    worker.answer(lambda _: {"ok": finish.wait(PATIENCE_S)})
    router = serve(workers=[bad.url, worker.url], strategy="round_robin", tenants={"max_inflight": 1},
                   queue={"max_wait_s": 600})
    first = begin(router.port, "POST", CHAT, chat_body())
    wait_until(lambda: bad.received)
    second = begin(router.port, "POST", CHAT, chat_body())
    wait_until(lambda: router.metric("queue_length"))
    fail.set()
    wait_until(lambda: worker.received)
    assert (router.metric("queue_length"), len(bad.received), len(worker.received)) == (1, 1, 1)
    finish.set()
    assert Reply(first.getresponse()).status == Reply(second.getresponse()).status == 200


@pytest.mark.threads
def test_requests_that_outlast_the_drain_are_told_so(serve, worker):
    def answer(exchange):
        if json.loads(exchange.body).get("stream"):
            vllm_mock.send(exchange, vllm_mock.stream(CHAT).tokens, end=False)
        exchange.hang()
    worker.answer(answer)
    router = serve(workers=[worker.url], timeouts={"drain_s": 0.01}, tenants={"max_inflight": 2})
    stream = begin(router.port, "POST", CHAT, chat_body(stream=True)).getresponse()
    others = [begin(router.port, "POST", CHAT, chat_body()) for _ in range(2)]
    wait_until(lambda: router.metric("queue_length"))
    router.process.send_signal(signal.SIGTERM)
    assert vllm_mock.events_of(stream.read())[-1][1]["error"]["code"] == "shutting_down"
    for reply in (Reply(each.getresponse()) for each in others):
        assert (reply.status, reply.json["error"]["code"]) == (503, "shutting_down")
    assert router.process.wait(PATIENCE_S) == 0 and router.logs("cutting off 3 requests")


def test_it_stops_though_nobody_reads_its_log(worker, cleanup):
    port = free_port()
    router = subprocess.Popen([KVROUTE, "serve", "--worker", worker.url, "--listen", str(port), "--control", "0",
                               "--access-log"], stderr=subprocess.PIPE)
    cleanup.callback(router.communicate)
    cleanup.callback(router.kill)
    while b"serving on" not in router.stderr.readline():
        assert router.poll() is None
    for _ in range(300):
        begin(port, "POST", CHAT, chat_body(), {"x-request-id": "x" * 250}).getresponse().close()
    router.terminate()
    assert router.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("text", ["", "auth:", "auth:\n  keys_env:"])
def test_a_config_that_was_cut_off_opens_nothing(serve, worker, tmp_path, text):
    router = serve(workers=[worker.url], auth={"keys_env": "KEYS"}, env={"KEYS": "secret"})
    router.config_file.write_text(text and json.dumps({"auth": {"keys_env": None} if "keys_env" in text else None}))
    assert router.control("/admin/reload", {}).status == 422 and router.chat().status == 401
    (tmp_path / "cut.yaml").write_text(text)
    checked = run(KVROUTE, "config", "check", tmp_path / "cut.yaml")
    assert checked.returncode == 2 and ("names no keys" if text else "it is empty") in checked.stderr
    assert router.reload(workers=[worker.url], auth={}).status == router.chat().status == 200
    wait_until(lambda: "anyone may call" in router.log)


def test_the_parsers_memory_counts_against_the_limit(serve, worker):
    router = serve(workers=[worker.url], limits={"max_buffered_bytes": 20 << 20})
    assert router.post("/v1/completions", {"prompt": "word " * 1_000_000}).status == 200
    assert router.post("/v1/completions", {"prompt": [1] * 500_000}).status == 200
    assert router.post("/v1/completions", {"prompt": [1] * 1_000_000}).json["error"]["code"] == "too_large"


def test_a_body_may_be_exactly_256_levels_deep(serve, worker):
    router = serve(workers=[worker.url])
    assert [router.post("/v1/completions", b'{"x":%s1%s}' % (b"[" * n, b"]" * n)).status for n in (255, 256)] \
        == [200, 400]


def test_a_long_list_of_models_is_read_less_often_than_the_health_check(serve, worker):
    calls = []
    worker.routes["/health"] = lambda _: calls.append("health") or {}
    worker.routes["/v1/models"] = lambda _: calls.append("list") or {"data": [{"id": f"{n:060}"} for n in range(2000)]}
    serve(workers=[worker.url], health={"interval_s": 0.2})
    wait_until(lambda: calls.count("health") >= 5)
    assert calls.count("list") < 5


def test_a_worker_whose_tokens_drip_is_passed_over(serve, four):
    events, is_over = vllm_mock.stream(CHAT), threading.Event()

    def drip(exchange):
        vllm_mock.send(exchange, events.opening + events.tokens, end=False)
        while not is_over.wait(0.7):
            exchange.chunk(events.tokens[0])
        for each in [*events.ending, b""]:
            exchange.chunk(each)

    four[0].answer(drip)
    router = serve(strategy="round_robin", workers=[each.url for each in four])
    with ThreadPoolExecutor(4) as clients:
        replies = [clients.submit(router.chat, stream=True) for _ in range(4)]
        try:
            wait_until(lambda: "s for a token" in router.log)
            assert {router.chat(stream=True).status for _ in range(8)} == {200} and len(four[0].received) == 1
        finally:
            is_over.set()
    assert all(each.result().body.endswith(vllm_mock.DONE) for each in replies)

"""The router's queue and its estimates, over real sockets."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE_S, begin, chat_body, wait_until
from mocks import Worker
from teams import BLUE, RED, red_and_blue

CHAT = "/v1/chat/completions"
ALWAYS_DEFERS = {"name": "scripted", "config": {"action": 2}}


def held(router):
    return router.control("/v1/stats").json["held"]


def estimates(router):
    return next(iter(router.workers().values()))["estimates"]


@pytest.mark.threads
def test_by_default_a_short_prompt_passes_a_long_one(serve, worker):
    release = threading.Event()
    worker.answer(lambda _: {"released": release.wait(PATIENCE_S)})
    router = serve(workers=[{"url": worker.url, "costs": {"token_us": 10_000}}], queue={"max_wait_s": 3600})
    assert router.control("/debug/strategy").json["strategy"] == "least_delay"
    with ThreadPoolExecutor(3) as pool:
        replies = [pool.submit(router.chat, "a" * 200_000, stream=True)]
        wait_until(lambda: worker.received)
        for text in ("b" * 200_000, "c" * 20_000):
            replies.append(pool.submit(router.chat, text, stream=True))
            wait_until(lambda: held(router) == len(replies) - 1)
        release.set()
        assert [reply.result().status for reply in replies] == [200] * 3
    assert [each.json["messages"][0]["content"][0] for each in worker.received] == ["a", "c", "b"]


@pytest.mark.threads
def test_the_longest_wait_is_kept_on_every_thread(serve, worker):
    router = serve(workers=[worker.url], strategy=ALWAYS_DEFERS, queue={"max_wait_s": 0.05}, threads=3)
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda _: router.chat().status, range(64))) == {200}
    assert held(router) == router.inflight() == 0


@pytest.mark.threads
def test_a_hang_up_or_a_stop_takes_a_request_out_of_the_queue(serve, worker):
    router = serve(workers=[worker.url], strategy=ALWAYS_DEFERS, queue={"max_wait_s": 3600}, timeouts={"drain_s": 0.01})
    connections = [begin(router.port, "POST", CHAT, chat_body()) for _ in range(2)]
    wait_until(lambda: held(router) == 2)
    connections[0].close()
    wait_until(lambda: held(router) == 1)
    router.stop()
    assert not worker.received


def test_an_error_event_earns_no_cache_credit(serve, worker):
    router = serve(workers=[worker.url])
    for stream, credited in [(b'data: {"error": {}}\n\ndata: [DONE]\n\n', False), (b": wait\n\ndata: {}\n\n", True)]:
        worker.answer(lambda exchange: exchange.reply(stream, content_type="text/event-stream"))
        assert router.chat("x" * 4000, stream=True).body == stream
        [offer] = router.control("/v1/explain", chat_body("x" * 4000)).json["workers"]
        assert bool(offer["cached_tokens"]) == credited


def test_metrics_give_the_cache_size_and_foreign_load_until_they_age(serve, start):
    busy, idle = start(Worker()), start(Worker())
    busy.routes["/metrics"] = idle.routes["/metrics"] = lambda _: (
        b'vllm:cache_config_info{block_size="16",num_gpu_blocks="1000"} 1.0\n')
    router = serve(workers=[{"id": "busy", "url": busy.url}, {"id": "idle", "url": idle.url, "cache_tokens": 5000}],
                   health={"interval_s": 0.02})
    wait_until(lambda: estimates(router)["cache_tokens"] == {"value": 16000, "source": "engine"})
    assert router.workers()["idle"]["estimates"]["cache_tokens"] == {"value": 5000, "source": "config"}

    busy.routes["/metrics"] = lambda _: b"vllm:num_requests_running 30\nvllm:num_requests_waiting 10\n"
    wait_until(lambda: router.workers()["busy"]["inflight"] == 40)
    assert {router.chat(str(n)).headers["x-kvroute-worker"] for n in range(6)} == {"idle"}
    del busy.routes["/metrics"]
    wait_until(lambda: router.inflight() == 0)


def test_usage_teaches_the_token_size_and_is_asked_for_only_on_request(serve, worker):
    worker.answer(lambda _: {"usage": {"prompt_tokens": 1000}})
    router = serve(workers=[worker.url])
    assert estimates(router)["bytes_per_token"] == {"value": 4, "source": "default"}
    for _ in range(3):
        router.chat("x" * 1994, stream=True)
    assert estimates(router)["bytes_per_token"] == {"value": 2, "source": "learned"}
    assert "stream_options" not in worker.received[-1].json

    router = serve(workers=[worker.url], estimates={"include_usage": True})
    for fields in ({"stream": True}, {"stream": True, "stream_options": None}, {}):
        router.chat(**fields)
    assert [each.json.get("stream_options") for each in worker.received[-3:]] == [{"include_usage": True}, None, None]


def test_a_client_is_told_of_an_overload_and_when_to_come_back(serve, worker, cleanup):
    worker.answer(lambda exchange: exchange.hang())
    router = serve(workers=[{"url": worker.url, "capacity": 2}], strategy="round_robin", shedding={"wait_s": 0.1})

    def send_one_more():
        cleanup.callback(begin(router.port, "POST", CHAT, chat_body()).close)
        return router.pool_metric("shed_total")

    wait_until(send_one_more, pause_s=0.03)
    reply = router.chat()
    assert (reply.status, reply.json["error"]["code"]) == (429, "fleet_overloaded")
    assert 1 < int(reply.headers["Retry-After"]) <= 60
    router.logs("refuses the excess with 429")


def waiting(router, reason):
    return router.metric(f'queue_waiting{{reason="{reason}"}}')


def waits_of(router, reply):
    path = "/v1/requests/" + reply.headers["x-request-id"]
    wait_until(lambda: router.control(path).status == 200)
    return router.control(path).json["waits_ms"]


def zoned(serve, start, zones, **config):
    """Requests for the zone eu are never answered."""
    workers = {zone: start(Worker()) for zone in zones}
    workers["eu"].answer(lambda exchange: exchange.hang())
    return serve(workers=[{"id": zone, "url": each.url, "capacity": 1, "labels": {"zone": zone}}
                          for zone, each in workers.items()], queue={"max_wait_s": 3600},
                 strategy={"with": {"name": "require", "config": {"header": "x-zone", "wait": True}}}, **config)


def test_a_tenant_that_fills_one_worker_blocks_nobody_on_another(serve, start, cleanup):
    router = zoned(serve, start, ["eu", "us"], **red_and_blue())
    for _ in range(12):
        cleanup.callback(begin(router.port, "POST", CHAT, chat_body(), {**RED, "x-zone": "eu"}).close)
    wait_until(lambda: waiting(router, "worker_busy") == 10)
    for key in (BLUE, RED):
        reply = router.chat(headers={**key, "x-zone": "us"})
        assert reply.status == 200 and waits_of(router, reply) == {}


def test_a_request_that_waits_for_a_filter_takes_no_place_of_its_tenant(serve, start, cleanup):
    router = zoned(serve, start, ["eu", "us"], **red_and_blue(max_inflight=1))
    cleanup.callback(begin(router.port, "POST", CHAT, chat_body(), {**RED, "x-zone": "moon"}).close)
    wait_until(lambda: waiting(router, "no_allowed_worker") == 1)
    assert router.chat(headers={**RED, "x-zone": "us"}).status == 200


@pytest.mark.threads
@pytest.mark.parametrize("reason, model, zone, ahead", [
    ("tenant_limit", "m", "eu", [BLUE]), ("no_model", "cold", "eu", []), ("no_allowed_worker", "m", "moon", []),
    ("worker_busy", "m", "eu", [RED, RED])])
def test_every_waiter_is_kept_alive_and_is_sent_elsewhere_at_a_stop(serve, start, cleanup, reason, model, zone, ahead):
    router = zoned(serve, start, ["eu"], models={"cold": {"wait_s": 3600}}, admission={"keep_alive_s": 0.02},
                   **red_and_blue(blue={"max_inflight": 1})).await_models()
    for key in ahead:
        cleanup.callback(begin(router.port, "POST", CHAT, chat_body(), {**key, "x-zone": "eu"}).close)
    wait_until(lambda: router.inflight() == len(ahead))
    response = begin(router.port, "POST", CHAT, chat_body(model=model, stream=True),
                     {**BLUE, "x-zone": zone}).getresponse()
    assert response.readline().startswith(b": ") and waiting(router, reason) == 1
    router.process.terminate()
    assert b"shutting_down" in response.read()


def test_waiters_count_for_the_model_that_must_start_and_their_records_say_so(serve, start, worker):
    router = serve(workers=[worker.url], models={"big": {"wait_s": 60}, "alias": "big", "claude-*": "big"})
    router.await_models()
    with ThreadPoolExecutor(3) as pool:
        replies = [pool.submit(router.chat, model=name) for name in ("big", "alias", "claude-opus")]
        wait_until(lambda: router.metric('model_waiting{model="big"}') == 3 == waiting(router, "no_model"))
        assert router.control("/metrics").body.count(b"kvroute_model_waiting{") == 1
        router.control("/v1/workers", {"url": start(Worker(["big"])).url})
    for reply in replies:
        assert list(waits_of(router, reply.result())) == ["no_model"]

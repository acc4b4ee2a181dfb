"""The router's queue and its estimates, over real sockets."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE_S, begin, chat_body, wait_until
from mocks import Worker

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


def test_an_overloaded_fleet_refuses_at_once_and_says_when_to_come_back(serve, worker, cleanup):
    worker.answer(lambda exchange: exchange.hang())
    router = serve(workers=[{"url": worker.url, "costs": {"token_us": 3000}}], strategy="round_robin")

    def send_one_more():
        connection = begin(router.port, "POST", "/v1/chat/completions", chat_body(f"{len(worker.received)} " * 200))
        cleanup.callback(connection.close)
        return router.pool_metric("shed_total")

    wait_until(send_one_more, pause_s=0.03)
    reply = router.chat("one more " * 100)
    assert (reply.status, reply.json["error"]["code"]) == (429, "fleet_overloaded")
    assert 1 < int(reply.headers["Retry-After"]) <= 60
    wait_until(lambda: "refuses the excess with 429" in router.log)

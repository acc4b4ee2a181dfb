"""Workers that fail, and clients that ask too much."""

import http.client
import json
import resource
import select
import socket
import threading

import pytest

import mocks
from harness import PATIENCE_S, Reply, begin, call, chat_body, wait_until

CHAT = "/v1/chat/completions"
TOKEN = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'


@pytest.fixture
def bad(start):
    return start(mocks.Worker())


@pytest.fixture
def pair(serve, worker, bad):
    return lambda **config: serve(strategy="round_robin", **config,
                                  workers=[{"id": "bad", "url": bad.url}, {"id": "good", "url": worker.url}])


def drop(exchange):
    exchange.close_connection = True


def head_only(exchange):
    exchange.begin_stream()
    drop(exchange)


@pytest.mark.parametrize("failure", [502, 503, 504, 401, 404, drop, head_only])
def test_a_workers_own_failures_are_retried_and_eject_it(pair, bad, failure):
    bad.answer(failure if callable(failure) else lambda e: e.reply({}, failure))
    router = pair(health={"ejection_s": 600})
    assert {router.chat(stream=True).status for _ in range(20)} == {200}
    assert router.workers()["bad"]["state"] == "ejected" and router.metric("retries_total") == 5


@pytest.mark.parametrize("status", [400, 401, 404, 429, 500])
def test_errors_that_the_request_causes_eject_nobody(pair, worker, bad, status):
    for each in (worker, bad):
        each.answer(lambda e: e.reply({"own": 1}, status))
    router = pair()
    for reply in (router.chat() for _ in range(20)):
        assert (reply.status, reply.json) == (status, {"own": 1})
    assert {each["state"] for each in router.workers().values()} == {"up"}


def test_the_budget_bounds_retries_and_a_pool_is_never_emptied(pair, worker, bad):
    for each in (worker, bad):
        each.answer(lambda e: e.reply({"own": 1}, 503))
    router = pair(retries={"min_per_s": 0, "budget": 0.25})
    assert all(router.chat().json == {"own": 1} for _ in range(20))
    assert len(worker.received) + len(bad.received) == 25
    assert any(each["healthy"] for each in router.workers().values())


def test_a_worker_that_answers_nothing_is_replaced_and_then_avoided(pair, bad):
    bad.answer(mocks.Exchange.hang)
    router = pair(timeouts={"first_byte_s": 0.5}, health={"stall_s": 0.2, "ejection_s": 600})
    assert {router.chat(stream=True).status for _ in range(20)} == {200}
    assert len(bad.received) <= 5 and not router.workers()["bad"]["healthy"]


@pytest.mark.parametrize("ending, code", [(drop, "worker_failed"), (mocks.Exchange.hang, "worker_timeout")])
def test_a_stream_that_breaks_ends_with_an_error_event_and_is_not_replayed(pair, worker, bad, ending, code):
    bad.answer(lambda e: (e.begin_stream(), e.chunk(b"data: {}\n\n"), ending(e))[-1])
    router = pair(timeouts={"idle_s": 0.1})
    first, last, _ = router.chat(stream=True).body.split(b"\n\n")
    assert first == b"data: {}" and json.loads(last[6:])["error"]["code"] == code
    assert not worker.received and router.inflight() == 0


def test_a_stream_cut_at_every_byte_passes_and_its_usage_is_read(serve, worker):
    stream = ('data: {"t":"é𝄞"}\n\ndata: {"usage":{"prompt_tokens":90,"prompt_tokens_details":{"cached_tokens":30}}}'
              "\n\ndata: [DONE]\n\n").encode()

    def trickle(exchange):
        exchange.begin_stream()
        for i in range(len(stream) + 1):
            exchange.chunk(stream[i:i + 1])

    worker.answer(trickle)
    router = serve(workers=[worker.url])
    assert router.chat(stream=True).body == stream
    assert router.metric('reported_cached_tokens_total{pool="default"}') == 30


def test_a_reader_that_stops_holds_up_the_worker_and_is_dropped(serve, worker):
    blocked = threading.Event()

    def flood(exchange):
        exchange.begin_stream()
        exchange.connection.settimeout(0.3)
        try:
            for _ in range(256):
                exchange.chunk(b"data: %s\n\n" % (b"x" * (1 << 20)))
        except OSError:
            blocked.set()
            exchange.hang()

    worker.answer(flood)
    router = serve(workers=[worker.url], timeouts={"send_s": 1})
    idle = begin(router.port, "POST", CHAT, chat_body(stream=True))
    assert blocked.wait(PATIENCE_S)
    wait_until(lambda: router.inflight() == 0)
    idle.close()


def show_count(worker, tokens):
    """Returns once the router has taken in that count of the engine's."""
    scrapes, page = [], f"vllm:num_requests_running 0\nvllm:prompt_tokens_total {tokens}\n".encode()
    worker.routes["/metrics"] = lambda _: scrapes.append(1) or page
    wait_until(lambda: len(scrapes) > 1)


def credit(router):
    return router.explain(chat_body("long " * 500))["workers"][0]["cached_tokens"]


def test_a_restart_shown_by_the_engines_counter_ends_cache_credit(serve, worker):
    router = serve(workers=[worker.url], health={"interval_s": 0.02})
    show_count(worker, 500)
    router.chat("long " * 500)
    assert credit(router) > 0
    show_count(worker, 0)
    assert credit(router) == 0


def test_a_restart_that_was_seen_is_not_seen_again_in_the_counter(serve, worker):
    """The worker serves as soon as it is up, which is before its metrics are read."""
    router = serve(workers=[worker.url], health={"interval_s": 0.02})
    show_count(worker, 500)
    models, worker.routes["/v1/models"] = worker.routes["/v1/models"], drop
    router.logs("is down")
    del worker.routes["/metrics"]
    worker.routes["/v1/models"] = models
    router.logs("is up")
    router.chat("long " * 500)
    show_count(worker, 100)
    assert credit(router) > 0
    show_count(worker, 0)
    assert credit(router) == 0


@pytest.mark.threads
def test_a_full_queue_is_429(serve, worker):
    router = serve(workers=[worker.url], strategy={"name": "scripted", "config": {"action": 2}},
                   queue={"max_length": 1, "max_wait_s": 600})
    waiting = begin(router.port, "POST", CHAT, chat_body())
    wait_until(lambda: router.metric("queue_length"))
    reply = router.chat()
    assert (reply.status, reply.headers["retry-after"], reply.json["error"]["code"]) == (429, "1", "queue_full")
    waiting.close()


@pytest.mark.threads
def test_one_tenants_batch_waits_and_anothers_chat_does_not(serve, worker):
    release = threading.Event()
    worker.answer(lambda e: {"ok": e.headers["x-team"] == "chat" or release.wait(PATIENCE_S)})
    router = serve(workers=[worker.url], headers={"tenant": "X-Team"}, tenants={"max_inflight": 1, "max_queued": 2},
                   queue={"max_wait_s": 600})
    batch = []
    for priority in range(3):
        batch.append(begin(router.port, "POST", CHAT, chat_body(), {"x-team": "batch", "x-priority": -priority}))
        wait_until(lambda: router.metric("queue_length") + router.inflight() == len(batch))
    assert router.chat(headers={"x-team": "batch"}).json["error"]["code"] == "tenant_limit"
    assert router.chat(headers={"x-team": "chat"}).status == 200
    assert router.chat(headers={"x-priority": "high"}).json["error"]["code"] == "invalid_header"
    release.set()
    assert [Reply(each.getresponse()).status for each in batch] == [200] * 3
    assert [each.headers["x-priority"] for each in worker.received[2:]] == ["-2", "-1"]


@pytest.mark.threads
def test_limits_on_bytes_connections_and_time(serve, worker, cleanup):
    def upload(router, claimed, sent):
        client = cleanup.enter_context(socket.create_connection(("127.0.0.1", router.port), PATIENCE_S))
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Length: {claimed}\r\n\r\n".encode() + b" " * sent)
        return client

    router = serve(workers=[worker.url], limits={"max_buffered_bytes": 10_000})
    assert b" 413 " in upload(router, 10_001, 0).recv(99)
    both = [upload(router, 10_000, 6_000) for _ in range(2)]
    assert b" 503 " in select.select(both, [], [], PATIENCE_S)[0][0].recv(99)
    for each in both:
        each.close()
    wait_until(lambda: router.chat().status == 200)

    router = serve(workers=[worker.url], limits={"max_connections": 1}, threads=1)
    slow = upload(router, 10, 0)
    assert router.chat().headers["retry-after"] == "1"
    slow.close()
    wait_until(lambda: router.chat().status == 200)

    assert upload(serve(timeouts={"request_s": 0.1}), 10, 5).recv(99) == b""


@pytest.mark.unsanitized  # The sanitizers need descriptors of their own.
def test_running_out_of_descriptors_is_survived_and_no_worker_is_blamed(serve, worker, cleanup):
    probing, used_up = threading.Event(), threading.Event()

    def end_the_probes_connection(exchange):
        """The probe's second call, to /health, then needs a descriptor."""
        probing.set()
        used_up.wait(PATIENCE_S)
        exchange.reply({"data": [{"id": "m"}]}, headers=[("Connection", "close")])
        exchange.hang()

    def ask():
        client.request("POST", CHAT, json.dumps(chat_body()))
        return Reply(client.getresponse())

    worker.answer(lambda e: e.reply({}, headers=[("Connection", "close")]))
    worker.routes["/health"] = lambda _: {}
    router = serve(workers=[worker.url], health={"interval_s": 0.02, "timeout_s": 600, "ejection_s": 600})
    client = http.client.HTTPConnection("127.0.0.1", router.port, timeout=PATIENCE_S)
    cleanup.callback(client.close)
    assert ask().status == 200
    worker.routes["/v1/models"] = end_the_probes_connection
    assert probing.wait(PATIENCE_S)

    limits = resource.prlimit(router.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(router.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        used_up.set()
        assert worker.hung_up.wait(PATIENCE_S)
        newcomer = begin(router.port, "GET", "/v1/models")
        cleanup.callback(newcomer.close)
        wait_until(lambda: "out of file descriptors" in router.log)
        replies = [ask() for _ in range(10)]
    finally:
        resource.prlimit(router.process.pid, resource.RLIMIT_NOFILE, limits)
    assert {(each.status, each.json["error"]["code"]) for each in replies} == {(503, "overloaded")}
    assert newcomer.getresponse().status == ask().status == 200
    assert [each["state"] for each in router.workers().values()] == ["up"]
    assert "failed" not in router.outcomes() and "is down" not in router.log


def test_the_other_routes_reach_a_worker_and_no_more_do(serve, worker):
    router = serve(workers=[worker.url], routes=["/mine"])
    for path in ["/v1/embeddings", "/v1/responses", "/v1/messages", "/v1/rerank", "/v1/score", "/tokenize",
                 "/detokenize", "/generate", "/classify", "/mine"]:
        worker.routes[path] = lambda e: e.body
        assert router.post(path, {"model": "m", "input": path}).json == {"model": "m", "input": path}
    assert router.post("/sleep", {}).status == 404 and not worker.calls("/sleep")
    assert call(router.port, "GET", "/generate").status == 405


def test_a_response_is_continued_where_it_was_made(pair, worker, bad):
    for each in (worker, bad):
        each.routes["/v1/responses"] = lambda e: {"id": f"resp_{e.server.port}"}
    router = pair()
    first = router.post("/v1/responses", {"input": "a"}).json
    for _ in range(4):
        assert router.post("/v1/responses", {"input": "b", "previous_response_id": first["id"]}).json == first


def test_two_workers_with_a_wrong_key_fail_no_request(serve, start, worker):
    wrong = [start(mocks.Worker()) for _ in range(2)]
    for each in wrong:
        each.answer(lambda e: e.reply({}, 401))
    router = serve(workers=[each.url for each in (*wrong, worker)], strategy="round_robin", health={"ejection_s": 600})
    assert {router.chat().status for _ in range(30)} == {200}
    assert [each["state"] for each in router.workers().values()] == ["ejected", "ejected", "up"]


@pytest.mark.parametrize("rest", [b"data: {", b"da", TOKEN[:-2]])
def test_a_stream_that_ends_with_its_connection_inside_an_event_has_failed(serve, worker, rest):
    def ask(stream):
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
        worker.answer(lambda e: (e.wfile.write(head + stream), drop(e))[-1])
        return router.chat(stream=True)

    # A stream with no token fails wherever it ends, so each of these has one.
    router = serve(workers=[worker.url])
    assert ask(TOKEN).body == TOKEN and router.outcomes() == {"ok": 1}
    reply = ask(TOKEN + rest)
    assert reply.status == 200 and reply.body.startswith(TOKEN + b'data: {"error"')
    assert json.loads(reply.body[len(TOKEN + b"data: "):])["error"]["code"] == "worker_failed"
    assert router.outcomes() == {"ok": 1, "failed": 1}


def test_a_blank_line_between_requests_is_ignored(serve):
    with socket.create_connection(("127.0.0.1", serve().port), PATIENCE_S) as client:
        client.sendall(b"GET /v1/models HTTP/1.1\r\nHost: x\r\n\r\n\r\nGET /v1/models HTTP/1.0\r\n\r\n")
        assert client.makefile().read().count("200 OK") == 2

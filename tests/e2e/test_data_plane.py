import http.client
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE_S, Reply, begin, call, chat_body, free_port, wait_until
from mocks import Exchange, Worker

CHAT = "/v1/chat/completions"


def raw(router, data):
    """Sends bytes, and returns all that comes back until the router closes."""
    with socket.create_connection(("127.0.0.1", router.port), PATIENCE_S) as client:
        client.sendall(data)
        return b"".join(iter(lambda: client.recv(65536), b""))


@pytest.mark.parametrize("size", [10, 3_000_000])
def test_body_status_and_headers_pass_unchanged(serve, worker, size):
    answer = b"short and stout" * size
    worker.answer(lambda e: e.reply(answer, 418, [("X-Tea", "1"), ("X-Tea", "2"), ("x-kvroute-worker", "forged")]))
    router = serve(workers=[{"id": "a", "url": worker.url}])
    body = b'{ "seed":123456789012345678901234567890, "model":"m","prompt":"\\u00e9\\/%s" }\n' % (b"x" * size)
    reply = router.post("/v1/completions?a=1", body, {"X-Mine": "yes", "X-Request-Id": "r1"})

    [seen] = worker.received
    assert (seen.path, seen.body, seen.headers["X-Mine"]) == ("/v1/completions?a=1", body, "yes")
    assert seen.headers.get_all("x-request-id") == reply.headers.get_all("x-request-id") == ["r1"]
    assert (reply.status, reply.body, reply.headers.get_all("X-Tea")) == (418, answer, ["1", "2"])
    assert reply.headers.get_all("x-kvroute-worker") == ["a"]
    assert router.inflight() == 0


def test_each_event_arrives_before_the_next_is_sent(serve, worker):
    taken = threading.Semaphore(0)
    pieces = [b"data: 1\n\n", b"data: \xc3\xa9\r\n\r\n", b": comment\n\n", b"data: [DONE]\n\n"]

    def stream(exchange):
        exchange.begin_stream()
        for piece in pieces:
            exchange.chunk(piece)
            taken.acquire(timeout=PATIENCE_S)
        exchange.chunk(b"")
    worker.answer(stream)
    router = serve(workers=[worker.url], strategy="scripted")
    response = begin(router.port, "POST", CHAT, chat_body(stream=True)).getresponse()
    assert response.headers["Content-Type"] == "text/event-stream"
    for piece in pieces:
        assert response.read(len(piece)) == piece
        assert router.inflight() == (0 if piece is pieces[-1] else 1)
        taken.release()
    assert response.read() == b""
    debug = router.control("/debug/strategy").json["strategy_debug"]
    assert debug == {"placed": 1, "first_tokens": 1, "done": 1, "nodes": 1, "outcome": 1}


@pytest.mark.threads
@pytest.mark.parametrize("mid_stream", [False, True])
def test_a_hang_up_reaches_the_worker_and_frees_the_booking(serve, worker, mid_stream):
    def stall(exchange):
        if mid_stream:
            exchange.begin_stream()
            exchange.chunk(b"data: x\n\n")
        exchange.hang()
    worker.answer(stall)
    router = serve(workers=[worker.url])
    connection = begin(router.port, "POST", CHAT, chat_body(stream=True))
    wait_until(lambda: worker.received)
    if mid_stream:
        assert connection.getresponse().read(1) == b"d"
    connection.close()
    assert worker.hung_up.wait(PATIENCE_S)
    wait_until(lambda: router.inflight() == 0)


def test_connections_are_pooled_and_one_closed_unannounced_costs_nothing(serve, worker):
    router = serve(workers=[worker.url], threads=1)
    for _ in range(5):
        router.chat()
    assert len({each.client for each in worker.received}) == 1

    def close_afterwards(exchange):
        exchange.reply({})
        exchange.close_connection = True
    worker.answer(close_afterwards)
    assert [router.chat().status for _ in range(5)] == [200] * 5


@pytest.mark.parametrize("status", [200, 408])
def test_what_a_worker_writes_on_an_idle_connection_reaches_no_client(serve, worker, status):
    exchanges = []
    worker.answer(lambda e: exchanges.append(e) or e.body)
    router = serve(workers=[worker.url], threads=1)
    for number in range(4):
        assert router.chat(n=number).json["n"] == number
        exchanges[-1].reply({"n": "surplus"}, status)


def test_a_408_that_crosses_a_request_on_a_reused_connection_is_not_its_reply(serve, worker):
    used = set()

    def once_per_connection(exchange):
        exchange.reply({}, 408 if exchange.client_address in used else 200)
        used.add(exchange.client_address)
    worker.answer(once_per_connection)
    router = serve(workers=[worker.url], threads=1)
    assert [router.chat().status for _ in range(4)] == [200] * 4


def test_a_reply_may_end_with_its_connection_but_a_cut_one_is_an_error(serve, worker):
    def until_close(exchange):
        exchange.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nwhole")
        exchange.close_connection = True

    def cut(exchange):
        exchange.begin_stream()
        exchange.chunk(b"half")
        exchange.close_connection = True

    def cut_late(exchange):
        exchange.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9000000\r\n\r\n" + b"x" * (2 << 20))
        exchange.close_connection = True
    router = serve(workers=[worker.url])
    worker.answer(until_close)
    assert router.chat().body == b"whole"
    worker.answer(cut)
    assert router.chat().status == 502
    worker.answer(cut_late)
    with pytest.raises(http.client.IncompleteRead):
        router.chat()
    assert router.inflight() == 0


def test_bad_bodies_get_an_openai_error_and_reach_no_worker(serve, worker):
    router = serve(workers=[worker.url], limits={"max_body_bytes": 100_000})
    cases = [
        (b"{", 400, None), (b"[]", 400, None), (b"", 400, None),
        (b'{"a":' + b"[" * 5000 + b"]" * 5000 + b"}", 400, None),
        (chat_body(model=5), 400, "model"), (chat_body(messages="hi"), 400, "messages"),
        (chat_body(stream=[]), 400, "stream"), (chat_body(knowledge_ids="a"), 400, "knowledge_ids"),
        (chat_body(knowledge_ids=[1]), 400, "knowledge_ids"),
        (chat_body(knowledge_ids=["a"] * 2000), 400, "knowledge_ids"),
        ({"model": "m", "knowledge_ids": ["a"]}, 400, "knowledge_ids"),
        (chat_body(model="nope"), 404, "model"), (chat_body("x" * 5_000_000), 413, None),
        (iter([b" " * 60_000] * 2), 413, None),
    ]
    for body, status, param in cases:
        reply = router.post(CHAT, body)
        assert (reply.status, reply.json["error"]["param"]) == (status, param)
        assert reply.json["error"]["type"] == "invalid_request_error"
    assert router.post(CHAT, b"{}", {"Content-Encoding": "br"}).status == 415
    assert router.post("/admin", b"{}").status == 404
    assert raw(router, b"nonsense\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert raw(router, b"GET / HTTP/1.1\r\nx: " + b"y" * 200_000).startswith(b"HTTP/1.1 431")
    assert not worker.received and router.inflight() == 0
    assert router.chat().status == 200


def test_pipelining_chunked_uploads_expect_and_http_1_0(serve, worker):
    router = serve(workers=[worker.url])
    head = b"POST /v1/completions HTTP/1.%d\r\nHost: x\r\n"
    replies = raw(router, head % 1 + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n"
                  + head % 1 + b"Expect: 100-continue\r\nContent-Length: 5\r\n\r\n\xef\xbb\xbf{}"
                  + head % 0 + b"Content-Length: 2\r\n\r\n{}")
    assert replies.count(b"HTTP/1.1 200") == 3 and replies.count(b"100 Continue") == 1
    assert [each.body for each in worker.received] == [b"{}"] * 3


def test_no_worker_is_503_and_an_unreachable_one_502_until_it_comes_up(serve, start):
    empty = serve()
    assert (empty.chat().status, empty.control("/readyz").status, empty.control("/healthz").status) == (503, 503, 200)

    port = free_port()
    router = serve("--worker", f"127.0.0.1:{port}")
    reply = router.chat()
    assert (reply.status, reply.json["error"]["code"]) == (502, "worker_unreachable")
    assert router.inflight() == 0 and call(router.port, "GET", "/health").status == 503
    start(Worker(port=port))
    wait_until(lambda: router.control("/readyz").status == 200)
    assert router.chat().status == 200


def test_a_request_goes_elsewhere_when_its_worker_has_just_died(serve, worker):
    dead = Worker()
    router = serve(workers=[dead.url, worker.url], strategy="round_robin", health={"interval_s": 3600})
    dead.stop()
    assert [router.chat().status for _ in range(4)] == [200] * 4


def test_a_worker_whose_probes_get_500_is_avoided(serve, start, worker):
    broken = start(Worker())
    broken.routes["/v1/models"] = lambda exchange: exchange.reply({}, 500)
    router = serve(workers=[{"id": "broken", "url": broken.url}, worker.url], health={"interval_s": 0.01})
    wait_until(lambda: not router.workers()["broken"]["healthy"])
    assert [router.chat().status for _ in range(4)] == [200] * 4 and not broken.received


def test_a_silent_worker_is_504(serve, worker):
    worker.answer(Exchange.hang)
    router = serve(workers=[worker.url], timeouts={"first_byte_s": 0.05, "reply_s": 0.05})
    assert (router.chat(stream=True).status, router.chat().status, router.inflight()) == (504, 504, 0)


def test_models_are_probed_merged_and_followed(serve, start):
    a, b = start(Worker(["m", "x"])), start(Worker(["m"]))
    router = serve(workers=[{"id": "a", "url": a.url}, {"id": "b", "url": b.url}], health={"interval_s": 0.02})
    wait_until(lambda: all(each["models"] for each in router.workers().values()))
    assert [card["id"] for card in call(router.port, "GET", "/v1/models").json["data"]] == ["m", "x"]
    assert {router.chat(model="x").headers["x-kvroute-worker"] for _ in range(4)} == {"a"}
    assert "m, x" in router.chat(model="y").json["error"]["message"]
    b.models = ["y"]
    wait_until(lambda: router.chat(model="y").status == 200)


def test_a_workers_own_key_replaces_the_clients_and_neither_is_logged(serve, start):
    keyed, plain = start(Worker()), start(Worker())
    router = serve("--log-level", "debug", env={"KEY": "worker-secret"}, strategy="cacheroute",
                   workers=[{"url": keyed.url, "api_key_env": "KEY"}, plain.url])
    for _ in range(2):
        router.chat("prompt-secret", headers={"Authorization": "Bearer client-secret"})
    assert keyed.received[0].headers.get_all("Authorization") == ["Bearer worker-secret"]
    assert plain.received[0].headers.get_all("Authorization") == ["Bearer client-secret"]
    router.stop()
    assert "secret" not in router.log


@pytest.mark.threads
def test_a_burst_on_several_threads_sees_its_own_bookings(serve, start):
    everyone = threading.Barrier(32, timeout=PATIENCE_S)
    workers = [start(Worker()) for _ in range(4)]
    for each in workers:
        each.answer(lambda exchange: {"turn": everyone.wait(), "echo": json.loads(exchange.body)["n"]})
    router = serve(workers=[each.url for each in workers], threads=4, strategy="least_inflight")
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda n: router.chat(n=n).json["echo"], range(32))) == list(range(32))
    assert [len(each.received) for each in workers] == [8] * 4
    assert router.inflight() == 0


@pytest.mark.threads
def test_sigterm_lets_a_request_finish(serve, worker):
    release = threading.Event()
    worker.answer(lambda _: {"released": release.wait(PATIENCE_S)})
    router = serve(workers=[worker.url])
    connection = begin(router.port, "POST", CHAT, chat_body())
    wait_until(lambda: worker.received)
    router.process.send_signal(signal.SIGTERM)
    wait_until(lambda: router.control("/readyz").status == 503)
    release.set()
    assert Reply(connection.getresponse()).json == {"released": True}
    assert router.process.wait(PATIENCE_S) == 0


@pytest.mark.unsanitized
def test_a_claimed_length_takes_little_memory_until_the_bytes_come(serve, worker, cleanup):
    router = serve("--threads", "1", workers=[worker.url])
    before = router.resident_kib()
    for _ in range(100):
        client = cleanup.enter_context(socket.create_connection(("127.0.0.1", router.port)))
        client.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: 500000\r\n\r\n{")
    assert router.chat().status == 200
    assert router.resident_kib() - before < 100 * 128


def test_a_reply_whose_end_comes_with_its_last_bytes(serve, worker):
    def answer_and_close(exchange):
        exchange.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        exchange.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n{}")
        exchange.close_connection = True
    worker.answer(answer_and_close)
    router = serve(workers=[worker.url])
    assert {router.chat().body for _ in range(20)} == {b"{}"}

"""The endpoint picker behind a gateway."""

import gzip
import http.client
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
import vllm_mock
from connector_mocks import Engine, Wire
from ext_proc import DESTINATION
from gateways import DENIED, IMPATIENT, KINDS, SUBSET, Gateway, picking
from harness import PATIENCE_S, Reply, begin, call, chat_body, free_port, wait_until
from servers import make_certificate
from teams import BLUE, RED, red_and_blue, usage_of
from vllm_mock import ASKS, CHAT, DONE, events_of, send, stream

WORKER, LONG = "x-kvroute-worker", "long " * 4000
FIRST, SECOND = ({"x-session-id": name} for name in ("first", "second"))
ONLY_CALLS = {"interval_s": 3600}  # No health check after the first.


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def behind(kind, serve, start):
    """Starts a router with these workers and this config. Returns its gateway, and it."""
    def started(*workers, **config):
        router = serve(**{"workers": [each.url for each in workers], **config}, picker=picking()).await_models()
        return start(Gateway(kind, router)), router
    return started


@pytest.fixture
def engine(start):
    return start(vllm_mock.Vllm())


def begin_stream(gateway, engine, rest=None):
    """Returns a response that has had its first token. The worker sends the rest when that event is set."""
    whole = stream(CHAT, tokens=200)

    def answer(exchange):
        send(exchange, whole.opening + whole.tokens[:1], end=False)
        if rest is None:
            return exchange.hang()
        rest.wait(PATIENCE_S)
        for each in [*whole.tokens[1:], *whole.ending, b""]:
            exchange.chunk(each)
    engine.routes[CHAT] = answer
    response = begin(gateway.port, "POST", CHAT, chat_body(stream=True)).getresponse()
    first = b"".join(whole.opening + whole.tokens[:1])
    assert response.read(len(first)) == first
    return response, b"".join(whole.tokens[1:] + whole.ending)


@pytest.mark.threads
def test_every_api_passes_unchanged_and_is_counted_as_on_the_data_port(behind, engine):
    gateway, router = behind(engine)
    for path, ask in ASKS.items():
        for streamed in (False, True):
            body = json.dumps({**ask, "stream": streamed}).encode()
            reply = gateway.post(path, body, {"x-request-id": "mine"})
            received, name = engine.received[-1], list(engine.stored)[-1]
            assert (received.body, received.headers["x-request-id"]) == (body, "mine")
            assert (reply.status, reply.headers[WORKER]) == (200, received.headers[DESTINATION])
            assert reply.headers["x-request-id"] == "mine"
            assert reply.body == (b"".join(stream(path, len(body) // 4, name=name).events) if streamed
                                  else json.dumps(vllm_mock.whole(path, len(body) // 4, name=name)).encode())
    assert router.chat().status == 200
    wait_until(lambda: router.outcomes() == {"ok": 9})
    assert router.pool_metric("reported_prompt_tokens_total") == sum(len(each.body) // 4 for each in engine.received)
    history = router.control("/v1/requests").json["requests"]
    assert len(history) == 9 and all(each["ttft_ms"] > 0 for each in history if each["streamed"])


def test_the_routers_own_answers_come_and_the_control_routes_stay_closed(behind, worker):
    gateway, _ = behind(worker, control={"debug_on_data_port": True})
    assert [each["id"] for each in call(gateway.port, "GET", "/v1/models").json["data"]] == ["m"]
    wrong = gateway.chat(model="x")
    assert (wrong.status, wrong.headers["content-type"], wrong.json["error"]["code"]) == (
        404, "application/json", "model_not_found")
    assert gateway.post(CHAT, b"{").status == 400
    websocket = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert call(gateway.port, "GET", "/v1/responses", None, websocket).status == 426
    assert call(gateway.port, "GET", "/debug/status").json["error"]["code"] == "unknown_route"
    assert gateway.post("/admin/reload", {}).status == 404
    assert worker.received == []


def test_conversations_stay_where_they_are_cached(behind, start):
    gateway, _ = behind(start(mocks.Worker()), start(mocks.Worker()))
    more = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]
    places = [[gateway.chat(messages=[{"role": "user", "content": f"{n} {LONG}"}, *more * turn]).headers[WORKER]
               for turn in range(3)] for n in range(4)]
    assert all(len(set(each)) == 1 for each in places) and len({each[0] for each in places}) == 2


def test_large_bodies_pass_whole_both_ways(behind, worker):
    gateway, _ = behind(worker)
    worker.answer(lambda exchange: exchange.reply(exchange.body[::-1]))
    body = json.dumps(chat_body(" ".join(map(str, range(700_000))))).encode()
    assert gateway.post(CHAT, body).body == body[::-1]
    assert gateway.post(CHAT, gzip.compress(body), {"Content-Encoding": "gzip"}).body == body[::-1]
    assert "Content-Encoding" not in worker.received[-1].headers


def test_a_reply_without_a_body_and_repeated_headers_pass(behind, worker):
    gateway, _ = behind(worker, routes=["/ping"])
    worker.routes["/ping"] = lambda exchange: exchange.reply(b"", 202, [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])
    reply = call(gateway.port, "GET", "/ping?x=1")
    assert (reply.status, reply.body, reply.headers.get_all("set-cookie")) == (202, b"", ["a=1", "b=2"])


def test_a_worker_is_reached_by_its_name_under_its_path_and_with_its_own_key(behind, worker):
    worker.routes |= {"/base" + path: route for path, route in worker.routes.items()}
    entry = {"url": f"http://localhost:{worker.port}/base", "api_key_env": "KEY"}
    gateway, _ = behind(workers=[entry], env={"KEY": "workers-key"}, models={"alias": "m"})
    assert gateway.chat(model="alias", headers={"Authorization": "Bearer clients-key"}).status == 200
    [received] = worker.received
    assert (received.path, received.json["model"]) == ("/base" + CHAT, "m")
    assert received.headers.get_all("Authorization") == ["Bearer workers-key"]


def test_tenants_need_their_keys_and_are_metered_unseen(behind, engine):
    gateway, router = behind(engine, **red_and_blue(blue={"models": ["other"]}))
    assert (gateway.chat().status, gateway.chat(headers=BLUE).status, engine.received) == (401, 403, [])
    reply = gateway.chat(headers={**RED, "x-tenant-id": "blue"}, stream=True)
    [received] = engine.received
    assert received.json["stream_options"]["include_usage"] and received.json["cache_salt"]
    assert (received.headers["Authorization"], received.headers.get_all("x-tenant-id")) == (None, ["red"])
    assert b"usage" not in reply.body and reply.body.endswith(DONE)
    assert usage_of(router, "red", "prompt_tokens", "completion_tokens") == [len(received.body) // 4, 2]


def test_the_subset_hint_is_obeyed_and_the_clients_destination_is_not(behind, start):
    *fleet, outsider = [start(mocks.Worker()) for _ in range(4)]
    gateway, _ = behind(*fleet, strategy="round_robin")
    one, two, three, other = (f"127.0.0.1:{each.port}" for each in [*fleet, outsider])

    def chosen(subset):
        return {gateway.chat(headers={SUBSET: subset}).headers[WORKER] for _ in range(6)}
    assert (chosen(two), chosen(f"{one},{three},{other}"), chosen("127.0.0.1")) == (
        {two}, {one, three}, {one, two, three})
    for subset in (other, "nonsense:x"):
        refused = gateway.chat(headers={SUBSET: subset})
        assert (refused.status, refused.json["error"]["code"]) == (503, "no_worker")
    named = gateway.chat(headers={DESTINATION: other, "x-prefiller-host-port": other, SUBSET: one})
    assert (named.status, outsider.received) == (200, [])
    assert fleet[0].received[-1].headers.get_all(DESTINATION) == [one]
    assert "x-prefiller-host-port" not in fleet[0].received[-1].headers


@pytest.mark.parametrize("status", [400, 404, 429, 500, 503])
def test_a_workers_error_reaches_the_client_and_is_never_retried(behind, start, status):
    fleet = [start(mocks.Worker()) for _ in range(2)]
    for each in fleet:
        each.answer(lambda exchange: exchange.reply({"error": {"message": "mine"}}, status, [("Retry-After", "7")]))
    gateway, router = behind(*fleet)
    reply = gateway.chat()
    assert (reply.status, reply.json["error"]["message"], reply.headers["Retry-After"]) == (status, "mine", "7")
    assert sum(len(each.received) for each in fleet) == 1 and router.inflight() == 0


@pytest.mark.parametrize("fault", ["is gone", "closes", "answers 500", "fails before a token", "answers 401",
                                   "answers 404"])
def test_a_worker_that_fails_is_soon_passed_over(behind, start, fault):
    sick, sound = start(vllm_mock.Vllm()), start(vllm_mock.Vllm())
    gateway, router = behind(sick, sound, strategy="round_robin", health={**ONLY_CALLS, "eject_after": 2})
    sick.routes[CHAT] = {
        **{f"answers {status}": lambda exchange, status=status: exchange.reply({"error": {"message": "no"}}, status)
           for status in (401, 404, 500)},
        "fails before a token": lambda exchange: send(exchange, vllm_mock.failure(CHAT, 503))}.get(
            fault, lambda exchange: setattr(exchange, "close_connection", True))
    if fault == "is gone":
        sick.stop()
    assert gateway.chat(headers={SUBSET: f"127.0.0.1:{sound.port}"}).status == 200
    statuses = []

    def is_passed_over():
        statuses.append(gateway.chat(stream=True).status)
        return statuses[-3:] == [200] * 3
    wait_until(is_passed_over)
    error = int(fault[-3:]) if fault.startswith("answers") else 502 if fault == "is gone" else 503
    assert set(statuses) == {200, error} and router.inflight() == 0


def test_neither_a_wrong_key_nor_the_gateways_own_limits_count_against_a_worker(behind, start):
    fleet = [start(mocks.Worker()) for _ in range(2)]
    gateway, _ = behind(*fleet, strategy="round_robin", health={"eject_after": 1})
    first = {SUBSET: f"127.0.0.1:{fleet[0].port}"}
    for answer, headers, status in [(lambda exchange: exchange.reply({}, 401), {"Authorization": "Bearer wrong"}, 401),
                                    (lambda exchange: exchange.hang(), {IMPATIENT: "1"}, 504)]:
        fleet[0].answer(answer)
        assert gateway.chat(headers={**first, **headers}).status == status
        fleet[0].answer(lambda _: {})
        assert len({gateway.chat().headers[WORKER] for _ in range(2)}) == 2


def test_a_silent_worker_gives_a_timeout_and_is_hung_up_on(behind, engine):
    gateway, router = behind(engine, timeouts={"first_byte_s": 0.2}, admission={"keep_alive_s": 0.02})
    for answer in (lambda exchange: exchange.hang(), lambda exchange: exchange.begin_stream() or exchange.hang()):
        engine.routes[CHAT] = answer
        engine.hung_up.clear()
        reply = gateway.chat(stream=True)
        assert (reply.status, reply.json["error"]["code"]) == (504, "worker_timeout")
        assert engine.hung_up.wait(PATIENCE_S)
    gateway, router = behind(engine, timeouts={"idle_s": 0.2}, health={"eject_after": 1})
    engine.hung_up.clear()
    response, _ = begin_stream(gateway, engine)
    assert events_of(response.read())[0][1]["error"]["code"] == "worker_timeout"
    assert engine.hung_up.wait(PATIENCE_S) and router.inflight() == 0
    assert router.workers()[f"127.0.0.1:{engine.port}"]["state"] != "ejected"  # The client may have been slow.


def test_a_stream_that_breaks_is_seen_to_break(behind, engine):
    gateway, router = behind(engine)
    has_token = threading.Event()

    def answer(exchange):
        send(exchange, stream(CHAT).tokens, end=False)
        exchange.close_connection = has_token.wait(PATIENCE_S)
    engine.routes[CHAT] = answer
    response = begin(gateway.port, "POST", CHAT, chat_body(stream=True)).getresponse()
    has_token.set()
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        response.read()
    wait_until(lambda: router.inflight() == 0)


def test_a_stream_is_kept_alive_once_its_worker_has_sent_an_event(behind, engine):
    gateway, _ = behind(engine, admission={"keep_alive_s": 0.02})
    go_on = threading.Event()

    def answer(exchange):
        send(exchange, stream(CHAT).opening, end=False)
        go_on.wait(PATIENCE_S)
        for each in [*stream(CHAT).tokens, *stream(CHAT).ending, b""]:
            exchange.chunk(each)
    engine.routes[CHAT] = answer
    response = begin(gateway.port, "POST", CHAT, chat_body(stream=True)).getresponse()
    assert response.readline() == b": waiting for the worker\n"
    go_on.set()
    assert response.read().endswith(b"".join(stream(CHAT).events))


@pytest.fixture
def full(behind, engine):
    """Its one worker has no room for a second session, which has just been sent."""
    def started(**admission):
        gateway, router = behind(workers=[{"url": engine.url, "cache_tokens": 8000}], admission=admission,
                                 strategy={"name": "pausing", "config": {"idle_s": 1000, "tick_s": 0.05}})
        assert gateway.chat(LONG, FIRST).status == 200
        return gateway, router, begin(gateway.port, "POST", CHAT, chat_body("2" + LONG, stream=True), SECOND)
    return started


def test_a_request_waits_for_room_and_is_served_or_refused(full):
    _, router, waiting = full(keep_alive_s=0.001)
    wait_until(lambda: router.pool_metric("sessions_waiting") == 1)
    router.swap("least_delay")
    assert Reply(waiting.getresponse()).body.endswith(DONE)
    refused = Reply(full(max_wait_s=0.2, keep_alive_s=0.02)[2].getresponse())
    assert (refused.status, refused.json["error"]["code"], refused.headers["Retry-After"]) == (429, "no_room", "1")


def test_the_gateways_own_answers_pass_unchanged_and_end_a_wait(full):
    gateway, router, _ = full()
    denied = gateway.chat(headers={DENIED: "1"})
    assert (denied.status, denied.body) == (403, b"RBAC: access denied")
    late = gateway.chat("3" + LONG, {IMPATIENT: "1", "x-session-id": "third"})
    assert (late.status, late.body) == (504, b"stream timeout")
    wait_until(lambda: router.pool_metric("sessions_waiting") == 1)


@pytest.mark.threads
@pytest.mark.parametrize("who", ["client", "gateway"])
def test_whoever_leaves_leaves_no_waiter_and_no_booking(full, engine, who):
    gateway, router, waiting = full()
    wait_until(lambda: router.pool_metric("sessions_waiting") == 1)
    engine.routes[CHAT] = lambda exchange: exchange.hang()
    unanswered = begin(gateway.port, "POST", CHAT, chat_body(LONG), FIRST)
    wait_until(lambda: len(engine.received) == 2)
    for leave in [waiting.close, unanswered.close] if who == "client" else [gateway.stop]:
        leave()
    wait_until(lambda: (router.pool_metric("sessions_waiting"), router.inflight()) == (0, 0))


@pytest.mark.parametrize("who", ["client", "gateway", "picker"])
def test_whoever_leaves_a_stream_ends_it_at_the_worker(behind, engine, who):
    gateway, router = behind(engine)
    response, _ = begin_stream(gateway, engine)
    assert router.inflight() == 1
    {"client": response.close, "gateway": gateway.stop, "picker": router.crash}[who]()
    assert engine.hung_up.wait(PATIENCE_S)
    if who == "picker":
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()
    else:
        wait_until(lambda: router.outcomes() == {"cancelled": 1} and router.inflight() == 0)


def test_the_other_routers_forget_a_killed_pickers_bookings(kind, serve, start, engine):
    ports = [free_port(), free_port()]
    cluster = {"peers": [f"127.0.0.1:{each}" for each in ports]}
    picker, other = [serve(workers=[engine.url], cluster=cluster, control_port=port, picker=picking())
                     for port in ports]
    response, _ = begin_stream(start(Gateway(kind, picker)), engine)
    wait_until(lambda: other.inflight() == 1)
    picker.crash()
    wait_until(lambda: other.inflight() == 0)
    response.close()


@pytest.mark.threads
def test_a_drain_loses_no_byte(behind, engine):
    gateway, router = behind(engine)
    go_on = threading.Event()
    streams = [begin_stream(gateway, engine, go_on) for _ in range(8)]
    router.process.send_signal(signal.SIGTERM)
    router.logs("stopping after 8 requests")
    go_on.set()
    assert all(response.read() == rest for response, rest in streams)
    assert router.process.wait(PATIENCE_S) == 0 and "cutting off" not in router.log


def test_a_stream_that_outlasts_the_drain_is_told_so(behind, engine):
    gateway, router = behind(engine, timeouts={"drain_s": 0.1})
    response, _ = begin_stream(gateway, engine)
    router.stop()
    assert events_of(response.read())[0][1]["error"]["code"] == "shutting_down"


def test_the_data_ports_limits_hold(behind, engine):
    gateway, router = behind(engine, limits={"max_body_bytes": 100_000, "max_connections": 2})
    assert gateway.chat("a" * 99_000).status == 200
    large = gateway.chat("a" * 101_000)
    assert (large.status, large.json["error"]["code"]) == (413, "too_large")
    streams = [begin_stream(gateway, engine)[0] for _ in range(2)]
    refused = gateway.chat()
    assert (refused.status, refused.json["error"]["code"], refused.headers["Retry-After"]) == (503, "overloaded", "1")
    streams[0].close()
    wait_until(lambda: call(gateway.port, "GET", "/v1/models").status == 200)


@pytest.mark.threads
def test_many_requests_at_once_each_get_their_own_reply(behind, worker):
    gateway, router = behind(worker)
    worker.answer(lambda exchange: exchange.reply(exchange.body))
    texts = [f"{n} " * (n * 97 % 30_000) for n in range(1, 200)]
    with ThreadPoolExecutor(16) as pool:
        assert [each.json for each in pool.map(gateway.chat, texts)] == [chat_body(each) for each in texts]
    assert router.inflight() == 0


def test_kv_is_pulled(behind, start):
    wire = Wire()
    engines = {name: start(Engine(wire, "p2p")) for name in "ab"}
    gateway, router = behind(workers=[each.entry(name) for name, each in engines.items()], health={"interval_s": 0.05})
    router.await_weights()
    warm = gateway.chat(LONG * 2).headers[WORKER]
    router.control(f"/v1/workers/{warm}/drain", {})
    assert gateway.chat(LONG * 2 + "more").headers["x-kvroute-kv-source"] == warm and wire.transfers == [(0, 0)]


def test_a_request_that_the_data_port_splits_is_served_whole(behind, start):
    wire = Wire()
    prefill, decode = (start(Engine(wire, "nixl", role)) for role in ("prefill", "decode"))
    gateway, router = behind(workers=[prefill.entry("p"), decode.entry("d")], health={"interval_s": 0.05})
    router.await_weights()
    assert gateway.chat(LONG * 2).headers[WORKER] == "d" and prefill.received == []
    assert router.chat("other " + LONG * 2).headers["x-kvroute-prefill-worker"] == "p"


def test_with_an_authority_only_a_gateway_with_a_certificate_is_heard(kind, serve, start, worker, tmp_path):
    (cert, key), ours, strangers = (make_certificate(tmp_path, name) for name in ("picker", "ours", "strangers"))
    tls = {"cert_file": cert, "key_file": key}
    open_to_all = serve(workers=[worker.url], picker=picking(tls=tls))
    assert start(Gateway(kind, open_to_all, cert)).chat().status == 200
    router = serve(workers=[worker.url], picker=picking(tls={**tls, "ca_file": ours[0]}))
    statuses = [start(Gateway(kind, router, *files)).chat().status
                for files in ([cert, *ours], [cert, *strangers], [cert], [])]
    assert statuses == [200, 500, 500, 500] and len(worker.received) == 2
    router.logs("its TLS handshake has failed")

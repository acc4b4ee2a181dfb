"""Calls that go to every server, with the faults that real ones cannot show. tests/real has those."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
from harness import PATIENCE_S, begin, free_port, wait_until
from teams import RED, red_and_blue

ROUTES = ["/abort_request", "/abort_requests", "/flush_cache"]


@pytest.fixture
def three(start):
    workers = [start(mocks.Worker()) for _ in range(3)]
    for each in workers:
        each.routes.update(dict.fromkeys(ROUTES, lambda _: {"ok": True}))
    return workers


def test_each_server_gets_one_call_and_one_that_is_down_fails_no_abort(serve, three):
    gone = f"127.0.0.1:{free_port()}"
    router = serve(workers=[{"url": three[0].url, "dp_size": 2}, three[1].url, three[2].url, gone], routes=ROUTES)
    wait_until(lambda: router.workers()[gone]["state"] == "down")
    reply = router.post("/abort_request", {"rid": "a"})
    assert (reply.status, reply.json, reply.headers["x-kvroute-servers"]) == (200, {"ok": True}, "3/4")
    assert [[call.json for call in each.received] for each in three] == [[{"rid": "a"}]] * 3
    assert router.post("/close_session", {}).status == 404
    assert router.post("/flush_cache", {}).status == 502  # A change must reach them all.


def test_a_failure_is_the_answer_and_a_missing_route_is_none(serve, three):
    router = serve(workers=[{"id": str(n), "url": each.url} for n, each in enumerate(three)], routes=ROUTES)
    del three[0].routes["/flush_cache"]
    assert router.post("/flush_cache", None).status == 200
    three[1].routes["/flush_cache"] = lambda exchange: exchange.reply({"message": "busy"}, 400)
    reply = router.post("/flush_cache", None)
    assert (reply.status, reply.headers["x-kvroute-worker"], reply.headers["x-kvroute-servers"]) == (400, "1", "1/3")


def test_in_a_fleet_of_several_models_a_change_must_name_one(serve, three):
    three[0].models = ["other"]
    router = serve(workers=[each.url for each in three], routes=ROUTES).await_models()
    assert router.post("/flush_cache", {}).json["error"]["code"] == "model_required"
    assert router.post("/flush_cache", {"model": "m"}).headers["x-kvroute-servers"] == "2/2"
    assert router.post("/abort_request", {"rid": "a"}).headers["x-kvroute-servers"] == "3/3"


def test_a_tenant_cannot_abort_the_requests_of_others(serve, three):
    router = serve(workers=[each.url for each in three], routes=ROUTES, **red_and_blue())
    for path, body in [("/abort_request", {"abort_all": True}), ("/abort_request", {"abort_all": "yes"}),
                       ("/abort_requests", {}), ("/abort_requests", {"request_ids": ["cmpl-blue-0"]})]:
        assert router.post(path, body, RED).status == 403
    deep = b'{"abort_all": true, "x": %s}' % (b"[" * 200 + b"]" * 200)
    assert router.post("/abort_request", deep, RED).status == 400
    assert not three[0].received and router.post("/abort_request", {"rid": "a"}, RED).status == 200


def test_a_change_goes_on_when_its_client_leaves(serve, three):
    has_left, was_cut = threading.Event(), []

    def change(exchange):
        assert has_left.wait(PATIENCE_S)
        was_cut.append(exchange.has_hung_up())
        return {}
    three[0].routes["/flush_cache"] = change
    router = serve(workers=[three[0].url], routes=ROUTES)
    connection = begin(router.port, "POST", "/flush_cache", {})
    wait_until(lambda: three[0].received)
    connection.close()
    assert router.chat().status == 200  # The router has had the time to see that.
    has_left.set()
    assert wait_until(lambda: was_cut) == [False]


@pytest.mark.parametrize("abort", [{"rid": "second"}, {"abort_all": True}, {"abort_all": True, "model": "m"}])
def test_a_rollout_that_waits_in_the_router_is_aborted_at_once(serve, worker, abort):
    may_end = threading.Event()
    worker.routes["/generate"] = lambda _: may_end.wait(PATIENCE_S) and {"text": "a"}
    worker.routes["/abort_request"] = lambda _: {}
    router = serve(workers=[worker.url], routes=ROUTES, tenants={"max_inflight": 1})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(router.post, "/generate", {"text": "hi", "rid": "first"})
        wait_until(lambda: worker.calls("/generate"))
        second = pool.submit(router.post, "/generate", {"text": "hi", "rid": "second"})
        wait_until(lambda: router.metric('queue_waiting{reason="tenant_limit"}') == 1)
        assert router.post("/abort_request", abort).status == 200
        assert second.result().json["meta_info"]["finish_reason"]["type"] == "abort"
        may_end.set()
    assert first.result().json == {"text": "a"} and len(worker.calls("/generate")) == 1


def test_a_reply_that_a_call_for_all_has_aborted_is_not_begun_again(serve, three):
    aborted = {"id": "a", "choices": [{"finish_reason": "abort"}]}
    for each in three:
        each.answer(lambda _: wait_until(lambda: all(each.calls("/abort_request") for each in three)) and aborted)
    router = serve(workers=[each.url for each in three], routes=ROUTES).await_models()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(router.chat)
        wait_until(lambda: any(each.received for each in three))
        router.post("/abort_request", {"abort_all": True, "model": "m"})
    assert pending.result().json == aborted and router.outcomes() == {"ok": 1}

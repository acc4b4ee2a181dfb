"""Calls that go to every server, with the faults that real ones cannot show. tests/real has those."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
from harness import free_port, wait_until
from teams import RED, red_and_blue

ROUTES = ["/abort_request", "/abort_requests", "/flush_cache"]


@pytest.fixture
def three(start):
    workers = [start(mocks.Worker()) for _ in range(3)]
    for each in workers:
        each.routes.update(dict.fromkeys(ROUTES, lambda _: {"ok": True}))
    return workers


def test_each_server_gets_one_call_and_one_that_is_down_fails_nobody(serve, three):
    gone = f"127.0.0.1:{free_port()}"
    router = serve(workers=[{"url": three[0].url, "dp_size": 2}, three[1].url, three[2].url, gone], routes=ROUTES)
    wait_until(lambda: router.workers()[gone]["state"] == "down")
    reply = router.post("/abort_request", {"rid": "a"})
    assert (reply.status, reply.json, reply.headers["x-kvroute-servers"]) == (200, {"ok": True}, "3/4")
    assert [[call.json for call in each.received] for each in three] == [[{"rid": "a"}]] * 3
    assert router.post("/close_session", {}).status == 404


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
                       ("/abort_requests", {}), ("/abort_requests", {"request_ids": []})]:
        assert router.post(path, body, RED).status == 403
    assert not three[0].received and router.post("/abort_request", {"rid": "a"}, RED).status == 200


@pytest.mark.parametrize("abort", [{"rid": "second"}, {"abort_all": True}])
def test_a_rollout_that_waits_in_the_router_is_aborted_too(serve, worker, abort):
    worker.routes["/generate"] = lambda _: wait_until(lambda: worker.calls("/abort_request")) and {"text": "a"}
    worker.routes["/abort_request"] = lambda _: {}
    router = serve(workers=[worker.url], routes=ROUTES, tenants={"max_inflight": 1})
    with ThreadPoolExecutor() as pool:
        pool.submit(router.post, "/generate", {"text": "hi", "rid": "first"})
        wait_until(lambda: worker.calls("/generate"))
        second = pool.submit(router.post, "/generate", {"text": "hi", "rid": "second"})
        wait_until(lambda: router.metric('queue_waiting{reason="tenant_limit"}') == 1)
        assert router.post("/abort_request", abort).status == 200
    assert second.result().json["meta_info"]["finish_reason"]["type"] == "abort"
    assert len(worker.calls("/generate")) == 1

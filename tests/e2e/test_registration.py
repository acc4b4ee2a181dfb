from harness import wait_until
from mocks import Kdn, Worker


def test_a_legacy_instance_serves_expires_revives_and_gets_no_key(serve, start):
    worker = start(Worker(models=None))
    router = serve(registry={"ttl_s": 1})
    assert router.register("instance", "w", worker).json == {
        "instance_id": "w", "heartbeat_interval_s": 1, "ttl_s": 1, "capability_fingerprint": None}
    assert router.chat(headers={"Authorization": "Bearer k", "X-Api-Key": "k"}).status == 200
    assert not {"authorization", "x-api-key"} & {name.lower() for name in worker.received[0].headers}

    wait_until(lambda: not router.control("/v1/instance/list").json)
    assert router.chat().status == 503
    assert router.control("/v1/instance/list?include_dead=true").json[0]["is_alive"] is False
    assert router.beat("instance", "w").json == {"ok": True}
    assert router.chat().status == 200


def test_expired_nodes_are_freed_with_their_strategy_state(serve, worker):
    for limits, left in [({"max_expired": 2}, 2), ({"keep_expired_s": 0.01}, 0)]:
        router = serve(registry={"ttl_s": 0.01, **limits}, strategy="scripted")
        for i in range(5):
            router.register("instance", f"w{i}", worker)
        wait_until(lambda: len(router.workers()) == left)
        assert router.control("/debug/strategy").json["strategy_debug"]["nodes"] == left
        assert router.beat("instance", "w0").json == {"ok": False}


def test_a_node_in_the_config_cannot_be_taken_over(serve, start, worker):
    kdn, intruder = start(Kdn({})), start(Worker())
    router = serve(workers=[{"id": "w", "url": worker.url}], kdns=[{"id": "k", "url": kdn.url}])
    assert router.register("instance", "w", intruder).status == router.register("kdn", "k", intruder).status == 409
    assert router.control("/v1/instance/unregister", {"instance_id": "w"}).json == {"ok": False}
    assert router.workers()["w"]["url"] == worker.url and router.kdns()["k"]["url"] == kdn.url


def test_ids_and_addresses_that_would_break_a_header_are_refused(serve, worker):
    router = serve()
    for fields in [{"instance_id": "a\r\nx: y"}, {"host": "a b"}, {"port": 0}, {"meta": {"control_port": "x"}}]:
        assert router.register("instance", "w", worker, **fields).status == 422
    assert not router.workers()


def test_the_control_port_checks_token_address_and_origin(serve, worker):
    router = serve(control={"token_env": "TOKEN"}, env={"TOKEN": "s3cret"})
    assert [router.control("/v1/workers", headers={"Authorization": value}).status
            for value in ("", "Bearer wrong!", "bearer s3cret")] == [401, 401, 200]
    assert (router.control("/healthz").status, router.control("/readyz").status) == (200, 503)

    assert serve(control={"allow_from": ["127.0.0.2/31", "::1"]}).register("instance", "w", worker).status == 403
    router = serve(control={"allow_from": ["127.0.0.0/8"]})
    own = f"127.0.0.1:{router.control_port}"
    for origin, host, status in [(f"http://{own}", own, 200), ("http://page.test", own, 403), ("null", own, 403),
                                 ("http://page.test:1", "page.test:1", 403)]:
        assert router.control("/v1/workers", headers={"Origin": origin, "Host": host}).status == status

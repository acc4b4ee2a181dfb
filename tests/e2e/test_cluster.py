"""Several routers over one fleet, with the real etcd."""

import contextlib
import http.client
import json
import queue
import shutil
import socket
import threading

import pytest

import mocks
from harness import BENCH, begin, chat_body, free_port, run, wait_until
from servers import Etcd, coded, make_certificate


@pytest.fixture
def etcd(start, tmp_path):
    return start(Etcd(tmp_path)).await_ready()


def status(router):
    return router.control("/v1/cluster").json


def in_step(*routers):
    wait_until(lambda: all(status(router)["etcd"]["up"] for router in routers))
    return routers


def hear_each_other(*routers):
    wait_until(lambda: all(router.metric("cluster_peers") == len(routers) - 1 for router in routers))
    return routers


def states(router):
    return {name: worker["state"] for name, worker in router.workers().items()}


@pytest.fixture
def repeat(cleanup):
    """Calls a function again and again until the test ends. Returns the list of what it gives or raises."""
    def started(function, pause=0.02):
        results, ended = [], threading.Event()

        def loop():
            while not ended.wait(pause):
                try:
                    results.append(function())
                except Exception as error:
                    results.append(error)
        thread = threading.Thread(target=loop)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(ended.set)
        return results
    return started


def await_more(results, count):
    wanted = len(results) + count
    wait_until(lambda: len(results) >= wanted)


@pytest.mark.threads
def test_a_node_registers_beats_and_leaves_at_any_router(serve, etcd, worker, start):
    a, b = in_step(*(serve(cluster={"etcd": etcd.urls}) for _ in range(2)))
    a.register("instance", "i", worker, capabilities=mocks.CAPABILITIES)
    a.register("proxy", "p/1", worker)
    b.register("kdn", "k", start(mocks.Kdn({"x": {"content": "text"}})))
    wait_until(lambda: states(b) == {"i": "up", "p/1": "up"} and a.kdns().get("k", {}).get("items") == 1)
    assert b.workers()["i"]["capability_fingerprint"] == a.workers()["i"]["capability_fingerprint"] is not None

    assert b.beat("proxy", "p/1", inflight=7, meta_patch={"zone": "x"}).status == 200
    wait_until(lambda: a.workers()["p/1"]["inflight"] == 7)
    assert a.control("/v1/proxy/list").json[0]["meta"]["zone"] == "x"
    b.control("/v1/proxy/unregister", {"proxy_id": "p/1"})
    wait_until(lambda: list(a.workers()) == ["i"])

    late = serve(cluster={"etcd": ",".join(etcd.urls), "prefix": "/kvroute/"}, strategy="round_robin")
    wait_until(lambda: states(late) == {"i": "up"})
    assert late.chat().status == 200
    assert a.control("/v1/strategy").json["name"] == "least_delay"
    assert serve(cluster={"etcd": etcd.urls, "prefix": "/kv"}).workers() == {}


def test_a_contradiction_heard_by_one_router_stops_reuse_at_all(serve, etcd, worker, start):
    kdn = start(mocks.Kdn({"x": {"content": "text", "kv_ready": 1}}))
    config = {"cluster": {"etcd": etcd.urls}, "kdns": [{"url": kdn.url, "capabilities": mocks.CAPABILITIES}]}
    a, b = in_step(serve(**config), serve(**config).await_indexes())
    a.register("instance", "i", worker, capabilities=mocks.CAPABILITIES)
    wait_until(lambda: b.chat(knowledge_ids=["x"]).headers["x-kvroute-reuse"] == "kv")
    a.beat("instance", "i", capability_fingerprint="sha256:" + "0" * 64)
    wait_until(lambda: b.chat(knowledge_ids=["x"]).headers["x-kvroute-reuse"] == "text")


def test_a_lease_ends_everywhere_and_a_beat_brings_the_node_back(serve, etcd, worker):
    a, b = in_step(*(serve(cluster={"etcd": etcd.urls}, registry={"ttl_s": 1}) for _ in range(2)))
    a.register("instance", "i", worker)
    wait_until(lambda: states(a) == states(b) == {"i": "expired"})
    late, = in_step(serve(cluster={"etcd": etcd.urls}))
    assert states(late) == {"i": "expired"}
    assert late.beat("instance", "i").json == {"ok": True}
    wait_until(lambda: states(a) == states(b) == {"i": "up"})


@pytest.mark.threads
def test_no_request_fails_while_a_router_then_the_leader_then_all_of_etcd_die(serve, start, tmp_path, repeat):
    etcd = start(Etcd(tmp_path, 3)).await_ready()
    workers = [start(mocks.Worker()) for _ in range(4)]
    doomed, a, b = hear_each_other(*in_step(*(serve(cluster={"etcd": etcd.urls}, registry={"ttl_s": 4})
                                              for _ in range(3))))
    for name, router, worker in zip("xyz", (doomed, a, b), workers):
        router.register("instance", name, worker)
    beating = {"x": a, "y": a, "z": b}
    beats = repeat(lambda: [router.beat("instance", name).status for name, router in list(beating.items())], 0.1)
    wait_until(lambda: states(a) == states(b) == states(doomed) == dict.fromkeys("xyz", "up"))
    loads = [repeat(lambda router=router: router.chat("text " * 500).status) for router in (a, a, b, b)]
    repeat(lambda: doomed.chat().status)
    await_more(loads[0], 20)

    doomed.crash()
    hear_each_other(a, b)
    leader = next(member for member in etcd.members if member.is_leader())
    leader.stop()
    a.register("instance", "after the leader", workers[3])
    beating["after the leader"] = a
    wait_until(lambda: "after the leader" in b.workers())

    etcd.stop()
    wait_until(lambda: a.metric("cluster_etcd_up") == b.metric("cluster_etcd_up") == 0)
    del beating["z"]
    b.register("instance", "in the outage", workers[3])
    beating["in the outage"] = b
    a.control("/v1/instance/unregister", {"instance_id": "y"})
    await_more(beats, 60)  # Longer than a lease.
    assert set(states(a).values()) == set(states(b).values()) == {"up"}

    for member in etcd.members:
        member.start()
    wait_until(lambda: states(a) == states(b) == {"x": "up", "z": "expired", "after the leader": "up",
                                                  "in the outage": "up"})
    assert {each for load in loads for each in load} == {200}
    print(f"{sum(map(len, loads))} requests")


def test_a_node_that_a_router_had_no_place_for_comes_with_a_later_beat(serve, etcd, worker):
    a, b = in_step(serve(cluster={"etcd": etcd.urls}),
                   serve(cluster={"etcd": etcd.urls}, workers=[{"id": "i", "url": worker.url}]))
    a.register("instance", "i", worker)
    wait_until(lambda: "nodes/instance/i in etcd is left out" in b.log)
    b.reload(cluster={"etcd": etcd.urls})
    a.beat("instance", "i")
    wait_until(lambda: [each["kind"] for each in b.workers().values()] == ["instance"])


def test_a_router_starts_with_the_registry_though_a_member_hangs(serve, etcd, worker, start):
    in_step(serve(cluster={"etcd": etcd.urls}))[0].register("instance", "i", worker)
    wait_until(lambda: "/kvroute/seen/instance/i" in etcd.members[0].keys())
    hung = start(mocks.Mock())
    hung.routes["/v3/kv/range"] = lambda exchange: exchange.hang()
    assert states(serve(cluster={"etcd": [hung.url, *etcd.urls]})) == {"i": "up"}


def test_nobody_expires_while_etcd_takes_no_writes(serve, etcd, worker):
    a, b = in_step(*(serve(cluster={"etcd": etcd.urls}, registry={"ttl_s": 4}) for _ in range(2)))
    member, key = etcd.members[0], "/kvroute/seen/instance/i"
    a.register("instance", "i", worker)
    wait_until(lambda: key in member.keys())
    alarm = {"alarm": "NOSPACE", "memberID": member.post("maintenance/status")["header"]["member_id"]}
    member.post("maintenance/alarm", action="ACTIVATE", **alarm)
    wait_until(lambda: not any("/seen/" in each or "/routers/" in each for each in member.keys()))
    assert states(a) == states(b) == {"i": "up"} and a.metric("cluster_etcd_up") == 0
    member.post("maintenance/alarm", action="DEACTIVATE", **alarm)
    wait_until(lambda: states(a) == states(b) == {"i": "expired"})


class WatchRelay(mocks.Mock):
    """Passes calls on to an etcd member, but holds watches back until `released` is set.

    It never ends a watch or lets one fall silent, since either would make the router list the keys again.
    """

    def __init__(self, member):
        super().__init__()
        self.member, self.released, self.results = member, threading.Event(), []

    def dispatch(self, exchange):
        if exchange.path != "/v3/watch":
            reply = self.member.call("POST", exchange.path, exchange.body)
            return exchange.reply(reply.body, reply.status)
        self.received.append(mocks.Received(exchange))
        exchange.begin_stream()
        progress = b'{"result":{"header":{}}}\n'
        while not self.released.wait(0.1):
            exchange.chunk(progress)
        lines = queue.Queue()
        with contextlib.closing(begin(self.member.port, "POST", exchange.path, exchange.body)) as upstream:
            reader = threading.Thread(target=self.read, args=(upstream.getresponse(), lines), daemon=True)
            reader.start()
            try:
                while True:
                    try:
                        exchange.chunk(lines.get(timeout=0.1))
                    except queue.Empty:
                        exchange.chunk(progress)
            finally:
                with contextlib.suppress(OSError):
                    upstream.sock.shutdown(socket.SHUT_RDWR)
                reader.join()

    def read(self, response, lines):
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
            for line in response:
                self.results.append(json.loads(line).get("result", {}))
                lines.put(line)


def test_a_router_catches_up_past_a_compaction(serve, start, etcd, worker):
    member = etcd.members[0]
    a, = in_step(serve(cluster={"etcd": etcd.urls}, registry={"ttl_s": 600}))
    a.register("instance", "old", worker)
    wait_until(lambda: "/kvroute/seen/instance/old" in member.keys())
    relay = start(WatchRelay(member))
    b, = in_step(serve(cluster={"etcd": [relay.url]}))

    a.control("/v1/instance/unregister", {"instance_id": "old"})
    for number in range(300):
        a.register("proxy", f"p{number}", worker)
    wait_until(lambda: sum("/seen/proxy/" in key for key in member.keys()) == 300)
    compacted = member.revision()
    member.post("kv/compaction", revision=compacted)
    assert states(b) == {"old": "up"} and len(relay.calls("/v3/watch")) == 1

    relay.released.set()
    wait_until(lambda: states(b) == {f"p{number}": "up" for number in range(300)})
    assert [int(each["compact_revision"]) for each in relay.results if each.get("canceled")] == [compacted]
    wait_until(lambda: len(relay.calls("/v3/watch")) == 2)
    a.register("instance", "new", worker)
    wait_until(lambda: "new" in b.workers())


def test_an_etcd_that_has_lost_its_data_gets_it_back_and_hears_of_no_request(serve, etcd, worker):
    router, = in_step(serve(cluster={"etcd": etcd.urls}))
    router.register("instance", "i", worker)
    member = etcd.members[0]
    wait_until(lambda: "/kvroute/seen/instance/i" in member.keys())
    member.stop()
    shutil.rmtree(member.data)
    member.start()
    etcd.await_ready()
    wait_until(lambda: "/kvroute/nodes/instance/i" in member.keys())
    before = member.revision()
    assert {router.chat().status for _ in range(200)} == {200}
    assert member.revision() - before < 100


def test_records_of_version_1_are_read_and_a_bad_one_costs_no_other(serve, etcd, worker):
    node = {"kind": "proxy", "id": "p", "capabilities": None, "contradicted": False, "links": None,
            "registered_at": 1.5,
            "fields": {"host": "127.0.0.1", "port": worker.port, "meta": {}, "max_capacity": 9}}
    record = {"version": 1, "by": "r", "stamp": 2, "started": 2, "node": node}
    for key, value in {"nodes/proxy/p": record, "seen/proxy/p": {"version": 1, "by": "r", "reports": {"inflight": 3}},
                       "nodes/proxy/a": {**record, "version": 2}, "nodes/proxy/b": record, "nodes/c": 5,
                       "other": 1}.items():
        etcd.members[0].post("kv/put", key=coded(f"/kvroute/{key}"), value=coded(json.dumps(value)))
    router, = in_step(serve(cluster={"etcd": etcd.urls}))
    assert [(w["id"], w["state"], w["capacity"], w["inflight"])
            for w in router.workers().values()] == [("p", "up", 9, 3)]
    wait_until(lambda: "nodes/proxy/a in etcd is left out: it is not of version 1" in router.log)


def test_tls_with_a_client_certificate_and_a_password(serve, start, tmp_path, worker):
    cert, key = make_certificate(tmp_path, "etcd")
    etcd = start(Etcd(tmp_path, 1, (cert, key))).await_ready()
    member = etcd.members[0]
    for name in ("root", "kvroute"):
        member.post("auth/user/add", name=name, password=f"{name}-secret")
        member.post("auth/role/add", name=name)
        member.post("auth/user/grant", user=name, role=name)
    member.post("auth/role/grant", name="kvroute",
                perm={"permType": "READWRITE", "key": coded("/kvroute/"), "range_end": coded("/kvroute0")})
    member.post("auth/enable")
    cluster = {"etcd": [f"https://127.0.0.1:{free_port()}", *etcd.urls], "username": "kvroute",
               "password_env": "PASSWORD",
               "tls": {"ca_file": cert, "cert_file": cert, "key_file": key}}
    a, b = in_step(*(serve(cluster=cluster, env={"PASSWORD": "kvroute-secret"}) for _ in range(2)))
    member.stop()  # Which ends their tokens.
    member.start()
    a.register("instance", "i", worker)
    wait_until(b.workers)

    wrong = serve(cluster=cluster, workers=[worker.url], env={"PASSWORD": "wrong-secret"})
    assert wrong.chat().status == 200
    wait_until(lambda: "authentication failed" in wrong.log)
    assert "secret" not in wrong.log + a.log


@pytest.mark.threads
def test_routers_without_etcd_share_bookings_and_a_new_one_gets_the_prefixes(serve, worker):
    ports = [free_port() for _ in range(3)]
    config = {"cluster": {"peers": [f"localhost:{port}" for port in ports]}, "control": {"token_env": "TOKEN"},
              "workers": [{"id": name, "url": worker.url} for name in "abcdefgh"], "env": {"TOKEN": "t"}}
    a, b = hear_each_other(*(serve(control_port=port, **config) for port in ports[:2]))
    key = {"Authorization": "Bearer t"}
    assert a.control("/v1/cluster/feed").status == 401

    def inflight(router):
        return sum(each["inflight"] for each in router.control("/v1/workers", headers=key).json["workers"])

    prompts = [f"{number} " * 5000 for number in range(6)]
    homes = [a.chat(prompt).headers["x-kvroute-worker"] for prompt in prompts]
    worker.answer(lambda exchange: exchange.hang() if b"hang" in exchange.body else {})
    hanging = begin(a.port, "POST", "/v1/chat/completions", chat_body("hang"))
    wait_until(lambda: len(worker.received) == 7 and b.metric("bookings") == 0 and inflight(b) == 1)
    wait_until(lambda: [b.control("/v1/explain", chat_body(prompt), key).json["decision"]["worker"]
                        for prompt in prompts] == homes)

    late = serve(control_port=ports[2], **config)
    hear_each_other(a, b, late)
    wait_until(lambda: inflight(late) == 1)
    a.crash()
    wait_until(lambda: inflight(b) == inflight(late) == 0)
    assert [late.chat(prompt).headers["x-kvroute-worker"] for prompt in reversed(prompts)] == homes[::-1]
    hanging.close()


@pytest.mark.unsanitized
def test_simulated_replicas_keep_one_routers_hit_rate_only_if_they_share():
    def hit_rate(*flags):
        done = run(BENCH, "compare", "--workload", "chat", "--strategies", "least_delay", "--no-bounds", "--json",
                   "-", *flags)
        return json.loads(done.stdout)["results"][0]["hit_rate"]
    one = hit_rate()
    assert hit_rate("--routers", 4) > 0.97 * one and hit_rate("--routers", 4, "--digest-ms", 0) < 0.9 * one


def test_a_user_works_with_auth_off_and_after_it_is_switched_on(serve, etcd, worker):
    member = etcd.members[0]
    router, = in_step(serve(cluster={"etcd": etcd.urls, "username": "root", "password_env": "P"}, env={"P": "secret"}))
    member.post("auth/user/add", name="root", password="secret")
    member.post("auth/role/add", name="root")
    member.post("auth/user/grant", user="root", role="root")
    member.post("auth/enable")
    token = member.post("auth/authenticate", name="root", password="secret")["token"]
    router.register("instance", "i", worker)
    wait_until(lambda: "kvs" in member.call("POST", "/v3/kv/range", {"key": coded("/kvroute/nodes/instance/i")},
                                            {"Authorization": token}).json)
    assert "user name is empty" not in router.log

"""A router's restart forgets nothing that matters, and what an operator orders holds on every router."""

import json
import random

import pytest

import mocks
import servers
import vllm_mock
from harness import KVROUTE, chat_body, run, wait_until


def conversation(number):
    return f"{number} " + "".join(random.Random(number).choices("abcdefgh ", k=3000))


def homes(router):
    return [router.chat(conversation(number)).headers["x-kvroute-worker"] for number in range(40)]


def drained(router):
    return {name: each["draining"] for name, each in router.workers().items()}


@pytest.fixture
def kept(tmp_path):
    return {"state_file": str(tmp_path / "state.json")}


@pytest.mark.threads
@pytest.mark.parametrize("end", ["stop", "crash"])
def test_conversations_find_their_workers_again(serve, start, kept, tmp_path, end):
    config = {"workers": [start(vllm_mock.Vllm()).url for _ in range(4)], "registry": kept}
    router = serve(**config).await_models()
    before, size = homes(router), router.estimate("bytes_per_token")["value"]
    assert len(set(before)) > 1 and size != 4
    learned = tmp_path / "state.json.learned"
    if end == "crash":
        wait_until(lambda: learned.exists() and learned.stat().st_size > 40 * 11 * 8)
    getattr(router, end)()
    router = serve(**config)
    assert router.estimate("bytes_per_token")["value"] == pytest.approx(size, rel=0.01)
    after = [router.chat(conversation(number)).headers["x-kvroute-worker"] for number in reversed(range(40))]
    assert sum(a == b for a, b in zip(before, reversed(after))) >= 39


@pytest.mark.parametrize("change", ["cut", "flip", "block size", "fingerprint"])
def test_an_index_that_no_longer_holds_is_left_out(serve, worker, kept, tmp_path, change):
    config = {"workers": [{"url": worker.url}], "registry": kept}
    router = serve(**config).await_models()
    router.chat(conversation(1))
    router.stop()
    learned = tmp_path / "state.json.learned"
    data = learned.read_bytes()
    learned.write_bytes({"cut": data[:-9], "flip": data[:-1] + bytes([data[-1] ^ 1])}.get(change, data))
    if change == "block size":
        config["prefix"] = {"block_bytes": 512}
    if change == "fingerprint":
        config["workers"][0]["capabilities"] = mocks.CAPABILITIES
    router = serve(**config)
    assert router.explain(chat_body(conversation(1)))["workers"][0]["cached_tokens"] == 0
    if change in ("cut", "flip"):
        wait_until(lambda: "state.json.learned is left out" in router.log)


def test_added_workers_and_drains_outlast_a_crash(serve, worker, kept):
    config = {"workers": [{"id": "own", "url": worker.url}], "registry": kept}
    router = serve(**config)
    for entry in [{"id": "a"}, {"id": "gone"}, {"id": "ranks", "dp_size": 2}]:
        assert router.control("/v1/workers", {"url": worker.url, **entry}).status == 201
    for verb, name in [("drain", "own"), ("drain", "a"), ("undrain", "a"), ("drain", "ranks@1"), ("remove", "gone"),
                       ("remove", "ranks@0")]:
        assert run(KVROUTE, "worker", verb, name, "--control", router.control_port).returncode == 0
    router.crash()
    assert drained(serve(**config)) == {"own": True, "a": False, "ranks@1": True}


def test_an_added_worker_whose_pool_is_gone_is_left_out_and_not_lost(serve, worker, kept):
    pools = [{"name": "one"}, {"name": "two"}]
    router = serve(pools=pools, registry=kept)
    assert router.control("/v1/workers", {"id": "a", "url": worker.url, "pool": "two"}).status == 201
    router.stop()
    router = serve(pools=pools[:1], registry=kept)
    assert "a" not in router.workers() and router.logs("workers/a was added through the API, and is left out")
    router.control("/v1/workers", {"id": "b", "url": worker.url})
    router.stop()
    assert {"a", "b"} == set(serve(pools=pools, registry=kept).workers())


def test_a_worker_that_leaves_and_comes_back_is_not_drained(serve, worker, kept):
    own, other = {"id": "own", "url": worker.url}, {"id": "other", "url": worker.url}
    router = serve(workers=[own, other], registry=kept)
    router.control("/v1/workers/own/drain", {})
    for workers in ([other], [own, other]):
        assert router.reload(workers=workers, registry=kept).status == 200
    assert not drained(router)["own"]


def test_a_malformed_order_is_named(tmp_path, kept):
    (tmp_path / "state.json").write_text(json.dumps({"version": 1, "nodes": [], "orders": {"drains/a": 5}}))
    (tmp_path / "config.json").write_text(json.dumps({"registry": kept}))
    result = run(KVROUTE, "serve", "--config", tmp_path / "config.json", "--listen", "127.0.0.1:0")
    assert result.returncode != 0 and 'orders: "drains/a" is not an order' in result.stderr


@pytest.mark.threads
def test_with_etcd_an_order_holds_on_every_router(serve, start, worker, tmp_path):
    etcd = start(servers.Etcd(tmp_path)).await_ready()
    config = {"workers": [{"id": "own", "url": worker.url}], "cluster": {"etcd": etcd.urls}}
    first, second = serve(**config), serve(**config)
    first.control("/v1/workers", {"id": "added", "url": worker.url})
    first.control("/v1/workers/own/drain", {})
    wait_until(lambda: drained(second) == {"own": True, "added": False})
    second.control("/v1/workers/added/drain", {})
    second.control("/v1/workers/own/undrain", {})
    wait_until(lambda: drained(first) == {"own": False, "added": True})
    assert drained(serve(**config)) == {"own": False, "added": True}

    etcd.members[0].post("kv/deleterange", key=servers.coded("/kvroute/"), range_end=servers.coded("/kvroute0"))
    wait_until(lambda: {"/kvroute/workers/added", "/kvroute/drains/added"} <= etcd.members[0].keys())
    assert run(KVROUTE, "worker", "remove", "added", "--control", second.control_port).returncode == 0
    wait_until(lambda: drained(first) == {"own": False})

    first.control("/v1/workers/own/drain", {})
    assert run(KVROUTE, "worker", "remove", "own", "--control", first.control_port).returncode == 0
    first.control("/v1/workers", {"id": "last", "url": worker.url})
    wait_until(lambda: drained(second) == {"own": True, "last": False})

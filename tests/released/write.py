"""Has a released program write each stored format, and keeps what it wrote. See README.md.

    KVROUTE_BUILD=BUILD_OF_THE_RELEASE PYTHONPATH=tests/e2e python3 tests/released/write.py tests/released/VERSION
"""

import contextlib
import json
import queue
import random
import shutil
import socket
import sys
import tempfile
import time
from pathlib import Path

import mocks
import vllm_mock
from harness import PATIENCE_S, Router, begin, call, chat_body, wait_until
from released import FEED_WORKERS, SIGN_OF_LIFE, bookings_view, learned_view, lesson, orders_view, registry_view
from servers import Etcd

CAPABILITIES = {
    "schema_version": "1",
    "model": {"identifier": "org/模型-8B", "revision": "r7"},
    "tokenizer": {"identifier": "org/tokenizer", "revision": "r2"},
    "adapters": [{"identifier": "sql", "revision": "3", "configuration_hash": "sha256:ab",
                  "configuration": {"rank": 16, "alpha": 0.5, "targets": ["q", "v"], "bias": None}}],
    "kv_cache": {"layout": "paged", "schema_version": "2", "dtype": "bf16", "block_size": 16,
                 "layout_parameters": {"heads": 8, "scale": 1e-07, "large": 2 ** 70}},
    "parallelism": {"tensor_parallel_size": 2, "pipeline_parallel_size": 3, "data_parallel_size": 4},
    "runtime": {"vllm_version": "0.9.1", "lmcache_version": "0.3", "supported_cache_features": ["prefix", "blend"]},
}
FP8 = {**CAPABILITIES, "kv_cache": {**CAPABILITIES["kv_cache"], "dtype": "fp8"}}
TOKEN = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'


def write_registry(out, scratch, start):
    """Writes the state file and the records in etcd, of one fleet."""
    etcd = start(Etcd(scratch)).await_ready()
    member, state, ports = etcd.members[0], scratch / "state.json", {}
    router = start(Router(scratch / "registry", {"cluster": {"etcd": etcd.urls},
                                                 "registry": {"state_file": str(state), "ttl_s": 600}}))
    wait_until(lambda: router.control("/v1/cluster").json["etcd"]["up"])

    def post(path, **body):
        reply = router.control(f"/v1/{path}", body)
        assert reply.status == 200, reply.body

    def register(kind, name, **fields):
        mock = start(mocks.Kdn({}) if kind == "kdn" else mocks.Worker())
        ports[name] = mock.port
        if kind == "instance":
            fields["meta"] = {"control_port": mock.port, **fields.get("meta", {})}
        post(f"{kind}/register", **{f"{kind}_id": name}, host="127.0.0.1", port=mock.port, **fields)

    register("kdn", "store", capabilities=CAPABILITIES, tags=["ssd"], weight=3, endpoints=["knowledge/snapshot"],
             meta={"overloaded": False, "rack": 4})
    register("kdn", "plain store", meta={"overloaded": True})
    register("instance", "full", capabilities=CAPABILITIES, tags=["h100", "zone-a"], weight=2.5,
             endpoints=["chat/completions"],
             meta={"note": 'é "𝄞" \\ \n', "nested": {"list": [1, 2.5, None, True]},
                   "kdn_links": {"plain store": {"bandwidth_mbps": 100, "latency_ms": 9}}})
    register("instance", "fp8/é 1", capabilities=FP8)
    register("instance", "contradicted", capabilities=CAPABILITIES)
    register("instance", "bare")
    register("proxy", "front", capabilities=CAPABILITIES, tags=["edge"], weight=0.5, max_capacity=48, instance_count=6,
             kv_mem_per_instance_gb=12.5, kv_cache_update_policy="lfu", pool_resource={"gpus": 6},
             meta={"kdn_links": {"store": {"bandwidth_mbps": 400, "latency_ms": 2}}})
    register("proxy", "gone")
    post("proxy/unregister", proxy_id="gone")
    post("topology/report", instance_id="full", links={"store": {"bandwidth_mbps": 25000, "latency_ms": 0.25}})
    post("instance/heartbeat", instance_id="contradicted", capability_fingerprint="sha256:" + "0" * 64)
    post("instance/heartbeat", instance_id="full", qps_1m=3.5, gpu_util=0.75)
    post("instance/resource_snapshot", instance_id="full", metadata={"report_wall_time_ms": 1700000000000},
         snapshot={"timestamp_ms": 1700000000000, "capacity_hint": {"admission_state": "open"}, "devices": {
             "cpu": {"utilization_pct": 12.5}, "memory": {"used_mb": 100, "total_mb": 400, "free_mb": 300},
             "gpu": [{"utilization_pct": 10, "memory_used_mb": 5}, {"utilization_pct": 30, "memory_used_mb": 7}],
             "network": [{"rx_mbps": 1.5, "tx_mbps": 2.5}]}})
    post("proxy/heartbeat", proxy_id="front", inflight=7, qps_1m=11.5, gpu_util=0.25, meta_patch={"zone": "b"})
    post("kdn/heartbeat", kdn_id="store", items=1200, qps_1m=4.5, pending_transfers=3, active_transfers=2,
         network_queue_ms_ema=6.25)
    wait_until(lambda: "network_queue_ms_ema" in member.values().get("/kvroute/seen/kdn/store", "")
               and any("/routers/" in key for key in member.keys()))

    shutil.copyfile(state, out / "state.json")
    (out / "etcd.jsonl").write_text("".join(json.dumps({"key": key, "value": value}) + "\n"
                                            for key, value in member.values().items()))
    return {"ports": {**ports, "router": router.control_port}, "registry": registry_view(router)}


def write_feed(out, scratch, start):
    """Writes a feed in stages. Each ends with a sign of life, and has the view of a second router that heard it."""
    worker, steps = start(mocks.Worker()), {}

    def answer(exchange):
        orders = steps.get(json.loads(exchange.body).get("user"))
        if orders is None:
            return {"choices": []}
        if orders.get() == "token":
            exchange.begin_stream()
            exchange.chunk(TOKEN)
            orders.get()
            exchange.chunk(b"data: [DONE]\n\n")
            exchange.chunk(b"")
        else:
            exchange.reply({}, 400)

    def send(name, size, **fields):
        steps[name] = queue.Queue()
        body = chat_body(f"{name} " * size, stream=True, user=name, **fields)
        connection = begin(teller.port, "POST", "/v1/chat/completions", body)
        wait_until(lambda: worker.received[-1].json.get("user") == name)
        return connection

    def end_stage(name):
        """The second sign of life from now cannot have been sent before the latest news."""
        for _ in range(2):
            size = len(feed)
            while not feed[size:].endswith(SIGN_OF_LIFE):
                feed.extend(stream.recv(1 << 20))
        stages.append({"name": name, "end": len(feed), "workers": bookings_view(hearer)})

    worker.answer(answer)
    config = {"workers": [{"id": name, "url": worker.url} for name in FEED_WORKERS], "strategy": "round_robin"}
    teller = start(Router(scratch / "teller", {**config, "cluster": {"peers": [start(mocks.Mock()).url]}}))
    for number in range(6):
        assert teller.chat("shared " * 200 + f"{number} " * 400 * (number + 1)).status == 200
    first = send("decoding", 300)
    steps["decoding"].put("token")
    first_reply = first.getresponse()
    second = send("refused", 500)

    hearer = start(Router(scratch / "hearer", {**config, "cluster": {"peers": [f"127.0.0.1:{teller.control_port}"]}}))
    stream, feed, stages = socket.create_connection(("127.0.0.1", teller.control_port), PATIENCE_S), bytearray(), []
    stream.sendall(b"GET /v1/cluster/feed?prefixes=1 HTTP/1.1\r\nHost: localhost\r\n\r\n")
    end_stage("open bookings and prefixes")
    third = send("adapted", 700, model="m:sql")
    assert teller.chat("unstreamed " * 200).status == 200
    end_stage("placements")
    steps["adapted"].put("token")
    third_reply = third.getresponse()
    end_stage("a first token")
    steps["refused"].put("refuse")
    assert second.getresponse().status == 400
    end_stage("an end before prefill")
    for name, reply in [("decoding", first_reply), ("adapted", third_reply)]:
        steps[name].put("end")
        reply.read()
    end_stage("ends")
    stream.close()
    (out / "feed.bin").write_bytes(feed)
    return {"feed": {"router": teller.control("/v1/cluster").json["id"], "stages": stages}}


def write_recording(out, scratch, start):
    """Writes a recording of conversations with and without a tenant, a session and an adapter."""
    def answer(exchange):
        request = json.loads(exchange.body)
        return {"usage": {"prompt_tokens": len(exchange.body) // 4, "completion_tokens": request["max_tokens"]}}

    worker, chance, path = start(mocks.Worker(models=("m", "org/é"))), random.Random(1), scratch / "recording.jsonl"
    worker.answer(answer)
    router = start(Router(scratch / "recorder", {"workers": [worker.url]}, ("--record", path)))
    conversations = [[{"role": "system", "content": f"rules {number % 2} " * 600}] for number in range(8)]
    for turn in range(40):
        number = chance.randrange(len(conversations))
        conversations[number].append({"role": "user", "content": f"turn {turn} " * chance.randrange(100, 600)})
        headers = {"x-tenant-id": f"tenant {number % 3}", "x-session-id": f"session {number}"} if number else {}
        assert router.chat(headers=headers, messages=conversations[number], max_tokens=chance.randrange(2, 60),
                           model=["m", "m", "m:sql", "org/é"][number % 4]).status == 200
        time.sleep(chance.uniform(0.01, 0.1))  # The gaps are part of what is recorded.
    wait_until(lambda: path.read_text().count("\n") == 40)
    shutil.copyfile(path, out / "recording.jsonl")
    return {}


def write_orders(out, scratch, start):
    """Writes the orders of one fleet, in a state file and in etcd, and what was learned of its workers."""
    etcd = start(Etcd(scratch)).await_ready()
    member, state = etcd.members[0], scratch / "state.json"
    workers = {name: start(vllm_mock.Vllm()) for name in ("own", "added")}
    router = start(Router(scratch / "orders", {"workers": [{"id": "own", "url": workers["own"].url}],
                                               "cluster": {"etcd": etcd.urls}, "strategy": "round_robin",
                                               "registry": {"state_file": str(state)}}))
    wait_until(lambda: router.control("/v1/cluster").json["etcd"]["up"])
    for entry in [{"id": "added é", "labels": {"zone": "b"}, "capacity": 7, "capabilities": CAPABILITIES},
                  {"id": "ranks", "dp_size": 2}, {"id": "gone"}]:
        assert router.control("/v1/workers", {"url": workers["added"].url, **entry}).status == 201
    for method, path in [("DELETE", "gone"), ("POST", "ranks@0/drain"), ("POST", "ranks@1/drain"),
                         ("POST", "ranks@0/undrain")]:
        assert call(router.control_port, method, f"/v1/workers/{path}").status == 200
    router.await_models()
    for number in range(30):
        assert router.chat(lesson(number)).status == 200
    wait_until(lambda: "/kvroute/drains/ranks@1" in member.keys())
    shown = {"ports": {name: each.port for name, each in workers.items()}, "workers": orders_view(router),
             "learned": learned_view(router)}
    router.stop()
    shutil.copyfile(state, out / "orders.json")
    shutil.copyfile(f"{state}.learned", out / "orders.json.learned")
    (out / "orders.etcd.jsonl").write_text("".join(json.dumps({"key": key, "value": value}) + "\n"
                                                   for key, value in member.values().items() if "/routers/" not in key))
    return {"orders": shown}


def write_usage(out, scratch, start):
    """Writes the usage of two tenants, of which one has a named key and has been refused."""
    worker, state = start(mocks.Worker()), scratch / "state.json"
    worker.answer(lambda _: {"usage": {"prompt_tokens": 900, "completion_tokens": 100,
                                       "prompt_tokens_details": {"cached_tokens": 64}}})
    (scratch / "red.keys").write_text("key-red name=alice\n")
    (scratch / "blue.keys").write_text("key-blue\n")
    router = start(Router(scratch / "usage", {
        "workers": [worker.url], "registry": {"state_file": str(state)},
        "tenants": {"overrides": {"red": {"keys_file": str(scratch / "red.keys"), "tokens_per_minute": 1100},
                                  "blue": {"keys_file": str(scratch / "blue.keys")}}}})).await_models()
    assert [router.chat(headers={"Authorization": f"Bearer key-{name}"}).status
            for name in ("red", "red", "blue", "blue")] == [200, 429, 200, 200]
    shown = router.control("/v1/usage?by=key").json
    router.stop()
    shutil.copyfile(f"{state}.usage", out / "state.json.usage")
    return {"usage": shown}


def main(out):
    out.mkdir()
    shown = {}
    for write in (write_registry, write_feed, write_recording, write_orders, write_usage):
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
            shown |= write(out, Path(scratch), lambda thing: (stack.callback(thing.stop), thing)[1])
    (out / "shown.json").write_text(json.dumps(shown, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

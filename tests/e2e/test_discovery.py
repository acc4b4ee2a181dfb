"""Workers that a pool finds for itself, data-parallel ranks, and the Kubernetes manifests."""

import glob
import itertools
import json
import queue
import re
import textwrap

import pytest

import mocks
from harness import KVROUTE, ROOT, begin, chat_body, free_port, run, wait_until
from servers import Etcd, Kubernetes

MANIFESTS = (ROOT / "deploy/kubernetes.yaml").read_text().split("\n---\n")
POOLS = "/apis/inference.networking.k8s.io/v1/namespaces/default/inferencepools"
MERGE = "application/merge-patch+json"
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"


def states(router):
    return {name: worker["state"] for name, worker in router.workers().items()}


def test_each_rank_is_a_worker_and_is_named_to_its_server(serve, worker):
    worker.routes["/generate"] = lambda _: {}
    worker.routes["/metrics"] = lambda exchange: exchange.reply(
        b'vllm:num_requests_running{engine="0"} 0\nvllm:num_requests_running{engine="1"} 4\n')
    router = serve(strategy="round_robin", workers=[{"id": "w", "url": worker.url, "dp_size": 2}])
    wait_until(lambda: {name: each["inflight"] for name, each in router.workers().items()} == {"w@0": 0, "w@1": 4})
    for _ in range(2):
        chosen = router.chat(headers={"x-data-parallel-rank": "7"}).headers["x-kvroute-worker"]
        assert worker.received[-1].headers.get_all("X-Data-Parallel-Rank") == [chosen[-1]]
        assert worker.received[-1].json == chat_body()
    for body in ({}, {"text": "hi", "data_parallel_rank": 7}):
        chosen = router.post("/generate", body).headers["x-kvroute-worker"]
        assert worker.received[-1].json == {**body, "data_parallel_rank": int(chosen[-1])}

    router.reload(workers=[{"id": "w", "url": worker.url, "dp_size": 3, "dp_rank_in_body": True}])
    assert list(router.workers()) == ["w@0", "w@1", "w@2"]
    chosen = router.chat().headers["x-kvroute-worker"]
    assert worker.received[-1].json["data_parallel_rank"] == int(chosen[-1])


@pytest.mark.unsanitized  # nss_wrapper cannot be loaded beside a sanitizer.
def test_a_name_is_resolved_again(serve, start, tmp_path):
    wrappers = glob.glob("/usr/lib/*/libnss_wrapper.so")
    if not wrappers:
        pytest.skip("needs nss_wrapper")
    port = start(mocks.Worker(host="127.0.0.2")).port
    start(mocks.Worker(port=port, host="127.0.0.3"))
    hosts = tmp_path / "hosts"

    def resolves_to(*numbers):
        (tmp_path / "next").write_text("127.0.0.1 localhost\n::1 pods.test\n" +  # The name is dual-stack.
                                       "".join(f"127.0.0.{n} pods.test\n" for n in numbers))
        (tmp_path / "next").replace(hosts)
        return {f"127.0.0.{n}:{port}": "up" for n in numbers}

    first = resolves_to(2)
    pool = {"name": "p", "discovery": {"dns": f"pods.test:{port}", "interval_s": 0.05},
            "worker_defaults": {"capacity": 5}}
    router = serve(pools=[pool], env={"LD_PRELOAD": wrappers[0], "NSS_WRAPPER_HOSTS": str(hosts)})
    assert states(router) == first and router.chat().status == 200
    for numbers in ((2, 3), (3,)):
        wanted = resolves_to(*numbers)
        wait_until(lambda: states(router) == wanted)
    assert router.chat().headers["x-kvroute-worker"] == f"127.0.0.3:{port}"

    router.reload(pools=[{**pool, "worker_defaults": {"capacity": 6, "dp_size": 2}}])
    assert [(each["pool"], each["capacity"]) for each in router.workers().values()] == [("p", 6)] * 2
    router.reload(pools=[{"name": "p"}])
    assert router.workers() == {}


def endpoint_slice(name, port, endpoints, version=None):
    return {"metadata": {"name": name, "labels": {"kubernetes.io/service-name": "vllm"}, "resourceVersion": version},
            "addressType": "IPv4", "ports": [{"name": "metrics", "port": 1}, {"name": "http", "port": port}],
            "endpoints": [{"addresses": [address], "conditions": conditions, "targetRef": {"name": f"pod-{address}"}}
                          for address, conditions in endpoints.items()] or None}


@pytest.mark.threads
def test_pages_bookmarks_and_a_version_that_is_too_old(serve, start, worker):
    api, events = start(mocks.Mock()), queue.Queue()
    listed = [endpoint_slice("a", worker.port, {"127.0.0.1": {}}), endpoint_slice("b", worker.port, {"::1": {}})]
    watched_from = []

    def answer(exchange):
        if "watch=1" not in exchange.path:
            is_last = "continue=a%2Fb" in exchange.path
            return {"metadata": {"resourceVersion": "5", "continue": "" if is_last else "a/b"},
                    "items": [listed[is_last]]}
        watched_from.append(exchange.path.rsplit("=", 1)[1])
        exchange.begin_stream()
        exchange.chunk(json.dumps(events.get()).encode() + b"\n")
        exchange.chunk(b"")
    api.routes[SLICES] = answer
    router = serve(pools=[{"name": "p",
                           "discovery": {"kubernetes": {"api": api.url, "service": "vllm", "port": "http"}}}])
    assert router.chat().status == 200

    events.put({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}})
    wait_until(lambda: watched_from == ["5", "9"])
    listed[0] = endpoint_slice("a", worker.port, {"127.0.0.1": {"terminating": True}})
    events.put({"type": "ERROR", "object": {"kind": "Status", "code": 410, "metadata": {}}})
    wait_until(lambda: list(states(router).values()) == ["draining"])
    events.put({})


def test_a_pod_with_a_port_for_each_rank_is_a_worker_for_each(serve, start, tmp_path):
    api, ranks = start(mocks.Mock()), [start(mocks.Worker()) for _ in range(3)]
    listed = endpoint_slice("a", ranks[0].port, {"127.0.0.1": {}})
    listed["ports"].append({"name": "rank-1", "port": ranks[1].port})
    api.routes[SLICES] = lambda exchange: exchange.hang() if "watch=1" in exchange.path else {
        "metadata": {"resourceVersion": "5"}, "items": [listed]}

    def pools(*ports):
        return [{"name": "p", "discovery": {"kubernetes": {"api": api.url, "service": "vllm", "port": ports}}}]
    router = serve(pools=pools("http", "rank-1", ranks[2].port))
    assert set(router.workers()) == {f"127.0.0.1:{each.port}" for each in ranks}
    for ports, problem in [((), "is an empty list"), ((80, 80), "is there twice"), ((0,), "port[0]")]:
        assert problem in router.reload(pools=pools(*ports)).body.decode()


def test_an_address_moves_between_pools_and_terminating_pods_serve_when_no_other_does(serve, start, worker):
    api, events = start(mocks.Mock()), {"old": queue.Queue(), "new": queue.Queue()}

    def answer(exchange):
        if "watch=1" not in exchange.path:
            return {"metadata": {"resourceVersion": "1"}, "items": []}
        exchange.begin_stream()
        while event := events["old" if "%3Dold" in exchange.path else "new"].get():
            exchange.chunk(json.dumps(event).encode() + b"\n")

    def lists(service, endpoints):
        events[service].put({"type": "MODIFIED", "object": endpoint_slice("a", worker.port, endpoints, "2")})

    def pools():
        return [each["pool"] for each in router.workers().values()]
    api.routes[SLICES] = answer
    router = serve(pools=[{"name": name, "discovery": {"kubernetes": {"api": api.url, "service": name, "port": "http"}}}
                          for name in events])
    lists("old", {"127.0.0.1": {}})
    wait_until(lambda: pools() == ["old"])
    lists("new", {"127.0.0.1": {}})
    wait_until(lambda: "leaves out" in router.log)
    lists("old", {})
    wait_until(lambda: pools() == ["new"])

    lists("new", {"127.0.0.1": {"ready": False, "terminating": True, "serving": False}})
    wait_until(lambda: list(states(router).values()) == ["draining"])
    lists("new", {"127.0.0.1": {"ready": False, "terminating": True, "serving": True}})
    wait_until(lambda: router.chat().status == 200)
    for each in events.values():
        each.put({})


def test_a_pods_label_gives_its_role(serve, start, worker):
    api, events = start(mocks.Mock()), queue.Queue()
    start(mocks.Worker(port=worker.port, host="127.0.0.2"))

    def answer(exchange):
        if "watch=1" not in exchange.path:
            return {"metadata": {"resourceVersion": "5"},
                    "items": [endpoint_slice("a", worker.port, {"127.0.0.1": {}})]}
        exchange.begin_stream()
        exchange.chunk(json.dumps(events.get()).encode() + b"\n")
    api.routes[SLICES] = answer
    for number, role in [(1, "prefill"), (2, "decode")]:
        pod = {"metadata": {"labels": {"llm-d.ai/role": role}}}
        api.routes[f"/api/v1/namespaces/default/pods/pod-127.0.0.{number}"] = lambda _, pod=pod: pod
    service = {"api": api.url, "service": "vllm", "port": "http", "role_label": "llm-d.ai/role"}
    router = serve(pools=[{"name": "p", "worker_defaults": {"kv_transfer": "nixl"},
                           "discovery": {"kubernetes": service}}])
    events.put({"type": "ADDED", "object": endpoint_slice("b", worker.port, {"127.0.0.2": {}}, "6")})
    wait_until(lambda: [each["role"] for each in router.workers().values()] == ["prefill", "decode"])
    events.put({})


def test_the_manifests_and_endpoint_slices_on_a_real_api_server(serve, start, tmp_path, worker):
    api = start(Kubernetes(tmp_path, start(Etcd(tmp_path)).await_ready())).await_ready()
    for manifest in MANIFESTS:
        group, kind = (re.search(f"^{key}: (.*)", manifest, re.M)[1] for key in ("apiVersion", "kind"))
        api.change("POST", f"/{'api' if group == 'v1' else 'apis'}/{group}/namespaces/default/{kind.lower()}s",
                   manifest,
                   "application/yaml")
    token = tmp_path / "token"
    token.write_text("stale\n")

    # The API server takes no loopback address in an IPv4 slice, and a name that resolves to one serves as well.
    def put(method, name, endpoints):
        body = {**endpoint_slice(name, worker.port, endpoints), "addressType": "FQDN"}
        api.change(method, SLICES + (f"/{name}" if method == "PUT" else ""), body)

    first, second = "127.0.0.1", "127.0.0.2"
    start(mocks.Worker(port=worker.port, host=second))
    put("POST", "a", {first: {"ready": True}, second: {"ready": False}})
    router = serve(pools=[{"name": "p", "worker_defaults": {"capacity": 5}, "discovery": {"kubernetes": {
        "api": api.url, "ca_file": api.ca_file, "token_file": str(token), "service": "vllm", "port": "http"}}}])
    wait_until(lambda: "status 401" in router.log)
    # With the rights that the manifests give, and no more.
    token.write_text(api.token_of("kvroute"))
    one, two = f"{first}:{worker.port}", f"{second}:{worker.port}"
    wait_until(lambda: states(router) == {one: "up"})
    assert (router.workers()[one]["capacity"], router.workers()[one]["labels"]) == (5, {"pod": f"pod-{first}"})

    go_on = queue.Queue()
    worker.answer(lambda _: go_on.get())
    in_flight = begin(router.port, "POST", "/v1/chat/completions", chat_body())
    wait_until(lambda: worker.received)
    put("POST", "b", {second: {}})
    put("PUT", "a", {first: {"ready": False, "serving": True, "terminating": True}})
    wait_until(lambda: states(router) == {one: "draining", two: "up"})
    assert {router.chat().headers["x-kvroute-worker"] for _ in range(5)} == {two}
    go_on.put({})
    assert in_flight.getresponse().status == 200

    failures = router.metric("discovery_failures_total")
    api.stop()
    wait_until(lambda: router.metric("discovery_failures_total") > failures)
    assert router.chat().status == 200
    api.start()
    api.await_ready().change("DELETE", f"{SLICES}/a")
    wait_until(lambda: states(router) == {two: "up"})


def test_an_inference_pool_on_a_real_api_server(serve, start, tmp_path):
    api = start(Kubernetes(tmp_path, start(Etcd(tmp_path)).await_ready())).await_ready()
    api.define("inference.networking.k8s.io", "v1", "InferencePool")
    api.install_chart(discovery={"inference_pool": "llama-3.1"})
    token = tmp_path / "token"
    token.write_text(api.token_of("kvroute"))  # With the rights that the chart gives, and no more.
    ports, pods = [free_port(), free_port()], "/api/v1/namespaces/default/pods"
    for port, number in itertools.product(ports, (1, 2, 3)):
        start(mocks.Worker(port=port, host=f"127.0.0.{number}"))

    def set_status(number, ready="True", phase="Running"):
        api.change("PATCH", f"{pods}/pod-{number}/status", {"status": {
            "phase": phase, "podIP": f"127.0.0.{number}", "conditions": [{"type": "Ready", "status": ready}]}}, MERGE)

    def await_states(ports, **wanted):
        wait_until(lambda: states(router) == {f"127.0.0.{name[-1]}:{port}": state
                                              for name, state in wanted.items() for port in ports})
    api.change("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
    for number, app in [(1, "llama"), (2, "llama"), (3, "other")]:
        api.change("POST", pods, {"metadata": {"name": f"pod-{number}", "labels": {"app": app, "role": "decode"}},
                                  "spec": {"nodeName": "node", "containers": [{"name": "vllm", "image": "vllm"}]}})
    set_status(1), set_status(3)
    router = serve(pools=[{"name": "p", "worker_defaults": {"kv_transfer": "nixl"}, "discovery": {"kubernetes": {
        "api": api.url, "ca_file": api.ca_file, "token_file": str(token), "inference_pool": "llama-3.1",
        "role_label": "role"}}}])
    router.logs("has no InferencePool llama-3.1")
    api.change("POST", POOLS, {
        "apiVersion": "inference.networking.k8s.io/v1", "kind": "InferencePool", "metadata": {"name": "llama-3.1"},
        "spec": {"selector": {"matchLabels": {"app": "llama", "role": "decode"}},
                 "targetPorts": [{"number": each} for each in ports]}})
    await_states(ports, pod1="up")
    assert {(each["role"], each["labels"]["pod"]) for each in router.workers().values()} == {("decode", "pod-1")}
    assert router.chat().status == 200

    set_status(2)
    await_states(ports, pod1="up", pod2="up")
    set_status(2, ready="False")
    await_states(ports, pod1="up", pod2="draining")
    set_status(2)
    api.change("DELETE", f"{pods}/pod-1")
    await_states(ports, pod1="draining", pod2="up")
    set_status(1, phase="Succeeded")
    await_states(ports, pod2="up")
    api.change("PATCH", f"{POOLS}/llama-3.1", {"spec": {"targetPorts": [{"number": ports[1]}]}}, MERGE)
    await_states(ports[1:], pod2="up")
    api.change("PATCH", f"{POOLS}/llama-3.1", {"spec": {"selector": {"matchLabels": {"app": "other"}}}}, MERGE)
    await_states(ports[1:], pod3="up")

    failures = router.metric("discovery_failures_total")
    api.stop()
    wait_until(lambda: router.metric("discovery_failures_total") > failures)
    assert router.chat().status == 200
    api.start()
    wait_until(lambda: api.await_ready().call("DELETE", f"{POOLS}/llama-3.1", headers=api.ADMIN).status == 200)
    await_states([])


def test_the_manifests_config_is_valid_and_fits_its_probes_and_grace_period(tmp_path):
    config = textwrap.dedent(next(each for each in MANIFESTS
                                  if "kind: ConfigMap" in each).split("kvroute.yaml: |\n")[1])
    (tmp_path / "kvroute.yaml").write_text(config)
    checked = run(KVROUTE, "config", "check", tmp_path / "kvroute.yaml")
    assert checked.returncode == 0, checked.stderr

    def number(key):
        return int(re.search(rf"{key}: (\d+)", "".join(MANIFESTS))[1])
    assert number("shutdown_delay_s") + number("drain_s") < number("terminationGracePeriodSeconds")
    assert number("periodSeconds") * number("failureThreshold") < number("shutdown_delay_s")

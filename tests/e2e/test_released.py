"""Today's programs open what each release wrote. The files are in tests/released."""

import ctypes
import hashlib
import http.client
import io
import json
import re
import struct
import threading

import pytest

import mocks
import vllm_mock
from harness import BENCH, ROOT, begin, chat_body, run, wait_until
from reference_simulator import simulate
from released import FEED_WORKERS, KINDS, SIGN_OF_LIFE, bookings_view, learned_view, orders_view, registry_view
from servers import Etcd, coded

# A release's files are never edited.
RELEASED = {"1.0": "2b3750b6396b3f65", "1.1": "82c9cedc92446357", "1.2": "8b64c418117b447a"}
WITH_ORDERS = [name for name in RELEASED if name != "1.0"]
WITH_USAGE = [name for name in WITH_ORDERS if name != "1.1"]


@pytest.fixture(params=RELEASED)
def folder(request):
    return ROOT / "tests/released" / request.param


class Fleet:
    """Mocks in the place of the nodes that the files name, so that no port of that time is called."""

    def __init__(self, folder, start):
        self.folder, self.mocks, self.ports = folder, {}, {}
        for name, port in json.loads((folder / "shown.json").read_text())["ports"].items():
            self.mocks[name] = start(mocks.Kdn({"doc": {"content": "text", "kv_ready": 1}}) if "store" in name
                                     else mocks.Worker())
            self.ports[str(port)] = str(self.mocks[name].port)
        self.shown = json.loads(self.read("shown.json"))["registry"]

    def read(self, name):
        return re.sub(r'(port\\?": ?|127\.0\.0\.1:)(\d+)', lambda match: match[1] + self.ports[match[2]],
                      (self.folder / name).read_text(encoding="utf-8"))


@pytest.fixture
def fleet(folder, start):
    return Fleet(folder, start)


def cut_to(view, shown):
    """A later release may show more of a node."""
    return {**view, **{kind: {name: {key: node[key] for key in shown[kind].get(name, node)}
                              for name, node in view[kind].items()} for kind in KINDS}}


def assert_the_fleet_is_routed_by_its_records(router):
    workers = router.workers()
    assert {name: (each["kind"], each["state"]) for name, each in workers.items()} == {
        **dict.fromkeys(["full", "fp8/é 1", "contradicted", "bare"], ("instance", "up")), "front": ("proxy", "up")}
    assert workers["front"]["capacity"] == 48
    assert workers["full"]["capability_fingerprint"] == router.kdns()["store"]["capability_fingerprint"] is not None
    pairs = router.await_indexes().explain(chat_body(knowledge_ids=["doc"]))["pairs"]
    assert {each["worker"]: each["allowed"] for each in pairs if each["kdn"] == "store"} == {
        "full": True, "front": True, "bare": True, "fp8/é 1": False, "contradicted": False}
    assert router.chat().status == 200


def test_the_files_are_as_they_were_written(folder):
    digest = hashlib.sha256(b"".join(each.read_bytes() for each in sorted(folder.iterdir())))
    assert digest.hexdigest()[:16] == RELEASED[folder.name]


def test_a_state_file_is_restored_whole_and_is_written_back_whole(serve, fleet, tmp_path):
    state = tmp_path / "state.json"
    state.write_text(fleet.read("state.json"), encoding="utf-8")
    # A state file holds no load, and no node lives before its next heartbeat.
    unstored = {"is_alive", "load", "resource", "inflight", "qps_1m", "gpu_util", "pool_resource", "items",
                "pool_resource_reported_at", "pending_transfers", "active_transfers", "network_queue_ms_ema"}
    wanted = {**fleet.shown, **{kind: {name: {key: node[key] for key in node.keys() - unstored}
                                       for name, node in fleet.shown[kind].items()} for kind in KINDS}}
    for _ in range(2):
        router = serve(registry={"state_file": str(state), "ttl_s": 600})
        assert cut_to(registry_view(router), wanted) == wanted
        assert {each["state"] for each in router.workers().values()} == {"expired"}
        for kind in KINDS:
            assert all(router.beat(kind, name).json == {"ok": True} for name in wanted[kind])
        assert_the_fleet_is_routed_by_its_records(router)
        # A change has it write the file in today's way, which the second round reads.
        assert router.register("proxy", "passing", fleet.mocks["gone"]).status == 200
        assert router.control("/v1/proxy/unregister", {"proxy_id": "passing"}).status == 200
        router.crash()


def test_the_records_in_etcd_are_read_whole(serve, start, fleet, tmp_path):
    etcd = start(Etcd(tmp_path)).await_ready()
    for record in map(json.loads, fleet.read("etcd.jsonl").splitlines()):
        etcd.members[0].post("kv/put", key=coded(record["key"]), value=coded(record["value"]))
    router = serve(cluster={"etcd": etcd.urls})
    wait_until(lambda: router.control("/v1/cluster").json["etcd"]["up"])
    assert cut_to(registry_view(router), fleet.shown) == fleet.shown
    assert router.workers()["front"]["inflight"] == 7
    assert_the_fleet_is_routed_by_its_records(router)
    wait_until(lambda: [each["url"] for each in router.control("/v1/cluster").json["peers"]]
               == [fleet.mocks["router"].url])
    assert "left out" not in router.log


def checksum_of(data):
    """Of a .learned file: XXH3, scrambled by the finaliser of SplitMix64."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    value = 0x9E3779B97F4A7C15 * (xxh3(data, len(data)) + 1) % 2 ** 64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        value = (value ^ value >> shift) * factor % 2 ** 64
    return b"%016x" % (value ^ value >> 31)


class OrderedFleet:
    """The fleet of the files named orders.*, on mocks."""

    def __init__(self, release, start):
        self.folder = ROOT / "tests/released" / release
        self.shown = json.loads((self.folder / "shown.json").read_text())["orders"]
        self.urls = {port: start(vllm_mock.Vllm()).url for port in self.shown["ports"].values()}
        self.config = {"workers": [{"id": "own", "url": self.urls[self.shown["ports"]["own"]]}]}

    def moved(self, data):
        return re.sub(rb"http://127\.0\.0\.1:(\d+)", lambda match: self.urls[int(match[1])].encode(), data)

    def read(self, name):
        return self.moved((self.folder / name).read_bytes())

    def learned(self):
        checksum, rest = (self.folder / "orders.json.learned").read_bytes().split(b"\n", 1)
        assert checksum == checksum_of(rest)
        return checksum_of(self.moved(rest)) + b"\n" + self.moved(rest)


@pytest.mark.parametrize("release", WITH_ORDERS)
def test_orders_and_what_was_learned_are_restored_whole_and_written_back_whole(serve, start, release, tmp_path):
    fleet, state = OrderedFleet(release, start), tmp_path / "state.json"
    state.write_bytes(fleet.read("orders.json"))
    (tmp_path / "state.json.learned").write_bytes(fleet.learned())
    for _ in range(2):
        router = serve(registry={"state_file": str(state)}, **fleet.config).await_models()
        assert (orders_view(router), learned_view(router)) == (fleet.shown["workers"], fleet.shown["learned"])
        for verb in ("drain", "undrain"):
            assert router.control(f"/v1/workers/own/{verb}", {}).status == 200
        router.stop()
    assert all(fleet.shown["learned"]["homes"]) and fleet.shown["learned"]["bytes_per_token"] != 4


@pytest.mark.parametrize("release", WITH_ORDERS)
def test_the_orders_in_etcd_are_read_whole(serve, start, release, tmp_path):
    fleet, etcd = OrderedFleet(release, start), start(Etcd(tmp_path)).await_ready()
    for record in map(json.loads, fleet.read("orders.etcd.jsonl").splitlines()):
        etcd.members[0].post("kv/put", key=coded(record["key"]), value=coded(record["value"]))
    router = serve(cluster={"etcd": etcd.urls}, **fleet.config)
    wait_until(lambda: orders_view(router) == fleet.shown["workers"])


@pytest.mark.parametrize("release", WITH_USAGE)
def test_usage_is_restored_whole_and_written_back_whole(serve, release, tmp_path):
    folder = ROOT / "tests/released" / release
    (tmp_path / "state.json.usage").write_bytes((folder / "state.json.usage").read_bytes())
    shown = json.loads((folder / "shown.json").read_text())["usage"]
    for _ in range(2):
        router = serve(registry={"state_file": str(tmp_path / "state.json")})
        assert router.control("/v1/usage?by=key").json == shown
        router.stop()
    assert [(row["key"], row["refused"]) for row in shown["usage"]] == [("", 0), ("alice", 1)]


class Replay(mocks.Mock):
    """Sends a feed's bytes up to `end`, with signs of life while it waits for `end` to move."""

    def __init__(self, feed, end):
        super().__init__()
        self.feed, self.end, self.over = feed, end, threading.Event()
        self.routes["/v1/cluster/feed"] = self.send

    def send(self, exchange):
        exchange.close_connection, sent = True, 0
        while not self.over.wait(0.02):
            end = self.end
            exchange.wfile.write(self.feed[sent:end] or SIGN_OF_LIFE)
            sent = end


class Frame(io.BytesIO):
    def number(self, code="I"):
        return struct.unpack("<" + code, self.read(struct.calcsize(code)))[0]

    def text(self):
        return self.read(self.number()).decode()

    def blocks(self):
        """Of a stretch, each with its size in tokens."""
        tokens = self.number()
        return {(self.number("Q"), tokens) for _ in range(self.number())}


def frames(body):
    while size := body.read(4):
        frame = Frame(body.read(int.from_bytes(size, "little")))
        yield frame.number("B"), frame


EVENT, PREFIXES, CAUGHT_UP = 1, 2, 3
PLACED, ENDED_BEFORE_PREFILL = 0, 3


def held_blocks(feed, to_the_end):
    """The blocks that a feed says each worker holds. It is read here as release 1.0 reads it."""
    held, prompts = {name: set() for name in FEED_WORKERS}, {}
    for kind, frame in frames(feed):
        if kind == CAUGHT_UP and not to_the_end:
            break
        if kind == PREFIXES:
            worker = frame.text()
            held[worker].update(*(frame.blocks() for _ in range(frame.number())))
        elif kind == EVENT:
            event, booking = frame.number("B"), frame.number("Q")
            frame.read(4)  # Its age.
            if event == PLACED:
                worker = frame.text()
                frame.read(frame.number() + 9)  # The adapter, two counts of tokens and a flag.
                prompts[booking] = worker, frame.blocks()
            elif event == ENDED_BEFORE_PREFILL:
                del prompts[booking]
    for worker, blocks in prompts.values():
        held[worker] |= blocks
    return held


def test_a_feed_is_heard_whole(serve, start, cleanup, worker, folder):
    feed, shown = (folder / "feed.bin").read_bytes(), json.loads((folder / "shown.json").read_text())["feed"]
    replay = start(Replay(feed, shown["stages"][0]["end"]))
    cleanup.callback(replay.over.set)
    router = serve(cluster={"peers": [replay.url]}, workers=[{"id": name, "url": worker.url} for name in FEED_WORKERS])
    for stage in shown["stages"]:
        replay.end = stage["end"]
        wait_until(lambda: bookings_view(router) == stage["workers"])
    assert router.control("/v1/cluster").json["peers"] == [{"url": replay.url, "id": shown["router"], "problem": None}]

    # Releases may hash prompts differently, so no prompt can show what the router now holds. Its own feed does.
    class Recorded:
        makefile = staticmethod(lambda _: io.BytesIO(feed + b"0\r\n\r\n"))

    released = http.client.HTTPResponse(Recorded)
    released.begin()
    wanted = held_blocks(released, to_the_end=True)
    own = begin(router.control_port, "GET", "/v1/cluster/feed?prefixes=1")
    cleanup.callback(own.close)
    assert all(len(blocks) > 10 for blocks in wanted.values())
    assert held_blocks(own.getresponse(), to_the_end=False) == wanted


def test_a_recording_is_simulated_whole(folder):
    def compare(strategy, text):
        done = run(BENCH, "compare", "--trace", "-", "--workers", 3, "--cache-tokens", 20_480, "--no-bounds",
                   "--strategies", strategy, "--json", "-", stdin=text)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        assert report["setting"]["requests"] == 40
        [result] = report["results"]
        return {"hit_rate": result["hit_rate"], **{key: result[key]["mean"] for key in ("ttft_ms", "tpot_ms")}}

    text = (folder / "recording.jsonl").read_text(encoding="utf-8")
    trace = [json.loads(line) for line in text.splitlines()]
    wanted = simulate([{**each, "timestamp": each["timestamp"] - trace[0]["timestamp"]} for each in trace],
                      "least_inflight", 3, 20_480)
    assert wanted["hit_rate"] > 0.2 and compare("least_inflight", text) == pytest.approx(wanted, rel=1e-6)
    assert compare("consistent_hash", text) != compare("consistent_hash", re.sub(r',"session":\d+', "", text))

"""What a real SGLang says of itself, and how it is full, hangs, and splits a request."""

import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import streams
from agents import Messages, prose
from engines import Sglang, host_tier, running
from harness import begin, call, free_port, wait_until
from traffic import SYSTEM, listening
from vllm_mock import ASKS, CHAT, COMPLETIONS, MESSAGES, asking, cached_tokens

pytestmark = pytest.mark.slow

GENERATE, WORKER = "/generate", "x-kvroute-worker"


def ask(path, text, limit=4, **fields):
    if path == GENERATE:
        return {"text": text, "sampling_params": {"max_new_tokens": limit}, **fields}
    return asking(path, text, limit, **fields)


@pytest.fixture(scope="module")
def special(tmp_path_factory):
    folder, bootstrap = tmp_path_factory.mktemp("special"), free_port()
    split = ["--disaggregation-transfer-backend", "mooncake_tcp", "--disaggregation-bootstrap-port", bootstrap]
    with running(lambda: Sglang(folder, 4096, "--max-running-requests", 1, "--max-queued-requests", 1,
                                "--enable-metrics", *host_tier(Sglang, 3, 4096), block=1, events=True, reports=False),
                 lambda: Sglang(folder, 20_800, "--disaggregation-mode", "prefill", *split),
                 lambda: Sglang(folder, 20_800, "--disaggregation-mode", "decode", *split)) as started:
        started[1].bootstrap_port = bootstrap
        yield started


@pytest.fixture
def small(special):
    """It has a short context, a short queue, a host tier, and no report of hits."""
    return special[0]


def test_a_url_is_enough_even_without_metrics(serve, sglangs, small):
    router = serve(workers=[sglangs[2].url, small.url])
    names = ("cache_tokens", "gpu_cache_tokens", "block_tokens")

    def sizes(server):
        return [router.estimate(name, server.id)["value"] for name in names]
    wait_until(lambda: sizes(sglangs[2]) == [41_600, 41_600, 64])
    wait_until(lambda: sizes(small) == [small.metric("hicache_host_total_tokens"), 4096, 1])
    wait_until(lambda: {each["kv_events"]["state"] for each in router.workers().values()} <= {"waiting", "live"})


@pytest.fixture
def full(small, cleanup):
    for n, gauge in enumerate(["num_running_reqs", "num_queue_reqs"]):
        cleanup.callback(begin(small.port, "POST", GENERATE, ask(GENERATE, f"{n} hi", 3000, stream=True)).close)
        wait_until(lambda: call(small.port, "GET", "/v1/loads").json["loads"][0][gauge.replace("queue", "waiting")])
    yield small
    small.post("/abort_request", {"abort_all": True})
    wait_until(lambda: call(small.port, "POST", GENERATE, ask(GENERATE, "hi")).status == 200)


def test_a_full_queue_is_busy_and_not_sick(serve, full, sglangs):
    alone = serve(workers=[full.url]).await_models()
    both = serve(workers=[full.url, sglangs[0].url], strategy="round_robin", health={"eject_after": 1}).await_models()
    for path in [*ASKS, GENERATE]:
        for streamed in (False, True):
            refusal = alone.post(path, ask(path, "hi", stream=streamed))
            assert (refusal.status, b"worker_busy" in refusal.body) == (503, True), (path, refusal.body)
            wait_until(lambda: not both.workers()[full.id]["backing_off"])
            for reply in [both.post(path, ask(path, "hi", stream=streamed)) for _ in range(2)]:
                assert (reply.status, reply.headers[WORKER]) == (200, sglangs[0].id), (path, reply.body)
    assert both.outcomes()["refused"] >= 10 and "ejected" not in both.log


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("path", [*ASKS, GENERATE])
def test_a_prompt_that_is_denser_than_it_looks_moves_to_the_roomier_server(serve, small, sglangs, path, streamed):
    router = serve(workers=[small.url, sglangs[0].url], strategy="round_robin").await_models()
    reply = router.post(path, ask(path, "1 2 3 4 5 6 7 8 9 0 " * 250, stream=streamed))
    assert (reply.status, reply.headers[WORKER]) == (200, sglangs[0].id) and b"error\":{" not in reply.body
    assert router.outcomes() == {"refused": 1, "ok": 1}


def test_requests_leave_a_server_whose_scheduler_hangs(serve, small, sglangs, cleanup):
    router = serve(workers=[small.url], health={"interval_s": 0.2, "timeout_s": 1}).await_weights()
    [scheduler] = [each for each in psutil.Process(small.process.pid).children() if "scheduler" in each.cmdline()[0]]
    scheduler.send_signal(signal.SIGSTOP)
    cleanup.callback(scheduler.send_signal, signal.SIGCONT)
    with ThreadPoolExecutor() as pool:
        pending = [pool.submit(router.post, CHAT, ask(CHAT, "hi", stream=each)) for each in (False, True)]
        wait_until(lambda: router.inflight() == 2)
        router.control("/v1/workers", {"url": sglangs[0].url})
    assert [(each.result().status, each.result().headers[WORKER]) for each in pending] == [(200, sglangs[0].id)] * 2
    assert router.workers()[small.id]["state"] == "down"


def test_claude_codes_billing_block_costs_no_hit(serve, sglangs):
    router = serve(workers=[sglangs[0].url]).await_models()
    agent = Messages(router.url, True, SYSTEM, 1)
    (first, _), (second, hit), (_, next_hit) = [agent.turn() for _ in range(3)]
    assert hit >= first and next_hit >= second
    direct = Messages(sglangs[0].url, True, SYSTEM, 1)
    assert [direct.turn()[1] for _ in range(2)][1] < 50


def test_events_are_tied_to_streams_that_give_no_usage(serve, sglangs):
    router = listening(serve, sglangs[1])
    body = ask(CHAT, prose(random.Random("no usage"), 500), stream=True)
    router.post(CHAT, body)
    wait_until(lambda: router.explain(body)["workers"][0]["exact"])


def test_cached_prompts_that_store_nothing_leave_the_feed_live(serve, small, sglangs):
    prompts = [prose(random.Random(n), 300) for n in range(4)]
    for server in (small, sglangs[1]):
        asks = [ask(COMPLETIONS, each, 1) for each in ([prompts[:2]] if server is small else [prompts]) + prompts[:1]]
        router = listening(serve, server)
        began = router.workers()[server.id]["kv_events"]
        for _ in range(5):
            for each in asks:
                router.post(COMPLETIONS, each)
        # Events are overdue after two seconds, and a health check takes one.
        for _ in range(4):
            call(server.port, "GET", "/health")
        assert began["state"] == router.workers()[server.id]["kv_events"]["state"] == "live"
        assert "sends no KV events" not in router.log


@pytest.fixture
def split(serve, special):
    _, prefill, decode = special
    transfer = {"connector": "sglang", "port": prefill.bootstrap_port}
    return serve(workers=[{"id": "p", "url": prefill.url, "role": "prefill", "kv_transfer": transfer},
                          {"id": "d", "url": decode.url, "role": "decode", "kv_transfer": transfer}],
                 health={"interval_s": 0.2}).await_weights()


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, MESSAGES, "/v1/responses"])
def test_a_split_writes_what_one_server_does(split, sglangs, path):
    """The words follow from the KV that the decoder has got."""
    usage = {"stream_options": {"include_usage": True}} if path in (CHAT, COMPLETIONS) else {}
    body = ask(path, prose(random.Random(path), 700), 12, stream=True, **usage)
    reply = split.post(path, body)
    assert (reply.status, reply.headers["x-kvroute-prefill-worker"], reply.headers[WORKER]) == (200, "p", "d")
    assert streams.read(path, reply) == streams.read(path, sglangs[0].post(path, body))
    assert cached_tokens(split.post(path, ask(path, "hi")).json) < 64


def test_a_split_refuses_several_replies_and_takes_several_prompts(split):
    for path, several in [(CHAT, {"n": 3}), (GENERATE, {"sampling_params": {"n": 3}})]:
        assert json.loads(split.post(path, {**ask(path, "hi"), **several}).body)["error"]["code"] == "cannot_split"
    assert len(split.post(COMPLETIONS, ask(COMPLETIONS, ["a b", "c d"])).json["choices"]) == 2


def test_without_its_prefill_server_a_split_fleet_answers_503(split, special):
    special[1].stop()
    wait_until(lambda: split.workers()["p"]["state"] == "down")
    for path in [*ASKS, GENERATE]:
        for streamed in (False, True):
            reply = split.post(path, ask(path, "hi", stream=streamed))
            assert (reply.status, b"no_prefill_worker" in reply.body) == (503, True), (path, reply.body)

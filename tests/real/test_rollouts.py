"""A trainer's calls through the router, on both engines."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from safetensors.numpy import save_file

from engines import Sglang, installed, running
from harness import call, wait_until
from pages import follow
from vllm_mock import ASKS, CHAT, asking

pytestmark = pytest.mark.slow

VERSION, WORKER = "x-kvroute-weights-version", "x-kvroute-worker"
QUICK = {"interval_s": 0.2, "timeout_s": 1, "stall_s": 0.5, "eject_after": 1}


def rollout(router, rid):
    return router.post("/generate", {"text": f"{rid} goes", "rid": rid, "sampling_params": {"max_new_tokens": 15_000}})


def running_on(server):
    return call(server.port, "GET", "/v1/loads").json["loads"][0]["num_running_reqs"]


@pytest.mark.parametrize("by_name", [True, False])
def test_an_abort_stops_every_rollout(serve, sglangs, by_name):
    router = serve(workers=[each.url for each in sglangs], routes=["/abort_request"], strategy="round_robin")
    router.await_models()
    with ThreadPoolExecutor(12) as pool:
        pending = [pool.submit(rollout, router, f"r{n:02}") for n in range(12)]
        wait_until(lambda: all(running_on(each) >= 4 for each in sglangs))
        for body in [{"rid": f"r{n:02}"} for n in range(12)] if by_name else [{"abort_all": True}]:
            assert router.post("/abort_request", body).headers["x-kvroute-servers"] == "3/3"
    assert [each.result().json["meta_info"]["finish_reason"]["type"] for each in pending] == ["abort"] * 12


def test_a_session_is_opened_and_closed_everywhere_and_its_turns_stay_together(serve, sglangs):
    router = serve(workers=[each.url for each in sglangs], routes=["/open_session", "/close_session"],
                   strategy="round_robin").await_models()
    session = router.post("/open_session", {"capacity_of_str_len": 1000}).json
    turn = {"text": "Go on.", "sampling_params": {"max_new_tokens": 4}, "session_params": {"id": session}}
    first = router.post("/generate", turn)
    turn["session_params"]["rid"] = first.json["meta_info"]["id"]
    second = router.post("/generate", turn)
    assert second.headers[WORKER] == first.headers[WORKER]
    assert second.json["meta_info"]["prompt_tokens"] > 2 * first.json["meta_info"]["prompt_tokens"]
    router.post("/close_session", {"session_id": session})
    for server in sglangs:
        assert b"does not exist" in call(server.port, "POST", "/generate", turn).body


def test_a_paused_server_is_passed_over_and_comes_back_with_a_clean_record(serve, either, cleanup):
    paused, other, _ = either
    router = serve(workers=[paused.url, other.url], strategy="round_robin", health=QUICK).await_weights()
    paused.pause()
    cleanup.callback(paused.go_on)
    wait_until(lambda: router.workers()[paused.id]["state"] == "paused")
    late = serve(workers=[paused.url], health=QUICK)
    wait_until(lambda: late.workers()[paused.id]["state"] == "paused")
    assert {router.chat(max_tokens=2).headers[WORKER] for _ in range(4)} == {other.id}
    paused.go_on()
    wait_until(lambda: router.chat(max_tokens=2).headers[WORKER] == paused.id)
    assert " is down" not in router.log and "ejected" not in router.log


def test_a_paused_vllm_that_nobody_has_noticed_costs_a_retry_or_a_503(serve, pair, cleanup):
    unaware = {"interval_s": 3600, "eject_after": 1}
    alone = serve(workers=[pair[0].url], health=unaware).await_weights()
    both = serve(workers=[each.url for each in pair], strategy="round_robin", health=unaware).await_weights()
    pair[0].pause()
    cleanup.callback(pair[0].go_on)
    for path in ASKS:
        for streamed in (False, True):
            refusal = alone.post(path, asking(path, "hi", stream=streamed))
            assert (refusal.status, b"worker_busy" in refusal.body) == (503, True), (path, refusal.body)
            assert both.post(path, asking(path, "hi", stream=streamed)).headers[WORKER] == pair[1].id
    assert "ejected" not in both.log


def test_requests_wait_out_the_pause_of_a_whole_sglang_fleet(serve, sglangs, cleanup):
    router = serve(workers=[each.url for each in sglangs[:2]], health=QUICK).await_weights()
    for server in sglangs[:2]:
        server.pause()
        cleanup.callback(server.go_on)

    def probes():
        return sglangs[0].log_file.read_text().count('"GET /ready HTTP/1.1" 503')
    with ThreadPoolExecutor() as pool:
        pending = [pool.submit(router.chat, str(n), max_tokens=2) for n in range(6)]
        before = probes()
        wait_until(lambda: probes() > before + 6, pause_s=0.1)  # Three would find a server frozen.
        assert [each["state"] for each in router.workers().values()] == ["paused"] * 2
        for server in sglangs[:2]:
            server.go_on()
    assert [each.result().status for each in pending] == [200] * 6 and router.outcomes() == {"ok": 6}


def test_each_reply_has_the_version_of_its_weights_at_once(serve, either, cleanup):
    server = either[0]
    cleanup.callback(server.label_weights, "default")
    server.label_weights("0")
    router = serve(workers=[server.url], health={"interval_s": 3600}).await_weights()
    for n, (path, streamed) in enumerate([(path, streamed) for path in ASKS for streamed in (False, True)]):
        server.label_weights(f"step-{n}")
        assert router.post(path, asking(path, "hi", stream=streamed)).headers[VERSION] == f"step-{n}"


def test_the_guide(tmp_path):
    for name in ("first", "checkpoint"):  # The stand-in reads no weights, so one tensor will do.
        shutil.copytree(installed("sglang") / "model", tmp_path / name)
        save_file({"model.norm.weight": numpy.ones(16, "float32")}, tmp_path / name / "model.safetensors")
    flags = ["--weight-version", "0", "--load-format", "auto"]
    with running(*[lambda: Sglang(tmp_path, 8192, *flags, model=tmp_path / "first")] * 2) as servers:
        output = follow("guides/rollouts.md", tmp_path, [each.port for each in servers])
        assert call(servers[0].port, "GET", "/v1/models").json["data"][0]["id"] != "m"
        assert call(servers[0].port, "POST", CHAT, asking(CHAT, "hi")).status == 200
    assert re.findall(rf"{VERSION}: (\S+)", output) == ["0"] * 8 + ["0", "1"] + ["1"] * 8
    assert output.count('"type":"abort"') == 1 and output.count("x-kvroute-servers: 2/2") == 3
    assert re.findall(r"127.0.0.1:\d+ +(\w+)", output) == ["paused"] * 2

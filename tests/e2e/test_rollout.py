"""Swapping strategies, reloading, pools and recording."""

import concurrent.futures
import json
import shutil
import signal
import tempfile
import threading
from pathlib import Path

import pytest

import mocks
from harness import BENCH, BUILD, FIXTURES, KVROUTE, SANITIZED, Router, begin, call, chat_body, run, wait_until


def strategy(router, query=""):
    return router.control("/v1/strategy" + query).json


@pytest.mark.threads
def test_swaps_under_load_lose_nothing_and_memory_stays_level(serve, worker, tmp_path):
    router = serve(workers=[worker.url], plugin_dirs=[str(tmp_path)], log={"level": "error"})
    files = [(BUILD / f"lib/kvroute/{name}.so").read_bytes() for name in ("random", "least_delay")]
    over = threading.Event()

    def send():
        statuses = set()
        while not over.wait(0.002):
            statuses.add(router.chat().status)
        return statuses

    def overwrite():
        while not over.wait(0.002):
            files.reverse()
            (tmp_path / "moving.so").write_bytes(files[0])

    def swap(count):
        for i in range(count):
            name = ("round_robin", "moving", "cacheroute")[i % 3]
            assert router.swap(name).status in ((200, 422) if name == "moving" else (200,))
        return router.resident_kib()

    with concurrent.futures.ThreadPoolExecutor() as threads:
        senders, writer = [threads.submit(send) for _ in range(2)], threads.submit(overwrite)
        try:
            before, after = (swap(15), swap(15)) if SANITIZED else (swap(200), swap(800))
        finally:
            over.set()
    writer.result()
    print(f"resident after 200 swaps: {before} KiB; after 1,000: {after} KiB")
    assert all(sender.result() == {200} for sender in senders)
    assert router.inflight() == 0 and (SANITIZED or after < before + 4096)


def test_a_failed_swap_changes_nothing(serve, worker):
    router = serve(workers=[worker.url], strategy="round_robin")
    for name, words in [("crashes", "crashed"), ("crashes_on_load", "crashed"), ("wrong_major", "ABI"),
                        ("newer_minor", "ABI"), ("round_robbin", "round_robin"), (f"{FIXTURES}/scripted.so", "name")]:
        reply = router.swap(name)
        assert reply.status == 422 and words in reply.json["detail"]
    assert router.swap("random", "?pool=nope").status == 404
    assert strategy(router)["name"] == "round_robin" and router.chat().status == 200
    assert router.swap("short_descriptor").status == 200 and router.chat().status == 200


def test_a_plugin_that_crashes_is_named_at_start_up_and_in_the_list(tmp_path):
    shutil.copy(FIXTURES / "crashes_on_load.so", tmp_path)
    served = run(KVROUTE, "serve", "--plugin-dir", tmp_path, "--strategy", "crashes_on_load", "--listen", "0")
    assert served.returncode == 2 and "crashed" in served.stderr
    listed = run(KVROUTE, "plugin", "list", "--plugin-dir", tmp_path)
    assert "least_delay" in listed.stdout and "crashes_on_load" in listed.stderr


@pytest.mark.threads
def test_state_stays_with_its_instance_and_the_index_with_the_router(serve, worker):
    router = serve(workers=[worker.url], strategy="scripted")

    def events():
        return router.control("/debug/strategy").json["strategy_debug"]

    router.chat("long " * 500)
    assert router.control("/admin/reload", {}).status == router.swap("scripted").status == 200
    assert events()["done"] == 1
    worker.answer(mocks.Exchange.hang)
    running = begin(router.port, "POST", "/v1/chat/completions", chat_body())
    wait_until(router.inflight)
    assert router.swap("scripted", kdn=-1).status == 200 and router.inflight() == 1
    running.close()
    wait_until(lambda: router.inflight() == 0)
    assert (events()["done"], events()["nodes"]) == (0, 1)
    assert router.control("/v1/explain", chat_body("long " * 500)).json["workers"][0]["cached_tokens"] > 500


@pytest.mark.threads
@pytest.mark.parametrize("name, parameters", [("throws", {}), ("slow", {}), ("scripted", {"status": 1}),
                                              ("scripted", {"worker": 9}), ("scripted", {"action": 2})])
def test_a_faulty_plugin_is_quarantined_and_every_request_served(serve, worker, name, parameters):
    router = serve(workers=[worker.url], strategy={"name": name, "config": parameters}, queue={"max_wait_s": 0.02},
                   plugins={"slow_s": 0.001 if name == "slow" else 10})
    assert {router.chat().status for _ in range(15)} == {200}
    assert strategy(router)["quarantined"] and router.metric('plugin_faults_total{pool="default"}') >= 10
    assert not router.swap("random").json["quarantined"]


def test_the_watchdog_names_a_plugin_that_never_returns(serve, worker):
    router = serve(workers=[worker.url], strategy="hangs_later", plugins={"watchdog_s": 1})
    router.crashed = True
    with pytest.raises(OSError):
        router.chat(max_tokens=424242)
    assert router.process.wait() == 1 and router.logs("hangs_later has not returned from select")


def test_a_plugin_that_is_slow_for_one_tenant_is_named_and_quarantined_for_it(serve, worker):
    router = serve(workers=[worker.url], strategy="slow_later")
    for _ in range(4):
        assert router.chat(headers={"x-tenant-id": "big"}, max_tokens=424242).status == router.chat().status == 200
    assert strategy(router)["quarantined_tenants"] == ["big"] and router.logs("strategy slow_later of pool default")


@pytest.mark.parametrize("name", ["crashes_later", "overflows_later"])
def test_a_crash_names_the_plugin_and_the_call(serve, worker, name):
    router = serve(workers=[worker.url], strategy=name, log={"format": "json"})
    router.crashed = True
    with pytest.raises(OSError):
        router.chat(max_tokens=424242)
    assert router.process.wait() != 0
    [line] = [json.loads(each) for each in router.log.splitlines() if "crashed" in each]
    assert (line["level"], line["message"]) == ("error", f"the plugin {name} crashed in select: Segmentation fault")


@pytest.mark.threads
def test_reloads_change_workers_and_a_bad_one_changes_nothing(serve, start, worker):
    other = start(mocks.Worker())
    router = serve(workers=[{"id": "a", "url": worker.url}])
    reply = router.reload(workers=[{"id": "b", "url": other.url}], threads=3)
    assert reply.json["needs_restart"] == ["threads"] and router.chat().headers["x-kvroute-worker"] == "b"
    assert "workers" in router.reload(wrokers=[]).json["detail"]
    assert router.reload(workers=[], strategy="crashes").status == 422
    router.config_file.write_text("")
    assert router.control("/admin/reload", {}).status == 422 and list(router.workers()) == ["b"]
    router.config_file.write_text(json.dumps({"strategy": "random"}))
    router.process.send_signal(signal.SIGHUP)
    wait_until(lambda: strategy(router)["name"] == "random" and not router.workers())


def test_watch_follows_a_link_that_is_turned_to_another_folder(serve, worker, tmp_path):
    router = serve("--watch", workers=[worker.url])
    for name in ("random", "round_robin"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config").write_text(json.dumps({"strategy": name}))
        (tmp_path / "next").symlink_to(tmp_path / name / "config")
        (tmp_path / "next").replace(router.config_file)
        wait_until(lambda: strategy(router)["name"] == name)


def test_a_reload_takes_a_rebuilt_plugin(serve, tmp_path):
    shutil.copy(BUILD / "lib/kvroute/random.so", tmp_path / "mine.so")
    router = serve(strategy="mine", plugin_dirs=[str(tmp_path)])
    shutil.copy(FIXTURES / "scripted.so", tmp_path / "mine.so")
    assert router.control("/admin/reload", {}).status == 200
    assert router.control("/debug/strategy").json["strategy_debug"]["placed"] == 0


@pytest.mark.threads
def test_a_conversation_stays_in_its_pool_until_that_has_no_worker(serve, start, worker):
    other = start(mocks.Worker())
    router = serve(health={"interval_s": 0.05}, workers=[worker.url, {"id": "new", "url": other.url, "pool": "canary"}],
                   pools=[{"name": "stable", "weight": 3},
                          {"name": "canary", "strategy": "random", "worker_defaults": {"capacity": 7}}])

    def pools(*later):
        return [router.chat(messages=[{"role": "user", "content": str(i)}, *later]).headers["x-kvroute-pool"]
                for i in range(100)]

    first = pools()
    assert 10 < first.count("canary") < 40
    assert first == pools({"role": "assistant", "content": "a"}, {"role": "user", "content": "b"})
    assert router.control("/v1/pools").json["pools"][1]["requests"] == 2 * first.count("canary")
    assert strategy(router, "?pool=canary")["name"] == "random" and router.workers()["new"]["capacity"] == 7
    edited = {**strategy(router, "?pool=canary"), "name": "round_robin"}
    assert call(router.control_port, "PUT", "/v1/strategy", edited).json["pool"] == "canary"
    assert router.swap("random", "?pol=canary").status == 422 and strategy(router)["name"] == "least_delay"
    assert [pool["requests"] for pool in router.control("/v1/pools").json["pools"]] == [0, 0]
    other.routes["/health"] = lambda e: e.reply({}, 503)
    wait_until(lambda: not router.workers()["new"]["healthy"])
    assert set(pools()) == {"stable"}


@pytest.mark.threads
def test_a_recording_has_no_text_and_the_harness_reads_it(serve, worker, tmp_path):
    worker.answer(lambda _: {"usage": {"prompt_tokens": 2500, "completion_tokens": 7}})
    trace = tmp_path / "trace.jsonl"
    router = serve("--record", trace, workers=[worker.url])
    for ending in ("one ", "two "):
        router.chat("secret " * 1000 + ending * 750, {"x-tenant-id": "secret", "x-session-id": "secret"},
                    model="m:secret")
    wait_until(lambda: trace.read_text().count("\n") == 2)
    a, b = map(json.loads, trace.read_text().splitlines())
    assert "secret" not in trace.read_text() and len({a["adapter"], a["tenant"], a["session"]}) == 3
    assert (a["model"], a["input_length"], a["output_length"], a["session"]) == ("m", 2500, 7, b["session"])
    assert [x == y for x, y in zip(a["hash_ids"], b["hash_ids"])] == [True, True, True, False, False]
    assert run(BENCH, "compare", "--trace", trace, "--strategies", "random").returncode == 0


def test_a_config_under_dev_shm_is_read_again(start, cleanup, worker):
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
    router = start(Router(folder / "router", {}))
    router.reload(workers=[worker.url])
    assert len(router.workers()) == 1

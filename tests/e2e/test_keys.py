"""Named, hashed and expiring keys, daily budgets, and usage that outlasts a restart and adds up over routers."""

import hashlib
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

import vllm_mock
from harness import KVROUTE, free_port, run, wait_until
from teams import BLUE, RED, red_and_blue, usage_of
from vllm_mock import CHAT

DAY_S = 86400


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def team_with(file):
    return {"tenants": {"overrides": {"team": {"keys_file": str(file)}}}}


@pytest.fixture
def thousand(worker):
    """A worker whose every reply comes to 1,000 tokens, on a day that will not end during the test."""
    wait_until(lambda: time.time() % DAY_S < DAY_S - 30, pause_s=1)
    worker.answer(lambda _: vllm_mock.whole(CHAT, prompt=900, output=100))
    return worker


def test_a_new_key_works_at_once_under_its_name_and_is_stored_nowhere(serve, worker, tmp_path):
    file = tmp_path / "team.keys"
    file.write_bytes(b"\xef\xbb\xbfkey-old Name=old\r\nkey-plain")
    router = serve(workers=[worker.url], log={"access": True}, registry={"state_file": str(tmp_path / "state")},
                   **team_with(file))
    [key] = run(KVROUTE, "key", "new", "Ann's <b>laptop", "--expires", "3d", "--file", file).stdout.split()
    wait_until(lambda: router.chat(headers=bearer(key)).status == 200)
    digest = hashlib.sha256(key.encode()).hexdigest()
    assert [router.chat(headers=bearer(each)).status for each in ("key-old", "key-plain", digest, "sha256:" + digest)
            ] == [200, 200, 401, 401]
    assert {each["key"]: each["requests"] for each in router.control("/v1/usage?by=key").json["usage"]} == {
        "Ann's <b>laptop": 1, "old": 1, "": 1}
    assert usage_of(router, "team", "requests") == [3]
    assert b"expire within a week: team/Ann's" in router.control("/dashboard/state").body
    router.stop()
    assert digest in file.read_text()
    assert not any(key in each.read_text(errors="replace") for each in tmp_path.rglob("*") if each.is_file())


def test_without_a_file_the_key_and_its_line_are_printed():
    key, line = run(KVROUTE, "key", "new", "--name", "ci", "--expires", "2999-01-02").stdout.splitlines()
    assert line == f'sha256:{hashlib.sha256(key.encode()).hexdigest()} name="ci" expires=2999-01-02T00:00:00Z'
    assert len(key) > 40 and key not in run(KVROUTE, "key", "new").stdout


def test_a_key_stops_working_at_its_time_with_no_reload(serve, worker, tmp_path):
    soon = datetime.now(timezone(timedelta(hours=-5))) + timedelta(seconds=5)
    (tmp_path / "keys").write_text(f"key-a name=a expires={soon.isoformat()}\nkey-b name=b expires=2999-12-31\n")
    router = serve(workers=[worker.url], **team_with(tmp_path / "keys"))
    refused = wait_until(lambda: (reply := router.chat(headers=bearer("key-a"))).status != 200 and reply, pause_s=0.1)
    assert time.time() >= soon.timestamp() and (refused.status, refused.json["error"]["code"]) == (
        401, "expired_api_key")
    assert router.chat(headers=bearer("key-b")).status == 200
    [team] = router.control("/v1/tenants").json["tenants"]
    assert {each["name"]: each["state"] for each in team["keys"]} == {"a": "expired", "b": "valid"}


@pytest.mark.parametrize("line, words", [
    ("key-1 expires=2030-02-30", "expires must be a date"), ("key-1 expires=30.6.2030", "expires must be a date"),
    ("key-1 expires=2030-06-30 12:00", "more than one word"), ("key-1 name=a name=b", "twice"),
    ("key-1 name=", "its name must"), ("sha256:abc", "64 hexadecimal"), ("key-1 nmae=a", "name=NAME"),
    ("name=a key-1", "NAME=KEY"), ("sha256:" + hashlib.sha256(b"").hexdigest(), "empty key")])
def test_a_bad_line_is_named_and_gets_no_key_added(tmp_path, line, words):
    (file := tmp_path / "keys").write_text(text := f"key-0\n{line}\n")
    for done in (run(KVROUTE, "config", "check", "-", stdin=json.dumps(team_with(file))),
                 run(KVROUTE, "key", "new", "--file", file)):
        assert done.returncode != 0 and re.search(f"line 2: .*{words}", done.stderr) and "key-1" not in done.stderr
    assert file.read_text() == text


def test_a_days_tokens_run_out_until_midnight_in_utc(serve, thousand):
    router = serve(workers=[thousand.url], **red_and_blue(red={"tokens_per_day": 2100, "tokens_per_minute": 10**6}))
    *served, refused = (router.chat(headers=RED) for _ in range(3))
    assert [each.status for each in served] == [200, 200] and refused.status == 429
    assert int(refused.headers["Retry-After"]) == pytest.approx(DAY_S - time.time() % DAY_S, abs=5)
    assert refused.headers["x-ratelimit-remaining-tokens"] == "100"
    assert [router.chat(headers=RED, max_tokens=10).status, router.chat(headers=BLUE).status] == [200, 200]
    [refusals] = usage_of(router, "red", "refusals")
    assert {cause: count for cause, count in refusals.items() if count} == {"tokens_per_day": 1}


def test_a_prompt_that_is_larger_than_the_whole_day_is_refused(serve, thousand):
    router = serve(workers=[thousand.url], **red_and_blue(red={"tokens_per_day": 200}))
    assert [router.chat(text, RED).status for text in ("word " * 1000, "hi")] == [429, 200]


@pytest.mark.threads
@pytest.mark.parametrize("limit, fields", [(600, {}), (9000, {"max_tokens": 8000})])
def test_open_requests_hold_the_days_tokens_and_give_back_what_they_do_not_use(serve, thousand, limit, fields):
    gate = threading.Event()
    thousand.answer(lambda e: gate.wait() and e.reply({}, 400))
    router = serve(workers=[thousand.url], **red_and_blue(red={"tokens_per_day": limit}))
    with ThreadPoolExecutor(2) as pool:
        try:
            for _ in range(2):
                pool.submit(router.chat, headers=RED, **fields)
            wait_until(lambda: len(thousand.received) == 2)
            refused = router.chat(headers=RED)
            [shown] = router.control("/v1/tenants?match=red").json["tenants"]
        finally:
            gate.set()
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert shown["limits"]["tokens_per_day"]["remaining"] == int(refused.headers["x-ratelimit-remaining-tokens"]) < 256
    alone = router.chat(headers=RED, **fields)
    left = int(alone.headers["x-ratelimit-remaining-tokens"])
    assert alone.status == 400 and left == pytest.approx(limit - fields.get("max_tokens", 256), abs=20)


@pytest.mark.threads
@pytest.mark.parametrize("end", ["stop", "crash"])
def test_usage_and_both_budgets_outlast_a_restart(serve, thousand, tmp_path, end):
    config = {"workers": [thousand.url], "registry": {"state_file": str(tmp_path / "state")},
              **red_and_blue(red={"tokens_per_day": 1100}, blue={"tokens_per_minute": 100})}
    router = serve(**config)
    assert [router.chat(headers=key).status for key in (RED, BLUE, RED)] == [200, 200, 429]
    before, file = router.control("/v1/usage").json, tmp_path / "state.usage"
    if end == "crash":
        wait_until(lambda: file.exists() and '"tokens_per_day":1' in file.read_text())
    getattr(router, end)()
    router = serve(**config)
    assert router.control("/v1/usage").json == before
    assert [router.chat(headers=key).status for key in (RED, BLUE)] == [429, 429]


def test_yesterdays_tokens_are_counted_and_are_no_longer_charged(serve, thousand, tmp_path):
    share = {"tenant": "red", "key": "", "model": "m", "router": 7, "since": 5, "requests": 2, "charged_tokens": 9000}
    (tmp_path / "state.usage").write_text(json.dumps({"version": 1, "usage": [
        {**share, "day": int(time.time() // DAY_S) - back} for back in (1, 2, 400)]}))
    router = serve(workers=[thousand.url], registry={"state_file": str(tmp_path / "state")},
                   **red_and_blue(red={"tokens_per_day": 1000}))
    assert router.chat(headers=RED).status == 200 and usage_of(router, "red", "requests") == [7]


@pytest.mark.parametrize("text, words", [('{"version": 1, "usage": [', "state.usage"), ('{"version": 2}', "version 1"),
                                         ('{"version": 1, "usage": [{"tenant": 5}]}', "usage[0].tenant")])
def test_a_usage_file_that_cannot_be_read_is_left_alone(tmp_path, text, words):
    (tmp_path / "state.usage").write_text(text)
    done = run(KVROUTE, "serve", "--config", "-", "--listen", "0", "--control", "0",
               stdin=json.dumps({"registry": {"state_file": str(tmp_path / "state")}}))
    assert done.returncode == 2 and words in done.stderr and (tmp_path / "state.usage").read_text() == text


@pytest.mark.threads
def test_routers_that_hear_each_other_add_up_through_restarts(serve, thousand):
    ports = [free_port(), free_port()]

    def started(number):
        return serve(control_port=ports[number], workers=[thousand.url], **red_and_blue(red={"tokens_per_day": 4100}),
                     cluster={"peers": [f"127.0.0.1:{port}" for port in ports]})

    def agree(requests):
        wait_until(lambda: [usage_of(each, "red", "requests") for each in routers] == [[requests]] * 2)
    routers = [started(0), started(1)]
    assert [each.chat(headers=RED).status for each in (*routers, routers[0])] == [200] * 3
    agree(3)
    for number in (0, 1):
        routers[number].crash()
        routers[number] = started(number)
        agree(3)
    assert routers[1].chat(headers=RED).status == 200
    agree(4)
    assert [each.chat(headers=RED).status for each in routers] == [429, 429]
    assert [each.metric('usage_requests_total{tenant="red",model="m"}') for each in routers] == [0, 1]
    assert routers[0].chat(headers=BLUE).status == 200
    routers[0].stop()
    wait_until(lambda: usage_of(routers[1], "blue", "requests") == [1])

"""Waiting for room over real sockets, and the harness's closed loop."""

import json
import subprocess

import pytest

import vllm_mock
from harness import BENCH, Reply, begin, run, wait_until
from vllm_mock import ASKS, CHAT, MESSAGES, RESPONSES

LONG = "long " * 4000


@pytest.fixture
def full(serve, start):
    """A router whose one worker has no room for a second session, and that worker."""
    def started(idle_s=1000, **admission):
        worker = start(vllm_mock.Vllm())
        router = serve(workers=[{"url": worker.url, "cache_tokens": 8000}], admission=admission,
                       strategy={"name": "pausing", "config": {"idle_s": idle_s, "tick_s": 0.05}}).await_models()
        assert router.chat(LONG, {"x-session-id": "first"}).status == 200
        return router, worker
    return started


def second_session(path=CHAT, **fields):
    prompt = {"input": LONG} if path == RESPONSES else {"messages": [{"role": "user", "content": "2" + LONG}]}
    return path, {**ASKS[path], **prompt, **fields}, {"x-session-id": "second"}


def test_a_request_that_finds_no_room_gets_429(full):
    router, worker = full(max_wait_s=0.2)
    reply = router.post(*second_session(stream=True))
    assert (reply.status, reply.json["error"]["code"], reply.headers["Retry-After"]) == (429, "no_room", "1")
    assert router.pool_metric("admission_timeouts_total") == 1 == len(worker.received)


@pytest.mark.threads
def test_a_waiting_stream_is_kept_alive_and_then_served(full):
    router, _ = full(keep_alive_s=0.02)
    response = begin(router.port, "POST", *second_session(stream=True)).getresponse()
    assert (response.status, response.readline()) == (200, b": waiting for room\n")
    assert router.pool_metric("sessions_waiting") == 1 and router.pool_metric("working_set_ratio") > 0.5
    router.swap("least_delay")
    assert response.read().endswith(vllm_mock.DONE) and router.pool_metric("sessions_waiting") == 0


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_a_stream_that_was_kept_alive_is_refused_by_its_apis_error_event(full, path):
    router, _ = full(max_wait_s=0.2, keep_alive_s=0.02)
    reply = router.post(*second_session(path, stream=True))
    events = [data for name, data in vllm_mock.events_of(reply.body) if name not in ("ping", "keepalive")]
    assert reply.status == 200 and events[0]["error"]["code"] == "no_room"


@pytest.mark.parametrize("status", [400, 422, 503])
def test_a_workers_refusal_reaches_a_stream_that_was_kept_alive(full, status):
    router, worker = full(keep_alive_s=0.02)
    worker.answer(lambda exchange: exchange.reply({"error": {"message": "not this"}}, status))
    response = begin(router.port, "POST", *second_session(stream=True)).getresponse()
    router.swap("least_delay")
    [(_, event)] = vllm_mock.events_of(Reply(response).body)
    assert event["error"]["message"] == "not this"


def test_a_client_that_leaves_the_line_is_forgotten(full):
    router, worker = full()
    connection = begin(router.port, "POST", *second_session())
    wait_until(lambda: router.pool_metric("sessions_waiting") == 1)
    connection.close()
    wait_until(lambda: router.pool_metric("sessions_waiting") == 0)
    assert len(worker.received) == 1


def test_a_stopping_router_sends_its_waiting_requests_elsewhere_at_once(full):
    router, _ = full()
    connection = begin(router.port, "POST", *second_session())
    wait_until(lambda: router.pool_metric("sessions_waiting") == 1)
    router.stop()
    reply = Reply(connection.getresponse())
    assert (reply.status, reply.json["error"]["code"]) == (503, "shutting_down") and "cutting off" not in router.log


def turn(blocks, first=1, **fields):
    return {"type": "n", "in": 64 * blocks + 5, "out": 20, "think_time": 2, "stop": "tool_use",
            "hash_ids": list(range(first, first + blocks)), **fields}


SUBAGENT = {"type": "subagent", "duration_ms": 500, "requests": [turn(40, 900), turn(48, 900)]}
SESSION = {"block_size": 64, "tool_tokens": 1100, "requests": [turn(80), turn(96, think_time=None), SUBAGENT, turn(99)]}


def packed(entry):
    if "requests" in entry:
        return {**entry, "requests": [packed(each) for each in entry["requests"]]}
    ids = entry["hash_ids"]
    return {**{key: entry[key] for key in entry if key != "hash_ids"}, "hash_runs": [[ids[0], len(ids)]]}


def closed_loop(*flags, command="compare", strategy="least_delay", seconds=600):
    more = ["--strategies", strategy, "--seconds", seconds] if command == "compare" else []
    done = run(BENCH, command, "--json", "-", *more, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["results"][0]


def past_the_cliff(*flags, **options):
    return closed_loop("--no-bounds", "--workers", 4, *flags, seconds=3600, **options)


@pytest.mark.unsanitized
def test_shedding_costs_agents_no_turns_far_past_the_cliff():
    flags = ["--users", 400, "--cache-tokens", 2_000_000, "--repeats", 3]
    shed, unshed = (past_the_cliff(*flags, "--shed", each)["turns_per_s"] for each in (1, 0))
    assert shed > 0.9 * unshed


@pytest.mark.unsanitized
def test_a_simulated_user_who_is_refused_comes_back_in_time_to_keep_its_place():
    result = past_the_cliff("--set", "pausing.force_s=900", "--users", 100, "--admission-wait-s", 300,
                            strategy="pausing")
    # The starved sessions are let in when they have waited for so long, counting from their first try.
    assert result["tries_refused"] > 0 and 900 < result["ttft_ms"]["max"] / 1000 < 1500


def test_every_form_of_a_session_gives_the_same_figures(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/one.JSON").write_text("\ufeff" + json.dumps(SESSION, indent=2).replace("\n", "\r\n"))
    (tmp_path / "folder/README.md").write_text("not a session")
    (tmp_path / "packed.jsonl").write_text("\n" + json.dumps(packed(SESSION)) + "\r\n\n")
    results = [closed_loop("--sessions", tmp_path / each, "--users", 3)
               for each in ("folder", "folder/one.JSON", "packed.jsonl")]
    assert results[0] == results[1] == results[2]
    # Three turns in about 63 s for each user. A first turn has the tools cached, and the others the last prompt.
    assert results[0]["turns_per_s"] == pytest.approx(9 / 63, rel=0.1) == results[0]["good_per_s"]
    assert results[0]["hit_rate"] == pytest.approx((1024 + 5120 + 6144) / (64 * 275), abs=0.03)
    with_subagents = closed_loop("--sessions", tmp_path / "folder", "--users", 3, "--subagents")
    assert with_subagents["turns_per_s"] == pytest.approx(15 / 65, rel=0.1)


@pytest.mark.parametrize("text, message", [
    (json.dumps({"requests": [turn(1), turn(2, out="many")]}), "bad.json: requests[1]: out must be a whole number"),
    (json.dumps(SESSION) + "\n" + json.dumps({"requests": [{"in": 5, "out": 1}]}), "line 2: requests[0]: hash_ids is"),
    (json.dumps({"requests": [{"in": 5, "out": 1, "hash_runs": [[1, 10 ** 12]]}]}), "more ids than its length"),
    (json.dumps({**SESSION, "block_size": 100}), "block_size must divide 512"),
    (json.dumps(SESSION, indent=1)[:-50], "bad.json: it is not a whole JSON object"),
    ("", "it has no session"), ("{}", "requests is missing")])
def test_a_malformed_session_is_named_with_its_field(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    done = run(BENCH, "compare", "--sessions", tmp_path / "bad.json", "--users", 1)
    assert done.returncode == 2 and message in done.stderr, done.stderr


def test_ragpulse_is_read_as_a_knowledge_workload(tmp_path):
    kinds = {"1_sys_prompt": "sys_prompt", "2_passages": "passage", "3_history": "history",
             "4_user_input": "user_input", "5_web_search": "web_search"}
    for name, kind in kinds.items():
        (tmp_path / f"{name}.jsonl").write_text(
            "".join(json.dumps({f"{kind}_id": n, "token_length": 160}) + "\n" for n in range(20)))
    lines = [{"timestamp": str(n), "output_length": 5, "hash_ids": {"passages_ids": [n % 2, 5, 6], "user_input": [n]}}
             for n in range(20)]
    (tmp_path / "0_trace.jsonl").write_text("\n".join(map(json.dumps, lines)))
    done = run(BENCH, "compare", "--trace", tmp_path, "--strategies", "least_delay", "--json", "-")
    assert json.loads(done.stdout)["results"][0]["hit_rate"] == 0.75
    (tmp_path / "0_trace.jsonl").write_text(json.dumps({**lines[0], "hash_ids": {"history": [99]}}))
    assert "line 1: hash_ids.history has 99, which 3_history.jsonl lacks" in run(
        BENCH, "compare", "--trace", tmp_path).stderr


def test_the_report_charts_turns_against_users(tmp_path):
    closed_loop("--users", 8, "--html", tmp_path / "report.html")
    assert 'aria-label="Turns a second"' in (tmp_path / "report.html").read_text()


@pytest.mark.unsanitized
def test_a_live_closed_loop_agrees_with_the_simulator_and_its_recording_replays(serve, cleanup, tmp_path):
    scale = ["--shrink", "32", "--speed", "100"]
    fleet = subprocess.Popen([BENCH, "fleet", "--workers", "2", "--cache-tokens", "1000000", "--memory", *scale],
                             stdout=subprocess.PIPE)
    cleanup.callback(fleet.wait)
    cleanup.callback(fleet.kill)
    router = serve("--record", tmp_path / "recording.jsonl", **json.loads(fleet.stdout.readline()))
    live = closed_loop("--url", router.url, "--users", 10, "--seconds", 600, "--no-session-header", *scale,
                       command="replay")
    simulated = closed_loop("--users", 10, "--workers", 2, "--cache-tokens", 1_000_000, *scale)
    assert live["hit_rate"] == pytest.approx(simulated["hit_rate"], abs=0.1) and live["failed"] == 0
    router.stop()
    assert closed_loop("--sessions", tmp_path / "recording.jsonl", "--users", 2)["hit_rate"] > 0.6

"""A stream that breaks goes on at another worker, and its client cannot tell."""

import json
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
import scribe
import vllm_mock
from harness import SANITIZED, call, chat_body, free_port, wait_until
from vllm_mock import CHAT, COMPLETIONS, events_of

PROMPT = "my secret"
BREAKS = {"close": [], "half an event": [b'data: {"choi'], "error event": [*vllm_mock.failure(CHAT), b""],
          "clean end": [b""],
          "abort": [vllm_mock.event({"choices": [{"delta": {}, "finish_reason": "abort"}]}), vllm_mock.DONE, b""]}


class Scribes:
    """Mocks that share a script: each call takes the next of `cuts`, and breaks after that many events."""

    def __init__(self, start, kinds):
        self.cuts, self.ending, self.asked = [], [], []
        self.all = [start(mocks.Worker()) for _ in kinds]
        for worker, is_vllm in zip(self.all, kinds):
            worker.routes["/v1/models"] = lambda _, is_vllm=is_vllm: scribe.models(is_vllm)
            worker.answer(lambda exchange, is_vllm=is_vllm: self.write(exchange, is_vllm))

    def write(self, exchange, is_vllm):
        self.asked.append(json.loads(exchange.body))
        events = scribe.events_for(self.asked[-1], is_vllm)
        if not self.cuts:
            return vllm_mock.send(exchange, events)
        vllm_mock.send(exchange, events[:self.cuts.pop(0)] + self.ending, end=False)
        exchange.close_connection = True


@pytest.fixture
def fleet(serve, start):
    def started(kinds=(True, True), resume=None, entries=None, **config):
        scribes = Scribes(start, kinds)
        workers = [{"url": each.url, **entry} for each, entry in zip(scribes.all, entries or [{}] * len(kinds))]
        router = serve(workers=workers, resume={"enabled": True, **(resume or {})}, health={"eject_after": 0}, **config)
        return router.await_models(), scribes
    return started


def ask_for(path, prompt=PROMPT, **fields):
    ask = chat_body(prompt) if path == CHAT else {"model": "m", "prompt": prompt}
    return {**ask, "stream": True, "stream_options": {"include_usage": True}, **fields}


def read_whole(reply):
    """The text, the finish reason and the usage of a stream that looks unbroken."""
    *chunks, done = [data for _, data in events_of(reply.body)]
    assert reply.status == 200 and done == "[DONE]", reply.body
    assert len({(each["id"], each["created"]) for each in chunks}) == 1
    choices = [choice for each in chunks for choice in each["choices"]]
    assert not any(each.get("token_ids") or each.get("prompt_token_ids") for each in chunks + choices)
    assert not any("role" in each.get("delta", {}) for each in choices[1:])
    [reason] = [each["finish_reason"] for each in choices if each.get("finish_reason")]
    [usage] = [each["usage"] for each in chunks if each.get("usage")]
    return "".join(each.get("text") or each.get("delta", {}).get("content", "") for each in choices), reason, usage


def error_of(reply):
    return events_of(reply.body)[-1][1]["error"]["code"]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
@pytest.mark.parametrize("how", BREAKS)
@pytest.mark.parametrize("limit", [None, 8])
def test_a_stream_cut_at_any_event_is_the_unbroken_one(fleet, path, how, limit):
    router, scribes = fleet()
    scribes.ending, ask = BREAKS[how], ask_for(path, max_tokens=limit)
    unbroken = read_whole(router.post(path, ask))
    assert unbroken[0] == scribe.text_for(PROMPT, limit)
    events = len(scribe.events_for({**ask, "return_token_ids": True}, True))
    for cut in range(1, events - (2 if how == "clean end" else 0)):
        scribes.cuts = [cut]
        assert read_whole(router.post(path, ask)) == unbroken, cut
    assert router.metric("resumes_total") > 0 == router.metric("resumes_failed_total")
    wait_until(lambda: router.inflight() == 0 == router.metric("resume_bytes"))


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
@pytest.mark.parametrize("kinds", [(True, True, True), (False, False, False), (True, False, True)])
def test_a_stream_that_breaks_again_and_again_loses_and_repeats_nothing(fleet, path, kinds):
    router, scribes = fleet(kinds, strategy="round_robin")
    draw = random.Random(1)
    for _ in range(60):
        scribes.cuts = [draw.randint(2, 7), draw.randint(13, 16), draw.randint(13, 16)]
        text, reason, _ = read_whole(router.post(path, ask_for(path, "long", max_tokens=100)))
        assert (text, reason) == (scribe.text_for("long"), "stop")
        scribes.cuts = []


@pytest.mark.parametrize("cuts", [[2, 2, 2, 2], [2, 1, 2, 1]])
def test_a_stream_that_breaks_each_worker_at_once_meets_only_two(fleet, cuts):
    router, scribes = fleet([True] * 4)
    scribes.cuts = cuts
    assert error_of(router.post(CHAT, ask_for(CHAT))) == "worker_failed" and len(scribes.asked) == 2


def test_a_resumed_stream_waits_a_moment_for_a_busy_worker(fleet):
    router, scribes = fleet(strategy="round_robin")
    answers = [lambda e: scribes.write(e, True), lambda e: e.reply({}, 429), lambda e: scribes.write(e, True)]
    for each in scribes.all:
        each.answer(lambda exchange: answers.pop(0)(exchange))
    scribes.cuts = [3]
    assert read_whole(router.post(CHAT, ask_for(CHAT)))[0] == scribe.text_for(PROMPT)


def test_an_engine_that_takes_no_ids_gets_the_text_and_a_lower_limit(fleet):
    """With no ids, the tokens so far are at least the words, which here are three."""
    router, scribes = fleet((False, False))
    scribes.cuts = [3]
    _, _, usage = read_whole(router.post(CHAT, ask_for(CHAT, max_tokens=50, min_tokens=1)))
    assert scribes.asked[0] == ask_for(CHAT, max_tokens=50, min_tokens=1)
    assert scribes.asked[1] == ask_for(
        CHAT, max_tokens=47, min_tokens=0, continue_final_message=True, add_generation_prompt=False,
        messages=[{"role": "user", "content": PROMPT}, {"role": "assistant", "content": f"<{PROMPT}> caf"}])
    assert usage == {"prompt_tokens": 8, "completion_tokens": 14, "total_tokens": 22}


def test_stop_strings_make_it_go_by_text_since_the_engine_holds_text_back(fleet):
    router, scribes = fleet()
    scribes.cuts = [3]
    assert read_whole(router.post(CHAT, ask_for(CHAT, stop=["never"])))[0] == scribe.text_for(PROMPT)
    assert "kv_transfer_params" not in scribes.asked[1]


@pytest.mark.parametrize("fields", [{"n": 2}, {"response_format": {"type": "json_object"}}, {"logprobs": True},
                                    {"tool_choice": "required"}, {"structured_outputs": {"regex": "a+"}}])
def test_what_is_not_free_text_ends_with_the_error_event(fleet, fields):
    router, scribes = fleet()
    scribes.cuts = [3]
    assert error_of(router.post(CHAT, ask_for(CHAT, **fields))) == "worker_failed"
    assert scribes.asked == [ask_for(CHAT, **fields)]


@pytest.mark.parametrize("delta", [{"audio": {"data": "AAAA"}}, {"reasoning": "hm"}])
def test_a_stream_with_sound_or_with_reasoning_after_its_text_ends_with_the_error_event(fleet, delta):
    router, scribes = fleet()
    scribes.cuts, scribes.ending = [3], [vllm_mock.event({"choices": [{"delta": delta, "token_ids": [5]}]})]
    reply = router.post(CHAT, ask_for(CHAT))
    assert error_of(reply) == "worker_failed" and len(scribes.asked) == 1 and b"[5]" not in reply.body


@pytest.mark.parametrize("other, goes_on", [
    (mocks.differing("model", revision="2"), False), (mocks.differing("tokenizer", identifier="u"), False),
    (mocks.differing("kv_cache", dtype="fp8"), True)])
def test_the_gate_says_who_may_continue(fleet, other, goes_on):
    router, scribes = fleet(entries=[{"capabilities": mocks.CAPABILITIES}, {"capabilities": other}])
    scribes.cuts = [3]
    assert router.post(CHAT, ask_for(CHAT)).body.endswith(vllm_mock.DONE) == goes_on
    assert router.metric("resumes_failed_total") == (not goes_on)


def test_weights_at_another_path_do_not_continue(serve, start):
    scribes = Scribes(start, (True, True))
    for each in scribes.all:
        each.routes["/v1/models"] = lambda _, port=each.port: scribe.models(True, root=f"/weights/{port}")
    router = serve(workers=[each.url for each in scribes.all], resume={"enabled": True}).await_models()
    scribes.cuts = [3]
    assert error_of(router.post(CHAT, ask_for(CHAT))) == "worker_failed"


def test_a_stream_beyond_the_limits_is_served_and_not_resumed(fleet):
    router, scribes = fleet(resume={"max_bytes": 4000, "max_resumes": 1})
    assert read_whole(router.post(CHAT, ask_for(CHAT, "x" * 4000)))[0] == scribe.text_for("x" * 4000)
    scribes.cuts = [3]
    assert error_of(router.post(CHAT, ask_for(CHAT, "x" * 4000))) == "worker_failed"
    assert router.metric("resumes_over_limit_total") == 2
    scribes.cuts = [2, 2]
    assert error_of(router.post(CHAT, ask_for(CHAT))) == "worker_failed"
    assert router.metric("resumes_total") == 1


def test_a_client_that_asks_for_ids_keeps_them(fleet):
    router, scribes = fleet()
    scribes.cuts = [3]
    chunks = [data for _, data in events_of(router.post(CHAT, ask_for(CHAT, return_token_ids=True)).body)[:-1]]
    ids = [each for chunk in chunks for choice in chunk["choices"] for each in choice.get("token_ids", [])]
    assert ids == list(range(1000, 1013))


@pytest.mark.threads
def test_streams_lose_no_token_while_workers_are_killed_and_frozen(serve, cleanup):
    count, ports, processes = 500 if SANITIZED else 10_000, [free_port() for _ in range(4)], {}

    def run(port):
        processes[port] = subprocess.Popen([sys.executable, scribe.__file__, str(port), "vllm"])

    def kill(port):
        processes[port].kill()
        processes[port].wait()

    def stream(number):
        path = (CHAT, COMPLETIONS)[number % 2]
        text, _, usage = read_whole(call(router.port, "POST", path, ask_for(path, str(number))))
        assert (text, usage["completion_tokens"]) == (scribe.text_for(number), 13)

    def states():
        return [each["state"] for each in router.workers().values()]

    for port in ports:
        run(port)
        cleanup.callback(kill, port)
    router = serve(workers=[f"http://127.0.0.1:{port}" for port in ports], resume={"enabled": True},
                   health={"interval_s": 0.1}, timeouts={"idle_s": 2, "first_byte_s": 2}, strategy="round_robin")
    wait_until(lambda: len(set(states())) == 1 and all(each["models"] for each in router.workers().values()))
    sound, draw, faults = states(), random.Random(2), 0
    with ThreadPoolExecutor(64) as clients:
        streams = [clients.submit(stream, number) for number in range(count)]
        # A kill may find only streams that have yet to begin.
        while not streams[-1].done() or (faults < 10 and router.metric("resumes_total") == 0):
            if streams[-1].done():
                streams += [clients.submit(stream, number) for number in range(count)]
            port = draw.choice(ports)
            wait_until(lambda: router.workers()[f"127.0.0.1:{port}"]["inflight"] > 3 or streams[-1].done())
            if faults % 3 == 2:
                processes[port].send_signal(signal.SIGSTOP)
                wait_until(lambda: router.workers()[f"127.0.0.1:{port}"]["inflight"] == 0)
            kill(port)
            wait_until(lambda: states() != sound)
            run(port)
            wait_until(lambda: states() == sound)
            faults += 1
    for each in streams:
        each.result()
    print(f"{faults} faults, {router.metric('resumes_total')} streams resumed")
    assert router.metric("resumes_total") > 0

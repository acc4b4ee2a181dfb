"""The real coding agents, through the router at its defaults, to mocks that die, stall and refuse."""

import contextlib
import itertools
import json
import random
import socket
import time
import uuid

import pytest

import authors
import mocks
import vllm_mock
from harness import wait_until
from programs import LAST_WORD, PROGRAMS, ClaudeCode, Codex, InteractiveClaudeCode, Opencode, assert_undisturbed

WAIT_FOR_ROOM = {"name": "scripted", "config": {"action": 3}}
TOO_LONG = {
    "vLLM": "This model's maximum context length is 200000 tokens. However, your prompt contains at least 200001 input "
            "tokens, which exceeds this limit even without any output tokens. Please reduce the length of the input "
            "prompt.",
    "llama.cpp": "request (200001 tokens) exceeds the available context size (200000 tokens), try increasing it"}


def tool_of(ask):
    names = {each.get("name") or each.get("function", {}).get("name") for each in ask.get("tools") or []}
    return min(names & {"Bash", "bash", "exec_command"}, default=None)


def is_compaction(ask):
    last = json.dumps((ask.get("messages") or ask["input"])[-2:])
    return any(each in last for each in ("CONTEXT CHECKPOINT", "detailed summary of", "anchored summary"))


class Fleet(authors.Authors):
    """Its replies call a shell `steps` times. `trouble` gets each first, and returns true if it has answered."""

    def __init__(self, start, steps, count=2, owner="vllm", thinks=True):
        super().__init__(start, self.write, count, {"max_model_len": 200_000, "owned_by": owner})
        self.steps, self.thinks, self.trouble, self.compactions = steps, thinks, lambda *_: False, 0

    def write(self, ask):
        step, tool = authors.results_in(ask), tool_of(ask)
        self.compactions += is_compaction(ask)
        thought = f"<think>Draft {uuid.uuid4().hex} will do.\n</think>" * self.thinks
        if not tool or step >= self.steps or self.compactions:
            return f"{thought}All work is {LAST_WORD}." if tool and not is_compaction(ask) else "A summary."
        arguments = {"cmd" if tool == "exec_command" else "command": f"echo step{step} >> ran.txt",
                     **({"description": "A step"} if tool == "bash" else {})}
        return f"{thought}Running step {step} now.<call>{tool}{json.dumps(arguments)}"

    def send(self, exchange, ask, events):
        if not tool_of(ask) or is_compaction(ask) or not self.trouble(exchange, ask, events):
            super().send(exchange, ask, events)

    def turns(self):
        return [each for each in self.asked if tool_of(each)]


@pytest.fixture
def program(request, start, tmp_path):
    return start(request.param(tmp_path / "agent"))


def each_of(kinds):
    return pytest.mark.parametrize("program", kinds, indirect=True, ids=lambda kind: kind.__name__)


def kill(worker, connections):
    """Ends all that a process's death would."""
    worker.stop()
    for each in connections:
        with contextlib.suppress(OSError):  # It may have ended, or be ending now.
            if each.getsockname()[1] == worker.port:
                each.shutdown(socket.SHUT_RDWR)


@each_of(PROGRAMS)
def test_a_session_never_notices_that_a_worker_is_killed_in_every_second_reply(serve, start, program):
    fleet, draw, killed, connections = Fleet(start, 20), random.Random(type(program).__name__), set(), set()
    router = serve(workers=fleet.urls).await_weights()

    def trouble(exchange, ask, events):
        connections.add(exchange.connection)
        step, worker = authors.results_in(ask), exchange.server
        if step % 2 == 0 or step in killed:
            return False
        killed.add(step)
        # The one that was killed last must be back, or there would be no worker at all.
        wait_until(lambda: all(each["state"] == "up" for each in router.workers().values()))
        exchange.begin_stream()
        for each in events[:draw.randrange(3, len(events) - 1)]:
            exchange.chunk(each)
        kill(worker, list(connections))
        start(fleet.equip(mocks.Worker(port=worker.port)))
        return True
    fleet.trouble = trouble
    assert_undisturbed(program.connect(router.url).start(), 20)
    assert len(killed) == 10 and router.metric("resumes_total") >= 8 and router.metric("resumes_failed_total") == 0
    assert len(fleet.turns()) <= 21 + 10


@each_of(PROGRAMS)
@pytest.mark.parametrize("cause", ["room", "prefill"])
def test_a_wait_of_three_idle_time_outs_ends_with_no_retry(serve, start, program, cause):
    fleet = Fleet(start, 1)
    router = serve(workers=fleet.urls, admission={"keep_alive_s": 1},
                   **({"strategy": WAIT_FOR_ROOM} if cause == "room" else {})).await_models()
    waits = iter([3 * program.idle_s] * (cause == "prefill"))
    fleet.trouble = lambda *_: time.sleep(next(waits, 0))
    program.connect(router.url, is_impatient=True).start()
    if cause == "room":
        wait_until(lambda: router.pool_metric("sessions_waiting") > 0)
        until = time.monotonic() + 3 * program.idle_s
        wait_until(lambda: (program.shown(), time.monotonic() > until)[1], pause_s=0.2)
        router.swap("least_delay")
    assert_undisturbed(program, 1)
    assert len(fleet.turns()) == 2
    assert {each["outcome"] for each in router.control("/v1/requests").json["requests"]} == {"ok"}


@each_of([ClaudeCode, Codex, Opencode])
def test_a_turn_that_finds_no_room_is_streamed_again(serve, start, program):
    fleet = Fleet(start, 1)
    router = serve(workers=fleet.urls, admission={"keep_alive_s": 0.1, "max_wait_s": 0.5}, strategy=WAIT_FOR_ROOM)
    program.connect(router.await_models().url).start()
    wait_until(lambda: router.pool_metric("admission_timeouts_total") >= (4 if program.name == "claude" else 2))
    router.swap("least_delay")
    assert LAST_WORD in program.finish().shown() and program.steps() == ["step0"]
    assert all(each["streamed"] for each in router.control("/v1/requests").json["requests"])


@each_of([ClaudeCode, Codex, Opencode])
@pytest.mark.parametrize("engine, is_late", [("vLLM", False), ("vLLM", True), ("llama.cpp", False)])
def test_a_prompt_that_is_too_long_makes_each_compact(serve, start, program, engine, is_late):
    fleet = Fleet(start, 4, count=1)
    router = serve(workers=fleet.urls, admission={"keep_alive_s": 0.2 if is_late else 60}).await_models()

    def trouble(exchange, ask, _):
        if authors.results_in(ask) < 3 or fleet.compactions:
            return False
        time.sleep(is_late)
        exchange.reply({"error": {"message": TOO_LONG[engine], "type": "BadRequestError", "code": 400}}, 400)
        return True
    fleet.trouble = trouble
    program.connect(router.url).start().finish()
    if program.name == "codex":  # It ends the turn, and compacts ahead of the next.
        assert "ran out of room" in json.dumps(program.complaints())
        program.start("resume", "--last").finish()
    assert fleet.compactions > 0 and LAST_WORD in program.shown()


@each_of([ClaudeCode])
def test_a_prompt_of_whole_blocks_is_not_counted_twice(serve, start, program):
    fleet, tokens = Fleet(start, 4, count=1), 120_000

    def trouble(exchange, ask, events):
        counts = vllm_mock.usage(vllm_mock.MESSAGES, tokens, 0, 9)
        (_, first), (_, last) = vllm_mock.events_of(events[0] + events[-2])
        first["message"]["usage"]["input_tokens"], last["usage"] = tokens, counts
        first, last = (vllm_mock.event(each, each["type"]) for each in (first, last))
        authors.Authors.send(fleet, exchange, ask, [first, *events[1:-2], last, events[-1]])
        return True
    fleet.trouble = trouble
    program.connect(serve(workers=fleet.urls).await_models().url).start().finish()
    assert fleet.compactions == 0 and len(program.steps()) == 4


@pytest.mark.parametrize("program, thinks", [
    *((kind, False) for kind in PROGRAMS), *((kind, True) for kind in (ClaudeCode, Codex, Opencode))],
    indirect=["program"])
def test_a_tool_call_that_cannot_be_resumed_is_asked_for_again(serve, start, program, thinks):
    """No error makes interactive Claude Code try again once it has shown reasoning and then text."""
    fleet, replies = Fleet(start, 2, owner="a paid API", thinks=thinks), itertools.count()

    def trouble(exchange, _, events):
        if next(replies) != 1:
            return False
        exchange.begin_stream()
        for each in events[:-8]:
            exchange.chunk(each)
        authors.reset(exchange)
        return True
    fleet.trouble = trouble
    router = serve(workers=fleet.urls).await_models()
    assert LAST_WORD in program.connect(router.url).start().finish().shown(), program.complaints()
    assert program.steps() == ["step0", "step1"] and router.metric("resumes_total") == 0


@each_of([ClaudeCode, InteractiveClaudeCode, Codex])
def test_a_fleet_with_only_chat_is_named_as_the_cause(serve, start, program):
    worker = start(mocks.Worker())
    program.connect(serve(workers=[worker.url]).await_models().url).start().finish()
    assert "does not translate" in program.shown() + json.dumps(program.complaints())

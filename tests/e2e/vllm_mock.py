"""A mock whose replies have the shape of vLLM's. tests/real holds it against the real one."""

import json
from typing import NamedTuple

from mocks import Worker

CHAT, COMPLETIONS, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
HI = [{"role": "user", "content": "hi"}]
ASKS = {CHAT: {"model": "m", "messages": HI, "stream_options": {"include_usage": True}},
        COMPLETIONS: {"model": "m", "prompt": "hi", "stream_options": {"include_usage": True}},
        RESPONSES: {"model": "m", "input": "hi"}, MESSAGES: {"model": "m", "messages": HI, "max_tokens": 9}}
DONE = b"data: [DONE]\n\n"


def asking(path, text, limit=4, **fields):
    """A body for any API."""
    prompt = {COMPLETIONS: {"prompt": text}, RESPONSES: {"input": text}}.get(
        path, {"messages": [{"role": "user", "content": text}]})
    return {"model": "m", **prompt, "max_output_tokens" if path == RESPONSES else "max_tokens": limit, **fields}


def cached_tokens(reply):
    counts = reply["usage"]
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or {}
    return details.get("cached_tokens") or counts.get("cache_read_input_tokens") or 0


def event(data, name=None):
    return ((f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n").encode()


def typed(name, **fields):
    return event({"type": name, **fields}, name)


def events_of(body):
    """The name and the data of each event. Comments are left out, and anything but whole events fails."""
    *whole, rest = body.decode().split("\n\n")
    assert rest == ""
    fields = [dict(line.split(": ", 1) for line in each.splitlines()) for each in whole if each[0] != ":"]
    return [(each.get("event", ""), each["data"] if each["data"] == "[DONE]" else json.loads(each["data"]))
            for each in fields]


def usage(path, prompt, cached, output):
    if path == RESPONSES:
        return {"input_tokens": prompt, "input_tokens_details": {"cached_tokens": cached}, "output_tokens": output}
    if path == MESSAGES:
        created = (prompt - cached) // 16 * 16
        return {"input_tokens": prompt - cached - created, "output_tokens": output,
                "cache_creation_input_tokens": created, "cache_read_input_tokens": cached}
    return {"prompt_tokens": prompt, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}}


def whole(path, prompt=10, cached=0, output=2, name="resp_1"):
    return {"id": name, "model": "m", "usage": usage(path, prompt, cached, output)}


class Stream(NamedTuple):
    opening: list
    tokens: list
    ending: list

    @property
    def events(self):
        return self.opening + self.tokens + self.ending


def stream(path, prompt=10, cached=0, tokens=2, name="resp_1"):
    counts = usage(path, prompt, cached, tokens)
    if path == RESPONSES:
        started = {"id": name, "status": "in_progress", "usage": None}
        return Stream(
            [typed("response.created", response=started, sequence_number=0),
             typed("response.in_progress", response=started, sequence_number=1),
             typed("response.output_item.added", item={"type": "message", "content": []}, sequence_number=2),
             typed("response.content_part.added", part={"type": "output_text", "text": ""}, sequence_number=3)],
            [typed("response.output_text.delta", delta=" a", sequence_number=4 + n) for n in range(tokens)],
            [typed("response.output_text.done"), typed("response.content_part.done"),
             typed("response.output_item.done"), typed("response.completed", response={"id": name, "usage": counts})])
    if path == MESSAGES:
        return Stream(
            [typed("message_start", message={"id": name, "usage": {"input_tokens": prompt, "output_tokens": 0}}),
             typed("content_block_start", content_block={"type": "text", "text": ""}, index=0)],
            [typed("content_block_delta", delta={"type": "text_delta", "text": " a"}, index=0)] * tokens,
            [typed("content_block_stop", index=0), typed("message_delta", usage=counts), typed("message_stop")])
    role = event({"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}]})
    token = event({"choices": [{"index": 0, **({"delta": {"content": " a"}} if path == CHAT else {"text": " a"})}]})
    return Stream([role] if path == CHAT else [], [token] * tokens, [event({"choices": [], "usage": counts}), DONE])


def failure(path, code=500):
    """The events with which a stream reports an error."""
    if path == MESSAGES:
        return [typed("error", error={"type": "invalid_request_error" if code == 400 else "api_error", "message": "x"})]
    error = {"message": "x", "type": "BadRequestError" if code == 400 else "InternalServerError", "code": code}
    return [typed("error", error=error)] if path == RESPONSES else [event({"error": error}), DONE]


def send(exchange, events, end=True):
    exchange.begin_stream()
    for each in [*events, *([b""] if end else [])]:
        exchange.chunk(each)


def metrics(*lines):
    return lambda _: "".join(f"vllm:{line}\n" for line in lines).encode()


class Vllm(Worker):
    """`cards` are its models. It counts a token for every four bytes of a body, and stores its responses."""

    def __init__(self, *cards, port=0):
        super().__init__(port=port)
        self.cards = list(cards or [{"id": "m"}])
        self.stored = {}
        self.routes["/v1/models"] = lambda _: {"data": [{"owned_by": "vllm", **card} for card in self.cards]}
        self.routes.update(dict.fromkeys(ASKS, self.generate))

    def serves(self, name):
        return any(card["id"] == name for card in self.cards)

    def generate(self, exchange):
        ask, name = json.loads(exchange.body), f"resp_{self.port}_{len(self.stored)}"
        previous = ask.get("previous_response_id")
        if not self.serves(ask.get("model", self.cards[0]["id"])) or (previous and previous not in self.stored):
            return exchange.reply({"error": {"message": "not found", "code": 404}}, 404)
        history = self.stored.get(previous, 0)
        prompt = history + len(exchange.body) // 4
        reply = whole(exchange.path, prompt, history // 16 * 16, name=name)
        self.stored[name] = prompt + 2
        self.routes[f"{RESPONSES}/{name}"] = self.routes[f"{RESPONSES}/{name}/cancel"] = lambda _: reply
        if not ask.get("stream"):
            return reply
        send(exchange, stream(exchange.path, prompt, history // 16 * 16, name=name).events)

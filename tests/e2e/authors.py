"""Mocks of vLLM that reason, write and call tools in Chat, Messages and Responses, and go on from ids or text.

They copy what tests/real sees the real one do. A reply that is begun again is another one, as with sampling.
"""

import itertools
import json
import re
import socket
import struct
import threading
import uuid
import zlib

import mocks
from vllm_mock import CHAT, DONE, MESSAGES, RESPONSES, event, typed

TOKEN = re.compile(r"</?[a-z]+>| ?\w+|\W")
VOCABULARY = {}


def tokenize(text):
    tokens = TOKEN.findall(text)
    VOCABULARY.update({zlib.crc32(each.encode()) >> 1: each for each in tokens})
    return [zlib.crc32(each.encode()) >> 1 for each in tokens]


def detokenize(ids):
    return "".join(VOCABULARY[each] for each in ids)


def results_in(ask):
    """How many results of tools a request has."""
    return len(re.findall('"role": "tool"|"type": "(?:tool_result|function_call_output)"',
                          json.dumps(ask.get("messages") or ask["input"])))


def render(ask):
    last = ask.get("messages", [{}])[-1]
    answer = f"<think>{last['reasoning']}</think>{last['content']}<end>" if "reasoning" in last else ""
    return f"<tools>{' result' * results_in(ask)}<user><end><assistant>{answer}"


def pieces_of(tokens, start):
    """The kind and the text of each token from `start` on. Markers have no text, and a call begins with its name."""
    kind = "text"
    for place, (before, token) in enumerate(zip(["", *tokens], tokens)):
        is_marker = token in ("<think>", "</think>", "<call>", "<end>")
        kind = {"<think>": "reasoning", "</think>": "text", "<call>": "arguments"}.get(token, kind)
        if place >= start:
            yield "name" if before == "<call>" else kind, "" if is_marker else token, tokenize(token)


def blocks_of(pieces):
    blocks = []
    for kind, text, _ in pieces:
        if kind == "name":
            blocks.append(("call", text, []))
        elif text:
            if kind != "arguments" and (not blocks or blocks[-1][0] != kind):
                blocks.append((kind, None, []))
            blocks[-1][2].append(text)
    return blocks


def chat_events(ask, prompt, pieces, is_cut):
    head, gives_ids, calls = {"id": uuid.uuid4().hex, "created": len(prompt), "model": "m"}, ask.get(
        "return_token_ids"), -1
    yield event({**head, "choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}],
                 "prompt_token_ids": prompt if gives_ids else None})
    for place, (kind, text, ids) in enumerate(pieces):
        calls += kind == "name"
        named = {"id": uuid.uuid4().hex, "type": "function", "function": {"name": text}}
        delta = {"reasoning": {"reasoning": text}, "text": {"content": text}}.get(kind) or {
            "tool_calls": [{"index": calls, **(named if kind == "name" else {"function": {"arguments": text}})}]}
        reason = None if place + 1 < len(pieces) else "length" if is_cut else "stop" if calls < 0 else "tool_calls"
        if text or gives_ids or reason:
            yield event({**head, "choices": [{"index": 0, "delta": delta if text else {}, "finish_reason": reason,
                                              "token_ids": ids if gives_ids else None}]})
    yield event({**head, "choices": [], "usage": {"prompt_tokens": len(prompt), "completion_tokens": len(pieces),
                                                  "total_tokens": len(prompt) + len(pieces)}})
    yield DONE


def messages_events(ask, prompt, pieces, is_cut):
    blocks = blocks_of(pieces)
    yield typed("message_start", message={
        "id": uuid.uuid4().hex, "type": "message", "role": "assistant", "model": "m", "content": [],
        "usage": {"input_tokens": len(prompt), "output_tokens": 0}})
    for index, (kind, name, texts) in enumerate(blocks):
        key = {"reasoning": "thinking", "text": "text", "call": "partial_json"}[kind]
        yield typed("content_block_start", index=index, content_block={"type": key, key: ""} if not name else {
            "type": "tool_use", "id": uuid.uuid4().hex, "name": name, "input": {}})
        for text in texts:
            yield typed("content_block_delta", index=index,
                        delta={"type": "input_json_delta" if name else f"{key}_delta", key: text})
        if kind == "reasoning":
            yield typed("content_block_delta", index=index, delta={"type": "signature_delta", "signature": "0"})
        yield typed("content_block_stop", index=index)
    reason = "max_tokens" if is_cut else "tool_use" if blocks and blocks[-1][1] else "end_turn"
    yield typed("message_delta", delta={"stop_reason": reason},
                usage={"input_tokens": len(prompt), "output_tokens": len(pieces)})
    yield typed("message_stop")


def responses_events(ask, prompt, pieces, is_cut):
    numbers, output = itertools.count(), []
    response = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "status": "in_progress", "output": []}

    def numbered(name, **fields):
        return typed(f"response.{name}", sequence_number=next(numbers), **fields)

    yield from (numbered(name, response=response) for name in ("created", "in_progress"))
    for index, (kind, name, texts) in enumerate(blocks_of(pieces)):
        item = {"id": uuid.uuid4().hex, **{
            "reasoning": {"type": "reasoning", "summary": [], "content": []},
            "text": {"type": "message", "role": "assistant", "content": []},
            "call": {"type": "function_call", "call_id": uuid.uuid4().hex, "name": name, "arguments": ""}}[kind]}
        stem = {"reasoning": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}[kind]
        about, part = {"item_id": item["id"], "output_index": index, "content_index": 0}, {"type": stem, "text": ""}
        yield numbered("output_item.added", output_index=index, item=item)
        if not name:
            yield numbered("content_part.added", **about, part=part)
        yield from (numbered(f"{stem}.delta", **about, delta=text) for text in texts)
        part["text"] = "".join(texts)
        yield numbered(f"{stem}.done", **about, **{"arguments" if name else "text": part["text"]})
        if not name:
            yield numbered("content_part.done", **about, part=part)
        output.append({**item, **({"arguments": part["text"]} if name else {"content": [part]})})
        yield numbered("output_item.done", output_index=index, item=output[-1])
    status = "incomplete" if is_cut else "completed"
    yield numbered(status, response={**response, "status": status, "output": output, "usage": {
        "input_tokens": len(prompt), "output_tokens": len(pieces), "total_tokens": len(prompt) + len(pieces)}})


EVENTS = {CHAT: chat_events, MESSAGES: messages_events, RESPONSES: responses_events}


def reset(exchange):
    exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    exchange.close_connection = True


class Authors:
    """`script` gives a new reply's text for a request. `send` gets each stream's exchange, request and events."""

    def __init__(self, start, script, count=2, card=None):
        self.script, self.replies, self.asked, self.cuts, self.ending = script, [], [], [], []
        self.takes_ids, self.lock = True, threading.Lock()
        self.card = {"id": "m", "owned_by": "vllm", **(card or {})}
        self.all = [start(self.equip(mocks.Worker())) for _ in range(count)]
        self.urls = [each.url for each in self.all]

    def equip(self, worker):
        worker.routes = {
            "/v1/models": lambda _: {"data": [self.card]}, "/tokenize": self.tokens,
            "/detokenize": lambda e: {"prompt": detokenize(json.loads(e.body)["tokens"])},
            **dict.fromkeys(EVENTS, self.generate)}
        return worker

    def tokens(self, exchange):
        ask = json.loads(exchange.body)
        return {"tokens": tokenize(ask["prompt"] if "prompt" in ask else render(ask))}

    def generate(self, exchange):
        ask, path = json.loads(exchange.body), exchange.path.split("?")[0]
        own = tokenize(render(ask))
        prompt = (self.takes_ids and ask.get("kv_transfer_params", {}).get("prompt_token_ids")) or own
        if ask.get("enable_response_messages"):
            return {"input_messages": [{"tokens": prompt}]}
        last = (ask.get("messages") or ask["input"])[-1]
        if ask.get("continue_final_message") or (isinstance(last, dict) and last.get("status") == "in_progress"):
            prompt = own + tokenize(last["content"] if path == CHAT else last["content"][0]["text"])
        written = detokenize(prompt[len(own):])
        with self.lock:
            self.asked.append(ask)
            if not written:
                self.replies.append(self.script(ask) + "<end>")
            reply = next(each for each in reversed(self.replies) if each.startswith(written))
        pieces = list(pieces_of(TOKEN.findall(reply), len(prompt) - len(own)))
        limit = ask.get("max_tokens") or ask.get("max_output_tokens") or len(pieces)
        self.send(exchange, ask, list(EVENTS[path](ask, prompt, pieces[:limit], limit < len(pieces))))

    def send(self, exchange, ask, events):
        """Each call takes the next of `cuts`, and breaks after that many events."""
        exchange.begin_stream()
        is_cut = bool(self.cuts)
        for each in [*events[:self.cuts.pop(0)], *self.ending] if is_cut else [*events, b""]:
            exchange.chunk(each)
        exchange.close_connection = is_cut

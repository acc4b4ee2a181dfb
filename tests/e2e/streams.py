"""Reads a stream of any API as a strict client would, so that a seam in it fails the test."""

from typing import NamedTuple

from vllm_mock import MESSAGES, RESPONSES, events_of

KEEP_ALIVES = ("ping", "keepalive")


class Read(NamedTuple):
    reasoning: str
    text: str
    calls: list
    ending: str
    usage: tuple  # The tokens of the prompt, of the reply, and of its reasoning if they are stated.


def read_chunks(events):
    *chunks, done = events
    assert done == "[DONE]" and len({(each["id"], each["created"]) for each in chunks}) == 1, events[-3:]
    choices = [choice for each in chunks for choice in each["choices"]]
    assert not any(each.get("token_ids") or each.get("prompt_token_ids") for each in chunks + choices)
    deltas = [each.get("delta") or {"content": each.get("text")} for each in choices]
    assert not any("role" in each for each in deltas[1:])
    calls = []
    for call in (call for each in deltas for call in each.get("tool_calls") or []):
        if call.get("id"):
            assert call["index"] == len(calls)
            calls.append([call["function"]["name"], ""])
        calls[call["index"]][1] += call["function"].get("arguments") or ""
    [ending] = [each["finish_reason"] for each in choices if each.get("finish_reason")]
    [usage] = [each["usage"] for each in chunks if each.get("usage")]
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    return Read(*("".join(each.get(key) or "" for each in deltas) for key in ("reasoning", "content")), calls, ending,
                (usage["prompt_tokens"], usage["completion_tokens"],
                 (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")))


def summed(blocks, ending, usage):
    """Each block is its kind, its name and its text."""
    kinds = [kind for kind, _, _ in blocks if kind != "call"]
    assert kinds in ([], ["reasoning"], ["text"], ["reasoning", "text"]), kinds
    return Read(*("".join(text for kind, _, text in blocks if kind == wanted) for wanted in ("reasoning", "text")),
                [[name, text] for kind, name, text in blocks if kind == "call"], ending, usage)


def read_messages(events):
    start, *middle, last, stop = events
    assert [each["type"] for each in (start, last, stop)] == ["message_start", "message_delta", "message_stop"], stop
    blocks, is_open, is_signed = [], False, False
    for each in middle:
        assert is_open == (each["type"] != "content_block_start") and each["index"] == len(blocks) - is_open, each
        is_open = each["type"] != "content_block_stop"
        if block := each.get("content_block"):
            blocks.append([{"thinking": "reasoning", "tool_use": "call"}.get(block["type"], "text"),
                           block.get("name"), ""])
        elif delta := each.get("delta"):
            is_signed |= "signature" in delta
            key = {"reasoning": "thinking", "text": "text", "call": "partial_json"}[blocks[-1][0]]
            blocks[-1][2] += "" if "signature" in delta else delta[key]
    assert not is_open and is_signed == any(kind == "reasoning" for kind, _, _ in blocks)
    usage = {**start["message"]["usage"], **last["usage"]}
    prompt = sum(usage.get(f"{key}input_tokens") or 0 for key in ("", "cache_read_", "cache_creation_"))
    return summed(blocks, last["delta"]["stop_reason"], (prompt, usage["output_tokens"], None))


def read_responses(events):
    first, *middle, last = events
    assert first["type"] == "response.created" and last["type"] in ("response.completed", "response.incomplete"), last
    assert [each["sequence_number"] for each in events] == list(range(len(events)))
    assert first["response"]["id"] == last["response"]["id"]
    blocks, done = [], []

    def text_of(item):
        return item["arguments"] if "arguments" in item else "".join(part["text"] for part in item["content"])

    for each in middle[1:]:
        if each["type"] == "response.output_item.added":
            assert len(done) == len(blocks)
            item = each["item"]
            blocks.append([{"message": "text", "function_call": "call"}.get(item["type"], item["type"]),
                           item.get("name"), ""])
        assert each["output_index"] == len(done) == len(blocks) - 1, each
        assert each.get("item_id", each.get("item", item)["id"]) == item["id"], each
        blocks[-1][2] += each.get("delta", "")
        assert each.get("text", each.get("part", {}).get("text")) in (None, blocks[-1][2]), each
        if each["type"] == "response.output_item.done":
            done.append(each["item"])
    response = last["response"]
    assert [text_of(each) for each in done] == [text for _, _, text in blocks]
    assert [(each["id"], text_of(each)) for each in response["output"]] == [(e["id"], text_of(e)) for e in done]
    usage = response["usage"]
    return summed(blocks, response["status"], (usage["input_tokens"], usage["output_tokens"],
                                               usage.get("output_tokens_details", {}).get("reasoning_tokens")))


def read(path, reply):
    assert reply.status == 200, reply.body
    events = [data for name, data in events_of(reply.body) if name not in KEEP_ALIVES]
    return {MESSAGES: read_messages, RESPONSES: read_responses}.get(path, read_chunks)(events)

"""A worker whose reply depends on its prompt alone, and that continues a reply as vLLM was seen to.

`python scribe.py PORT vllm|plain` runs it as a process, for tests that kill and freeze it.
"""

import asyncio
import codecs
import json
import sys
import uuid

# A reply's tokens. Two of its characters are split over several.
PIECES = [b" caf", b"\xc3", b"\xa9", b" ", b"7", b"\n", b"\n", b"next", b" \xf0\x9f", b"\x98", b"\x80", b" end"]
FIRST_REPLY_ID = 1000  # A prompt's ids are its bytes.


def tokens_for(prompt):
    return [f"<{prompt}>".encode(), *PIECES * (4 if str(prompt).startswith("long") else 1)]


def text_for(prompt, limit=None):
    return b"".join(tokens_for(prompt)[:limit]).decode(errors="ignore")


def read_prompt(ask, is_vllm):
    """The prompt, and how many tokens of the reply come with it."""
    ids = ask.get("kv_transfer_params", {}).get("prompt_token_ids") if is_vllm else None
    if ids := ids or (isinstance(ask.get("prompt"), list) and ask["prompt"]):
        return bytes(each for each in ids if each < FIRST_REPLY_ID).decode(), sum(n >= FIRST_REPLY_ID for n in ids)
    if "messages" in ask:
        prompt, written = ask["messages"][0]["content"], ""
        if ask.get("continue_final_message"):
            written = ask["messages"][-1]["content"].rstrip()  # As chat templates do.
    else:
        prompt, mark, rest = ask["prompt"].partition("<")
        written = mark + rest
    tokens = tokens_for(prompt)
    return prompt, next(n for n in range(len(tokens) + 1) if b"".join(tokens[:n]) == written.encode())


def events_for(ask, is_vllm):
    is_chat, gives_ids = "messages" in ask, is_vllm and ask.get("return_token_ids")
    prompt, start = read_prompt(ask, is_vllm)
    tokens, head = tokens_for(prompt), {"id": uuid.uuid4().hex, "created": start, "model": "m"}
    end = min(len(tokens), start + (ask.get("max_tokens") or len(tokens)))
    read = {"prompt_token_ids": [*prompt.encode(), *range(FIRST_REPLY_ID, FIRST_REPLY_ID + start)]} if gives_ids else {}
    chunks = [{**head, "choices": [{"delta": {"role": "assistant", "content": ""}}], **read}] if is_chat else []
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    held = prompt if b"".join(tokens[:start]) != text_for(prompt, start).encode() else ""  # vLLM's own fault.
    for place in range(start, end):
        held += decoder.decode(tokens[place])
        text, held = ("", held) if decoder.getstate()[0] else (held, "")
        choice = {"delta": {"content": text}} if is_chat else {"text": text, **(read if place == start else {})}
        choice["finish_reason"] = None if place + 1 < end else "stop" if end == len(tokens) else "length"
        if gives_ids:
            choice["token_ids"] = [FIRST_REPLY_ID + place]
        if text or gives_ids or choice["finish_reason"]:
            chunks.append({**head, "choices": [choice]})
    if ask.get("stream_options", {}).get("include_usage"):
        counts = {"prompt_tokens": len(prompt.encode()) + start, "completion_tokens": end - start}
        chunks.append({**head, "choices": [], "usage": {**counts, "total_tokens": sum(counts.values())}})
    return [*(f"data: {json.dumps(each)}\n\n".encode() for each in chunks), b"data: [DONE]\n\n"]


def models(is_vllm, **card):
    return {"data": [{"id": "m", "owned_by": "vllm" if is_vllm else "nobody", **card}]}


async def serve(reader, writer, is_vllm):
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            if head.startswith(b"get"):
                body = json.dumps(models(is_vllm)).encode()
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
                continue
            ask = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
            for each in [*events_for(ask, is_vllm), b""]:
                await asyncio.sleep(0.005)
                writer.write(b"%x\r\n%s\r\n" % (len(each), each))
                await writer.drain()
    except (OSError, asyncio.IncompleteReadError):
        writer.close()


async def main(port, kind):
    server = await asyncio.start_server(lambda *ends: serve(*ends, kind == "vllm"), "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), sys.argv[2]))

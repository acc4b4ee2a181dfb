"""Coding agents, one for each API, built on the official clients. Each turn answers the tool call of the last."""

import random

import anthropic
import openai

CUE = "Read the next file."  # Makes the stand-in call a tool.
WORDS = "request worker cache prefix token block route queue index value error result config stream handle".split()
SCHEMA = {"type": "object", "required": ["path"], "properties": {
    "path": {"type": "string", "description": "The file, from the top of the repository."},
    "limit": {"type": "integer", "description": "How many lines to read at most."}}}
TOOLS = [{"name": name, "description": f"Use this to {name} a file. It fails if the file does not exist."}
         for name in ("read", "write", "edit", "search")]
MOVING = {"cache_control": {"type": "ephemeral"}}


def prose(rng, words):
    return " ".join(rng.choice(WORDS) + rng.choice(["", "", "", "s", ",", "."]) for _ in range(words))


def source_code(rng, lines):
    def line(number):
        a, b, c = rng.choices(WORDS, k=3)
        return f"{number}\t" + rng.choice([f"def {a}_{b}({c}):", f'    {a} = {b}.get("{c}")', f"    return {a}.{b}",
                                           f"    # {prose(rng, 8)}"])
    return "\n".join(map(line, range(lines)))


class Agent:
    def __init__(self, url, streamed, system, seed):
        self.streamed, self.system, self.rng = streamed, system, random.Random(seed)
        self.history = [{"role": "user", "content": f"{prose(self.rng, 150)}\n{CUE}"}]
        self.client = self.connect(url)

    def connect(self, url):
        return openai.OpenAI(base_url=url + "/v1", api_key="unused", max_retries=0)

    def tool_result(self):
        return f"{source_code(self.rng, self.rng.randrange(25, 55))}\n{CUE}"


class Chat(Agent):
    def turn(self):
        ask = {"model": "m", "max_tokens": 100, "tools": [
            {"type": "function", "function": {**tool, "parameters": SCHEMA}} for tool in TOOLS],
            "messages": [{"role": "system", "content": self.system}, *self.history]}
        if self.streamed:
            with self.client.chat.completions.stream(**ask, stream_options={"include_usage": True}) as stream:
                reply = stream.get_final_completion()
        else:
            reply = self.client.chat.completions.create(**ask)
        message = reply.choices[0].message
        [call] = message.tool_calls
        self.history += [
            {"role": "assistant", "content": message.content, "tool_calls": [{
                "id": call.id, "type": "function",
                "function": {"name": call.function.name, "arguments": call.function.arguments}}]},
            {"role": "tool", "tool_call_id": call.id, "content": self.tool_result()}]
        return reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens


class Responses(Agent):
    """Sends all of its history each time, as Codex does."""

    def respond(self, **fields):
        reply = self.client.responses.create(
            model="m", instructions=self.system, input=self.history, max_output_tokens=100, stream=self.streamed,
            tools=[{"type": "function", **tool, "parameters": SCHEMA} for tool in TOOLS], **fields)
        if self.streamed:
            reply = list(reply)[-1].response
        [call] = [item for item in reply.output if item.type == "function_call"]
        result = {"type": "function_call_output", "call_id": call.call_id, "output": self.tool_result()}
        return reply, result, (reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens)

    def turn(self):
        reply, result, usage = self.respond(store=False)
        self.history += [*(item.model_dump(exclude_none=True) for item in reply.output), result]
        return usage


class StoredResponses(Responses):
    """Leaves its history to the server."""

    previous = None

    def turn(self):
        reply, result, usage = self.respond(previous_response_id=self.previous)
        self.previous, self.history = reply.id, [result]
        return usage


class Messages(Agent):
    """Changes its billing block and moves its cache marks with each turn, as Claude Code does."""

    def connect(self, url):
        return anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0)

    def turn(self):
        *earlier, last = self.history
        blocks = [{"type": "text", "text": last["content"]}] if isinstance(last["content"], str) else last["content"]
        mark = {} if earlier else MOVING
        ask = {"model": "m", "max_tokens": 100, "tools": [{**tool, "input_schema": SCHEMA} for tool in TOOLS],
               "system": [{"type": "text", "text": f"x-anthropic-billing-header: cch={self.rng.getrandbits(32):x};"},
                          {"type": "text", "text": self.system, **mark}],
               "messages": [*earlier, {"role": "user", "content": [{**blocks[0], **MOVING}]}]}
        ask["tools"][-1].update(mark)
        if self.streamed:
            with self.client.messages.stream(**ask) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.client.messages.create(**ask)
        [call] = [block for block in reply.content if block.type == "tool_use"]
        said = [{"type": "text", "text": block.text} for block in reply.content if block.type == "text"]
        self.history += [
            {"role": "assistant",
             "content": [*said, {"type": "tool_use", "id": call.id, "name": call.name, "input": call.input}]},
            {"role": "user",
             "content": [{"type": "tool_result", "tool_use_id": call.id, "content": self.tool_result()}]}]
        usage, cached = reply.usage, reply.usage.cache_read_input_tokens or 0  # SGLang leaves out what is 0.
        return usage.input_tokens + (usage.cache_creation_input_tokens or 0) + cached, cached

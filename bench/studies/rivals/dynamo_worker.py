# mypy: disable-error-code="import"
"""Makes simulated workers look like Dynamo's own: dynamo_worker.py MODEL BLOCK_TOKENS BLOCKS IS_BEHIND_ROUTER URL...

It runs in Dynamo's environment. The frontend sends token ids, which become text again here. Dynamo reads the workers'
KV events itself.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp
import uvloop
from dynamo.llm import KvEventPublisher, ModelInput, ModelRuntimeConfig, ModelType, WorkerType, register_model
from dynamo.runtime import DistributedRuntime

MODEL, (BLOCK_TOKENS, BLOCKS, IS_BEHIND_ROUTER), URLS = sys.argv[1], map(int, sys.argv[2:5]), sys.argv[5:]
WORDS = {number: " " + word
         for word, number in json.loads(Path(MODEL, "tokenizer.json").read_text())["model"]["vocab"].items()}
ANY_TOKEN = max(WORDS)


async def serve(url: str, client: Any) -> None:
    async def generate(request: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
        body = {"prompt": "".join([WORDS[each] for each in request["token_ids"]]), "stream": True,
                "max_tokens": request["stop_conditions"].get("max_tokens") or 1,
                "stream_options": {"include_usage": True}}
        async with client.post(url + "/v1/completions", json=body) as reply:
            unread = b""
            async for piece in reply.content.iter_any():
                events, _, unread = (unread + piece).rpartition(b"\n\n")
                output: dict[str, Any] = {"token_ids": [ANY_TOKEN] * events.count(b'"text"')}
                if b'"usage"' in events:
                    usage, _ = json.JSONDecoder().raw_decode(events.partition(b'"usage":')[2].decode())
                    yield {**output, "finish_reason": "length", "completion_usage": usage}
                elif output["token_ids"]:
                    yield output

    runtime = DistributedRuntime(asyncio.get_running_loop(), "file", "tcp", event_plane="zmq")
    endpoint = runtime.endpoint("dynamo.backend.generate")
    limits = ModelRuntimeConfig()
    limits.total_kv_blocks, limits.max_num_batched_tokens, limits.enable_local_indexer = BLOCKS, 2048, True
    async with client.get(url + "/kv_event_sources") as page:
        source = (await page.json())["0"]["endpoint"]
    publisher = KvEventPublisher(endpoint, kv_block_size=BLOCK_TOKENS, enable_local_indexer=True, zmq_endpoint=source)
    await register_model(ModelInput.Tokens, ModelType.Empty if IS_BEHIND_ROUTER else ModelType.Chat, endpoint, MODEL,
                         "simulated", worker_type=WorkerType.Aggregated, kv_cache_block_size=BLOCK_TOKENS,
                         runtime_config=limits)
    await endpoint.serve_endpoint(generate)
    publisher.shutdown()


async def main() -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True),
                                     timeout=aiohttp.ClientTimeout()) as client:
        await asyncio.gather(*(serve(url, client) for url in URLS))


uvloop.run(main())

"""A seeded storm over real sockets. KVROUTE_CHAOS_REQUESTS sets its length; run with -s for the figures."""

import asyncio
import collections
import json
import os
import random

from harness import PATIENCE_S, SANITIZED, chat_body, wait_until

REQUESTS = int(os.environ.get("KVROUTE_CHAOS_REQUESTS", 4000))
CLIENTS = 16
REQUESTS_PER_FAULT = 400


async def read_head(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")[:-2]
    return first.split(), dict(line.split(": ", 1) for line in lines)


def events_for(number):
    return [b'data: {"n":%d,"i":%d}\n\n' % (number, i) for i in range(3)] + [b"data: [DONE]\n\n"]


class Worker:
    """Dies as a process does: its port closes, and every connection with it."""

    def __init__(self):
        self.port, self.hung, self.connections = 0, False, set()

    async def start(self):
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", self.port)
        self.port, self.hung = self.server.sockets[0].getsockname()[1], False

    def kill(self):
        self.server.close()
        for writer in self.connections:
            writer.transport.abort()

    async def serve(self, reader, writer):
        self.connections.add(writer)
        try:
            while True:
                line, headers = await read_head(reader)
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                if line[0] == "post" and self.hung:
                    await reader.read()
                    break
                await self.answer(json.loads(body or "{}"), writer)
        except (OSError, EOFError):
            pass
        finally:
            self.connections.discard(writer)
            writer.close()

    async def answer(self, request, writer):
        events = events_for(request["n"]) if request else [b'{"data":[{"id":"m"}]}']
        if not request.get("stream"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(events[0]), events[0]))
            return
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        for event in [*events, b""]:
            await asyncio.sleep(0.001)
            await writer.drain()
            writer.write(b"%x\r\n%s\r\n" % (len(event), event))


async def ask(reader, writer, number):
    chance = random.Random(number)
    streamed, hang_up = chance.random() < 0.7, chance.choices(["", "early", "late"], [96, 2, 2])[0]
    body = json.dumps(chat_body(f"{chance.randrange(5000)} " * 300, stream=streamed, n=number)).encode()
    writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    if hang_up == "early":
        return "hung up"
    line, headers = await read_head(reader)
    if hang_up:
        return "hung up"
    reply = await reader.readexactly(int(headers.get("content-length", 0)))
    while "transfer-encoding" in headers and (
            chunk := (await reader.readexactly(int(await reader.readline(), 16) + 2))[:-2]):
        reply += chunk
    assert line[1] == "200", reply
    whole = b"".join(events_for(number)[:None if streamed else 1])
    if reply == whole:
        return "whole"
    begun, error = reply.split(b'data: {"error"')
    assert begun and whole.startswith(begun) and b"worker_failed" in error
    return "error event"


async def storm(serve):
    workers = [Worker() for _ in range(4)]
    for worker in workers:
        await worker.start()
    urls = [f"127.0.0.1:{worker.port}" for worker in workers]
    config = {"health": {"interval_s": 0.1, "stall_s": 0.5, "ejection_s": 0.2}, "log": {"level": "error"},
              "timeouts": {"first_byte_s": 2, "reply_s": 2}}
    router = await asyncio.to_thread(serve, workers=urls, **config)
    numbers, tally, levels, chance = iter(range(REQUESTS)), collections.Counter(), [], random.Random(1)
    due = asyncio.Queue()

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
        for number in numbers:
            if number % REQUESTS_PER_FAULT == 0:
                due.put_nowait(True)
            outcome = await asyncio.wait_for(ask(reader, writer, number), PATIENCE_S)
            tally[outcome] += 1
            if outcome == "hung up":
                writer.close()
                reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
        writer.close()

    async def trouble():
        # One of the first two is at fault at a time, and a reload may take the third away.
        for turn in range(REQUESTS):
            victim = chance.choice(workers[:2])
            victim.hung = True if turn % 5 == 2 else victim.kill()
            reloaded = await asyncio.to_thread(router.reload, workers=urls[:2] + urls[2 + turn % 2:], **config,
                                               strategy=chance.choice(["least_delay", "round_robin", "cache_aware"]))
            assert reloaded.status == 200
            tally["hangs" if victim.hung else "kills"] += 1
            levels.append((router.resident_kib(), router.descriptors()))
            more = await due.get()
            victim.kill()
            await victim.start()
            if not more:
                return

    faults = asyncio.create_task(trouble())
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    due.put_nowait(False)
    await faults
    await asyncio.to_thread(wait_until, lambda: router.metric("bookings") == router.inflight() == 0)
    for worker in workers:
        worker.kill()
    return router, tally, levels


def test_no_request_is_lost_in_a_storm(serve):
    router, tally, levels = asyncio.run(storm(serve))
    third = len(levels) // 3
    (early_kib, early_files), (late_kib, late_files) = (map(max, zip(*part)) for part in
                                                        (levels[third:2 * third], levels[2 * third:]))
    print(f"{dict(tally)}, {router.metric('retries_total'):.0f} retries; the most in the second and last thirds: "
          f"{early_kib} and {late_kib} KiB, {early_files} and {late_files} descriptors")
    assert tally["whole"] + tally["error event"] + tally["hung up"] == REQUESTS and tally["whole"] > 0.9 * REQUESTS
    assert router.metric("retries_total") > 0
    assert late_files <= early_files + 4 * CLIENTS and (SANITIZED or late_kib <= early_kib + 4096)

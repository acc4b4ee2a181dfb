"""A seeded storm over real sockets. KVROUTE_CHAOS_REQUESTS sets its length; run with -s for the figures."""

import asyncio
import collections
import itertools
import json
import os
import random

import pytest

from harness import PATIENCE_S, SANITIZED, chat_body, free_port, wait_until

REQUESTS = int(os.environ.get("KVROUTE_CHAOS_REQUESTS", 4000))
WARM_UP = 4000
CLIENTS = 16
REQUESTS_PER_FAULT = 400
STRATEGIES = ["least_delay", "round_robin", "cache_aware"]
LEAK_BYTES = 128  # For each request. What the allocator keeps spare comes to about 40.


async def read_head(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")[:-2]
    return first.split(), dict(line.split(": ", 1) for line in lines)


def events_for(number):
    return [b'data: {"n":%d,"i":%d}\n\n' % (number, i) for i in range(3)] + [b"data: [DONE]\n\n"]


class Worker:
    """Dies as a process does: its port closes, and every connection with it."""

    def __init__(self):
        self.port, self.hung, self.connections = free_port(), False, set()
        self.streaming, self.cut = set(), set()  # The numbers of requests.

    async def start(self):
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", self.port)
        self.hung = False

    def kill(self):
        self.server.close()
        self.cut |= self.streaming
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
        self.streaming.add(request["n"])
        for event in [*events, b""]:
            await asyncio.sleep(0.001)
            await writer.drain()
            writer.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.streaming.discard(request["n"])


async def ask(reader, writer, number):
    chance = random.Random(number)
    streamed, hang_up = chance.random() < 0.7, chance.choices(["", "early", "late"], [96, 2, 2])[0]
    body = json.dumps(chat_body(f"{chance.randrange(5000)} " * 300, stream=streamed, n=number)).encode()
    writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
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


async def storm(router, workers, config, numbers):
    """Returns the numbers of the requests by their outcomes, once the router is idle again."""
    outcomes, chance, due = collections.defaultdict(set), random.Random(numbers.start), asyncio.Queue()
    numbers, unanswered = iter(numbers), set()

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
        for number in numbers:
            if number % REQUESTS_PER_FAULT == 0:
                due.put_nowait(True)
            unanswered.add(number)
            outcome = await asyncio.wait_for(ask(reader, writer, number), PATIENCE_S)
            unanswered.remove(number)
            outcomes[outcome].add(number)
            if outcome == "hung up":
                writer.close()
                reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
        writer.close()

    async def trouble():
        # One of the first two is at fault at a time, and a reload may take the third away.
        for turn in itertools.count():
            victim = chance.choice(workers[:2])
            victim.hung = True if turn % 5 == 2 else victim.kill()
            listed = config["workers"][:2] + config["workers"][2 + turn % 2:]
            reloaded = await asyncio.to_thread(router.reload, **{**config, "workers": listed},
                                               strategy=STRATEGIES[turn % len(STRATEGIES)])
            assert reloaded.status == 200
            more = await due.get()
            victim.kill()
            await victim.start()
            # A request under which a second worker dies is taken for the cause, and is rightly given up.
            exposed = set(unanswered)
            while exposed & unanswered:
                await asyncio.sleep(0.001)
            if not more:
                return

    faults = asyncio.create_task(trouble())
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    due.put_nowait(False)
    await faults
    await asyncio.to_thread(wait_until, lambda: router.metric("bookings") == router.inflight() == 0)
    return outcomes


async def two_storms(serve):
    workers = [Worker() for _ in range(4)]
    for worker in workers:
        await worker.start()
    # The caches are small, so that the warm-up fills the prefix index.
    config = {"workers": [{"url": f"127.0.0.1:{worker.port}", "cache_tokens": 20_000} for worker in workers],
              "health": {"interval_s": 0.1, "stall_s": 0.5, "ejection_s": 0.2}, "log": {"level": "error"},
              "timeouts": {"first_byte_s": 2, "reply_s": 2}}
    router = await asyncio.to_thread(serve, **config)
    idle_files = router.descriptors()
    await storm(router, workers, config, range(WARM_UP))
    warm_kib, warm_ok = router.resident_kib(), router.outcomes()["ok"]
    outcomes = await storm(router, workers, config, range(WARM_UP, WARM_UP + REQUESTS))
    grown_kib, ok = router.resident_kib() - warm_kib, router.outcomes()["ok"] - warm_ok
    cut = set().union(*(worker.cut for worker in workers))
    for worker in workers:
        worker.kill()
    print(f"{ {name: len(numbers) for name, numbers in outcomes.items()} }, {len(cut)} streams cut, {ok:.0f} ok, "
          f"{router.metric('retries_total'):.0f} retries; from {warm_kib} KiB it grew by {grown_kib} KiB")
    return router, outcomes, cut, ok, grown_kib, idle_files


@pytest.mark.threads
def test_no_request_is_lost_in_a_storm(serve):
    router, outcomes, cut, ok, grown_kib, idle_files = asyncio.run(two_storms(serve))
    whole = len(outcomes["whole"])
    assert outcomes["error event"] <= cut, "a stream failed though its worker did not die under it"
    assert whole > 0.9 * REQUESTS and router.metric("retries_total") > 0
    assert whole <= ok <= whole + len(outcomes["hung up"])
    assert SANITIZED or 1024 * grown_kib < LEAK_BYTES * REQUESTS
    wait_until(lambda: router.descriptors() <= idle_files)

"""Workers that take their time, and clients in open and closed loops."""

import asyncio
import heapq
import itertools
import json
import random
import threading
import time

from harness import wait_until
from mocks import Worker

CHAT, EMBEDDINGS, RERANK = "/v1/chat/completions", "/v1/embeddings", "/rerank"


class Timed(Worker):
    """Serves so many requests at once, each for the `seconds` that it names. `took_s` has their times by its plan."""

    def __init__(self, slots=None, is_telling=False):
        super().__init__()
        self.slots, self.is_telling = slots, is_telling
        self.free_at, self.spans, self.took_s, self.lock = [0] * (slots or 0), [], {}, threading.Lock()
        self.routes |= dict.fromkeys((CHAT, EMBEDDINGS, RERANK), self.work)
        if is_telling:
            self.routes["/metrics"] = self.metrics

    def work(self, exchange):
        body = json.loads(exchange.body)
        with self.lock:
            now = time.monotonic()
            begins = max(now, heapq.heappop(self.free_at)) if self.slots else now
            ends = begins + body["seconds"]
            heapq.heappush(self.free_at, ends)
            self.spans.append((begins, ends))
            self.took_s[body["number"]] = ends - now
        time.sleep(ends - now)
        reply = {"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}]}
        if self.is_telling:
            reply["usage"] = {"prompt_tokens": len(exchange.body) // 4, "completion_tokens": 1}
        if not body.get("stream"):
            return reply
        exchange.reply(b"data: %s\n\ndata: [DONE]\n\n" % json.dumps(reply).encode(), content_type="text/event-stream")

    def metrics(self, _):
        now = time.monotonic()
        return b"vllm:num_requests_running %d\nvllm:num_requests_waiting %d\n" % (
            sum(begins <= now < ends for begins, ends in self.spans), sum(now < begins for begins, _ in self.spans))


class Load:
    """The requests to one router. Each takes a worker `seconds`, or a half to three halves of that if they `vary`."""

    def __init__(self, router, workers, seconds, path=CHAT, tokens=250, vary=False, stream=False, keys=("none",)):
        self.router, self.workers, self.path, self.keys = router, workers, path, keys
        self.seconds, self.tokens, self.vary, self.stream = seconds, tokens, vary, stream
        self.numbers, self.sent_s, self.statuses, self.began = itertools.count(), {}, {}, time.monotonic()

    def body(self, number):
        scale = random.Random(number).uniform(0.5, 1.5) if self.vary else 1
        texts = [f"{number} {n} " + "abc " * int(scale * self.tokens / 64) for n in range(64)]
        prompt = {CHAT: {"messages": [{"role": "user", "content": "".join(texts)}], "stream": self.stream},
                  EMBEDDINGS: {"input": texts}, RERANK: {"query": "which", "documents": texts}}[self.path]
        return json.dumps({"model": "m", "number": number, "seconds": scale * self.seconds, **prompt}).encode()

    async def send(self):
        number = next(self.numbers)
        self.sent_s[number], body = time.monotonic() - self.began, self.body(number)
        reader, writer = await asyncio.open_connection("127.0.0.1", self.router.port)
        try:
            writer.write(f"POST {self.path} HTTP/1.1\r\nHost: router\r\nConnection: close\r\nx-request-id: {number}\r\n"
                         f"Authorization: Bearer {self.keys[number % len(self.keys)]}\r\n"
                         f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
            self.statuses[number] = int((await reader.read()).split()[1])
        finally:
            writer.close()

    async def open_loop(self, per_s, for_s, patience_s=None):
        """Those that have no answer `patience_s` after the last has been sent hang up."""
        rng, due, calls = random.Random(1), 0, []
        while (due := due + rng.expovariate(per_s)) < for_s:
            await asyncio.sleep(self.began + due - time.monotonic())
            calls.append(asyncio.create_task(self.send()))
        await asyncio.wait(calls, timeout=patience_s)

    async def closed_loop(self, users, join_s=0, for_s=0):
        async def user(number):
            await asyncio.sleep(join_s * number / users)
            await self.send()
            while time.monotonic() < self.began + for_s:
                await self.send()
        await asyncio.gather(*map(user, range(users)))

    def served_s(self):
        """Each reply's time in the router's queue and at its worker. That leaves out this machine's own delays."""
        def record_of(number):
            reply = self.router.control(f"/v1/requests/{number}")
            return reply.status == 200 and reply.json
        records = [wait_until(lambda: record_of(number))
                   for number, status in self.statuses.items() if status == 200]
        at_worker_s = {number: seconds for worker in self.workers for number, seconds in worker.took_s.items()}
        return {int(each["id"]): at_worker_s[int(each["id"])] + sum(each["waits_ms"].values()) / 1000
                for each in records if each["outcome"] == "ok"}

    def quantile_s(self, share):
        times = sorted(self.served_s().values())
        return times[int(share * (len(times) - 1))]

    def is_all_served(self):
        return list(self.statuses.values()) == [200] * len(self.sent_s)

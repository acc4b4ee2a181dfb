"""The cluster model of docs/harness.md, written a second time and as plainly as possible. It shares no code with
kvroute-bench, and steps through every token."""

import heapq
import math
from collections import Counter, OrderedDict


def work(a, b):
    return 30e-6 * (b - a) + 1e-9 * (b * b - a * a) / 2


class Lru:
    def __init__(self, tokens):
        self.blocks, self.size = OrderedDict(), tokens // 512

    def hit(self, request):
        held = next((i for i, block in enumerate(request["hash_ids"]) if block not in self.blocks), math.inf)
        return min(512 * held, request["input_length"] - 1)

    def use(self, request):
        for block in reversed(request["hash_ids"]):
            self.blocks[block] = None
            self.blocks.move_to_end(block)
        while len(self.blocks) > self.size:
            self.blocks.popitem(last=False)


class Worker:
    def __init__(self, tokens):
        self.cache, self.shadow = Lru(tokens), Lru(tokens)
        self.queue, self.decoding, self.booked, self.waiting = [], [], [], []
        self.held = Counter()
        self.busy = False

    def begin_step(self, now):
        seconds = 6e-3 + sum(30e-6 + 50e-9 * (each["input_length"] + each["made"]) for each in self.decoding)
        room = 2048
        for request in self.queue:
            if request["reach"] > now or not room:
                break
            if "hit" not in request:
                request["at"] = request["hit"] = self.cache.hit(request)
                self.cache.use(request)
            piece = min(room, request["input_length"] - request["at"])
            seconds += work(request["at"], request["at"] + piece)
            request["at"] += piece
            room -= piece
        self.busy = bool(self.decoding) or room < 2048
        return now + seconds

    def end_step(self, now):
        while self.queue and self.queue[0].get("at") == self.queue[0]["input_length"]:
            self.queue[0].update(first=now, made=0)
            self.decoding.append(self.queue.pop(0))
            self.waiting.pop(0)
        for request in self.decoding:
            request["made"] += 1
            if request["made"] == request["output_length"]:
                request["finish"] = now
                self.booked.pop()
                self.held -= Counter(request["hash_ids"])
        self.decoding = [each for each in self.decoding if "finish" not in each]

    def offer(self, request):
        """The uncached tokens of a request here, and its predicted prefill."""
        hit, length = self.shadow.hit(request), request["input_length"]
        return length - hit, work(hit, length) + (length - hit) / 2048 * (6e-3 + 50e-9 * 512 * len(self.held))


def scores(policy, workers, request, turn, cache_tokens):
    length = request["input_length"]
    inflight, queues = [len(w.booked) for w in workers], [len(w.waiting) for w in workers]
    offers = [w.offer(request) for w in workers]
    if policy == "cache_aware":
        if max(inflight) - min(inflight) > 64 and max(inflight) > 1.5 * min(inflight):
            return inflight
        return [u for u, _ in offers] if 1 - min(offers)[0] / length > 0.3 else inflight
    return [{
        "round_robin": (i - turn) % len(workers),
        "least_inflight": inflight[i],
        "weighted_score": -3 * (length - u) / length + 2 * min(1, 512 * len(w.held) / cache_tokens)
        + 2 * (queues[i] - min(queues)) / max(1, max(queues) - min(queues)),
        "kv_cost": (sum(q for q, _ in w.waiting) + u) / 512 + len(w.held),
        "lmetric": (sum(q for q, _ in w.waiting) + u) * (inflight[i] + 1),
        "min_ttft": sum(s for _, s in w.waiting) + p,
    }[policy] for i, (w, (u, p)) in enumerate(zip(workers, offers))]


def simulate(trace, policy, count, cache_tokens):
    """`trace` has distinct, rising timestamps from 0."""
    requests = [dict(each) for each in trace]
    workers = [Worker(cache_tokens) for _ in range(count)]
    step_end, reach, arrival = range(3)
    events = [(request["timestamp"] / 1000, arrival, i) for i, request in enumerate(requests)]
    while events:
        now, kind, i = heapq.heappop(events)
        if kind == arrival:
            request = requests[i]
            score = scores(policy, workers, request, i, cache_tokens)
            chosen = min(range(count), key=lambda w: (score[w], len(workers[w].booked), (w - i) % count))
            worker = workers[chosen]
            worker.waiting.append(worker.offer(request))
            worker.shadow.use(request)
            worker.held.update(request["hash_ids"])
            worker.booked.append(i)
            worker.queue.append(request)
            request.update(arrival=now, reach=now + 0.005)
            heapq.heappush(events, (request["reach"], reach, chosen))
        elif kind == step_end or not workers[i].busy:
            if kind == step_end:
                workers[i].end_step(now)
            end = workers[i].begin_step(now)
            if workers[i].busy:
                heapq.heappush(events, (end, step_end, i))
    measured = requests[len(requests) // 5:]
    return {
        "hit_rate": sum(each["hit"] for each in measured) / sum(each["input_length"] for each in measured),
        "ttft_ms": 1000 * sum(each["first"] - each["arrival"] for each in measured) / len(measured),
        "tpot_ms": 1000 * sum(each["finish"] - each["first"] for each in measured)
        / sum(each["output_length"] - 1 for each in measured),
    }

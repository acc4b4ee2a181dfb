"""Conversations in every API, and how well a router has predicted their hits."""

import random

import openai

from agents import Chat, Messages, Responses, prose
from harness import wait_until

SYSTEM = prose(random.Random(0), 300)


class Talk:
    """A chat with no tools, whose replies are long enough to matter."""

    def __init__(self, url, streamed, system, seed):
        self.rng, self.history = random.Random(seed), [{"role": "system", "content": system}]
        self.client = openai.OpenAI(base_url=url + "/v1", api_key="unused", max_retries=0)

    def turn(self):
        self.history.append({"role": "user", "content": prose(self.rng, self.rng.randrange(50, 600))})
        reply = self.client.chat.completions.create(model="m", messages=self.history,
                                                    max_tokens=self.rng.randrange(5, 60))
        self.history.append({"role": "assistant", "content": reply.choices[0].message.content})


class Traffic:
    """Sessions of up to eight turns, in random order, which together outgrow the cache."""

    def __init__(self, urls, kinds, seed):
        self.urls, self.kinds, self.rng = urls, kinds, random.Random(seed)
        self.sessions = [self.new_session(url) for url in urls]
        self.turns_left = [self.rng.randint(1, 8) for _ in urls]

    def new_session(self, url):
        return self.rng.choice(self.kinds)(url, self.rng.random() < 0.5, SYSTEM, self.rng.random())

    def play(self, turns):
        for _ in range(turns):
            which = self.rng.randrange(len(self.urls))
            self.sessions[which].turn()
            self.turns_left[which] -= 1
            if self.turns_left[which] == 0:
                self.sessions[which], self.turns_left[which] = self.new_session(self.urls[which]), 8


def listening(serve, server):
    router = serve("--worker", server.url)
    await_events(router, server)
    return router


def await_events(router, server):
    """Only a whole page that is new makes an event. So each prompt is new, and longer than a page."""
    rng, before = random.Random(), router.workers()[server.id]["kv_events"]["events"]

    def has_heard():
        server.post("/v1/completions", {"model": "m", "prompt": prose(rng, 40 + server.block), "max_tokens": 1})
        worker = router.workers()[server.id]
        return worker["state"] == "up" and worker["kv_events"]["events"] > before
    wait_until(has_heard, pause_s=0.1)


def share_right(router, server):
    worker = router.workers()[server.id]
    share = worker["hits"]["right"] / worker["hits"]["requests"]
    print(f"\n{share:.3f} right: {worker['hits']}; hit rate",
          f"{worker['hits']['reported_tokens'] / router.pool_metric('reported_prompt_tokens_total'):.2f}")
    assert worker["kv_events"]["undecodable"] == 0
    return share


KINDS = [Talk, Chat, Responses, Messages]

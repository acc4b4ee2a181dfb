"""KV events over real ZeroMQ sockets: finding them, gaps, restarts and faults. tests/real has the real engine's."""

import itertools
import json
import random
import socket
import subprocess
import threading
import time

import msgpack
import pytest
import zmq

import vllm_mock
from harness import BENCH, KVROUTE, chat_body, free_port, run, wait_until

BLOCKS = 64
PROMPT = "word" * 16 * BLOCKS


class Publisher(vllm_mock.Vllm):
    """Lists and publishes its events as vLLM does. Every prompt is a miss, and stores the same blocks."""

    def __init__(self):
        super().__init__()
        self.context, self.lock, self.sent, self.is_mute = zmq.Context(), threading.Lock(), [], False
        self.events, self.replays = self.context.socket(zmq.XPUB), self.context.socket(zmq.ROUTER)
        self.ports = [each.bind_to_random_port("tcp://127.0.0.1") for each in (self.events, self.replays)]
        self.routes["/kv_event_sources"] = lambda _: {
            "0": {"endpoint": f"tcp://*:{self.ports[0]}", "replay_endpoint": f"tcp://*:{self.ports[1]}"}}
        self.answer(self.store)

    def store(self, exchange):
        self.publish({"type": "BlockStored", "block_hashes": list(range(BLOCKS)), "parent_block_hash": None,
                      "block_size": 16, "session_id": exchange.headers["X-Session-ID"]}, is_lost=self.is_mute)
        return vllm_mock.whole(exchange.path, prompt=16 * BLOCKS + 5)

    def publish(self, *events, is_lost=False):
        with self.lock:
            self.sent.append([b"kv", len(self.sent).to_bytes(8, "big"), msgpack.packb([time.time(), events, 0])])
            if not is_lost:
                self.events.send_multipart(self.sent[-1])

    def await_subscriber(self):
        assert self.events.poll(60_000) and self.events.recv() == b"\1"

    def answer_replay(self):
        assert self.replays.poll(60_000)
        client, _, first = self.replays.recv_multipart()
        for frames in [*self.sent[int.from_bytes(first, "big"):], [b"", b"\xff" * 8, b""]]:
            self.replays.send_multipart([client, b"", *frames])

    def stop(self):
        super().stop()
        self.context.destroy(linger=0)


def feed(router):
    return next(iter(router.workers().values()))["kv_events"]


def hit(router):
    offer = router.explain(chat_body(PROMPT))["workers"][0]
    return offer["cached_tokens"], offer["exact"]


def removal(first, last=BLOCKS, medium="GPU"):
    return ["BlockRemoved", list(range(first, last)), medium]


@pytest.fixture
def heard(serve, start):
    """A router that has only a worker's URL, and has sent it one prompt."""
    def started(**config):
        worker = start(Publisher())
        router = serve(workers=[worker.url], **config).await_models()
        worker.await_subscriber()
        assert router.chat(PROMPT, {"x-session-id": "the-clients"}).status == 200
        wait_until(lambda: hit(router)[1])
        return router, worker
    return started


def test_removals_tiers_and_a_restart_change_the_predicted_hit(heard):
    router, worker = heard()
    [stamp] = worker.received[0].headers.get_all("x-session-id")
    assert stamp.startswith("kvroute-")
    worker.publish(["BlockStored", list(range(48)), None, [], 16, None, "CPU"], removal(32))
    wait_until(lambda: hit(router) == (48 * 16, True))
    assert router.explain(chat_body(PROMPT))["workers"][0]["host_tokens"] == 16 * 16
    series = f'{{worker="127.0.0.1:{worker.port}"}}'
    assert [router.metric(name + series) for name in ("kv_events_up", "kv_events_blocks",
                                                      "worker_predictions_right_total")] == [1, 48, 1]
    worker.sent.clear()
    worker.publish()
    wait_until(lambda: hit(router)[0] == 0)


def test_host_chunks_that_are_announced_by_their_last_hash_count_whole(heard):
    router, worker = heard()
    chunks = [{"type": "BlockStored", "block_hashes": [last], "block_size": 0, "medium": "CPU"}
              for last in random.Random(0).sample(range(3, BLOCKS, 4), BLOCKS // 4)]
    worker.publish(*chunks, removal(0))
    worker.publish({"type": "BlockRemoved", "block_hashes": [BLOCKS - 1], "medium": "CPU"})
    wait_until(lambda: hit(router) == (16 * (BLOCKS - 4), True))


@pytest.mark.parametrize(("kind", "window", "blocks"), [("mamba", None, 1), ("sliding_window", 64, 4)])
def test_a_hybrids_hit_ends_at_the_last_state_or_window_that_is_left(heard, kind, window, blocks):
    router, worker = heard()
    for end in (BLOCKS // 2, BLOCKS):
        worker.publish({"type": "BlockStored", "block_hashes": list(range(end - blocks, end)), "block_size": 16,
                        "group_idx": 1, "kv_cache_spec_kind": kind, "kv_cache_spec_sliding_window": window})
        wait_until(lambda: hit(router) == (16 * end, True))
    for end, left in [(BLOCKS, BLOCKS // 2), (BLOCKS // 2, 0)]:
        worker.publish({"type": "BlockRemoved", "block_hashes": [end - blocks], "group_idx": 1})
        wait_until(lambda: hit(router)[0] == 16 * left)


def test_a_gap_is_filled_by_a_replay(heard):
    router, worker = heard()
    worker.publish(removal(32), is_lost=True)
    worker.publish(removal(16, 32))
    worker.answer_replay()
    wait_until(lambda: hit(router) == (16 * 16, True))
    assert (feed(router)["gaps_filled"], feed(router)["gaps"]) == (1, 0)


def test_after_a_gap_that_stays_open_the_cache_is_inferred(heard):
    router, worker = heard()
    worker.publish(is_lost=True)
    worker.publish()
    wait_until(lambda: feed(router)["gaps"] == 1)
    tokens, is_exact = hit(router)
    assert tokens > 15 * BLOCKS and not is_exact


def test_after_silence_the_cache_is_inferred_until_events_come_again(heard):
    router, worker = heard()
    worker.is_mute = True
    numbers = itertools.count()
    wait_until(lambda: router.chat(f"{next(numbers)}{PROMPT}").status != 200 or feed(router)["state"] == "silent",
               pause_s=0.2)
    assert not hit(router)[1] and hit(router)[0] > 15 * BLOCKS and router.outcomes().keys() == {"ok"}
    worker.sent.clear()
    wait_until(lambda: worker.publish() or feed(router)["state"] == "live")
    assert router.logs("sends no KV events")


@pytest.mark.threads
def test_garbage_and_floods_harm_no_request_and_memory_has_its_limit(heard):
    router, worker = heard(prefix={"max_event_blocks": 5000})
    rng = random.Random(1)
    for turn in range(40):
        for _ in range(50):
            worker.events.send_multipart([rng.randbytes(rng.choice([0, 8, 300])) for _ in range(rng.randint(1, 5))])
        worker.publish(["BlockStored", [rng.getrandbits(64) for _ in range(2000)], None, [], 16])
        assert router.chat(f"{turn}{PROMPT}").status == 200 and feed(router)["blocks"] <= 5000
    wait_until(lambda: feed(router)["undecodable"] > 500 and "raise prefix.max_event_blocks" in router.log)


def test_a_port_that_is_no_event_socket_harms_no_request(serve, worker, cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    router = serve(workers=[{"url": worker.url, "kv_events": f"tcp://*:{listener.getsockname()[1]}"}])
    cleanup.enter_context(listener.accept()[0]).sendall(random.Random(1).randbytes(4096))
    assert router.chat().status == 200 and feed(router)["state"] == "waiting"


def test_each_rank_has_its_own_port_and_a_reload_can_end_a_subscription(serve, start):
    worker = start(Publisher())
    entry = {"url": worker.url, "dp_first_rank": 2, "kv_events": {"url": f"tcp://*:{worker.ports[0] - 2}"}}
    router = serve(workers=[entry])
    worker.await_subscriber()
    assert router.reload(workers=[{**entry, "kv_events": False}]).status == 200
    wait_until(lambda: feed(router)["state"] == "off")
    router.chat(PROMPT, {"x-session-id": "the-clients"})
    assert worker.received[0].headers.get_all("x-session-id") == ["the-clients"]


@pytest.mark.parametrize("value, message", [("http://gpu:5557", "write tcp://HOST:PORT"), ({}, "has no url"),
                                            ({"url": "tcp://gpu:99999"}, "kv_events.url"), ("maybe", "true or false")])
def test_a_wrong_source_is_named(value, message):
    config = {"workers": [{"url": f"127.0.0.1:{free_port()}", "kv_events": value}]}
    done = run(KVROUTE, "config", "check", "-", stdin=json.dumps(config))
    assert done.returncode == 2 and message in done.stderr, done.stderr


@pytest.mark.unsanitized
def test_simulated_workers_publish_events_that_show_their_host_tier(serve, cleanup):
    fleet = subprocess.Popen([BENCH, "fleet", "--workers", "1", "--cache-tokens", "2048", "--host-tokens", "100000",
                              "--block-tokens", "16", "--events"], stdout=subprocess.PIPE)
    cleanup.callback(fleet.wait)
    cleanup.callback(fleet.kill)
    router = serve(**json.loads(fleet.stdout.readline()))
    numbers = itertools.count()
    wait_until(lambda: router.chat(f"{next(numbers)}{PROMPT}", model="simulated") and feed(router)["state"] == "live")
    for first in ("", "a", "b", "c"):
        router.chat(first + PROMPT, model="simulated")
    wait_until(lambda: router.explain(chat_body(PROMPT, model="simulated"))["workers"][0]["host_tokens"] > 15 * BLOCKS)

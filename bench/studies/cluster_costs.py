#!/usr/bin/env python3
"""Measures what a router spends on other routers and on a large fleet. Run it through `scripts/overhead cluster`.

docs/scaling.md has the results.
"""

import contextlib
import http.client
import json
import tempfile
import time
from collections.abc import Callable
from typing import Any

from overhead import drive, spread
from proxies import BIN, OTHER_CORES, Proxy, first_json, free_port, proxy, running

NODES, BEAT_S, ROUNDS = 1000, 5, 3
CAPABILITIES = {"model": {"identifier": "m", "revision": "1"}, "tokenizer": {"identifier": "t", "revision": "1"},
                "kv_cache": {"layout": "paged", "schema_version": "1", "dtype": "bf16", "block_size": 16}}


def report(titles: dict[str, Proxy], work: Callable[[], float]) -> None:
    """`work` returns what to divide the CPU seconds by."""
    samples: dict[str, list[float]] = {title: [] for title in titles}
    for _ in range(ROUNDS):
        before = {title: each.cpu_s() for title, each in titles.items()}
        unit = work()
        for title, each in titles.items():
            samples[title].append((each.cpu_s() - before[title]) / unit)
    for title, values in samples.items():
        print(f"| {title} | {spread(values)} |", flush=True)


def percent_of_a_core(work: Callable[[], Any]) -> float:
    start = time.monotonic()
    work()
    return (time.monotonic() - start) / 100


def await_metric(each: Proxy, name: str) -> None:
    deadline = time.monotonic() + 30
    while each.metric(name) == 0:
        if time.monotonic() > deadline:
            raise SystemExit(f"{name} stays 0")
        time.sleep(0.05)


def heartbeats(workers: list[int]) -> None:
    url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    with contextlib.ExitStack() as stack:
        stack.enter_context(running(
            ["etcd", "--data-dir", stack.enter_context(tempfile.TemporaryDirectory()), "--listen-client-urls", url,
             "--advertise-client-urls", url, "--listen-peer-urls", peer, "--logger", "zap", "--log-level", "error"],
            OTHER_CORES))
        taker, other = (stack.enter_context(proxy("kvroute", [], cluster={"etcd": [url]})) for _ in range(2))
        await_metric(other, "kvroute_cluster_peers")
        connections = [http.client.HTTPConnection("127.0.0.1", taker.control_port) for _ in range(NODES)]

        def post_all(verb: str, fields: dict[str, Any]) -> None:
            start = time.monotonic()
            for number, connection in enumerate(connections):
                time.sleep(max(start + BEAT_S * number / NODES - time.monotonic(), 0))
                connection.request("POST", f"/v1/instance/{verb}", json.dumps({"instance_id": f"i{number}", **fields}))
                reply = connection.getresponse()
                if not json.load(reply).get("ok", reply.status == 200):
                    raise SystemExit(f"a {verb} failed")

        def beat_for_half_a_minute() -> None:
            for beat in range(30 // BEAT_S):
                post_all("heartbeat", {"qps_1m": beat})

        post_all("register", {"host": "127.0.0.1", "port": workers[0], "capabilities": CAPABILITIES})
        report({f"{NODES:,} nodes beat every {BEAT_S} s at this router, % of a core": taker,
                "The same at another router, % of a core": other},
               lambda: percent_of_a_core(beat_for_half_a_minute))
        if other.metric(f'kvroute_worker_up{{worker="i{NODES - 1}"}}') != 1:
            raise SystemExit("the other router has lost a node")


def requests(workers: list[int]) -> None:
    fleet = [{"id": f"w{i}", "url": f"127.0.0.1:{workers[i % len(workers)]}"} for i in range(NODES)]
    with proxy("kvroute", [], cluster={}, workers=fleet) as taker:
        report({f"Health checks of {NODES:,} configured workers, % of a core": taker},
               lambda: percent_of_a_core(lambda: time.sleep(4)))
        with proxy("kvroute", [], cluster={"peers": [f"127.0.0.1:{taker.control_port}"]}, workers=fleet) as other:
            def send(count: int = 15_000) -> float:
                drive(taker.port, bytes=48_000, requests=count)
                return count / 1e6
            send(45_000)  # Fills the index.
            held_s = [each.metric("kvroute_lock_held_seconds_total") for each in (taker, other)]
            report({f"A 48 KB request on {NODES:,} workers, health checks included, µs": taker,
                    "The same request at a router that hears of it, likewise, µs": other}, send)
            for title, each, before in zip(("In the lock, of the first", "Of the second"), (taker, other), held_s):
                held_us = (each.metric("kvroute_lock_held_seconds_total") - before) * 1e6 / (15_000 * ROUNDS)
                print(f"| {title}, µs | {held_us:.1f} |")
            print(f"| Resident memory with a full index, MB | {other.memory_kb() / 1000:.0f} |")


def main() -> None:
    print("| cost to one router | median (range) |\n|---|---|")
    with running([BIN / "kvroute-load", "backend"], OTHER_CORES) as backend:
        workers = first_json(backend)
        heartbeats(workers)
        requests(workers)


if __name__ == "__main__":
    main()

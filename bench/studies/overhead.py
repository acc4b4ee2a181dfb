#!/usr/bin/env python3
"""Measures what kvroute costs beside nginx and HAProxy. Run it through scripts/overhead.

docs/performance.md has the method and the results.
"""

import argparse
import contextlib
import json
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from proxies import BIN, OTHER_CORES, PROXY_CORES, Proxy, first_json, proxy, running

NAMES = ["kvroute", "nginx", "haproxy"]
# A body's size, and the requests of one round.
BODIES = {"1 KB": (1000, 20_000), "48 KB": (48_000, 8000), "400 KB": (400_000, 1500), "4 MB": (4_000_000, 100)}

Samples = dict[str, list[float]]


@contextlib.contextmanager
def driving(port: int, **flags: int | str) -> Iterator[Callable[[], Any]]:
    """Yields a function that waits for the result."""
    def result() -> Any:
        figures = first_json(process)
        if figures["failed"]:
            raise SystemExit(f"{figures['failed']} requests failed")
        return figures

    options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    with running([BIN / "kvroute-load", "drive", "--port", port, *options], OTHER_CORES) as process:
        yield result


def drive(port: int, **flags: int | str) -> Any:
    with driving(port, **flags) as result:
        return result()


def cpu_us(each: Proxy, count: int, **flags: int | str) -> float:
    before = each.cpu_s()
    drive(each.port, **flags)
    return (each.cpu_s() - before) * 1e6 / count


def spread(values: list[float], digits: int = 1) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def row(title: str, samples: Samples) -> None:
    cells = [spread(samples[name]) if name in samples else "" for name in NAMES]
    ratios = [ours / theirs for ours, theirs in zip(samples["kvroute"], samples.get("nginx", []))]
    print("|", " | ".join([title, *cells, spread(ratios, 2) if ratios else ""]), "|", flush=True)


def ratio_row(title: str, ratios: list[float]) -> None:
    print(f"| {title} | {spread(ratios, 2)} | | | |", flush=True)


class Bench:
    def __init__(self, workers: list[int], proxies: dict[str, Proxy], rounds: int, scale: float) -> None:
        self.workers, self.proxies, self.rounds, self.scale = workers, proxies, rounds, scale

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 2)

    def in_turns(self, measure: Callable[[str], float]) -> Samples:
        samples: Samples = {name: [] for name in NAMES}
        for turn in range(self.rounds):
            for place in range(len(NAMES)):
                name = NAMES[(turn + place) % len(NAMES)]
                samples[name].append(measure(name))
        return samples

    def request_us(self, each: Proxy, body: str) -> float:
        size, requests = BODIES[body]
        return cpu_us(each, self.scaled(requests), bytes=size, requests=self.scaled(requests))

    def requests(self) -> None:
        for body in BODIES:
            for each in self.proxies.values():
                self.request_us(each, body)  # Fills the index, so that the rounds evict.
            row(f"CPU per request, {body}, µs", self.in_turns(lambda name: self.request_us(self.proxies[name], body)))

    def shapes(self) -> None:
        count = self.scaled(6000)
        for title, flags in {"streamed, with one chunk": {"chunks": 1}, "in 40 turns": {"turns": 40},
                             "in 40 turns with \\u escapes": {"turns": 40, "ascii": 1}}.items():
            row(f"CPU per request, 48 KB, {title}, µs", self.in_turns(
                lambda name: cpu_us(self.proxies[name], count, bytes=48_000, requests=count, **flags)))

    def agents(self) -> None:
        count = self.scaled(1500)
        for api in ("chat", "responses", "messages"):
            def measure(name: str) -> float:
                return cpu_us(self.proxies[name], count, bytes=400_000, turns=40, agent=api, requests=count)
            measure("kvroute")  # Fills the index, so that the rounds evict.
            row(f"CPU per agent request, 400 KB in 40 tool turns, {api.title()}, µs", self.in_turns(measure))

    def chunks(self) -> None:
        streams, chunks = 100, self.scaled(300)
        row("CPU per streamed chunk, µs", self.in_turns(lambda name: cpu_us(
            self.proxies[name], streams * chunks, requests=streams, connections=streams, chunks=chunks, gap_us=5000)))

    def memory(self) -> None:
        streams = self.scaled(5000)

        def per_stream(name: str) -> float:
            with proxy(name, self.workers) as fresh:
                drive(fresh.port)
                before = fresh.memory_kb()
                with driving(fresh.port, bytes=48_000, requests=streams, connections=100, chunks=2, gap_us=100_000_000,
                             hold=1) as result:
                    result()
                    return (fresh.memory_kb() - before) / streams
        row(f"Memory per open stream, {streams:,} with 48 KB prompts, KB", self.in_turns(per_stream))

    def resuming(self) -> None:
        def on_and_off(measure: Callable[[Proxy], float]) -> Iterator[float]:
            for config in ({}, {"enabled": False}):
                with proxy("kvroute", self.workers, resume=config) as fresh:
                    drive(fresh.port)
                    yield measure(fresh)

        def held_mb(each: Proxy, streams: int) -> float:
            with driving(each.port, bytes=200_000, requests=streams, connections=100, chunks=2, gap_us=100_000_000,
                         hold=1) as result:
                result()
                return each.memory_kb() / 1000

        load = {"requests": 100, "connections": 100, "chunks": self.scaled(300), "gap_us": 5000}
        rounds = [tuple(on_and_off(lambda each: cpu_us(each, 1, **load))) for _ in range(2 * self.rounds + 1)]
        ratio_row("CPU per streamed chunk, with resuming over without", [on / off for on, off in rounds])
        for streams in (self.scaled(700), self.scaled(7000)):
            on, off = on_and_off(lambda each: held_mb(each, streams))
            row(f"Memory that resuming adds to {streams:,} streams with 200 KB prompts, MB", {"kvroute": [on - off]})

    def latency(self) -> None:
        load = {"bytes": 48_000, "requests": self.scaled(2000), "connections": 1, "pace_us": 200}
        for figure in ("p50", "p99"):
            row(f"Latency added at {figure}, 48 KB, µs", self.in_turns(
                lambda name: float(drive(self.proxies[name].port, **load)[f"{figure}_us"]
                                   - drive(self.workers[0], **load)[f"{figure}_us"])))

    def stall(self) -> None:
        def longest_gap_ms(name: str, large_bodies: int) -> float:
            port = self.proxies[name].port if name else self.workers[0]
            streams_end = time.monotonic() + 1.5
            with driving(port, requests=4, connections=4, chunks=300, gap_us=5000) as result:
                drive(port, bytes=60_000_000 if large_bodies else 0, requests=large_bodies, connections=1)
                if time.monotonic() > streams_end:
                    raise SystemExit("the large body outlasted the streams")
                return float(result()["longest_gap_us"]) / 1000
        row("Longest gap in streams of a chunk every 5 ms, ms", self.in_turns(lambda name: longest_gap_ms(name, 0)))
        row("The same while a 60 MB body passes, ms", self.in_turns(lambda name: longest_gap_ms(name, 1)))
        row("The same with no proxy at all, ms", {"kvroute": [longest_gap_ms("", 1) for _ in range(self.rounds)]})

    def body_memory(self) -> None:
        for size in (4_000_000, 40_000_000):
            def peak(name: str) -> float:
                with proxy(name, self.workers) as fresh:
                    drive(fresh.port)
                    before = fresh.memory_kb()
                    drive(fresh.port, bytes=self.scaled(size), requests=1, connections=1)
                    return max(fresh.memory_kb("VmHWM") - before, 1) / 1000
            row(f"Peak memory for one body of {size // 10**6} MB, MB", self.in_turns(peak))

    def threads(self) -> None:
        with proxy("kvroute", self.workers, threads=2) as two:
            for body in list(BODIES)[:3]:
                self.request_us(two, body)
                row(f"CPU per request with two threads, {body}, µs",
                    {"kvroute": [self.request_us(two, body) for _ in range(self.rounds)]})

    def tenants(self) -> None:
        def config(tenants: int) -> dict[str, Any]:
            return {"tokens_per_minute": 10**12, "overrides": {
                f"tenant-{n}": {"keys_file": f"{folder}/{n}", "models": ["*m*"]} for n in range(tenants)}}

        many, count = self.scaled(10_000), self.scaled(30_000)
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            for n in range(many):
                Path(folder, str(n)).write_text(f"key-{n}")
            routers = {n: stack.enter_context(proxy("kvroute", self.workers, tenants=config(n))) for n in (1, many)}
            routers[0] = self.proxies["kvroute"]
            rounds = [{n: cpu_us(each, count, bytes=1000, requests=count, keys=n) for n, each in routers.items()}
                      for _ in range(self.rounds + 1)][1:]
        for title, (over, under) in {f"{many:,} tenants over one": (many, 1), "one tenant over none": (1, 0)}.items():
            ratio_row(f"CPU per request, 1 KB, {title}", [each[over] / each[under] for each in rounds])

    def history(self) -> None:
        count = self.scaled(15_000)
        with proxy("kvroute", self.workers) as on, proxy("kvroute", self.workers, history={"max_requests": 0}) as off:
            ratios = [cpu_us(on, count, bytes=1000, requests=count) / cpu_us(off, count, bytes=1000, requests=count)
                      for _ in range(2 * self.rounds + 1)]
        ratio_row("CPU per request, 1 KB, with the history over without", ratios[1:])

    def lock(self) -> None:
        ours = self.proxies["kvroute"]

        def percent(body: str) -> float:
            held_s, cpu_s = ours.metric("kvroute_lock_held_seconds_total"), ours.cpu_s()
            self.request_us(ours, body)
            return 100 * (ours.metric("kvroute_lock_held_seconds_total") - held_s) / (ours.cpu_s() - cpu_s)
        for body in list(BODIES)[:3]:
            row(f"Share of CPU inside the lock, {body}, %", {"kvroute": [percent(body) for _ in range(self.rounds)]})

    def decisions(self) -> None:
        """The routing core by itself, each round beside one of nginx's whole requests."""
        figures: Samples = {}
        nginx = []
        for _ in range(self.rounds):
            with running([BIN / "kvroute-micro", "--benchmark_filter=^routing_", "--benchmark_format=json",
                          f"--benchmark_min_time={0.5 * self.scale}"], PROXY_CORES) as micro:
                for result in json.loads(micro.communicate()[0])["benchmarks"]:
                    for name in filter(lambda key: key[0].isupper(), result):
                        figures.setdefault(name, []).append(result[name])
            nginx.append(self.request_us(self.proxies["nginx"], "48 KB"))
        row("Decision on 64 workers, µs, beside nginx's 48 KB request",
            {"kvroute": figures.pop("Decision on 64 workers, µs"), "nginx": nginx})
        for name, values in figures.items():
            row(name, {"kvroute": values})


PARTS = ["requests", "shapes", "agents", "chunks", "memory", "resuming", "decisions", "latency", "threads", "lock",
         "stall", "body_memory", "tenants", "history"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the length of a round")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    subprocess.run(["nginx", "-v"], check=True)
    with contextlib.ExitStack() as stack:
        workers = first_json(stack.enter_context(running([BIN / "kvroute-load", "backend"], OTHER_CORES)))
        bench = Bench(workers, {name: stack.enter_context(proxy(name, workers)) for name in NAMES}, args.rounds,
                      args.scale)
        print("| median (range) | kvroute | nginx | HAProxy | kvroute over nginx |\n|---|---|---|---|---|")
        for part in args.only or PARTS:
            getattr(bench, part)()


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures strategies through the real router on three real llama.cpp servers: the hit rate where prompts share
prefixes, and the throughput where they share nothing. Needs scripts/build and scripts/install-llama."""

import contextlib
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("KVROUTE_CACHE") or Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"),
                                                     "kvroute"))
CLIENTS, REQUESTS, ROUNDS = 9, 54, 5


@contextlib.contextmanager
def running(command: list[str]) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def engine(model: str) -> Iterator[str]:
    """One thread, and a cache of two slots."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with running([str(CACHE / "e2e/bin/llama-server"), "-m", model, "--alias", "tiny", "--port", str(port), "-t", "1",
                  "-c", "4096", "-np", "2", "--cache-ram", "0", "--metrics", "--log-disable"]) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.02)
        yield f"127.0.0.1:{port}"


@contextlib.contextmanager
def router(model: str, strategy: str) -> Iterator[str]:
    with engine(model) as a, engine(model) as b, engine(model) as c, running(
            [str(ROOT / "build/bin/kvroute"), "serve", "--strategy", strategy, "--listen", "0", "--control", "0",
             "--log-level", "off", "--worker", a, b, c]) as process:
        assert process.stderr is not None
        yield re.findall(r"serving on (\S+),", process.stderr.readline())[0]


def hit_rate(url: str) -> float:
    """60 requests, each one of six prefixes of 1,000 tokens and a question. A trace's token is four of this model's."""
    rng = random.Random(1)
    trace = "\n".join(json.dumps({"timestamp": 200 * n, "input_length": 260, "output_length": 2,
                                  "hash_ids": [rng.randrange(6), 100 + n]}) for n in range(60))
    report = subprocess.run([ROOT / "build/bin/kvroute-bench", "replay", "--url", url, "--trace", "-", "--block-tokens",
                             "250", "--json", "-"], input=trace, capture_output=True, text=True, check=True).stdout
    return float(json.loads(report)["results"][0]["hit_rate"])


def throughput(url: str, streamed: bool) -> float:
    """Requests a second, from clients that each send their next when the last has ended."""
    def ask(seed: int) -> None:
        rng = random.Random(seed)
        body = {"prompt": "".join(rng.choices("abcdefgh ", k=rng.randrange(200, 1800))), "max_tokens": 8,
                "stream": streamed}
        with urllib.request.urlopen(url + "/v1/completions", json.dumps(body).encode()) as reply:
            reply.read()
    start = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(ask, range(REQUESTS)))
    return REQUESTS / (time.monotonic() - start)


def main() -> None:
    with tempfile.NamedTemporaryFile(suffix=".gguf") as model:
        subprocess.run([sys.executable, ROOT / "tests/e2e/tiny_model.py", model.name], check=True)
        for strategy in ("round_robin", "least_delay"):
            with router(model.name, strategy) as url:
                print(f"hit rate, {strategy}: {hit_rate(url):.2f}", flush=True)
        for streamed in (True, False):
            ratios = []
            for _ in range(ROUNDS):
                with router(model.name, "least_delay") as ours, router(model.name, "least_inflight") as theirs:
                    ratios.append(throughput(ours, streamed) / throughput(theirs, streamed))
            print(f"throughput over least_inflight's, {'streamed' if streamed else 'not streamed'}: "
                  f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


if __name__ == "__main__":
    main()

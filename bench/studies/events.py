#!/usr/bin/env python3
"""Measures what KV events cost a router: its CPU per request with them, over that without.

Two routers run at once, each before simulated workers of its own, which publish blocks of 16 tokens as vLLM does.
docs/kv-events.md has the results.
"""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BIN = Path(__file__).resolve().parents[2] / "build/bin"
SPEED = "4"
CHAT = ["--workload", "chat", "--requests", "500", "--load", "2"]
AGENTS = ["--users", "32", "--seconds", "80", "--speed", SPEED]
CASES = {"Chat, streamed": CHAT, "Chat, whole replies": [*CHAT, "--whole"],
         "Coding agents, streamed": AGENTS, "Coding agents, whole replies": [*AGENTS, "--whole"]}


def cpu_s(pid: int) -> float:
    return sum(int(each.read_text().split()[0]) for each in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def cpu_per_request(flags: list[str], listens: bool) -> float:
    with contextlib.ExitStack() as stack:
        def start(*command: str | Path) -> "subprocess.Popen[str]":
            pipe = subprocess.PIPE
            process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True))
            stack.callback(process.kill)
            return process

        fleet = start(BIN / "kvroute-bench", "fleet", "--events", "--block-tokens", "16", "--speed", SPEED, "--memory",
                      "--cache-tokens", "100000" if "chat" in flags else "600000")
        router = start(BIN / "kvroute", "serve", "--config", "-", "--listen", "0", "--control", "0", "--threads", "1")
        assert fleet.stdout and router.stdin and router.stderr
        config = json.loads(fleet.stdout.readline())
        with router.stdin:
            json.dump({"workers": [{**each, "kv_events": listens} for each in config["workers"]]}, router.stdin)
        url = next(found[1] for line in router.stderr if (found := re.search(r"serving on (\S+),", line)))
        before = cpu_s(router.pid)
        played = subprocess.run([BIN / "kvroute-bench", "replay", "--url", url, "--json", "-", *flags],
                                capture_output=True, check=True)
        spent = cpu_s(router.pid) - before
    return spent / int(json.loads(played.stdout)["setting"]["requests"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print("| traffic | CPU per request without events, µs | with them, over that |\n|---|---|---|")
    for name, flags in CASES.items():
        with ThreadPoolExecutor(2) as pool:
            pairs = [list(pool.map(cpu_per_request, [flags, flags], [False, True])) for _ in range(rounds)]
        print(f"| {name} | {1e6 * statistics.median(deaf for deaf, _ in pairs):.0f} "
              f"| {statistics.median(listening / deaf for deaf, listening in pairs):.2f} |", flush=True)


if __name__ == "__main__":
    main()

"""Coding agents through kvroute and the SGLang router in turn, to two real SGLang servers with a host tier."""

import argparse
import statistics

from .engines import servers
from .routers import Router, print_table, started
from .simulated import AGENTS_SHRINK, FOLLOW_LESS, Result, bench

SHRINK, SPEED, SECONDS = AGENTS_SHRINK, 32, 3200
GPU_TOKENS = 16_384
HICACHE: list[object] = ["--max-total-tokens", GPU_TOKENS, "--context-length", GPU_TOKENS - 16, "--page-size", 16,
                         "--enable-hierarchical-cache", "--hicache-ratio", 2, "--enable-metrics",
                         "--enable-cache-report"]
ROUTERS = [Router("kvroute"), Router("sglang-router"), Router("sglang-router", FOLLOW_LESS)]
HEADS = ["turns a second", "good turns a second", "hit rate", "mean first token, s", "lost"]


def play(router: Router, urls: list[str], users: int, seed: int) -> Result:
    with started(router, urls) as live:
        return bench("replay", "--url", f"127.0.0.1:{live.port}", "--model", "m", "--users", users, "--shrink", SHRINK,
                     "--speed", SPEED, "--seconds", SECONDS, "--seed", seed)[0]


def cells(runs: list[Result]) -> list[str]:
    return [*(f"{statistics.mean(each[name] for each in runs):.3f}" for name in ("turns_per_s", "good_per_s")),
            f"{statistics.mean(each['hit_rate'] for each in runs):.2f}",
            f"{statistics.mean(each['ttft_ms']['mean'] for each in runs) / 1000:.1f}",
            str(sum(each["failed"] for each in runs))]


def measure(args: argparse.Namespace) -> None:
    def run(router: Router, users: int, seed: int) -> Result:
        with servers("sglang", [HICACHE] * 2, SHRINK, SPEED) as urls:
            return play(router, urls, users, seed)

    print_table("Coding agents on two SGLang servers with HiCache", ["users", "router", *HEADS], (
        [str(users), router.name, *cells([run(router, users, seed + 1) for seed in range(args.runs)])]
        for users in (12, 64) for router in ROUTERS if not args.only or any(each in router.name for each in args.only)))

#!/usr/bin/env python3
"""Plays coding agents' sessions through real routers, each before simulated workers of its own, all at once.

The vLLM router runs with its program scheduling, at the settings that gave it the most turns. Its times and costs are
scaled as the workers' are. docs/agents.md has the results.
"""

import argparse
import contextlib
import json
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

BIN = Path(__file__).resolve().parents[1] / "build/bin"
CACHE_TOKENS = 1_000_000


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def program_scheduling(args: argparse.Namespace, tuned: bool) -> dict[str, Any]:
    slower = args.shrink / args.speed
    seconds = {"metrics_interval_seconds": 1, "queue_timeout_seconds": 600, "force_resume_timeout_seconds": 300,
               "paused_retention_ttl_seconds": 1800, "shared_prefix_freshness_warmup_seconds": 100,
               "max_acting_ttl_seconds": 60 if tuned else 10}
    tuning = {"low_watermark_ratio": 0.6, "enable_batch_gain_admission": False, "max_segment_rounds": 40}
    return {
        "program_scheduling_enable_key": "auto", "global_queue": True,
        "token_capacity_per_dp_rank": CACHE_TOKENS // args.shrink, "decode_buffer_tokens": max(100 // args.shrink, 1),
        "prefill_cost_model": {"intercept_seconds": 0.006 * slower, "linear_seconds_per_1k_tokens": 0.03 * slower,
                               "quadratic_seconds_per_1k_tokens_squared": 0.0005 * slower * args.shrink,
                               "decode_throughput_alpha": 0.15},
        "decode_throughput_model": {"fixed_step_seconds": 0.006 * slower,
                                    "batch_step_seconds_per_request": 30e-6 * slower,
                                    "context_step_seconds_per_token": 50e-9 * slower * args.shrink},
        **{name: value / args.speed for name, value in seconds.items()}, **(tuning if tuned else {})}


def router_command(name: str, urls: list[str], port: str, args: argparse.Namespace) -> list[str]:
    if name.startswith("vllm-router"):
        return [args.vllm_router, "--host", "127.0.0.1", "--port", port, "--prometheus-port", free_port(),
                "--worker-startup-check-interval", "1", "--policy", "consistent_hash", "--enable-program-scheduling",
                "--program-scheduling-config-json", json.dumps(program_scheduling(args, "tuned" in name)),
                "--worker-urls", *urls]
    return [str(BIN / "kvroute"), "serve", "--config", "-", "--listen", f"127.0.0.1:{port}", "--control", "127.0.0.1:0",
            "--threads", "1"]


def kvroute_config(name: str, urls: list[str], args: argparse.Namespace) -> dict[str, Any]:
    if name != "pausing":
        return {"workers": urls, "strategy": name}
    seconds = {"tick_s": 5, "idle_s": 45, "force_s": 1800}
    return {"workers": urls, "shedding": {"enabled": False}, "admission": {"max_wait_s": 600 / args.speed},
            "strategy": {"name": name, "config": {key: value / args.speed for key, value in seconds.items()}}}


def await_router(url: str, router: "subprocess.Popen[bytes]") -> None:
    while router.poll() is None:
        with contextlib.suppress(OSError):
            urllib.request.urlopen(url + "/v1/models", timeout=5).close()
            return
        time.sleep(0.1)
    raise SystemExit(f"{router.args!r} has ended")


def measure(name: str, args: argparse.Namespace) -> str:
    scale = ["--shrink", str(args.shrink), "--speed", str(args.speed)]
    with contextlib.ExitStack() as stack:
        def start(command: list[str]) -> "subprocess.Popen[bytes]":
            output = subprocess.PIPE if "fleet" in command else subprocess.DEVNULL
            process = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        fleet = start([str(BIN / "kvroute-bench"), "fleet", "--workers", "4", "--cache-tokens", str(CACHE_TOKENS),
                       "--memory", *scale])
        assert fleet.stdout
        urls, port = [each["url"] for each in json.loads(fleet.stdout.readline())["workers"]], free_port()
        router = start(router_command(name, urls, port, args))
        assert router.stdin
        with router.stdin:
            router.stdin.write(json.dumps(kvroute_config(name, urls, args)).encode())
        await_router(f"http://127.0.0.1:{port}", router)
        flags = [*(["--sessions", args.sessions] if args.sessions else []),
                 *(["--no-session-header"] if name == "least_delay" else [])]
        played = subprocess.run(
            [BIN / "kvroute-bench", "replay", "--url", f"127.0.0.1:{port}", "--model", "simulated", "--json", "-",
             "--users", str(args.users), "--seed", str(args.seed), *scale, *flags], capture_output=True)
    result = json.loads(played.stdout)["results"][0]
    return (f"| {name} | {result['turns_per_s']:.2f} | {result['good_per_s']:.2f} | {result['hit_rate']:.2f} "
            f"| {result['ttft_ms']['mean'] / 1000:.0f} | {result['ttft_ms']['p99'] / 1000:.0f} | {result['failed']} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", help="a file or a folder; generated ones by default")
    parser.add_argument("--vllm-router", help="the program, if it is to take part")
    parser.add_argument("--users", type=int, default=88)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shrink", type=int, default=32)
    parser.add_argument("--speed", type=float, default=40)
    args = parser.parse_args()
    names = ["least_delay", "pausing", "cache_aware"]
    names += ["vllm-router", "vllm-router, tuned"] if args.vllm_router else []
    print("| router | turns/s | good/s | hit rate | mean TTFT, s | p99, s | failed |\n" + "|---" * 7 + "|")
    with ThreadPoolExecutor(len(names)) as pool:
        print("\n".join(pool.map(lambda name: measure(name, args), names)))


if __name__ == "__main__":
    main()

"""AIPerf through each real router in turn, to two of the tests' vLLM servers."""

import argparse
import json
import re
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from .engines import QUIET, post, scale_vllm, servers
from .routers import CACHE, Router, chosen, print_table, started
from .simulated import (AGENTS_SHRINK, CHAT_BEST, THRESHOLD_TOKENS, agents_best, load_near_capacity, read_trace,
                        write_shrunk)

SHRINK, CACHE_TOKENS, BLOCK_TOKENS = AGENTS_SHRINK, 400_000, 16
CHAT_SPEED, CHAT_REQUESTS, AGENTS_SPEED = 4, 250, 32
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"  # That of the servers. AIPerf cannot take it from a folder.


def counted(urls: list[str], name: str) -> float:
    def on(url: str) -> float:
        with urllib.request.urlopen(url + "/metrics") as page:
            return float(re.findall(rf"^vllm:{name}{{.*}} (.*)", page.read().decode(), re.M)[0])
    return sum(map(on, urls))


def profile(router: Router, urls: list[str], speed: float, flags: list[object]) -> list[str]:
    while counted(urls, "num_requests_running") != 0:
        time.sleep(0.1)
    for url in urls:
        post(url + "/reset_prefix_cache")
        scale_vllm(url, SHRINK, speed)
    before = {name: counted(urls, f"prefix_cache_{name}_total") for name in ("hits", "queries")}
    with started(router, urls) as live, tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(list(map(str, [
            CACHE / "rivals/aiperf/bin/aiperf", "profile", "--model", "m", "--tokenizer", TOKENIZER,
            "--url", f"127.0.0.1:{live.port}", "--endpoint-type", "chat", "--streaming", "--random-seed", 1,
            "--no-gpu-telemetry", "--no-server-metrics", "--ui", "none", "--workers-max", 1, "--record-processors", 1,
            "--artifact-dir", folder, *flags])), capture_output=True, text=True, env=QUIET, cwd=folder, timeout=600)
        if done.returncode != 0:
            raise SystemExit((done.stdout + done.stderr)[-3000:])
        report = json.loads(Path(folder, "profile_export_aiperf.json").read_text())
    hits, queries = (counted(urls, f"prefix_cache_{name}_total") - earlier for name, earlier in before.items())
    return [router.name, f"{report['request_throughput']['avg'] / speed:.2f}", f"{hits / queries:.2f}",
            *(f"{report['time_to_first_token'][figure] * speed / 1000:.1f}" for figure in ("avg", "p99")),
            f"{(report.get('error_request_count') or {}).get('avg', 0):.0f}"]


def measure(args: argparse.Namespace) -> None:
    heads = ["router", "requests a second", "hit rate", "mean first token, s", "p99, s", "lost"]
    flags: list[object] = ["--num-gpu-blocks-override", CACHE_TOKENS // SHRINK // BLOCK_TOKENS, "--max-model-len", 8192,
                           "--enable-prompt-tokens-details", "--enable-scale-out",
                           "--long-prefill-token-threshold", THRESHOLD_TOKENS // SHRINK * args.threshold]
    with servers("vllm", [flags] * 2) as urls, tempfile.NamedTemporaryFile(suffix=".jsonl") as trace:
        load = load_near_capacity(args.trace, len(urls))
        write_shrunk(read_trace(args.trace)[:CHAT_REQUESTS], SHRINK, load * CHAT_SPEED, Path(trace.name))
        chat: list[object] = ["--input-file", trace.name, "--custom-dataset-type", "mooncake_trace", "--fixed-schedule",
                              "--isl-block-size", 512 // SHRINK]
        print_table(f"Chat on two vLLM servers, at {load:.2f} times the trace's rate", heads,
                    (profile(each, urls, CHAT_SPEED, chat) for each in chosen(args, CHAT_BEST, [])))
        # At full size: a system prompt of 16,000 tokens, and 20 turns that each add 6,400, with pauses of 10 s.
        agents: list[object] = [
            "--concurrency", 16, "--benchmark-duration", args.seconds, "--benchmark-grace-period", 0,
            "--num-dataset-entries", 100,
            "--session-header", "x-session-id", "--shared-system-prompt-length", 500, "--isl", 185, "--osl", 15,
            "--conversation-turn-mean", 20, "--conversation-turn-stddev", 5,
            "--conversation-turn-delay-mean", 10_000 // AGENTS_SPEED]
        print_table("16 agents on two vLLM servers", heads, (
            profile(each, urls, AGENTS_SPEED, agents)
            for each in chosen(args, agents_best(CACHE_TOKENS, AGENTS_SPEED), [])))

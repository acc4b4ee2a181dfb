"""Live traffic through each real router, to simulated workers of its own."""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from proxies import BIN, CORES, first_json, running

from . import dynamo, llm_d
from .routers import PICKER, PROGRAMS, Router, chosen, print_table, program_scheduling, started

Result = dict[str, Any]

THRESHOLD_TOKENS = 2048
CHAT_SHRINK, CHAT_SPEED = 4, 4
AGENTS_SHRINK, AGENTS_SPEED, AGENTS_CACHE_TOKENS, USERS = 32, 40, 1_000_000, 88
AGENTS_SECONDS = 4800
STREAM_INTERVAL = 16  # Or the faster time would magnify what each router spends on a chunk.

FOLLOW_LESS, BALANCE_SOONER = "--cache-threshold 0.7", "--balance-abs-threshold {} --balance-rel-threshold 1.1"
UNPROTECTED = "--disable-worker-overload-protection"
FEWER_OF_TWO = "--policy power_of_two --power-of-two-load-metric least_requests"
CHAT_BEST = [Router("vllm-router", FOLLOW_LESS), Router("SMG", f"{UNPROTECTED} {FEWER_OF_TWO}"),
             Router("sglang-router", FOLLOW_LESS)]
CHAT_OTHERS = [
    *(Router(name, flags) for name in PROGRAMS for flags in (
        FOLLOW_LESS, BALANCE_SOONER.format(4), BALANCE_SOONER.format(16), f"{FOLLOW_LESS} {BALANCE_SOONER.format(8)}")),
    *(Router("SMG", f"{UNPROTECTED} {flags}".strip()) for flags in (
        "", FOLLOW_LESS, "--disable-load-monitoring", f"--disable-load-monitoring {FOLLOW_LESS}")),
    Router("SMG", "--policy least_load"), Router("vllm-router", "--policy power_of_two")]


def optimized_baseline(penalty_s: float) -> Router:
    return Router("llm-d", label=f"optimized baseline, {penalty_s} s",
                  config=json.dumps(llm_d.optimized_baseline(CHAT_SHRINK, CHAT_SPEED, penalty_s)))


def thunder_agent(lease_s: float) -> Router:
    return Router("llm-d", label=f"ThunderAgent, lease of {lease_s} s",
                  config=json.dumps(llm_d.thunder_agent(AGENTS_SPEED, lease_s)))


def dynamos_thunder_agent(weight: float) -> Router:
    return Router("Dynamo", dynamo.thunder_agent(AGENTS_SPEED, weight), f"ThunderAgent, acting weight {weight}")


def agents_best(cache_tokens: int, speed: float) -> list[Router]:
    return [program_scheduling(cache_tokens, AGENTS_SHRINK, speed, tuned=True),
            Router("SMG", UNPROTECTED), Router("sglang-router", FOLLOW_LESS)]


def bench(*arguments: object) -> list[Result]:
    done = subprocess.run([BIN / "kvroute-bench", *map(str, arguments), "--json", "-"], capture_output=True, text=True)
    if not done.stdout:
        raise SystemExit(done.stderr)
    results: list[Result] = json.loads(done.stdout)["results"]
    return results


@contextlib.contextmanager
def fleet(*flags: object) -> Iterator[tuple["subprocess.Popen[str]", list[str]]]:
    with running([BIN / "kvroute-bench", "fleet", *flags], CORES) as process:
        yield process, [each["url"] for each in first_json(process)["workers"]]


def replay(router: Router, urls: list[str], *flags: object) -> Result:
    with started(router, urls) as live:
        return bench("replay", "--url", f"127.0.0.1:{live.port}", "--model", "simulated", *flags)[0]


def scale(args: argparse.Namespace, router: Router, shrink: int, speed: int) -> list[object]:
    return ["--shrink", shrink, "--speed", speed, "--long-prefill-tokens", THRESHOLD_TOKENS // shrink * args.threshold,
            "--stream-interval", STREAM_INTERVAL, *(["--events"] if router.program == "Dynamo" else [])]


def load_near_capacity(trace: Path, workers: int) -> float:
    """95% of what the best of the restated policies can bear, in simulation."""
    return 0.95 * max(float(each["capacity"]) for each in bench(
        "compare", "--trace", trace, "--workers", workers, "--capacity", "--no-bounds", "--strategies",
        "cache_aware,lmetric,min_ttft,weighted_score"))


def write_shrunk(requests: list[Result], shrink: int, speed: float, path: Path) -> None:
    """Each block keeps its id, and has fewer tokens. The requests of one timestamp are spread up to the next."""
    times = sorted({each["timestamp"] for each in requests})
    with path.open("w") as file:
        for begins, ends in zip(times, [*times[1:], times[-1]]):
            batch = [each for each in requests if each["timestamp"] == begins]
            for place, each in enumerate(batch):
                at_ms = begins - times[0] + (ends - begins) * place / len(batch)
                print(json.dumps({"timestamp": at_ms / speed, "input_length": -(-each["input_length"] // shrink),
                                  "output_length": max(each["output_length"] // shrink, 1),
                                  "hash_ids": each["hash_ids"]}), file=file)


def read_trace(path: Path) -> list[Result]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def lost(result: Result) -> int:
    return int(result["failed"] + result.get("refused", 0))


def chat(args: argparse.Namespace) -> None:
    requests, load = read_trace(args.trace), load_near_capacity(args.trace, 8)
    best = [*CHAT_BEST, optimized_baseline(18), Router("Dynamo", "--router-prefill-load-scale 8")]
    others = [*CHAT_OTHERS, Router("llm-d"), *map(optimized_baseline, (2, 6, 60)), Router("Dynamo"),
              *(Router("Dynamo", f"--router-prefill-load-scale {weight}") for weight in (3, 24))]
    routers, third = chosen(args, best, others), len(requests) // 3

    def play(router: Router, trace: Path) -> Result:
        with fleet("--workers", 8, *scale(args, router, CHAT_SHRINK, CHAT_SPEED)) as (_, urls):
            return replay(router, urls, "--trace", trace, "--block-tokens", 512 // CHAT_SHRINK)

    def row(router: Router, runs: list[Result]) -> list[str]:
        def seconds(times: str, figure: str) -> list[float]:
            return [each[times][figure] * CHAT_SPEED / 1000 for each in runs]
        replies = seconds("reply_ms", "mean")
        return [router.name, f"{statistics.mean(replies):.1f}", ", ".join(f"{each:.1f}" for each in replies),
                f"{statistics.mean(seconds('ttft_ms', 'mean')):.2f}",
                f"{statistics.mean(seconds('ttft_ms', 'p99')):.1f}",
                f"{statistics.mean(each['hit_rate'] for each in runs):.3f}", str(sum(map(lost, runs)))]

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        traces = [Path(folder, f"{run}.jsonl") for run in range(args.runs)]
        for run, trace in enumerate(traces):
            write_shrunk(requests[run % 3 * third:][:third], CHAT_SHRINK, load * CHAT_SPEED, trace)
        plays = [[pool.submit(play, each, trace) for each in routers] for trace in traces]
        print_table(f"Chat on eight simulated workers, at {load:.2f} times the trace's rate",
                    ["router", "mean reply, s", "by run", "mean first token, s", "p99, s", "hit rate", "lost"],
                    (row(each, [play.result() for play in runs]) for each, *runs in zip(routers, *plays)))


def agents(args: argparse.Namespace) -> None:
    best = [PICKER, *agents_best(AGENTS_CACHE_TOKENS, AGENTS_SPEED), thunder_agent(60), dynamos_thunder_agent(0.8)]
    others = [program_scheduling(AGENTS_CACHE_TOKENS, AGENTS_SHRINK, AGENTS_SPEED, tuned=False),
              Router("SMG", "--policy consistent_hashing"), Router("SMG", f"{UNPROTECTED} {FOLLOW_LESS}"),
              Router("llm-d"), *map(thunder_agent, (30, 120)), Router("Dynamo"), *map(dynamos_thunder_agent, (0.6, 1))]
    routers = chosen(args, best, others)

    def play(router: Router, seed: int) -> Result:
        with fleet("--workers", 4, "--cache-tokens", AGENTS_CACHE_TOKENS, "--memory",
                   *scale(args, router, AGENTS_SHRINK, AGENTS_SPEED)) as (_, urls):
            return replay(router, urls, "--users", USERS, "--shrink", AGENTS_SHRINK, "--speed", AGENTS_SPEED,
                          "--seconds", AGENTS_SECONDS, "--seed", seed,
                          *(["--sessions", args.sessions] if args.sessions else []),
                          *(["--no-session-header"] if router.program.startswith("kvroute") else []))

    def row(router: Router, runs: list[Result]) -> list[str]:
        return [router.name,
                *(f"{statistics.mean(each[name] for each in runs):.2f}"
                  for name in ("turns_per_s", "good_per_s", "hit_rate")),
                *(f"{statistics.mean(each[times][figure] for each in runs) / 1000:,.0f}"
                  for times, figure in (("reply_ms", "mean"), ("ttft_ms", "mean"), ("ttft_ms", "p99"))),
                str(sum(each["failed"] for each in runs))]

    with ThreadPoolExecutor(args.jobs) as pool:
        plays = [[pool.submit(play, each, seed + 1) for each in routers] for seed in range(args.runs)]
        print_table(f"{USERS} coding agents on four simulated workers",
                    ["router", "turns a second", "good turns a second", "hit rate", "mean reply, s",
                     "mean first token, s", "p99, s", "lost"],
                    (row(each, [play.result() for play in runs]) for each, *runs in zip(routers, *plays)))


def deaths(args: argparse.Namespace) -> None:
    def running_on(url: str) -> float:
        with urllib.request.urlopen(url + "/metrics") as page:
            return float(re.findall(r"(?m)^vllm:num_requests_running\S* (\S+)", page.read().decode())[0])

    def row(router: Router) -> list[str]:
        with contextlib.ExitStack() as stack:
            workers = [stack.enter_context(fleet("--workers", 1)) for _ in range(4)]
            playing = stack.enter_context(ThreadPoolExecutor(1)).submit(
                replay, router, [url for _, (url,) in workers], "--workload", "chat", "--requests", 400, "--load", 0.5)
            time.sleep(20)
            in_flight, busiest = max((running_on(url), place) for place, (_, (url,)) in enumerate(workers))
            workers[busiest][0].kill()
            playing.exception()
        return [router.name, f"{in_flight:.0f}", str(lost(playing.result()))]

    with ThreadPoolExecutor(args.jobs) as pool:
        print_table("400 chat requests on four simulated workers, of which the busiest is killed after 20 s",
                    ["router", "streams on it then", "requests lost"], pool.map(row, chosen(args, [], [])))

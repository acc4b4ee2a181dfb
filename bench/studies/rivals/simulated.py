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

from .routers import PROGRAMS, Router, chosen, print_table, program_scheduling, started

Result = dict[str, Any]

THRESHOLD_TOKENS = 2048
CHAT_SHRINK, CHAT_SPEED = 4, 4
AGENTS_SHRINK, AGENTS_SPEED, AGENTS_CACHE_TOKENS, USERS = 32, 40, 1_000_000, 88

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


def scale(args: argparse.Namespace, shrink: int, speed: int) -> list[object]:
    return ["--shrink", shrink, "--speed", speed, "--long-prefill-tokens", THRESHOLD_TOKENS // shrink * args.threshold]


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
    routers, third = chosen(args, CHAT_BEST, CHAT_OTHERS), len(requests) // 3

    def play(router: Router, trace: Path) -> Result:
        with fleet("--workers", 8, *scale(args, CHAT_SHRINK, CHAT_SPEED)) as (_, urls):
            return replay(router, urls, "--trace", trace, "--block-tokens", 512 // CHAT_SHRINK)

    def row(router: Router, runs: list[Result]) -> list[str]:
        means, p99s = ([each["ttft_ms"][figure] * CHAT_SPEED / 1000 for each in runs] for figure in ("mean", "p99"))
        return [router.name, f"{statistics.mean(means):.2f}", ", ".join(f"{each:.2f}" for each in means),
                f"{statistics.mean(p99s):.1f}", f"{statistics.mean(each['hit_rate'] for each in runs):.3f}",
                f"{statistics.mean(each['tpot_ms']['mean'] for each in runs) * CHAT_SPEED / CHAT_SHRINK:.0f}",
                str(sum(map(lost, runs)))]

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        traces = [Path(folder, f"{run}.jsonl") for run in range(args.runs)]
        for run, trace in enumerate(traces):
            write_shrunk(requests[run % 3 * third:][:third], CHAT_SHRINK, load * CHAT_SPEED, trace)
        plays = [[pool.submit(play, each, trace) for each in routers] for trace in traces]
        print_table(f"Chat on eight simulated workers, at {load:.2f} times the trace's rate",
                    ["router", "mean first token, s", "by run", "p99, s", "hit rate", "ms a later token", "lost"],
                    (row(each, [play.result() for play in runs]) for each, *runs in zip(routers, *plays)))


def agents(args: argparse.Namespace) -> None:
    others = [program_scheduling(AGENTS_CACHE_TOKENS, AGENTS_SHRINK, AGENTS_SPEED, tuned=False),
              Router("SMG", "--policy consistent_hashing"),
              Router("SMG", f"{UNPROTECTED} {FOLLOW_LESS}")]

    def row(router: Router) -> list[str]:
        with fleet("--workers", 4, "--cache-tokens", AGENTS_CACHE_TOKENS, "--memory",
                   *scale(args, AGENTS_SHRINK, AGENTS_SPEED)) as (_, urls):
            result = replay(router, urls, "--users", USERS, "--shrink", AGENTS_SHRINK, "--speed", AGENTS_SPEED,
                            *(["--sessions", args.sessions] if args.sessions else []),
                            *(["--no-session-header"] if router.program == "kvroute" else []))
        return [router.name, *(f"{result[name]:.2f}" for name in ("turns_per_s", "good_per_s", "hit_rate")),
                *(f"{result['ttft_ms'][figure] / 1000:,.0f}" for figure in ("mean", "p99")), str(result["failed"])]

    with ThreadPoolExecutor(args.jobs) as pool:
        print_table(f"{USERS} coding agents on four simulated workers",
                    ["router", "turns a second", "good turns a second", "hit rate",
                     "mean first token, s", "p99, s", "lost"],
                    pool.map(row, chosen(args, agents_best(AGENTS_CACHE_TOKENS, AGENTS_SPEED), others)))


def deaths(args: argparse.Namespace) -> None:
    def running_on(url: str) -> float:
        with urllib.request.urlopen(url + "/metrics") as page:
            return float(re.findall(r"num_requests_running\S* (\S+)", page.read().decode())[0])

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

    resuming = Router("kvroute", label="resuming streams", config="resume: {enabled: true}")
    with ThreadPoolExecutor(args.jobs) as pool:
        print_table("400 chat requests on four simulated workers, of which the busiest is killed after 20 s",
                    ["router", "streams on it then", "requests lost"], pool.map(row, chosen(args, [resuming], [])))

"""Starts each real router, at its defaults or at other settings."""

import argparse
import contextlib
import json
import os
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from proxies import BIN, CORES, Proxy, free_port, running

from . import dynamo, llm_d

CACHE = Path(os.environ["KVROUTE_CACHE"])
PROGRAMS: dict[str, list[object]] = {
    "vllm-router": [CACHE / "rivals/vllm-router/bin/vllm-router", "--log-level", "warning"],
    # It looks at the workers' load as often as it can, since they run faster than real ones.
    "SMG": [CACHE / "rivals/smg/bin/smg", "launch", "--log-level", "warn", "--disable-tokenizer-autoload",
            "--load-monitor-interval", 1],
    "sglang-router": [CACHE / "rivals/sglang-router/bin/python", "-m", "sglang_router.launch_router",
                      "--log-level", "warn"]}


@dataclass(frozen=True)
class Router:
    program: str
    flags: str = ""  # With spaces between them.
    label: str = ""  # In place of flags that are too long for a table.
    config: str = "{}"  # kvroute's or llm-d's, in JSON.

    @property
    def name(self) -> str:
        return f"{self.program}, {self.label or f'`{self.flags}`'}" if self.flags or self.label else self.program


DEFAULTS = [Router(name) for name in ("kvroute", *PROGRAMS)]
PICKER = Router("kvroute behind Envoy")


def chosen(args: argparse.Namespace, best: list[Router], others: list[Router]) -> list[Router]:
    routers = list(dict.fromkeys([*(DEFAULTS[:1] if args.best else DEFAULTS), *best, *(others if args.search else [])]))
    return [each for each in routers if not args.only or any(text in each.name for text in args.only)]


def program_scheduling(cache_tokens: int, shrink: int, speed: float, tuned: bool) -> Router:
    """The vLLM router's admission for agents. It is told the workers' true costs, and shares their speed."""
    slower = shrink / speed
    seconds = {"metrics_interval_seconds": 1, "queue_timeout_seconds": 600, "force_resume_timeout_seconds": 300,
               "paused_retention_ttl_seconds": 1800, "shared_prefix_freshness_warmup_seconds": 100,
               "max_acting_ttl_seconds": 60 if tuned else 10}
    tuning = {"low_watermark_ratio": 0.6, "enable_batch_gain_admission": False, "max_segment_rounds": 40}
    config = {
        "program_scheduling_enable_key": "auto", "global_queue": True,
        "token_capacity_per_dp_rank": cache_tokens // shrink, "decode_buffer_tokens": max(100 // shrink, 1),
        "prefill_cost_model": {"intercept_seconds": 0.006 * slower, "linear_seconds_per_1k_tokens": 0.03 * slower,
                               "quadratic_seconds_per_1k_tokens_squared": 0.0005 * slower * shrink,
                               "decode_throughput_alpha": 0.15},
        "decode_throughput_model": {"fixed_step_seconds": 0.006 * slower,
                                    "batch_step_seconds_per_request": 30e-6 * slower,
                                    "context_step_seconds_per_token": 50e-9 * slower * shrink},
        **{name: value / speed for name, value in seconds.items()}, **(tuning if tuned else {})}
    flags = "--policy consistent_hash --enable-program-scheduling --program-scheduling-config-json "
    return Router("vllm-router", flags + json.dumps(config, separators=(",", ":")),
                  "program scheduling" + (", tuned" if tuned else ""))


def answers(url: str, body: object = None) -> bool:
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None,
                                     {"Content-Type": "application/json"})
    with contextlib.suppress(OSError):
        urllib.request.urlopen(request, timeout=5).close()
        return True
    return False


def has_every_worker(router: Router, url: str, count: int) -> bool:
    if router.program in ("llm-d", "Dynamo"):  # These two do not say, so they get time to hear from the rest.
        chat = {"model": "simulated", "max_tokens": 1, "messages": [{"role": "user", "content": " the"}]}
        if is_up := answers(url + "/v1/chat/completions", chat):
            time.sleep(3)
        return is_up
    if router.program in ("kvroute", PICKER.program, "vllm-router"):  # These wait for their workers before they answer.
        return answers(url + "/v1/models")
    with contextlib.suppress(OSError), urllib.request.urlopen(url + "/workers", timeout=5) as page:
        return sum(1 for each in json.load(page)["workers"] if each["is_healthy"]) == count
    return False


def commands(router: Router, folder: Path, port: int, urls: list[str]) -> list[list[object]]:
    flags = router.flags.split()
    if router.program == "llm-d":
        return llm_d.commands(CACHE / "rivals", folder, port, urls, json.loads(router.config))
    if router.program == "Dynamo":
        return dynamo.commands(CACHE / "rivals", folder, port, urls, flags)
    if router.program.startswith("kvroute"):
        picker_port = free_port() if router.program == PICKER.program else 0
        config = {**json.loads(router.config), **({"picker": {"listen": picker_port}} if picker_port else {})}
        (folder / "config.json").write_text(json.dumps(config))
        return [[BIN / "kvroute", "serve", "--listen", 0 if picker_port else port, "--control", 0, "--config",
                 folder / "config.json", *(f"--worker={url}" for url in urls), *flags],
                *([llm_d.envoy(CACHE / "rivals", folder, port, picker_port)] if picker_port else [])]
    return [[*PROGRAMS[router.program], "--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1",
             "--prometheus-port", free_port(), "--worker-startup-check-interval", 1, "--worker-urls", *urls, *flags]]


@contextlib.contextmanager
def started(router: Router, urls: list[str], cores: list[int] = CORES) -> Iterator[Proxy]:
    """Every router is told the workers' addresses, and of their costs only what its settings have."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log, contextlib.ExitStack() as stack:
        processes = [stack.enter_context(running(command, cores, log))
                     for command in commands(router, Path(folder), port, urls)]
        deadline = time.monotonic() + 120
        while not has_every_worker(router, f"http://127.0.0.1:{port}", len(urls)):
            if any(each.poll() is not None for each in processes) or time.monotonic() > deadline:
                log.seek(0)
                raise SystemExit(f"{router.name} did not start:\n{log.read()[-2000:]}")
            time.sleep(0.1)
        yield Proxy(processes[0].pid, port, 0, tuple(each.pid for each in processes[1:]))


def print_table(title: str, heads: list[str], rows: Iterator[list[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)

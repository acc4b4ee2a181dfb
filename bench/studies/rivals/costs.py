"""What each router costs in CPU and memory, before workers that cost next to nothing."""

import argparse
import contextlib
import statistics
from collections.abc import Iterator

from overhead import cpu_us
from proxies import BIN, OTHER_CORES, PROXY_CORES, Proxy, first_json, proxy, running

from .routers import PICKER, PROGRAMS, Router, chosen, print_table, started

# A body's size, its messages, and the requests of one round.
BODIES = {"1 KB": (1000, 1, 3000), "48 KB": (48_000, 1, 600), "400 KB": (400_000, 40, 100)}
STREAMS, CHUNKS, GAP_US = 50, 300, 5000
# These never look at a prompt, so they are the least that each rival can cost.
BLIND = [Router(name, "--policy round_robin") for name in PROGRAMS]


@contextlib.contextmanager
def all_started(routers: list[Router], *flags: object) -> Iterator[dict[str, Proxy]]:
    with contextlib.ExitStack() as stack:
        ports = first_json(stack.enter_context(running([BIN / "kvroute-load", "backend", *flags], OTHER_CORES)))
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        yield {**{each.name: stack.enter_context(started(each, urls, PROXY_CORES)) for each in routers},
               "nginx": stack.enter_context(proxy("nginx", ports))}


def in_turns(proxies: dict[str, Proxy], runs: int, count: int, **flags: int) -> dict[str, float]:
    """The medians, after one round to warm up."""
    rounds = [{name: cpu_us(each, count, **flags) for name, each in proxies.items()} for _ in range(runs + 1)][1:]
    return {name: statistics.median(each[name] for each in rounds) for name in proxies}


def measure(args: argparse.Namespace) -> None:
    routers = chosen(args, [PICKER, Router("llm-d"), *BLIND], [])
    with all_started(routers) as proxies:
        columns = {f"µs at {title}": in_turns(proxies, args.runs, count, bytes=size, turns=turns, requests=count)
                   for title, (size, turns, count) in BODIES.items()}
        columns["peak MB"] = {name: each.memory_kb("VmHWM") / 1000 for name, each in proxies.items()}
    with all_started(routers, "--chunks", CHUNKS, "--gap-us", GAP_US) as proxies:
        columns["µs a chunk"] = in_turns(proxies, args.runs, STREAMS * CHUNKS, requests=STREAMS, connections=STREAMS,
                                         chunks=CHUNKS, gap_us=GAP_US)
    print_table("CPU for each request, and memory", ["router", *columns],
                ([name, *(f"{column[name]:,.{int(column[name] < 100)}f}" for column in columns.values())]
                 for name in proxies))

#!/usr/bin/env python3
"""Holds one strategy's whole replies against the best rival's, on every kind of hardware.

It takes each trace and four workloads on eight workers, and finds the higher capacity of weighted_score and lmetric,
with goals that are scaled to the hardware. It runs seven rivals at 30%, 60% and 85% of that, streamed and whole, at
three nearby loads each, and divides each figure by that of the rival that is best in it. A cell is a geometric mean.
The strategy is told nothing of the workers' costs, and the rivals are told the truth. docs/benchmarks.md has the
results.
"""

import argparse
import statistics
from pathlib import Path

from headline import Result, compare

# For its capacity, each kind may take so many times as long as the default for a first token, and for a later one.
HARDWARE = {"default": (1, 1), "8b-h100": (1, 1), "8b-2xh100": (0.5, 0.7), "70b-2xh200": (3, 2), "70b-8xh100": (1, 1),
            "moe-4xh100": (2, 2), "moe-8xb200": (1, 1.5)}
WORKLOADS = ["chat", "agents", "hot_prefix", "rag"]
RIVALS = ["least_inflight", "cache_aware", "weighted_score", "warm_first", "kv_cost", "lmetric", "min_ttft"]
SHARES = [0.3, 0.6, 0.85]
FIGURES = ["reply_ms", "ttft_ms"]

Ratios = dict[tuple[float, int], list[float]]  # Of each figure, by the share of capacity and by whether it is streamed.


def cluster_of(hardware: str) -> list[str]:
    first, later = HARDWARE[hardware]
    return [*(["--profile", hardware] if hardware != "default" else []),
            "--goal-ttft-ms", str(3000 * first), "--goal-token-ms", str(100 * later)]


def ours(args: argparse.Namespace, flags: list[str]) -> Result:
    result = compare([*flags, "--told-cost", "0"], [args.strategy], args.set)[0]
    if result["failed"]:
        print(f"{result['failed']} requests were refused or failed with {' '.join(flags)}")
    return result


def measure(args: argparse.Namespace, cluster: list[str]) -> Ratios:
    capacity = max(each["capacity"] for each in compare([*cluster, "--capacity"], ["weighted_score", "lmetric"], []))
    ratios: Ratios = {}
    for share in SHARES:
        for streamed in (1, 0):
            flags = [*cluster, "--load", str(share * capacity), "--streamed-share", str(streamed),
                     "--repeats", str(args.repeats)]
            own, rivals = ours(args, flags), compare(flags, RIVALS, [])
            ratios[share, streamed] = [own[figure]["mean"] / min(each[figure]["mean"] for each in rivals)
                                       for figure in FIGURES]
    return ratios


def print_row(title: str, all_ratios: list[Ratios]) -> None:
    cells = [(share, pair) for ratios in all_ratios for (share, _), pair in ratios.items()]
    replies, firsts = zip(*(pair for _, pair in cells))
    figures = [*(statistics.geometric_mean(pair[0] for at, pair in cells if at == share) for share in SHARES),
               statistics.geometric_mean(replies), max(replies), statistics.geometric_mean(firsts), max(firsts)]
    print(f"| {title} |", *(f"{each:.2f} |" for each in figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path, help="the first gets a row for each kind of hardware")
    parser.add_argument("--strategy", default="least_delay")
    parser.add_argument("--set", action="append", default=[], metavar="STRATEGY.NAME=VALUE", help="a parameter")
    parser.add_argument("--repeats", type=int, default=3, help="nearby loads to average")
    args = parser.parse_args()
    inputs = {**{each.stem: ["--trace", str(each)] for each in args.traces},
              **{each: ["--workload", each] for each in WORKLOADS}}
    print("| workload | reply at 30% | at 60% | at 85% | at all loads | worst | first token | worst |")
    print("|---" * 8 + "|")
    for name, flags in inputs.items():
        by_hardware = {each: measure(args, [*flags, *cluster_of(each)]) for each in HARDWARE}
        for hardware, ratios in by_hardware.items():
            if name == args.traces[0].stem:
                print_row(f"{name}, {hardware}", [ratios])
        print_row(f"{name}, all hardware", list(by_hardware.values()))
    samples = [["--workload", "samples", *cluster_of(each), "--streamed-share", share]
               for each in HARDWARE for share in "10"]
    worst = max(ours(args, flags)["reply_ms"]["mean"] / compare(flags, ["round_robin"], [])[0]["reply_ms"]["mean"]
                for flags in samples)
    print(f"\nsamples, over round_robin's time, worst: {worst:.2f}")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Holds one strategy against the best published policy, on traces, cluster sizes and cache sizes.

It judges the first token, with 8 and 16 workers and 0.4M and 2M tokens of cache. Each figure is a ratio to the best
rival in that setting, at 50%, 80% and 95% of that rival's capacity, over five nearby loads each. docs/transfers.md has
the results with --transfers.
"""

import argparse
import json
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parents[2] / "build/bin/kvroute-bench"
RIVALS = ["round_robin", "random", "least_inflight", "power_of_two", "consistent_hash", "cache_aware", "weighted_score",
          "kv_cost", "lmetric", "min_ttft"]
# The policies that are ever the best, each over a grid of its parameters.
TUNED_RIVALS = ["cache_aware", "weighted_score", "kv_cost", "lmetric", "min_ttft"]
TUNING = ["cache_aware.cache_threshold=0.1,0.3,0.6", "cache_aware.balance_abs_threshold=4,16,64",
          "weighted_score.prefix_weight=1.5,3,6", "weighted_score.kv_weight=0.5,2", "kv_cost.overlap_weight=1,4,16,64",
          "lmetric.batch_exponent=0.25,0.5,1", "min_ttft.queue_weight=0.1,0.25,0.5,1"]
SHARES = [0.5, 0.8, 0.95]

Result = dict[str, Any]


def compare(flags: list[str], strategies: list[str], parameters: list[str]) -> list[Result]:
    command = [str(BENCH), "compare", "--no-bounds", "--json", "-", "--strategies", ",".join(strategies), *flags]
    done = subprocess.run(command + [f"--set={each}" for each in parameters], capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr.strip())
    results: list[Result] = json.loads(done.stdout)["results"]
    return results


@dataclass
class Outcome:
    name: str
    capacity_ratio: float
    ours: dict[float, Result]  # By share of the best rival's capacity, as is `rivals`.
    rivals: dict[float, list[Result]]

    def ratio(self, share: float, figure: str) -> float:
        best = min(rival["ttft_ms"][figure] for rival in self.rivals[share])
        return float(self.ours[share]["ttft_ms"][figure] / best)


def settings(traces: list[Path]) -> list[tuple[Path, int, int]]:
    return [(trace, workers, cache) for trace in traces for workers in (8, 16) for cache in (400_000, 2_000_000)]


def name_of(trace: Path, workers: int, cache: int) -> str:
    return f"{trace.stem}, {workers} workers, {cache / 1e6:g}M"


def measure(trace: Path, workers: int, cache: int, args: argparse.Namespace) -> Outcome:
    cluster = ["--trace", str(trace), "--workers", str(workers), "--cache-tokens", str(cache)]
    rivals, tuning = (TUNED_RIVALS, TUNING) if args.tuned else (RIVALS, [])
    capacity = max(each["capacity"] for each in compare([*cluster, "--capacity"], rivals, tuning))
    own = [*cluster, *args.flags.split()]
    outcome = Outcome(name_of(trace, workers, cache),
                      compare([*own, "--capacity"], [args.strategy], args.set)[0]["capacity"] / capacity, {}, {})
    for share in SHARES:
        load = ["--load", str(share * capacity), "--repeats", str(args.repeats)]
        outcome.rivals[share] = compare(cluster + load, rivals, tuning)
        outcome.ours[share] = compare(own + load, [args.strategy], args.set)[0]
    return outcome


def print_table(outcomes: list[Outcome]) -> None:
    print("| setting | mean at 50% | at 80% | at 95% | p99 at 95% | capacity | max s at 95% | best rival's max s |")
    print("|---|---|---|---|---|---|---|---|")
    rows = [[*(each.ratio(share, "mean") for share in SHARES), each.ratio(0.95, "p99"), each.capacity_ratio]
            for each in outcomes]
    for each, row in zip(outcomes, rows):
        longest = [each.ours[0.95]["ttft_ms"]["max"], min(rival["ttft_ms"]["max"] for rival in each.rivals[0.95])]
        print("|", " | ".join([each.name, *(f"{x:.2f}" for x in row), *(f"{x / 1000:.1f}" for x in longest)]), "|")
    print("| geometric mean |", " | ".join(f"{statistics.geometric_mean(x):.3f}" for x in zip(*rows)), "| | |")
    p99s = [each.ratio(share, "p99") for each in outcomes for share in SHARES]
    print(f"\nworst mean: {max(max(row[:3]) for row in rows):.3f}; p99 at all loads: "
          f"{statistics.geometric_mean(p99s):.3f}")


def print_transfers(traces: list[Path], args: argparse.Namespace) -> None:
    """Mean time to first token at 95%, when workers can pull. The rivals may too, and no request is shed."""
    print("| setting | fast links, over the best rival without | over the best rival with them | p99, likewise "
          "| slow links, over no links |\n|---|---|---|---|---|")
    rows = []
    for trace, workers, cache in settings(traces):
        cluster = ["--trace", str(trace), "--workers", str(workers), "--cache-tokens", str(cache), "--shed", "0"]
        capacity = max(each["capacity"] for each in compare([*cluster, "--capacity"], TUNED_RIVALS, []))
        cluster += ["--load", str(0.95 * capacity), "--repeats", str(args.repeats), "--link-gb-per-s"]
        none, slow, fast = (compare([*cluster, speed], [args.strategy], args.set)[0]["ttft_ms"]
                            for speed in ("0", "1", "25"))
        without, linked = ([each["ttft_ms"] for each in compare([*cluster, speed], TUNED_RIVALS, [])]
                           for speed in ("0", "25"))
        rows.append([fast["mean"] / min(each["mean"] for each in without),
                     *(fast[figure] / min(each[figure] for each in linked) for figure in ("mean", "p99")),
                     slow["mean"] / none["mean"]])
        print(f"| {name_of(trace, workers, cache)} |", " | ".join(f"{x:.2f}" for x in rows[-1]), "|", flush=True)
    print("| geometric mean |", " | ".join(f"{statistics.geometric_mean(x):.3f}" for x in zip(*rows)), "|")


def chart(outcomes: list[Outcome]) -> str:
    """Mean time to first token at 95%, for the strategy and its five nearest rivals."""
    runs = [[each.ours[0.95], *each.rivals[0.95]] for each in outcomes]
    means = sorted((statistics.geometric_mean(run["ttft_ms"]["mean"] for run in column), column[0]["strategy"])
                   for column in zip(*runs))[:6]
    parts = ['<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 240" font-family="sans-serif" font-size="14">',
             '<rect width="640" height="240" fill="#fff"/>',
             '<text x="10" y="22" font-weight="bold">Mean time to first token, near full load (simulated)</text>']
    for row, (mean, name) in enumerate(means):
        y, width = 40 + 32 * row, 420 * mean / means[-1][0]
        colour = "#0072b2" if name == runs[0][0]["strategy"] else "#aaa"
        parts += [f'<text x="130" y="{y + 17}" text-anchor="end">{name}</text>',
                  f'<rect x="138" y="{y}" width="{width:.0f}" height="24" fill="{colour}"/>',
                  f'<text x="{144 + width:.0f}" y="{y + 17}">{mean:,.0f} ms</text>']
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--strategy", default="least_delay")
    parser.add_argument("--set", action="append", default=[], metavar="STRATEGY.NAME=VALUE", help="a parameter")
    parser.add_argument("--flags", default="", help="more flags of compare, for the strategy's runs alone")
    parser.add_argument("--tuned", action="store_true", help="give each rival its best parameters for each figure")
    parser.add_argument("--repeats", type=int, default=5, help="nearby loads to average")
    parser.add_argument("--svg", type=Path, help="write a chart here")
    parser.add_argument("--transfers", action="store_true", help="measure what links of 25 and of 1 GB/s bring")
    args = parser.parse_args()
    if args.transfers:
        print_transfers(args.traces, args)
        return
    outcomes = [measure(*setting, args) for setting in settings(args.traces)]
    print_table(outcomes)
    if args.svg:
        args.svg.write_text(chart(outcomes))


if __name__ == "__main__":
    main()

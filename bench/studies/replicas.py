#!/usr/bin/env python3
"""Holds several routers against one in the simulator. docs/scaling.md has the results."""

import argparse
import statistics
from pathlib import Path

from headline import compare

# A title, a strategy, and how often the routers tell each other their bookings.
WAYS = [("a batch every 20 ms", "least_delay", 20), ("a batch every 200 ms", "least_delay", 200),
        ("nothing shared", "least_delay", 0), ("agreement by hashing", "consistent_hash", 0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--routers", default="4")
    args = parser.parse_args()
    print("| setting | one router |", " | ".join(title for title, _, _ in WAYS), "|\n" + "|---" * (len(WAYS) + 2) + "|")
    shares = []
    for trace in args.traces:
        for workers, cache in ((8, 400_000), (16, 2_000_000)):
            cluster = ["--trace", str(trace), "--workers", str(workers), "--cache-tokens", str(cache), "--capacity"]
            capacity = compare(cluster, ["least_delay"], [])[0]["capacity"]
            cluster += ["--load", str(0.8 * capacity)]
            one = compare(cluster[:-3] + cluster[-2:], ["least_delay"], [])[0]
            runs = [compare([*cluster, "--routers", args.routers, "--digest-ms", str(interval)], [strategy], [])[0]
                    for _, strategy, interval in WAYS]
            shares.append([run["capacity"] / capacity for run in runs])
            cells = [f"{share:.0%}; {run['hit_rate']:.2f}; {run['ttft_ms']['mean']:,.0f} ms"
                     for share, run in zip([1, *shares[-1]], [one, *runs])]
            print(f"| {trace.stem}, {workers} workers, {cache / 1e6:g}M |", " | ".join(cells), "|", flush=True)
    print("| geometric mean | |", " | ".join(f"{statistics.geometric_mean(x):.1%}" for x in zip(*shares)), "|")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Offers the simulated fleet up to five times what it can serve, and prints the goodput as a share of its peak.

The capacity is the highest load at which nine requests in ten are good with no shedding. docs/queue.md has the
results.
"""

import argparse
from pathlib import Path

from headline import compare

BELOW = [0.8, 0.95]
ABOVE = [1.2, 2, 5]


def row(name: str, flags: list[str]) -> str:
    capacity = compare([*flags, "--shed", "0", "--capacity"], ["least_delay"], [])[0]["capacity"]

    def run(share: float, *more: str) -> tuple[float, int]:
        result = compare([*flags, "--load", str(share * capacity), *more], ["least_delay"], [])[0]
        return share * result["goodput"], result["refused"]

    peak = max(run(share, "--shed", "0")[0] for share in (0.9, 0.95, 1, 1.05))
    cells = [*(str(run(share)[1]) for share in BELOW), *(f"{run(share)[0] / peak:.2f}" for share in ABOVE)]
    return f"| {name} | {' | '.join(cells)} | {run(2, '--shed', '0')[0] / peak:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, help="traces to run after the built-in workloads")
    args = parser.parse_args()
    sources = {name: ["--workload", name] for name in ("chat", "agents", "hot_prefix", "rag")}
    sources |= {trace.stem: ["--trace", str(trace)] for trace in args.traces}
    titles = ["workload", *(f"refused at {each}×" for each in BELOW), *(f"goodput at {each}×" for each in ABOVE),
              "at 2×, unshed"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name, flags in sources.items():
        for label, share in (("streamed", "1"), ("whole", "0")):
            print(row(f"{name}, {label}", [*flags, "--streamed-share", share, "--told-cost", "0"]), flush=True)


if __name__ == "__main__":
    main()

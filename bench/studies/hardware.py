#!/usr/bin/env python3
"""Fits the harness's cost model to measurements on GPUs, and prints a profile for each deployment.

The input is silicon_sample.csv of NVIDIA's aiconfigurator. bench/model/profiles.hpp has the results.
"""

import argparse
import collections
import csv
import operator
import statistics
from pathlib import Path

KEYS = ("model_path", "system", "precision", "tp_size", "attention_dp_size", "moe_ep_size", "backend")
UNITS = {"step_ms": 1, "decode_us": 1e3, "context_ns": 1e6, "token_us": 1e3, "attention_ns": 1e6}
FEWEST_ROWS = 12

Equation = list[float]  # The amount of each cost, over the time that was measured.


def equations(row: dict[str, str]) -> list[Equation]:
    """A row is a closed loop of clients. Only a lone client's first token is free of queueing."""
    clients, prompt, reply, first_ms, token_ms = (
        float(row[key] or 0) for key in ("batch_size", "isl", "osl", "silicon_ttft_ms", "silicon_tpot_ms"))
    others = (clients - 1) / reply
    timed = [([1, clients, clients * (prompt + reply / 2), others * prompt, others * prompt ** 2 / 2], token_ms),
             ([2, 0, 0, prompt, prompt ** 2 / 2], first_ms if clients == 1 else 0)]
    return [[amount / ms for amount in amounts] for amounts, ms in timed if ms > 0]


def error(equation: Equation, costs: list[float]) -> float:
    return 1 - sum(amount * cost for amount, cost in zip(equation, costs))


def fit(rows: list[Equation], targets: list[float], floors: list[float]) -> list[float]:
    """Least squares with no cost below its floor, one cost at a time."""
    columns = list(zip(*rows))
    products = [[sum(map(operator.mul, one, other)) for other in columns] for one in columns]
    sums, costs = [sum(map(operator.mul, column, targets)) for column in columns], list(floors)
    for _ in range(3000):
        for i, line in enumerate(products):
            costs[i] = max(costs[i] + (sums[i] - sum(map(operator.mul, line, costs))) / (line[i] or 1), floors[i])
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", type=Path)
    deployments: dict[str, list[Equation]] = collections.defaultdict(list)
    with parser.parse_args().measurements.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            deployments[" ".join(row[key] for key in KEYS)] += equations(row)
    print(f"| deployment | times | {' | '.join(UNITS)} | median error |\n{'|---' * (len(UNITS) + 3)}|")
    for name, rows in sorted(deployments.items()):
        if len(rows) >= FEWEST_ROWS:
            costs = fit(rows, [1] * len(rows), [0] * len(UNITS))
            print(f"| {name} | {len(rows)} |", *(f"{cost * unit:.3g} |" for cost, unit in zip(costs, UNITS.values())),
                  f"{statistics.median(abs(error(row, costs)) for row in rows):.0%} |")


if __name__ == "__main__":
    main()

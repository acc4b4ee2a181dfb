#!/usr/bin/env python3
"""Fits the factors behind `kvroute-bench profile`, and prints its errors on each model when that is left out.

The input is silicon_sample.csv of NVIDIA's aiconfigurator. docs/capacity.md has the method and the results.
"""

import argparse
import csv
import functools
import json
import math
import statistics
import subprocess
from pathlib import Path
from typing import NamedTuple

from hardware import UNITS, equations, fit
from headline import BENCH

# The members of Factors, each with the least that hardware allows. The closed loops' clients begin together, so their
# prefills stall fewer replies than at random, and an unbounded fit would have prefills run at the GPU's peak.
FLOORS = {"weights": 1.1, "compute": 1.25, "kv": 1.1, "expert_weights": 1, "expert_compute": 1.25, "link": 1.1,
          "layer_us": 0, "expert_layer_us": 0, "sync_us": 0}
SHAPES = json.loads((Path(__file__).parent / "model_shapes.json").read_text())
LARGE = 10_000  # A factor of this size drowns the few costs that have none.


class Row(NamedTuple):
    """Each prediction is over the measured time for a token."""
    model: str
    fixed: float
    amounts: list[float]  # For each factor.
    shipped: float  # With the built-in factors.

    def predicted(self, factors: list[float]) -> float:
        return self.fixed + sum(amount * factor for amount, factor in zip(self.amounts, factors))


@functools.cache
def costs_of(model: str, *flags: str) -> list[float]:
    """Empty if the program refuses the deployment."""
    done = subprocess.run([BENCH, "profile", "--model", "-", *flags], input=json.dumps(SHAPES[model]), text=True,
                          capture_output=True)
    return [json.loads(done.stdout)[name] / unit for name, unit in UNITS.items()] if done.returncode == 0 else []


def read_row(line: dict[str, str], kv_dtype: str) -> Row | None:
    model = next((name for name in SHAPES if name in line["model_path"]), "")
    # In wider deployments, batch_size seems to count the clients of several servers.
    if not model or int(line["tp_size"]) > 8 or int(line["attention_dp_size"] or 1) > 1:
        return None
    precision = line["precision"] or "bf16"
    flags = ["--gpu", line["system"], "--tp", line["tp_size"],
             "--kv-dtype", "bf16" if precision == "bf16" else kv_dtype,
             *([] if "quantization_config" in SHAPES[model] else ["--dtype", precision])]
    if not costs_of(model, *flags) or not float(line["silicon_tpot_ms"] or 0):
        return None

    def predicted(*more: str) -> float:
        return sum(amount * cost for amount, cost in zip(equations(line)[0], costs_of(model, *flags, *more)))

    fixed = predicted("--factors", *["0"] * len(FLOORS))
    alone = [predicted("--factors", *(str(LARGE * (name == each)) for each in FLOORS)) for name in FLOORS]
    return Row(model, fixed, [(each - fixed) / LARGE for each in alone], predicted())


def fit_factors(rows: list[Row]) -> list[float]:
    """Minimises the logarithms of the errors, with less weight for outliers and for models that have many rows."""
    counts = {model: sum(row.model == model for row in rows) for model in SHAPES}
    factors = [max(floor, 1.0) for floor in FLOORS.values()]
    for _ in range(12):
        linear, targets = [], []
        for row in rows:
            ratio = row.predicted(factors)
            weight = (counts[row.model] * (0.01 + math.log(ratio) ** 2)) ** -0.25
            linear.append([weight * amount / ratio for amount in row.amounts])
            targets.append(weight * (1 - row.fixed / ratio - math.log(ratio)))
        factors = fit(linear, targets, list(FLOORS.values()))
    return factors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", type=Path)
    with parser.parse_args().measurements.open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.DictReader(file))
    # The data do not say in what format KV was kept. With quantized weights, it is taken to have been fp8.
    rows, as_default = ([row for line in lines if (row := read_row(line, kv_dtype))] for kv_dtype in ("fp8", "bf16"))
    print(f"{len(rows)} of {len(lines)} rows:",
          *(f"{name} {value:.3g}" for name, value in zip(FLOORS, fit_factors(rows))))
    print("| left out | rows | median error | 75th percentile | median, with KV in bf16 | median, as shipped |")
    print("|---" * 6 + "|")
    for model in SHAPES:
        factors = fit_factors([row for row in rows if row.model != model])
        errors, with_bf16 = ([abs(row.predicted(factors) - 1) for row in each if row.model == model]
                             for each in (rows, as_default))
        shipped = [abs(row.shipped - 1) for row in rows if row.model == model]
        print(f"| {model} | {len(errors)} | {statistics.median(errors):.0%} | {statistics.quantiles(errors)[2]:.0%} |",
              f"{statistics.median(with_bf16):.0%} | {statistics.median(shipped):.0%} |")


if __name__ == "__main__":
    main()

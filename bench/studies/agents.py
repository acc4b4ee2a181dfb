#!/usr/bin/env python3
"""Plays coding agents' sessions on a simulated fleet, with ever more users, and holds least_delay against its rivals.

For each cache size, the users go up to three times the number at which the rivals without admission peak.
docs/agents.md has the results.
"""

import argparse
import json
from pathlib import Path

from headline import Result, compare

OURS = "least_delay"
RIVALS = ["cache_aware", "consistent_hash", "sticky", "warm_first", "lmetric"]
TUNED_PAUSING = "pausing.idle_s=60"
CACHES = [400_000, 1_000_000, 2_000_000]
USERS = [32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 480, 576]
# Every rival is tried here, over a grid of its parameters.
PAST_THE_CLIFF = ["--cache-tokens", "1000000", "--users", "160"]
ALL_RIVALS = [*RIVALS, "weighted_score", "kv_cost", "min_ttft", "pausing"]
TUNING = ["cache_aware.cache_threshold=0.3,0.6", "cache_aware.balance_abs_threshold=16,64", "sticky.max_lead=0,16",
          "warm_first.max_penalty_s=18,120", "pausing.idle_s=30,60,120,300", "pausing.resume_below=0.7,0.85"]

Curve = dict[int, dict[str, Result]]  # By users, and then by strategy.


def best_rival(results: dict[str, Result]) -> float:
    return max(float(results[name]["turns_per_s"]) for name in RIVALS)


def sweep(flags: list[str]) -> Curve:
    curve: Curve = {}
    for users in USERS:
        results = compare([*flags, "--users", str(users)], [OURS, *RIVALS, "pausing"], [TUNED_PAUSING])
        curve[users] = {each["strategy"].split()[0]: each for each in results}
        if users >= 3 * max(curve, key=lambda count: best_rival(curve[count])):
            break
    return curve


def print_curve(cache: int, curve: Curve) -> None:
    def row(title: str, cells: list[str]) -> None:
        print(f"| {title} | {' | '.join(cells)} |")

    row(f"{cache:,} tokens; users", [str(users) for users in curve])
    print("|---" * (len(curve) + 1) + "|")
    row(f"`{OURS}`", [f"{each[OURS]['turns_per_s']:.2f}" for each in curve.values()])
    row("`pausing`, tuned", [f"{each['pausing']['turns_per_s']:.2f}" for each in curve.values()])
    row("the best without admission", [f"{best_rival(each):.2f}" for each in curve.values()])
    row("our mean TTFT over the best rival's",
        [f"{each[OURS]['ttft_ms']['mean'] / min(each[name]['ttft_ms']['mean'] for name in [*RIVALS, 'pausing']):.2f}"
         for each in curve.values()])
    print(flush=True)


def print_point(results: list[Result]) -> None:
    print("| strategy | turns/s | good turns/s | hit rate | mean TTFT, s | p99, s |\n" + "|---" * 6 + "|")
    for each in sorted(results, key=lambda result: -float(result["turns_per_s"])):
        print(f"| `{each['strategy']}` | {each['turns_per_s']:.2f} | {each['good_per_s']:.2f} | {each['hit_rate']:.2f} "
              f"| {each['ttft_ms']['mean'] / 1000:.0f} | {each['ttft_ms']['p99'] / 1000:.0f} |")


def chart(curve: Curve) -> str:
    """Turns a second against users."""
    colours = {OURS: "#0072b2", "pausing": "#e69f00", "cache_aware": "#555", "warm_first": "#009e73"}
    top = 0.5 * (1 + int(2 * max(each[OURS]["turns_per_s"] for each in curve.values())))

    def place(users: float, turns: float) -> tuple[float, float]:
        return round(50 + 470 * users / max(curve), 1), round(260 - 220 * turns / top, 1)

    parts = ['<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 310" font-family="sans-serif" font-size="14">',
             '<rect width="640" height="310" fill="#fff"/><text x="285" y="302" text-anchor="middle">users</text>',
             '<text x="10" y="22" font-weight="bold">'
             'Turns a second of coding agents on eight workers (simulated)</text>']
    for half in range(int(2 * top) + 1):
        y = place(0, half / 2)[1]
        parts += [f'<path d="M50 {y}H520" stroke="#ddd"/>',
                  f'<text x="42" y="{y + 5}" text-anchor="end">{half / 2}</text>']
    for users in range(0, max(curve) + 1, 50):
        parts.append(f'<text x="{place(users, 0)[0]}" y="280" text-anchor="middle">{users}</text>')
    label_y = 0.0
    for name in sorted(colours, key=lambda each: -float(curve[max(curve)][each]["turns_per_s"])):
        points = [place(users, each[name]["turns_per_s"]) for users, each in curve.items()]
        label_y = max(label_y + 16, points[-1][1] + 5)
        parts += [f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" fill="none" stroke="{colours[name]}" '
                  'stroke-width="2.5"/>', f'<text x="528" y="{label_y:.0f}" fill="{colours[name]}">{name}</text>']
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", help="a file or a folder; generated ones by default")
    parser.add_argument("--repeats", type=int, default=3, help="seeds to average")
    parser.add_argument("--svg", type=Path, help="write a chart of the middle cache size here")
    parser.add_argument("--json", type=Path, help="write every figure of the sweep here")
    args = parser.parse_args()
    flags = ["--repeats", str(args.repeats), *(["--sessions", args.sessions] if args.sessions else [])]
    curves = {}
    for cache in CACHES:
        curves[cache] = sweep([*flags, "--cache-tokens", str(cache)])
        print_curve(cache, curves[cache])
    print_point(compare([*flags, *PAST_THE_CLIFF], [OURS, *ALL_RIVALS], TUNING))
    if args.svg:
        args.svg.write_text(chart(curves[CACHES[1]]))
    if args.json:
        args.json.write_text(json.dumps(curves))


if __name__ == "__main__":
    main()

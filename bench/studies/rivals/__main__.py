"""Measures kvroute beside the real llm-d, Dynamo, vLLM router, SMG and SGLang router. Use scripts/rivals."""

import argparse
import resource
from pathlib import Path

from . import costs, hints, on_sglang, on_vllm, simulated

PARTS = {"costs": costs.measure, "chat": simulated.chat, "agents": simulated.agents, "deaths": simulated.deaths,
         "vllm": on_vllm.measure, "sglang": on_sglang.measure, "hints": hints.measure}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/rivals", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--trace", type=Path, help="Mooncake's conversation_trace.jsonl, for chat and vllm")
    parser.add_argument("--sessions", help="Claude Code sessions for agents; generated ones by default")
    parser.add_argument("--runs", type=int, default=3, help="of each part but vllm; of chat, a third of it each")
    parser.add_argument("--seconds", type=int, default=30, help="of each run of agents on vLLM")
    parser.add_argument("--best", action="store_true", help="leave out the rivals' defaults")
    parser.add_argument("--search", action="store_true", help="try more of the rivals' settings")
    parser.add_argument("--threshold", action="store_true", help="turn the engines' prefill threshold on")
    parser.add_argument("--only", action="append", help="the routers whose rows' names have this in them")
    parser.add_argument("--jobs", type=int, default=4, help="routers that run at once, each with workers of its own")
    args = parser.parse_args()
    if {"chat", "vllm"} & set(args.parts) and not (args.trace and args.trace.is_file()):
        parser.error("chat and vllm need --trace FILE; docs/harness.md says where to get it")
    if "vllm" in args.parts and {"chat", "agents"} & set(args.parts):
        parser.error("run vllm alone: it fetches a tokenizer, and chat and agents run with no network")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for part in args.parts:
        PARTS[part](args)


main()

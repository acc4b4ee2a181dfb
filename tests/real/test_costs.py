"""The router learns a real vLLM's costs from its traffic."""

import json
import random

import pytest

from harness import BENCH, run

pytestmark = pytest.mark.slow

# Those of the profile moe-4xh100, for prompts that are 32 times shorter than its own.
TRUTH = {"step_ms": 14.2, "token_us": 37.2, "attention_ns": 124, "decode_us": 145, "context_ns": 188}


def write_trace(path):
    """Quiet spells and bursts, of prompts that share nothing."""
    rng, now_ms = random.Random(1), 0
    with path.open("w") as file:
        for number in range(200):
            is_burst = number % 50 >= 20
            now_ms += rng.expovariate(1 / (30 if is_burst else 450))
            tokens = int(2 ** rng.uniform(5, 9 if is_burst else 12))
            print(json.dumps({"timestamp": now_ms, "input_length": tokens, "output_length": rng.randint(10, 120),
                              "hash_ids": [100 * number + block for block in range(-(-tokens // 512))]}), file=file)


@pytest.mark.parametrize("flags", [[], ["--whole"]], ids=["streamed", "whole"])
def test_every_cost_is_learned_in_200_requests(serve, large, cleanup, tmp_path, flags):
    large.post("/reset_prefix_cache")
    large.set_costs(TRUTH)
    cleanup.callback(large.set_costs, {})
    router = serve("--worker", large.url).await_models()
    write_trace(tmp_path / "trace.jsonl")
    done = run(BENCH, "replay", "--url", f"127.0.0.1:{router.port}", "--trace", tmp_path / "trace.jsonl", *flags,
               timeout=300)
    assert done.returncode == 0, done.stderr
    learned = router.estimate("costs")
    print(learned)
    assert learned["confidence"] == "borne_out"
    assert {name: learned["value"][name] for name in TRUTH} == pytest.approx(TRUTH, rel=0.2)

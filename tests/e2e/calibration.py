"""Holds the simulator, with a calibrated profile, against a live replay."""

import json
import random

from harness import BENCH, run


def bench(*arguments):
    done = run(BENCH, *arguments, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def conversations(requests, per_s, block_tokens):
    """Each has a system prompt of two blocks, and grows by two to four blocks a turn."""
    rng, at_ms, live, lines = random.Random(1), 0, [[0, 1] for _ in range(4)], []
    for n in range(requests):
        at_ms += rng.expovariate(per_s / 1000)
        blocks = rng.choice(live)
        if len(blocks) > 10:
            del blocks[2:]
        blocks += [10 * n + 2 + i for i in range(rng.randint(2, 4))]
        lines.append({"timestamp": at_ms, "input_length": block_tokens * len(blocks), "output_length": 8,
                      "hash_ids": list(blocks)})
    return "\n".join(map(json.dumps, lines))


def predicted_and_live(url, folder, seconds, requests, per_s, block_words, tokens_per_word=1):
    """Also returns the profile, and the advice."""
    profile, advice = bench("calibrate", "--url", url, "--seconds", seconds)
    (folder / "profile.json").write_text(json.dumps(profile))
    results = []
    for block_tokens, command in (
            (block_words * tokens_per_word, ["compare", "--profile", folder / "profile.json", "--workers", 1,
                                             "--strategies", "round_robin"]), (block_words, ["replay", "--url", url])):
        (folder / "trace.jsonl").write_text(conversations(requests, per_s, block_tokens))
        report, _ = bench(*command, "--trace", folder / "trace.jsonl", "--block-tokens", block_tokens, "--json", "-")
        results.append(report["results"][0])
    print(f"\n{profile}\n{advice}", *(f"{name}: mean first token {each['ttft_ms']['mean']:.1f} ms, hit rate "
          f"{each['hit_rate']:.3f}" for name, each in zip(("predicted", "live"), results)), sep="\n")
    return *results, profile, advice

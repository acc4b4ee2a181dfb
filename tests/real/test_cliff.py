"""Coding agents' sessions, 32 times smaller, that outgrow a real server's cache. Run with -s for the figures."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from engines import Sglang, host_tier, running
from harness import BENCH

pytestmark = pytest.mark.slow

SHRINK, SPEED = 32, 64
SCALE = ["--shrink", SHRINK, "--speed", SPEED, "--users", 16, "--seconds", 3200]


def bench(*arguments):
    done = subprocess.run([BENCH, *map(str, [*arguments, *SCALE]), "--json", "-"], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["results"][0]


def shown(name, result):
    return (f"\n{name}: {result['turns_per_s']:.3f} turns/s, {result['good_per_s']:.3f} good, hit rate "
            f"{result['hit_rate']:.2f}, mean first token {result['ttft_ms']['mean'] / 1000:.1f} s")


@pytest.fixture
def scaled(servers):
    for server in servers:
        server.clear_cache()
        server.set_context_scale(SHRINK)
        server.set_time_scale(SHRINK / SPEED)
    yield
    for server in servers:
        server.set_context_scale(1)
        server.set_time_scale(1)


def test_past_the_cliff_admission_keeps_the_turns_and_the_worker_model_predicts_the_fall(serve, pair, scaled):
    router = serve(workers=[pair[0].url]).await_models()
    with ThreadPoolExecutor(2) as pool:
        admitted, direct = pool.map(lambda url: bench("replay", "--url", url, "--model", "m", "--no-session-header"),
                                    [router.url, pair[1].url])
    modelled = bench("compare", "--strategies", "round_robin", "--workers", 1, "--chunk-tokens", 8192,
                     "--cache-tokens", SHRINK * pair[1].cache_tokens)
    print(shown("through kvroute", admitted), shown("straight to vLLM", direct), shown("the worker model", modelled))

    assert admitted["hit_rate"] > direct["hit_rate"] + 0.25
    assert admitted["turns_per_s"] > 1.2 * direct["turns_per_s"]
    assert modelled["turns_per_s"] == pytest.approx(direct["turns_per_s"], rel=0.25)
    assert modelled["hit_rate"] == pytest.approx(direct["hit_rate"], abs=0.15)


def test_admission_keeps_the_turns_on_sglang_with_a_host_tier_too(serve, tmp_path):
    flags = ["--enable-metrics", *host_tier(Sglang, 1.5, 12_288)]
    with running(*[lambda: Sglang(tmp_path, 12_288, *flags)] * 2) as servers, ThreadPoolExecutor(2) as pool:
        for server in servers:
            server.set_scale(context=SHRINK, time=SHRINK / SPEED)
        router = serve(workers=[servers[0].url]).await_models()
        admitted, direct = pool.map(lambda url: bench("replay", "--url", url, "--model", "m", "--no-session-header"),
                                    [router.url, servers[1].url])
    print(shown("through kvroute", admitted), shown("straight to SGLang", direct))
    assert admitted["hit_rate"] > direct["hit_rate"] + 0.25
    assert admitted["turns_per_s"] > 1.2 * direct["turns_per_s"]

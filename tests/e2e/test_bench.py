import itertools
import json
import random
import subprocess

import pytest

from browser import rendered
from harness import BENCH, FIXTURES, call, chat_body, free_port, run, wait_until
from reference_simulator import simulate


def compare(*flags, stdin=""):
    result = run(BENCH, "compare", "--json", "-", *flags, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def random_trace(seed, count, gap_ms):
    """Each prompt goes on from a part of an earlier one."""
    rng, ids, trace, now = random.Random(seed), itertools.count(), [], 0
    for _ in range(count):
        blocks = rng.choice(trace[-60:])["hash_ids"][:-1][:rng.randrange(2, 40)] if trace and rng.random() < 0.7 else []
        blocks = blocks + [next(ids) for _ in range(rng.randrange(1, 12))]
        trace.append({"timestamp": now, "input_length": 512 * len(blocks) - rng.randrange(512),
                      "output_length": rng.randrange(1, 60), "hash_ids": blocks})
        now += rng.expovariate(1 / gap_ms)
    return trace


@pytest.mark.unsanitized
@pytest.mark.parametrize("seed, workers, cache, gap_ms", [(1, 4, 51_200, 90), (2, 3, 256_000, 80), (3, 7, 20_480, 45)])
def test_it_agrees_with_a_second_simulator(seed, workers, cache, gap_ms):
    trace = random_trace(seed, 400, gap_ms)
    report = compare("--trace", "-", "--workers", workers, "--cache-tokens", cache, "--no-bounds", "--strategies",
                     "round_robin,least_inflight,cache_aware,weighted_score,kv_cost,lmetric,min_ttft",
                     stdin="\n".join(map(json.dumps, trace)))
    assert len(report["results"]) == 7
    for result in report["results"]:
        ours = {"hit_rate": result["hit_rate"], **{key: result[key]["mean"] for key in ("ttft_ms", "tpot_ms")}}
        assert ours == pytest.approx(simulate(trace, result["strategy"], workers, cache), rel=1e-6), result["strategy"]


@pytest.mark.threads
def test_one_seed_gives_one_result_on_any_number_of_threads():
    flags = ["--workload", "rag", "--requests", 300]
    report = compare(*flags, "--threads", 1)
    assert report == compare(*flags, "--threads", 4) != compare(*flags, "--seed", 2)
    assert set(report["bounds"]) == {"pooled", "infinite"}
    assert any(result["reuses_denied"] for result in report["results"])


def test_sweeps_and_capacity():
    report = compare("--requests", 600, "--strategies", "kv_cost", "--set", "kv_cost.overlap_weight=1,4",
                     "--workers", "2,4", "--capacity", "--no-bounds", "--timing")
    small, large = report["sweep"]
    assert (small["setting"]["workers"], large["setting"]["workers"]) == (2, 4)
    assert [each["strategy"] for each in small["results"]] == ["kv_cost overlap_weight=1", "kv_cost overlap_weight=4"]
    capacity = large["results"][0]["capacity"]
    assert 0 < small["results"][0]["capacity"] < capacity and large["results"][0]["decision_us"] > 0
    [result] = compare("--requests", 600, "--strategies", "kv_cost", "--workers", 4, "--load", capacity)["results"]
    assert result["goodput"] >= 0.9


def test_a_plugin_of_ones_own_runs_and_its_faults_show():
    [result] = compare("--requests", 50, "--plugin-dir", FIXTURES, "--strategies", "scripted", "--set",
                       "scripted.status=1")["results"]
    assert result["strategy_faults"] > 0 and result["failed"] == 0


@pytest.mark.parametrize("flags, message", [
    (["--strategies", "lmetrik"], 'did you mean "lmetric"'), (["--workload", "chats"], 'did you mean "chat"'),
    (["--workers", "0"], "--workers: must be"), (["--cache-tokens", "400,000"], "without them"),
    (["--set", "kv_cost.x=1"], 'unknown parameter "x"'), (["--html", "/no/such/report.html"], "cannot write"),
    (["--trace", "-"], "standard input: line 1: timestamp is missing"),
])
def test_bad_usage_is_named(flags, message):
    result = run(BENCH, "compare", *flags, stdin="{}")
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.unsanitized
def test_the_report_renders_in_chromium_with_names_as_text(tmp_path):
    trace = tmp_path / "<script>.jsonl"
    trace.write_text("\n".join(map(json.dumps, random_trace(1, 100, 50))))
    compare("--trace", trace, "--strategies", "lmetric,random", "--html", tmp_path / "report.html")
    page = rendered(tmp_path / "report.html", tmp_path)
    assert page.count('role="img"') == 5 and page.count("<title>lmetric</title>") == 5
    assert "&lt;script&gt;.jsonl" in page and "<script" not in page and "http" not in page and "nan" not in page


def test_a_simulated_worker_does_what_other_routers_ask_of_vllm(cleanup):
    fleet = subprocess.Popen([BENCH, "fleet", "--workers", "1", "--speed", "100"], stdout=subprocess.PIPE)
    cleanup.callback(fleet.communicate)
    cleanup.callback(fleet.terminate)
    port = json.loads(fleet.stdout.readline())["workers"][0]["control_port"]
    short, long = (call(port, "POST", "/v1/chat/completions/render", chat_body("word" * count)).json["token_ids"]
                   for count in (10, 20))
    assert long[:len(short)] == short and len(long) == len(short) + 10
    # The SGLang router renames max_tokens.
    reply = call(port, "POST", "/v1/chat/completions", chat_body(max_completion_tokens=40))
    assert reply.json["usage"]["completion_tokens"] == 40


@pytest.mark.unsanitized  # A live run keeps its schedule only in an optimised build.
def test_a_live_replay_has_the_simulators_hit_rate(serve, cleanup):
    cluster = ["--workers", "4", "--cache-tokens", "400000"]
    fleet = subprocess.Popen([BENCH, "fleet", *cluster, "--speed", "8"], stdout=subprocess.PIPE)
    cleanup.callback(fleet.communicate)
    cleanup.callback(fleet.terminate)
    router = serve(strategy="cache_aware", **json.loads(fleet.stdout.readline()))
    workload = ["--workload", "agents", "--requests", 600]
    replay = run(BENCH, "replay", "--url", router.url, *workload, "--load", 4, "--json", "-")
    [live] = json.loads(replay.stdout)["results"]
    [simulated] = compare(*workload, *cluster, "--load", 0.5, "--strategies", "cache_aware")["results"]
    print(live["hit_rate"], simulated["hit_rate"])
    assert live["failed"] == 0 and live["hit_rate"] == pytest.approx(simulated["hit_rate"], rel=0.05)


@pytest.mark.unsanitized  # A live run keeps its schedule only in an optimised build.
def test_two_live_routers_have_the_hit_rate_of_one(serve, cleanup):
    cluster = ["--workers", "4", "--cache-tokens", "400000"]
    workload = ["--workload", "agents", "--requests", 600]

    def hit_rate(sharing):
        with subprocess.Popen([BENCH, "fleet", *cluster, "--speed", "8"], stdout=subprocess.PIPE) as fleet:
            try:
                config, ports = json.loads(fleet.stdout.readline()), [free_port(), free_port()]
                peers = [f"127.0.0.1:{port}" for port in ports if sharing]
                routers = [serve(control_port=port, cluster={"peers": peers}, **config) for port in ports]
                wait_until(lambda: all(each.metric("cluster_peers") == sharing for each in routers))
                replay = run(BENCH, "replay", "--url", ",".join(each.url for each in routers), *workload, "--load", 4,
                             "--json", "-")
                return json.loads(replay.stdout)["results"][0]["hit_rate"]
            finally:
                fleet.terminate()

    [one] = compare(*workload, *cluster, "--load", 0.5, "--strategies", "least_delay")["results"]
    shared, apart = hit_rate(True), hit_rate(False)
    print(one["hit_rate"], shared, apart)
    assert shared == pytest.approx(one["hit_rate"], rel=0.03) and apart < shared

"""Sizing a fleet, simulating a real config, and what reports say."""

import json
import re
import statistics
import subprocess

import pytest

from harness import BENCH, FIXTURES, KVROUTE, free_port, run

WORKLOAD = ["--workload", "chat", "--requests", 1000]


def report(*arguments, status=0):
    done = run(BENCH, *arguments, "--json", "-", timeout=300)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), done.stderr


def shown(browser, path):
    browser.command("/url", {"url": path.as_uri()})
    return browser


@pytest.mark.unsanitized
def test_size_gives_the_fewest_workers_and_its_page_bears_that_out(browser, tmp_path):
    sized, text = report("size", *WORKLOAD, "--slo", "TTFT.p99 < 1500ms", "--slo", "reply.p90<60s", "--repeats", 2,
                         "--html", tmp_path / "size.html")
    workers, (least, most) = sized["workers"], sized["range"]
    assert text.startswith(f"You need {workers} workers") and sized["split"]["prefill_workers"] >= 1
    assert least <= sized["range_over_profile_error"][0] < workers < sized["range_over_profile_error"][1] <= most
    runs = [[each["results"][0]["ttft_ms"]["p99"] for each in report(
        "compare", "--requests", sized["setting"]["requests"], "--seed", seed, "--strategies", "least_delay", "--shed",
        0, "--workers", f"{workers - 1},{workers}")[0]["sweep"]] for seed in (1, 2)]
    fewer, enough = map(statistics.mean, zip(*runs))
    assert enough <= 1500 < fewer and sized["setting"]["requests"] > 1000

    page = shown(browser, tmp_path / "size.html")
    assert page.text("h1").startswith(f"You need {workers} workers") and "a second, with" in page.text("body")
    assert page.text("tr").split()[1:3] == ["ttft.p99<1500ms", "reply.p90<60s"]
    assert re.search(rf"{workers - 1} workers\s.* missed.*\n{workers} workers\s.* met\s.* met", page.text("table"))
    assert page.script("return [...document.querySelectorAll('.goal')].map(each => each.nextSibling.textContent)") == [
        "goal: ttft.p99<1500ms", "goal: reply.p90<60s"]


@pytest.mark.unsanitized
@pytest.mark.slow
def test_a_short_run_and_another_seed_give_the_answer_of_a_long_run():
    agents = ["--users", 24, "--cache-tokens", 600_000]
    answers = [report("size", *agents, "--slo", "ttft.mean<1.2s", "--seconds", 600, "--seed", seed)[0]
               for seed in (1, 11)]
    long = report("compare", *agents, "--seconds", 100_000, "--repeats", 4, "--strategies", "least_delay",
                  "--workers", ",".join(str(answers[0]["workers"] + more) for more in (-1, 0)))[0]["sweep"]
    fewer, enough = (each["results"][0]["ttft_ms"]["mean"] for each in long)
    assert enough <= 1200 < fewer and answers[0]["workers"] == answers[1]["workers"]
    assert all(each["settled"] for each in answers)


@pytest.mark.unsanitized
def test_profiles_are_compared_by_price():
    def cheapest(prices):
        sized, text = report("size", "--requests", 200, "--slo", "ttft.mean<1s", "--repeats", 1, "--load", 0.5,
                             "--profile", "8b-h100,8b-2xh100", "--price", prices)
        assert text.startswith("The cheapest fleet is") and len(sized["profiles"]) == 2
        return sized["profile"], sized["price_per_hour"] / sized["workers"]
    assert [cheapest("2,20"), cheapest("20,2")] == [("8b-h100", 2), ("8b-2xh100", 4)]


@pytest.mark.unsanitized
def test_a_fleet_whose_cache_cannot_hold_a_request_is_not_the_cheapest(tmp_path):
    (small := tmp_path / "small.json").write_text('{"cache_tokens": 90000}')
    sized, text = report("size", "--users", 2, "--slo", "ttft.p50<60s", "--repeats", 1, "--profile", f"{small},8b-h100",
                         "--price", "1,9")
    assert sized["profile"] == "8b-h100" and "cache too small" in text and not sized["settled"]
    _, text = report("size", "--users", 2, "--slo", "ttft.p50<60s", "--repeats", 1, "--profile", small, status=1)
    assert "would refuse the longest request" in text


@pytest.mark.unsanitized
def test_a_goal_that_only_cold_caches_miss_is_met():
    assert report("size", "--profile", "70b-2xh200", "--requests", 500, "--slo", "ttft.p90<1s")[0]["workers"] < 10


@pytest.mark.unsanitized
@pytest.mark.parametrize("flags, words", [
    (["--slo", "tpot.mean<1ms", "--slo", "ttft.mean<60s", "--load", 0.05],
     "largest, tpot.mean is .* ms. More workers no longer"),
    (["--slo", "ttft.mean<1s", "--load", 8, "--max-workers", 2], "ttft.mean is .*raise --max-workers")])
def test_no_fleet_is_a_negative_result_with_its_cause(browser, tmp_path, flags, words):
    sized, text = report("size", "--requests", 200, *flags, "--html", tmp_path / "size.html", status=1)
    assert sized["workers"] is None and text.startswith("No fleet")
    assert re.search(words, shown(browser, tmp_path / "size.html").text("p"))


@pytest.mark.unsanitized
def test_samples_of_one_prompt_are_judged_by_the_whole_reply(browser, tmp_path):
    compared, _ = report("compare", "--workload", "samples", "--requests", 650, "--no-bounds", "--strategies",
                         "cache_aware,min_ttft,least_inflight", "--html", tmp_path / "report.html")
    earliest, quickest = (min(compared["results"], key=lambda each: each[figure]["mean"])["strategy"]
                          for figure in ("ttft_ms", "reply_ms"))
    assert earliest != quickest and shown(browser, tmp_path / "report.html").text("h1").startswith(f"{quickest} wins")


@pytest.mark.parametrize("flags", [["--trace"], ["--users", 2, "--seconds", 300, "--sessions"]])
def test_aiperfs_sessions_are_played(tmp_path, flags):
    (tmp_path / "trace.jsonl").write_text("\n".join(json.dumps(
        {"session_id": f"s{session}", "input_length": 1024, "output_length": 10, "delay": 2000,
         "hash_ids": [100 * session + 2 * turn + each for each in (0, 1)]})
        for session in range(5) for turn in range(8)))
    [result] = report("compare", *flags, tmp_path / "trace.jsonl", "--strategies", "least_delay")[0]["results"]
    assert result["failed"] == 0 and 0.7 < result["hit_rate"] < 0.85


@pytest.mark.parametrize("arguments, words", [
    (["size", "--slo", "p99<2"], "--slo: write"), (["compare", "--profile", "-"], "step_sm: unknown key"),
    (["size", "--slo", "ttft.p99<2s", "--price", "$2"], "--price: must be"),
    (["size", "--slo", "ttft.p99<2s", "--price", "1,2"], "2 prices for 1"),
    (["calibrate", "--url", "a,b"], "one worker")])
def test_bad_input_is_named(arguments, words):
    done = run(BENCH, *arguments, stdin='{"step_sm": 1}')
    assert done.returncode == 2 and words in done.stderr


def test_calibrating_what_does_not_answer_fails():
    done = run(BENCH, "calibrate", "--url", f"127.0.0.1:{free_port()}")
    assert done.returncode == 1 and "not be reached" in done.stderr and done.stdout == ""


@pytest.mark.unsanitized
@pytest.mark.parametrize("truth", [
    {"step_ms": 6, "token_us": 30, "attention_ns": 1, "decode_us": 30, "context_ns": 50},
    {"step_ms": 12, "token_us": 15, "attention_ns": 2, "decode_us": 200, "context_ns": 20, "chunk_tokens": 8192}])
def test_calibrating_a_simulated_worker_finds_each_of_its_costs(cleanup, tmp_path, truth):
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    fleet = cleanup.enter_context(subprocess.Popen(
        [BENCH, "fleet", "--workers", "1", "--profile", tmp_path / "truth.json"], stdout=subprocess.PIPE))
    cleanup.callback(fleet.terminate)
    done = run(BENCH, "calibrate", "--url", json.loads(fleet.stdout.readline())["workers"][0]["url"], "--seconds", 20)
    profile = json.loads(done.stdout)
    costs = [name for name in truth if name != "chunk_tokens"]
    assert [profile[name] for name in costs] == pytest.approx([truth[name] for name in costs], rel=0.2)
    assert profile["prompt_us"] < truth["token_us"] / 10
    assert profile["cache_tokens"] == pytest.approx(400_000, rel=0.01)


def test_a_profile_serves_the_simulator_and_a_workers_costs(tmp_path):
    profile = {"token_us": 60, "prompt_us": 2, "decode_us": 10, "lag_ms": 3, "cache_tokens": 50000, "batch_limit": 16}
    (tmp_path / "profile.json").write_text(json.dumps(profile))
    (tmp_path / "config.json").write_text(json.dumps({"workers": [
        {"url": "127.0.0.1:1", "costs": profile}, {"url": "127.0.0.1:2", "costs": "profile.json"}]}))
    assert run(KVROUTE, "config", "check", tmp_path / "config.json").returncode == 0
    common = ["compare", "--requests", 200, "--load", 0.1]
    by_config, by_profile, plain = (report(*common, *flags)[0]["results"][0]["ttft_ms"]["mean"] for flags in (
        ["--config", tmp_path / "config.json"],
        ["--profile", tmp_path / "profile.json", "--workers", 2, "--strategies", "least_delay"],
        ["--workers", 2, "--strategies", "least_delay"]))
    assert by_config == pytest.approx(by_profile, rel=0.2) and by_profile > 1.5 * plain


def test_a_configs_models_and_tenants_are_simulated(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({
        "workers": [{"url": "127.0.0.1:1", "models": ["small"]},
                    {"url": "127.0.0.1:2", "models": ["large"], "costs": {"token_us": 300}}],
        "models": {"best": "large"}, "tenants": {"overrides": {"a": {"keys_env": "UNSET"}, "b": {}}}}))
    (tmp_path / "trace.jsonl").write_text("\n".join(json.dumps({
        "timestamp": 1000 * n, "input_length": 512, "output_length": 1, "hash_ids": [n], "Tenant": "ab"[n % 2],
        "model": ["small", "best"][n % 2]}) for n in range(50)))
    compared, _ = report("compare", "--config", tmp_path / "config.json", "--trace", tmp_path / "trace.jsonl", "--by",
                         "tenant")
    tenants = compared["results"][0]["tenants"]
    assert tenants["b"]["ttft_ms"]["mean"] > 4 * tenants["a"]["ttft_ms"]["mean"] and compared["notes"] == []
    compared, text = report("compare", "--config", tmp_path / "config.json", "--requests", 100, "--by", "tenant")
    assert set(compared["results"][0]["tenants"]) == {"a", "b"} and "Note: The trace names no tenants" in text


def test_a_strategy_that_rejects_does_not_win_by_it(tmp_path):
    compared, text = report("compare", "--requests", 300, "--plugin-dir", FIXTURES, "--strategies", "picky,random",
                            "--workers", "8,16", "--html", tmp_path / "report.html")
    picky, plain = compared["results"]
    assert picky["ttft_ms"]["mean"] < plain["ttft_ms"]["mean"] and text.startswith("random wins")
    assert text.index("\nrandom  ") < text.index("\npicky  ")
    assert "By the number of workers" in (page := (tmp_path / "report.html").read_text()) and "<dt>goodput" in page


@pytest.mark.unsanitized
def test_a_sweeps_headline_covers_every_setting_and_a_cut_bar_is_marked(browser, tmp_path):
    report("compare", "--requests", 300, "--plugin-dir", FIXTURES, "--strategies", "picky,random", "--load",
           "0.05,0.1,0.2", "--html", tmp_path / "report.html")
    page = shown(browser, tmp_path / "report.html")
    assert page.text("h1") == "Of 3 settings, random wins 3."
    assert re.search(r"random\n[^(]*\npicky\n.*\(bar cut short\)", page.text(".bars"))

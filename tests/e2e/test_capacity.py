"""Sizing a fleet, simulating a real config, and what reports say."""

import json
import subprocess

import pytest

from harness import BENCH, FIXTURES, KVROUTE, free_port, run

WORKLOAD = ["--workload", "chat", "--requests", 1000]


def report(*arguments, status=0):
    done = run(BENCH, *arguments, "--json", "-", timeout=300)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.unsanitized
def test_size_gives_the_fewest_workers_that_meet_the_goal(tmp_path):
    sized, text = report("size", *WORKLOAD, "--slo", "TTFT.p99 < 1500ms", "--html", tmp_path / "size.html")
    workers, split = sized["workers"], sized["split"]
    assert text.startswith(f"You need {workers} workers") and split["prefill_workers"] >= 1
    fewer, enough = (each["results"][0]["ttft_ms"]["p99"] for each in report(
        "compare", *WORKLOAD, "--strategies", "least_delay", "--shed", 0, "--workers", f"{workers - 1},{workers}"
    )[0]["sweep"])
    assert enough <= 1500 < fewer
    assert f"<h1>You need {workers} workers" in (page := (tmp_path / "size.html").read_text()) and ">workers<" in page


def test_a_goal_that_no_fleet_meets_is_a_negative_result():
    sized, text = report("size", "--requests", 100, "--slo", "ttft.mean<1ms", status=1)
    assert sized["workers"] is None and text.startswith("No fleet")


@pytest.mark.parametrize("arguments, words", [
    (["size", "--slo", "p99<2"], "--slo: write"), (["compare", "--profile", "-"], "step_sm: unknown key"),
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

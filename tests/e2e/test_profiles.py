"""Profiles that are derived from a model's config."""

import json

import pytest

from harness import BENCH, ROOT, run

SHAPES = json.loads((ROOT / "bench/studies/model_shapes.json").read_text())
LLAMA = SHAPES["Llama-3.1-70B"]


def derive(config, *flags):
    return run(BENCH, "profile", "--model", "-", *flags, stdin=json.dumps(config))


def profile(config, gpu, tp, *flags):
    done = derive(config, "--gpu", gpu, "--tp", tp, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("model, tp, billions, kv_bytes", [
    ("Llama-3.1-8B", 1, 8, 128 * 1024), ("Llama-3.1-70B", 4, 71, 320 * 1024), ("Llama-3.1-70B", 16, 71, 640 * 1024),
    ("Qwen3-235B", 4, 235, 188 * 1024), ("gpt-oss-120b", 1, 117, 36 * 1024), ("Qwen3.5-397B", 8, 396, 120 * 1024),
    ("DeepSeek", 8, 671, 8 * 61 * 576 * 2), ("Kimi-K2.5", 16, 1026, 16 * 61 * 576 * 2)])
def test_the_parameters_and_the_kv_are_those_of_the_model(model, tp, billions, kv_bytes):
    done = derive(SHAPES[model], "--gpu", "B300", "--tp", tp)
    assert f"has {billions} billion" in done.stderr and json.loads(done.stdout)["kv_bytes_per_token"] == kv_bytes


@pytest.mark.parametrize("name, model, flags, error", [
    ("8b-h100", "Llama-3.1-8B", ["h100", 1], 0.2), ("70b-8xh100", "Llama-3.1-70B", ["h100", 8, "--dtype", "fp8"], 0.2),
    ("moe-8xb200", "Kimi-K2.5", ["b200_sxm", 8, "--dtype", "int4"], 0.35)])
def test_a_derived_profile_is_near_the_one_that_was_fitted_to_its_server(name, model, flags, error):
    def token_ms(costs, clients=16, prompt=1024, reply=1024):
        return (costs["step_ms"] + clients * (costs["decode_us"] / 1e3 + costs["context_ns"] / 1e6 * 1.5 * prompt)
                + (clients - 1) * costs["token_us"] / 1e3 * prompt / reply)
    fitted = json.loads(run(BENCH, "compare", "--profile", name, "--requests", 5, "--strategies", "random",
                            "--json", "-").stdout)["setting"]
    derived = profile(SHAPES[model], *flags)
    assert token_ms(derived) == pytest.approx(token_ms(fitted), rel=error)
    assert derived["kv_bytes_per_token"] == fitted["kv_bytes_per_token"]


def test_what_a_file_leaves_to_its_models_class_is_filled_in():
    done = derive({"text_config": {"model_type": "gemma3_text", "hidden_size": 3840, "intermediate_size": 15360,
                                   "num_attention_heads": 16, "num_hidden_layers": 48, "num_key_value_heads": 8}},
                  "--gpu", "h100")
    assert "has 12 billion" in done.stderr and json.loads(done.stdout)["kv_bytes_per_token"] == 64 * 1024


def test_the_precision_is_the_checkpoints_unless_it_is_given(tmp_path):
    wrapped = {"architectures": ["XForConditionalGeneration"], "text_config": LLAMA,
               "quantization_config": {"quant_method": "fp8"}}
    (tmp_path / "config.json").write_text(json.dumps(wrapped, indent=1), encoding="utf-8-sig", newline="\r\n")
    quantized = json.loads(run(BENCH, "profile", "--model", tmp_path, "--gpu", "h100", "--tp", 4).stdout)
    plain = profile(LLAMA, "h100", 4)
    assert quantized == profile(LLAMA, "h100", 4, "--dtype", "FP8") and quantized["step_ms"] < plain["step_ms"]
    assert quantized["cache_tokens"] - plain["cache_tokens"] == pytest.approx(68.5e9 / (320 * 1024), rel=0.01)
    assert profile(LLAMA, "h100", 4, "--kv-dtype", "fp8")["cache_tokens"] // 2 == plain["cache_tokens"]


@pytest.mark.parametrize("config, flags, words", [
    (LLAMA, ["--gpu", "tpu"], "the known ones are a100"), (LLAMA, ["--gpu", "h100"], "try --tp 4"),
    (LLAMA, ["--gpu", "h100", "--tp", 3], "cannot be split evenly"),
    (LLAMA, ["--gpu", "b200", "--dtype", "q4_k"], "--dtype"), ([], [], "not a JSON object"),
    ({**LLAMA, "hidden_size": None}, [], "hidden_size: is missing"), ({**LLAMA, "vocab_size": -1}, [], "vocab_size"),
    ({**LLAMA, "architectures": ["BertModel"]}, [], "BertModel is not"),
    ({**LLAMA, "mamba_d_state": 16}, [], "mamba_d_state: this kind"),
    ({**LLAMA, "layer_types": ["conv"] * 80}, [], "layer_types[0]"),
    ({**LLAMA, "num_experts_per_tok": 2}, [], "num_experts: is missing"),
    ({**LLAMA, "quantization_config": {"quant_method": "aqlm"}}, [], "give --dtype")])
def test_what_cannot_be_described_is_refused(config, flags, words):
    done = derive(config, *(flags or ["--gpu", "b200", "--tp", 2]))
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_the_router_and_the_simulator_take_its_kv_and_its_host_tier(serve, worker, tmp_path):
    derived = profile(LLAMA, "h100", 4, "--host-gb", 655.36)
    (path := tmp_path / "profile.json").write_text(json.dumps(derived))
    router = serve(workers=[{"url": worker.url, "costs": str(path)}])
    assert [router.estimate(name)["value"] for name in (
        "cache_tokens", "gpu_cache_tokens", "link_token_us", "host_load_token_us")] == pytest.approx(
            [2_000_000, derived["cache_tokens"], 12.5, 12.5 / 4])

    def split(*flags):
        return json.loads(run(BENCH, "compare", "--profile", path, "--requests", 60, "--load", 0.02, "--json", "-",
                              "--link-gb-per-s", 10, "--prefill-workers", 2, "--strategies", "round_robin",
                              "--no-bounds", *flags).stdout)
    assert split()["setting"]["host_tokens"] == 2_000_000
    assert split()["results"] != split("--kv-bytes-per-token", 1000)["results"]

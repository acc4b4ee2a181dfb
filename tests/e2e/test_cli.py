import os
import re
import signal
import subprocess

import pytest

from harness import BUILD, KVROUTE, PATIENCE_S, ROOT, run, wait_until

PLUGINS = sorted((BUILD / "lib/kvroute").glob("*.so"))


def test_each_plugin_exports_one_symbol_and_is_listed():
    listing = run(KVROUTE, "plugin", "list").stdout
    assert "affinity_decay = 0.9" in listing
    for plugin in PLUGINS:
        assert run("nm", "-D", "--defined-only", "--format=just-symbols", plugin).stdout == "kvr_strategy_entry\n"
        assert f"{plugin.stem}: " in listing


@pytest.mark.parametrize("text, status, message", [
    ('\ufeff{"threads": 2}\r\n', 0, "ok"),
    ("", 0, "ok"),
    ("workers: [{url: a, api_key_env: NOT_SET_ANYWHERE}]", 0, "NOT_SET_ANYWHERE is not set"),
    ("workers: [{url: a, api_key_env: hf_pastedKey}]", 0, "the environment variable that it names is not set"),
    ("workers: [a/v1/chat/completions]", 2, "without the route"),
    ("listen: 7002", 2, "give each its own port"),
    ("control: {listen: '0.0.0.0:7002'}", 2, "set control.token_env or control.allow_from"),
    ("gate: {ignore: [runtime.vlm_version]}", 2, 'did you mean "runtime.vllm_version"?'),
    ("kdns: [{url: a, capabilities: {kv_cache: {block_size: 0}}}]", 2, "kdns[0].capabilities: kv_cache.block_size"),
    ("thread: 2", 2, 'standard input: thread: unknown key; did you mean "threads"?'),
    ("strategy: {name: cacheroute, config: {affinity_decay: 7}}", 2, "affinity_decay"),
    ("plugin_dirs: [/no/such/folder]", 2, "does not exist"),
])
def test_config_check(text, status, message):
    result = run(KVROUTE, "config", "check", "-", stdin=text)
    assert result.returncode == status and message in result.stdout + result.stderr


def test_the_documented_config_is_valid():
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.S)[1]
    assert run(KVROUTE, "config", "check", "-", stdin=example).returncode == 0


def test_serve_says_why_it_cannot_start(worker):
    for flags, status, message in [
        (["--strategy", "nope"], 2, "available strategies: cache_aware, cacheroute,"),
        (["--config", "/no/such.yaml"], 2, "/no/such.yaml: cannot read it"),
        (["--threads", "many"], 2, "--threads: must be a whole number"),
        (["--frobnicate"], 2, "--frobnicate"),
        (["--listen", f"127.0.0.1:{worker.port}", "--control", "0"], 1, "Address already in use"),
    ]:
        result = run(KVROUTE, "serve", *flags)
        assert result.returncode == status and message in result.stderr


@pytest.mark.unsanitized  # The demo is timed for an optimised build.
def test_the_demo_compares_stays_up_and_leaves_nothing(tmp_path, cleanup):
    output = tmp_path / "output"
    with output.open("w") as file:
        demo = subprocess.Popen([ROOT / "scripts/demo"], stdout=file, start_new_session=True)
    cleanup.callback(demo.terminate)
    wait_until(lambda: "/v1/workers" in output.read_text() or demo.poll() is not None)
    text = output.read_text()
    hit_rates = {plugin.stem: float(re.search(rf"^{plugin.stem} +(\d\S+)", text, re.M)[1]) for plugin in PLUGINS}
    assert hit_rates["cacheroute"] > hit_rates["round_robin"] + 0.2
    ours, rival = (re.findall(rf"^{name} +(\d\S*)", text, re.M) for name in ("least_delay", "cache_aware"))
    assert float(ours[2]) > float(ours[1]) and float(rival[2]) < 0.7 * float(ours[2])  # Turns a second.
    assert 'kv_cache.dtype differs ("bfloat16" against "fp8")' in text
    answer = run("sh", "-c", re.search(r"curl .*", text)[0]).stdout
    assert "data: [DONE]" in answer and "x-kvroute-kdn: kdn-" in answer

    os.killpg(demo.pid, signal.SIGINT)
    demo.wait(PATIENCE_S)
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)

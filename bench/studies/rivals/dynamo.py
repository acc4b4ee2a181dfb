"""Starts Dynamo's frontend, with its KV router or with its ThunderAgent router behind it."""

import json
import re
import urllib.request
from pathlib import Path

WORDS = ("the and for are but not you all any can had her was one our out day get has him his how man new now old see "
         "two way who boy did").split()  # All that the harness's prompts have.
THUNDER_AGENT = "--acting-token-weight"  # A flag that only that router has.


def thunder_agent(speed: float, weight: float) -> str:
    seconds = {"resume-timeout": 1800, "acting-decay-tau": 1, "scheduler-interval": 5}
    return f"{THUNDER_AGENT} {weight} " + " ".join(f"--{name}-seconds {s / speed}" for name, s in seconds.items())


def write_model(folder: Path, worker: str) -> None:
    """A tokenizer that gives the workers' own ids, so that Dynamo recognises the prompts in their KV events."""
    ask = urllib.request.Request(worker + "/v1/completions/render",
                                 json.dumps({"prompt": "".join(" " + word for word in WORDS)}).encode())
    with urllib.request.urlopen(ask) as page:
        vocabulary = {"unk": 0, "eos": 1, **dict(zip(WORDS, json.load(page)["token_ids"]))}
    files = {
        "config": {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "max_position_embeddings": 1 << 20,
                   "vocab_size": max(vocabulary.values()) + 1, "eos_token_id": 1, "bos_token_id": 1,
                   "num_hidden_layers": 1, "num_attention_heads": 1},
        "tokenizer_config": {"eos_token": "eos", "chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"},
        "tokenizer": {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"},
                      "model": {"type": "WordLevel", "unk_token": "unk", "vocab": vocabulary}}}
    folder.mkdir()
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def commands(programs: Path, folder: Path, port: int, urls: list[str], flags: list[str]) -> list[list[object]]:
    model, is_thunder = folder / "model", THUNDER_AGENT in flags
    write_model(model, urls[0])
    with urllib.request.urlopen(urls[0] + "/metrics") as page:
        block, blocks = re.findall(r'block_size="(\d+)".*num_gpu_blocks="(\d+)"', page.read().decode())[0]
    python: list[object] = [
        "env", "DYN_DISCOVERY_BACKEND=file", f"DYN_FILE_KV={folder}/kv", f"HOME={folder}", "DYN_LOG=warn",
        "DYN_TCP_RPC_HOST=127.0.0.1", "HF_HUB_OFFLINE=1", "DO_NOT_TRACK=1", programs / "ai-dynamo/bin/python", "-B"]
    frontend = [*python, "-m", "dynamo.frontend", "--http-host", "127.0.0.1", "--http-port", port]
    workers = [*python, "-I", Path(__file__).with_name("dynamo_worker.py"), model, block, blocks, int(is_thunder),
               *urls]
    if not is_thunder:
        return [[*frontend, "--router-mode", "kv", "--router-min-initial-workers", len(urls), *flags], workers]
    return [frontend, workers,
            [*python, "-m", "dynamo.thunderagent_router", "--endpoint", "dynamo.backend.generate",
             "--model-name", "simulated", "--model-path", model, "--router-block-size", block, *flags]]

"""Real vLLM servers, started once for all tests here. scripts/test runs these, after scripts/install-vllm."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import call, free_port, wait_until

HERE = Path(__file__).parent
BLOCK_TOKENS = 16


class Vllm:
    def __init__(self, folder, blocks, *flags, model=None):
        self.port, self.cache_tokens = free_port(), blocks * BLOCK_TOKENS
        self.url, self.id = f"http://127.0.0.1:{self.port}", f"127.0.0.1:{self.port}"
        self.log_file = folder / f"{self.port}.log"
        env = {**os.environ, "VLLM_ENABLE_RESPONSES_API_STORE": "1", "VLLM_SERVER_DEV_MODE": "1",
               "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each start compiles PyTorch anew.
        command = [sys.executable, HERE / "stand_in.py", model or os.environ["KVROUTE_VLLM_MODEL"], "--port",
                   self.port, "--served-model-name", "m", "m-too", "--num-gpu-blocks-override", blocks,
                   "--max-model-len", self.cache_tokens - BLOCK_TOKENS, "--enable-prompt-tokens-details",
                   "--chat-template", HERE / "tools.jinja", "--enable-auto-tool-choice", "--tool-call-parser", "hermes",
                   "--allowed-origins", '["https://chat.example"]', *flags]
        self.command, self.env = [str(each) for each in command], env
        self.start()

    def start(self):
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log, start_new_session=True)

    def is_up(self):
        assert self.process.poll() is None, self.log_file.read_text()[-4000:]
        with contextlib.suppress(OSError):
            return call(self.port, "GET", "/health").status == 200

    def post(self, path, body=None):
        reply = call(self.port, "POST", path, body)
        assert reply.status == 200, reply.body
        return reply

    def set_costs(self, costs):
        self.post("/collective_rpc", {"method": "set_costs", "args": [json.dumps(costs)]})

    def set_time_scale(self, scale):
        self.post("/collective_rpc", {"method": "set_time_scale", "args": [str(scale)]})

    def set_context_scale(self, scale):
        self.post("/collective_rpc", {"method": "set_context_scale", "args": [str(scale)]})

    def metric(self, name):
        page = call(self.port, "GET", "/metrics").body.decode()
        return float(re.search(rf"^vllm:{name}{{.*}} (.*)", page, re.M)[1])

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    with contextlib.ExitStack() as stack:
        started = []
        events = json.dumps({"enable_kv_cache_events": True, "publisher": "zmq", "endpoint": f"ipc://{folder}/events",
                             "replay_endpoint": f"ipc://{folder}/replay"})
        for arguments in [(1300, "--enable-per-request-metrics"), (1300, "--kv-events-config", events),
                          (2600, "--enable-sleep-mode")]:
            started.append(Vllm(folder, *arguments))
            stack.callback(started[-1].stop)
        for server in started:
            wait_until(server.is_up, patience_s=600, pause_s=0.5)
        yield started


@pytest.fixture(scope="module")
def reasoner(tmp_path_factory):
    """A server with a context of 40,000, whose model reasons. Two spare tokens are renamed for that."""
    folder = tmp_path_factory.mktemp("reasoner")
    for each in Path(os.environ["KVROUTE_VLLM_MODEL"]).glob("*.json"):
        text = each.read_text().replace("<jupyter_start>", "<think>").replace("<jupyter_text>", "</think>")
        text = re.sub(r'("content": "</?think>",[^}]*"special": )true', r"\1false", text)
        (folder / each.name).write_text(re.sub(r'\n *"</?think>",', "", text))
    server = Vllm(folder, 2501, "--reasoning-parser", "qwen3", model=folder)
    try:
        wait_until(server.is_up, patience_s=600, pause_s=0.5)
        yield server
    finally:
        server.stop()


@pytest.fixture
def pair(servers):
    """Two servers of one size. The first reports its own timings, and the second publishes KV events."""
    return servers[:2]


@pytest.fixture
def large(servers):
    """A server with the caches of both."""
    return servers[2]

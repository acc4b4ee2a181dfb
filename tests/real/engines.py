"""Real servers of vLLM and SGLang, with the same handles on both."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

from harness import call, free_port, wait_until

HERE = Path(__file__).parent
BLOCK_TOKENS = 16


def installed(engine):
    return Path(os.environ["KVROUTE_CACHE"], engine)


class Server:
    def __init__(self, folder, cache_tokens, block, model):
        self.port, self.cache_tokens, self.model = free_port(), cache_tokens, model or installed(self.name) / "model"
        self.url, self.id = f"http://127.0.0.1:{self.port}", f"127.0.0.1:{self.port}"
        self.block, self.log_file = block, folder / f"{self.port}.log"

    def launch(self, flags, env):
        self.command = [str(each) for each in [
            installed(self.name) / "bin/python", HERE / self.name / "stand_in.py", self.model, "--port", self.port,
            "--chat-template", HERE / "tools.jinja", "--tool-call-parser", "hermes", *flags]]
        self.env = {**os.environ, "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", **env}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each start compiles PyTorch anew.
        self.start()

    def start(self):
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log, start_new_session=True)

    def is_up(self):
        assert self.process.poll() is None, self.log_file.read_text()[-4000:]
        with contextlib.suppress(OSError):
            return call(self.port, "GET", self.ready_route).status == 200

    def await_start(self):
        wait_until(self.is_up, patience_s=600, pause_s=0.5)

    def post(self, path, body=None):
        reply = call(self.port, "POST", path, body)
        assert reply.status == 200, reply.body
        return reply

    def metric(self, name):
        page = call(self.port, "GET", "/metrics").body.decode()
        return float(re.search(rf"^{self.name}:{name}{{.*}} (.*)", page, re.M)[1])

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Vllm(Server):
    name, ready_route = "vllm", "/health"

    def __init__(self, folder, cache_tokens, *flags, model=None, events=False, block=BLOCK_TOKENS, hybrid=""):
        super().__init__(folder, cache_tokens, block, model)
        if events:
            flags += ("--kv-events-config", json.dumps({
                "enable_kv_cache_events": True, "publisher": "zmq", "endpoint": f"ipc://{folder}/events{self.port}",
                "replay_endpoint": f"ipc://{folder}/replay{self.port}"}))
        self.launch(["--served-model-name", "m", "m-too", "--num-gpu-blocks-override", cache_tokens // block,
                     "--block-size", block, "--max-model-len", cache_tokens // (3 if hybrid else 1) - block,
                     "--enable-prompt-tokens-details", "--enable-auto-tool-choice",
                     "--allowed-origins", '["https://chat.example"]', *flags],
                    {"VLLM_ENABLE_RESPONSES_API_STORE": "1", "VLLM_SERVER_DEV_MODE": "1", "STAND_IN_HYBRID": hybrid})

    def clear_cache(self):
        self.post("/reset_prefix_cache?reset_external=true")

    def set_costs(self, costs):
        self.post("/collective_rpc", {"method": "set_costs", "args": [json.dumps(costs)]})

    def set_time_scale(self, scale):
        self.post("/collective_rpc", {"method": "set_time_scale", "args": [str(scale)]})

    def set_context_scale(self, scale):
        self.post("/collective_rpc", {"method": "set_context_scale", "args": [str(scale)]})

    def pause(self):
        self.post("/pause")

    def go_on(self):
        self.post("/resume")

    def update_weights(self, seed, label=None):
        self.post("/start_weight_update")
        self.post("/update_weights", {"update_info": {"seed": seed}})
        self.post("/finish_weight_update", {"weight_version": label})

    def label_weights(self, label):
        self.update_weights(0, label)


class Sglang(Server):
    name, ready_route = "sglang", "/ready"

    def __init__(self, folder, cache_tokens, *flags, model=None, events=False, block=BLOCK_TOKENS, reports=True):
        super().__init__(folder, cache_tokens, block, model)
        self.scales_file, self.scales = folder / f"{self.port}.scales", {"time": 1, "context": 1}
        self.set_time_scale(1)
        if events:  # It lists only TCP ports, and ZeroMQ takes a reserved one as a server does.
            flags += ("--kv-events-config", json.dumps({
                "publisher": "zmq", "endpoint": f"tcp://127.0.0.1:{free_port()}", "bind": True,
                "replay_endpoint": f"tcp://127.0.0.1:{free_port()}"}))
        self.launch(["--served-model-name", "m", "--max-total-tokens", cache_tokens, "--page-size", block,
                     "--context-length", cache_tokens - BLOCK_TOKENS, *["--enable-cache-report"] * reports, *flags],
                    {"STAND_IN_SCALES": str(self.scales_file)})

    def clear_cache(self):
        """It refuses while a request runs, such as a router's health check."""
        wait_until(lambda: call(self.port, "POST", "/flush_cache").status == 200, pause_s=0.05)

    def set_scale(self, **scale):
        self.scales |= scale
        self.scales_file.with_suffix(".new").write_text(json.dumps(self.scales))
        self.scales_file.with_suffix(".new").rename(self.scales_file)

    def set_time_scale(self, scale):
        self.set_scale(time=scale)

    def set_context_scale(self, scale):
        self.set_scale(context=scale)

    def pause(self):
        self.post("/pause_generation", {"mode": "abort"})

    def go_on(self):
        self.post("/continue_generation", {})

    def label_weights(self, label):
        self.post("/update_weight_version", {"new_version": label, "abort_all_requests": False})


def host_tier(engine, ratio, cache_tokens):
    """The flags for a host tier that is `ratio` times the GPU's cache. vLLM's has chunks of four blocks."""
    if engine is Sglang:
        return ["--enable-hierarchical-cache", "--hicache-ratio", ratio]
    token_bytes = 30 * 3 * 64 * 2 * 2  # Layers, heads, their size, keys and values, and bytes.
    return ["--kv-transfer-config", json.dumps({
        "kv_connector": "OffloadingConnector", "kv_role": "kv_both", "kv_connector_extra_config": {
            "cpu_bytes_to_use": ratio * cache_tokens * token_bytes, "block_size": 4 * BLOCK_TOKENS}})]


@contextlib.contextmanager
def running(*makers):
    """Starts a server with each function, all at once."""
    with contextlib.ExitStack() as stack:
        servers = []
        for make in makers:
            servers.append(make())
            stack.callback(servers[-1].stop)
        for server in servers:
            server.await_start()
        yield servers

"""Engines that move KV. They follow the sources of vLLM's and SGLang's connectors, and tests/nixl's recording."""

import json
import threading
import uuid
import zlib

import vllm_mock
from harness import PATIENCE_S
from mocks import WEIGHING


class Wire:
    """What connects the engines of one test. It notes the weights at both ends of each transfer."""

    def __init__(self):
        self.changed = threading.Condition()
        self.offered, self.engines, self.transfers = {}, {}, []

    def offer(self, key, engine):
        with self.changed:
            self.offered[key] = engine.weights
            self.changed.notify_all()

    def take(self, key, engine, patience_s=PATIENCE_S):
        with self.changed:
            if self.changed.wait_for(lambda: key in self.offered, patience_s):
                self.transfers.append((self.offered.pop(key), engine.weights))
                return True


class Engine(vllm_mock.Vllm):
    """`weights` is any number, or None for an engine that gives no log-probabilities."""

    def __init__(self, wire, connector, role="both", weights=0, port=0, dtype="auto"):
        super().__init__({"id": "m", "root": "/models/m"}, port=port)
        self.wire, self.connector, self.role, self.weights = wire, connector, role, weights
        self.engine_id = uuid.uuid4().hex
        self.weighings, self.ends_at_once = 0, False
        wire.engines[self.port] = self
        self.routes[WEIGHING] = self.weigh
        self.routes["/version"] = lambda _: {"version": "0.33.0"}
        self.routes["/metrics"] = vllm_mock.metrics(
            f'cache_config_info{{block_size="16",cache_dtype="{dtype}",num_gpu_blocks="25000"}} 1')
        self.routes["/query"] = lambda _: {"0": {"engine_id": self.engine_id, "worker_addr": {}}}

    def entry(self, name):
        return {"id": name, "url": self.url, "role": self.role,
                "kv_transfer": {"connector": self.connector, "port": self.port}}

    def weigh(self, exchange):
        self.weighings += 1
        if self.weights is None:
            return {"choices": [{"text": " a", "logprobs": None}]}
        best = -1 - zlib.crc32(exchange.body) % 100 / 100 - self.weights
        return {"choices": [{"logprobs": {"tokens": [" a"], "token_logprobs": [best],
                                          "top_logprobs": [{" a": best, " b": best - 1}]}}]}

    def generate(self, exchange):
        ask = json.loads(exchange.body)
        params = ask.get("kv_transfer_params") or {}
        if self.connector == "sglang":
            if "bootstrap_room" not in ask:
                message = "Invalid request: Disaggregated request received without bootstrap room id"
                return exchange.reply({"object": "error", "code": 400, "message": message}, 400)
            meeting = (ask["bootstrap_host"], ask["bootstrap_port"], ask["bootstrap_room"])
            if self.role == "prefill":
                self.wire.offer(("127.0.0.1", self.port, ask["bootstrap_room"]), self)
            elif not self.awaits(meeting, exchange):
                return None
        elif params.get("do_remote_decode") or "remote_decoder" in params:
            assert not ask["stream"] and ask.get("max_tokens", ask.get("max_output_tokens")) == 1
            if ask.get("thinking", {}).get("budget_tokens") and not params.get("do_remote_decode"):
                return exchange.reply({"error": {"message": "budget_tokens must be less than max_tokens"}}, 400)
            if self.connector == "mooncake" and self.ends_at_once and not ask.get("ignore_eos"):
                return {**vllm_mock.whole(exchange.path), "stop_reason": "end_turn"}  # It keeps no blocks.
            name = params.get("transfer_id") or params.get("remote_decoder", {}).get("kv_request_id", uuid.uuid4().hex)
            self.wire.offer((self.engine_id, name), self)
            handoff = {"do_remote_prefill": True, "remote_engine_id": self.engine_id, "remote_request_id": name}
            return {**vllm_mock.whole(exchange.path), "stop_reason": "max_tokens",
                    "kv_transfer_params": handoff if self.connector == "nixl" else None}
        elif source := params.get("remote_kv_source"):
            self.wire.transfers.append((self.wire.engines[source["remote_port"]].weights, self.weights))
        elif source := params.get("remote_prefiller"):
            if not self.awaits((self.wire.engines[source["remote_port"]].engine_id, source["kv_request_id"]), exchange):
                return None
        elif params.get("do_remote_prefill"):
            name = params.get("transfer_id") or params["remote_request_id"]
            if not self.awaits((params["remote_engine_id"], name), exchange):
                return None
        return super().generate(exchange)

    def awaits(self, key, exchange):
        """Until the KV comes, or the router hangs up."""
        while not self.wire.take(key, self, 0.01):
            if exchange.has_hung_up():
                self.hung_up.set()
                return False
        return True

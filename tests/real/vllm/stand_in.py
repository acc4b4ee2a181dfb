"""Runs the official vLLM server with no GPU and no weights.

    python stand_in.py MODEL [any `vllm serve` flags]

Only the model's arithmetic is replaced: a step takes the time that a cost model gives it, and the
next token is a word picked by the last few tokens. Everything else is vLLM's own, with the defaults
that it picks for an H100. A prompt that ends with TOOL_CUE is answered with a few words and a call
of the tool `read`. Any other reply never ends by itself, so give each request a token limit.

With a tokenizer that has <think>, every reply reasons first, and ends by itself. It then also runs
a coding agent's shell STEPS times, if it is asked to. Such a reply can be continued from any token.

With STAND_IN_HYBRID=mamba or window, every other layer keeps a Mamba state or a sliding window of 64 tokens. With the
OffloadingConnector, vLLM's own scheduler runs the host tier, and each copy is done by the end of its step.

The worker's `set_costs` takes other constants, `set_time_scale` multiplies every step's time, and
`set_context_scale` makes each token of context cost as much as that many.
With VLLM_SERVER_DEV_MODE=1 they can be called through
POST /collective_rpc, and vLLM's routes for new weights take {"update_info": {"seed": N}}. The words
and their log-probabilities follow that seed, which is 0 at the start.
"""

import json
import os
import re
import sys
import time
import zlib
from dataclasses import dataclass
from typing import Any

# vLLM reads some of these while it is imported.
os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
os.environ.setdefault("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "1")
os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "fork")  # Spares a second round of imports.

import numpy
import vllm.platforms

COSTS = {"step_ms": 6, "token_us": 30, "attention_ns": 1, "decode_us": 30, "context_ns": 50}  # As in a profile.
WINDOW = 8  # How many tokens decide the next one.
TOOL_CUE = "Read the next file."
TOOL_CALL = '\n<tool_call>{"name": "read", "arguments": {"path": "src/%s.py"}}</tool_call>'
ANSWER = "<|im_start|>assistant\n"
STEPS = 4


class Platform(vllm.platforms.Platform):
    _enum = vllm.platforms.PlatformEnum.OOT
    device_name = device_type = "cpu"

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "stand-in"

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return 80 << 30

    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def support_hybrid_kv_cache(cls) -> bool:
        return True

    @classmethod
    def check_and_update_config(cls, config: Any) -> None:
        if os.environ.get("STAND_IN_HYBRID") == "mamba":  # As for a model that has such layers.
            config.cache_config.mamba_cache_mode = "align"
            config.cache_config.mamba_block_size = config.cache_config.block_size

    def is_sleep_mode_available(self) -> bool:
        return True


# This must come before the imports below, which look the platform up.
vllm.platforms.current_platform = Platform()

from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.entrypoints.cli.main import main
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheSpec, MambaSpec, SlidingWindowSpec
from vllm.v1.outputs import AsyncModelRunnerOutput, KVConnectorOutput, LogprobsLists, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase


@dataclass
class Step(AsyncModelRunnerOutput):
    """A step under way. As with a GPU, vLLM schedules the next one meanwhile."""

    output: ModelRunnerOutput
    ends_at: float

    def get_output(self) -> ModelRunnerOutput:
        time.sleep(max(0.0, self.ends_at - time.monotonic()))
        return self.output

    def get_kv_connector_output(self) -> KVConnectorOutput | None:
        return self.output.kv_connector_output


class Worker(WorkerBase):
    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        self.tokenizer = tokenizer = cached_tokenizer_from_config(self.model_config)
        self.words = [i for i in range(4000) if re.fullmatch(" [a-z]{3,}", tokenizer.decode([i]))]
        self.thinks = "<think>" in tokenizer.get_vocab()
        self.tokens: dict[str, list[int]] = {}
        self.scripts: dict[str, list[int]] = {}  # What is left of a reply that calls a tool.
        self.step = Step(ModelRunnerOutput([], {}), 0.0)
        self.time_scale = self.context_scale = 1.0
        self.costs = COSTS
        self.seed = 0
        self.wants_logprobs: set[str] = set()

    def update_weights(self, update_info: dict[str, int]) -> None:
        self.seed = update_info["seed"]

    def set_costs(self, costs: str) -> None:
        self.costs = {**COSTS, **json.loads(costs)}

    def set_time_scale(self, scale: str) -> None:
        self.time_scale = float(scale)

    def set_context_scale(self, scale: str) -> None:
        self.context_scale = float(scale)

    def next_word(self, tokens: list[int]) -> int:
        return self.words[zlib.crc32(repr(tokens[-WINDOW:]).encode(), self.seed) % len(self.words)]

    def logprobs_for(self, requests: list[str]) -> LogprobsLists:
        """Each row has the sampled token, and then the five likeliest, of which it is the first."""
        ids, values = [], []
        for request in requests:
            word = self.tokens[request][-1]
            ids.append([word, word, *(self.next_word([word, rank]) for rank in range(4))])
            values.append([-1.1 - word % 97 / 97 - 0.37 * rank for rank in (0, 0, 1, 2, 3, 4)])
        return LogprobsLists(numpy.array(ids), numpy.array(values), numpy.ones(len(requests), dtype=int))

    def reasoned_reply(self, asked: str) -> str:
        step, seed = asked.partition("Run the steps.")[2].count("<tool_call>"), zlib.crc32(asked.encode())
        thought, words = (self.tokenizer.decode([self.next_word([seed, part, n]) for n in range(6)]) for part in (0, 1))
        start = f"<think>\nSo{thought}.\n</think>\n\n"
        shell = re.search('"name": "(Bash|bash|exec_command)"', asked)
        if not shell:
            return f"{start}Well{words}, café." + (TOOL_CALL % "next" if TOOL_CUE in asked else "")
        if step == STEPS:
            return f"{start}All work is FINISHED."
        arguments = {"cmd" if shell[1] == "exec_command" else "command": f"echo step{step} >> ran.txt"}
        call = {"name": shell[1], "arguments": arguments | ({"description": "A step"} if shell[1] == "bash" else {})}
        return f"{start}Running step {step} now.\n<tool_call>{json.dumps(call)}</tool_call>"

    def rest_of_reasoned_reply(self, prompt: list[int]) -> list[int]:
        """A prompt that does not end with the reply's own tokens gets a word that shows it."""
        asked, answer, _ = self.tokenizer.decode(prompt).rpartition(ANSWER)
        reply = self.tokenizer.encode(self.reasoned_reply(asked), add_special_tokens=False)
        done = len(prompt) - len(self.tokenizer.encode(asked + answer, add_special_tokens=False))
        if not answer:
            return []
        if done and prompt[-done:] != reply[:done]:
            return [*self.tokenizer.encode(" ASTRAY"), self.tokenizer.eos_token_id]
        return [*reply[done:], self.tokenizer.eos_token_id]

    def script_for(self, prompt: list[int]) -> list[int]:
        if self.thinks:
            return self.rest_of_reasoned_reply(prompt)
        if TOOL_CUE not in self.tokenizer.decode(prompt[-2 * WINDOW:]):
            return []
        words = [self.next_word([len(prompt), place]) for place in range(4)]
        call = self.tokenizer.encode(TOOL_CALL % len(prompt), add_special_tokens=False)
        return [*words, *call, self.tokenizer.eos_token_id]

    def get_kv_cache_spec(self) -> dict[str, KVCacheSpec]:
        model, parallel = self.model_config, self.parallel_config
        shape = {"block_size": self.cache_config.block_size, "num_kv_heads": model.get_num_kv_heads(parallel),
                 "head_size": model.get_head_size(), "dtype": model.dtype}
        full = FullAttentionSpec(**shape)
        other = {"": full, "window": SlidingWindowSpec(**shape, sliding_window=64),
                 "mamba": MambaSpec(block_size=full.block_size, shapes=((1,),), dtypes=(model.dtype,),
                                    page_size_padded=full.page_size_bytes, mamba_cache_mode="align")}
        kinds = (full, other[os.environ.get("STAND_IN_HYBRID", "")])
        return {f"layers.{i}": kinds[i % 2] for i in range(model.get_num_layers(parallel))}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBNHC"]

    def determine_available_memory(self) -> int:
        return 16 << 30  # Never allocated. --num-gpu-blocks-override takes its place.

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def compile_or_warm_up_model(self) -> CompilationTimes:
        return CompilationTimes(0.0, 0.0)

    def execute_model(self, batch: SchedulerOutput) -> ModelRunnerOutput | None:
        for request in batch.finished_req_ids:
            self.tokens.pop(request, None)
            self.scripts.pop(request, None)
            self.wants_logprobs.discard(request)
        known = batch.scheduled_cached_reqs
        computed = dict(zip(known.req_ids, known.num_computed_tokens, strict=True))
        for request in known.resumed_req_ids:
            self.tokens[request] = list(known.all_token_ids[request])
        for new in batch.scheduled_new_reqs:
            self.tokens[new.req_id] = list(new.prefill_token_ids or new.prompt_token_ids)
            self.scripts.setdefault(new.req_id, self.script_for(self.tokens[new.req_id]))
            computed[new.req_id] = new.num_computed_tokens
            if new.sampling_params.logprobs is not None:
                self.wants_logprobs.add(new.req_id)

        output, cost = ModelRunnerOutput([], {}), self.costs["step_ms"] / 1e3
        for request, count in batch.num_scheduled_tokens.items():
            tokens, start = self.tokens[request], computed[request]
            end = start + count
            each, pair, pairs = (("decode_us", "context_ns", end) if count == 1 else
                                 ("token_us", "attention_ns", (end**2 - start**2) / 2))
            cost += self.costs[each] * count / 1e6 + self.context_scale * self.costs[pair] * pairs / 1e9
            if end == len(tokens):
                script = self.scripts[request]
                tokens.append(script.pop(0) if script else self.next_word(tokens))
                output.sampled_token_ids.append(tokens[-1:])
            else:
                output.sampled_token_ids.append([])
            output.req_id_to_index[request] = len(output.req_ids)
            output.req_ids.append(request)
        if copies := batch.kv_connector_metadata:
            output.kv_connector_output = KVConnectorOutput(
                finished_recving={job.req_id for job in copies.load_jobs.values() if not job.sync},
                kv_connector_worker_meta=OffloadingWorkerMetadata(
                    dict.fromkeys([*copies.load_jobs, *copies.store_jobs], 1)))
        if not output.req_ids:
            return output
        if self.wants_logprobs:
            output.logprobs = self.logprobs_for(output.req_ids)
        self.step = Step(output, max(self.step.ends_at, time.monotonic()) + cost * self.time_scale)
        return None  # vLLM then calls sample_tokens.

    def sample_tokens(self, grammar_output: object) -> Step:
        return self.step

    def _nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    init_device = initialize_from_config = update_max_model_len = start_weight_update = _nothing
    reset_encoder_cache = execute_dummy_batch = sleep = wake_up = finish_weight_update = _nothing
    get_kv_connector_handshake_metadata = _nothing


if __name__ == "__main__":
    model, *flags = sys.argv[1:]
    ours = ["--worker-cls", "__main__.Worker", "--enforce-eager", "--host", "127.0.0.1"]
    sys.argv = ["vllm", "serve", model, *ours, *flags]
    main()

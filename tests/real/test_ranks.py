"""Two nodes of one data-parallel vLLM, each with a front end of its own."""

import pytest

from engines import Vllm, running
from harness import free_port, wait_until

pytestmark = pytest.mark.slow


def test_every_rank_of_both_nodes_serves_and_is_followed(serve, tmp_path):
    flags = ["--data-parallel-size", 4, "--data-parallel-size-local", 2, "--data-parallel-hybrid-lb",
             "--data-parallel-address", "127.0.0.1", "--data-parallel-rpc-port", free_port(), "--api-server-count", 1,
             "--distributed-executor-backend", "uni"]
    with running(*(lambda first=first: Vllm(tmp_path, 4096, *flags, "--data-parallel-start-rank", first)
                   for first in (0, 2))) as nodes:
        router = serve(workers=[{"id": "w", "url": nodes[0].url, "dp_size": 2},
                                {"id": "x", "url": nodes[1].url, "dp_size": 2, "dp_first_rank": 2}],
                       strategy="round_robin").await_weights()
        assert {each["weights"] for each in router.workers().values()} == {"measured"}
        for streamed in (True, False):
            replies = [router.chat("word " * 200, max_tokens=2, stream=streamed) for _ in range(8)]
            assert {(each.status, b"error" in each.body) for each in replies} == {(200, False)}
            assert {each.headers["x-kvroute-worker"] for each in replies} == {"w@0", "w@1", "x@2", "x@3"}
        wait_until(lambda: [router.estimate("cache_tokens", name)["value"] for name in router.workers()] == [4096] * 4)
        assert router.outcomes() == {"ok": 16, "refused": 1}

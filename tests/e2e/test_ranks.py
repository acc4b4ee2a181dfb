"""Data-parallel servers whose ranks do not begin at 0. The mock refuses as tests/real sees vLLM do."""

import json

import pytest

from connector_mocks import Engine, Wire
from harness import wait_until
from vllm_mock import CHAT, DONE, MESSAGES, asking, event, send

RANK, PREFILL = "X-Data-Parallel-Rank", "x-kvroute-prefill-worker"


def node(start, wire, accepted, connector="nixl", role="both"):
    """An engine that takes the ranks in `accepted`, and lists them for Mooncake."""
    engine = start(Engine(wire, connector, role))
    engine.served = []

    def checked(route):
        def check(exchange):
            rank = int(exchange.headers[RANK])
            if rank in accepted:
                engine.served.append(rank)
                return route(exchange)
            error = {"error": {"message": f"data_parallel_rank {rank} is out of range [0, 4).", "code": 400}}
            if json.loads(exchange.body).get("stream"):
                return send(exchange, [event(error), DONE])
            exchange.reply(error, 400)
        return check
    engine.routes.update({path: checked(engine.routes[path]) for path in (CHAT, "weighing")})
    engine.routes["/query"] = lambda _: {str(rank): {"engine_id": engine.engine_id} for rank in accepted}
    return engine


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("accepted", [range(4), range(4, 8)], ids=["local", "global"])
def test_either_way_of_counting_works(serve, start, accepted, streamed):
    engine = node(start, Wire(), accepted)
    router = serve(workers=[{"id": "w", "url": engine.url, "dp_size": 4, "dp_first_rank": 4}], strategy="round_robin")
    wait_until(lambda: {each["weights"] for each in router.workers().values()} == {"measured"})
    chosen = set()
    for _ in range(8):
        reply = router.chat(stream=streamed)
        assert reply.status == 200 and b"error" not in reply.body
        chosen.add(worker := reply.headers["x-kvroute-worker"])
        assert int(engine.calls(CHAT)[-1].headers[RANK]) == accepted[int(worker[-1]) - 4]
    assert len(chosen) == 4 and len(engine.calls(CHAT)) == 8 + (accepted[0] == 0)


@pytest.mark.parametrize("connector", ["nixl", "mooncake"])
def test_a_prefill_node_that_counts_locally_splits(serve, start, connector):
    wire = Wire()
    prefill, decode = node(start, wire, range(4), connector, "prefill"), start(Engine(wire, connector, "decode"))
    router = serve(workers=[{**prefill.entry("p"), "dp_size": 4, "dp_first_rank": 4}, decode.entry("d")],
                   health={"interval_s": 0.05}).await_weights()
    assert router.chat("word " * 8000).status == 200
    assert router.await_weights().chat("other " * 8000).headers[PREFILL].startswith("p@")


def test_a_mooncake_server_of_two_ranks_and_no_dp_size_splits_nothing(serve, start):
    wire = Wire()
    prefill, decode = [start(Engine(wire, "mooncake", role)) for role in ("prefill", "decode")]
    prefill.routes["/query"] = lambda _: {"0": {"engine_id": "a"}, "1": {"engine_id": "b"}}
    router = serve(workers=[prefill.entry("p"), decode.entry("d")])
    router.logs("set its dp_size")
    reply = router.post(MESSAGES, asking(MESSAGES, "word " * 8000))
    assert reply.status == 200 and PREFILL not in reply.headers

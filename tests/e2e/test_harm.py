"""The defaults are no worse than a plain router, and they handle a real overload. harm_test.cpp has many more cases."""

import asyncio

import pytest

from loads import EMBEDDINGS, RERANK, Load, Timed
from teams import red_and_blue

pytestmark = [pytest.mark.unsanitized, pytest.mark.paced]
ONE_KEY = {"env": {"RED": "key-red"}, "tenants": {"overrides": {"red": {"keys_env": "RED"}}}}


@pytest.fixture
def load(serve, start):
    def made(workers=1, slots=None, is_telling=False, config=None, **requests):
        mocks = [start(Timed(slots, is_telling)) for _ in range(workers)]
        router = serve(workers=[each.url for each in mocks], history={"max_requests": 4096}, **config or {})
        return Load(router.await_models(), mocks, **requests)
    return made


@pytest.mark.parametrize("loop, kind", [
    pytest.param(lambda x: x.open_loop(40, 8), {"seconds": 4, "tokens": 8000}, id="slow whole replies"),
    pytest.param(lambda x: x.open_loop(20, 6), {"seconds": 0.6, "stream": True}, id="a hosted API"),
    pytest.param(lambda x: x.open_loop(60, 6), {"workers": 3, "seconds": 0.5, "stream": True, "is_telling": True},
                 id="three workers"),
    pytest.param(lambda x: x.closed_loop(60), {"seconds": 0.5, "tokens": 16_000, "path": EMBEDDINGS}, id="embeddings"),
    pytest.param(lambda x: x.closed_loop(40, 1, 6), {"seconds": 0.4, "tokens": 8000, "path": RERANK, "vary": True},
                 id="reranking"),
    pytest.param(lambda x: x.open_loop(120, 4), {"seconds": 0.03, "config": ONE_KEY, "keys": ["key-red"]}, id="a key"),
    pytest.param(lambda x: x.open_loop(40, 5), {"seconds": 0.5, "stream": True, "config": red_and_blue(),
                                                "keys": ["key-red", "key-blue"]}, id="two tenants")])
def test_latency_that_overlaps_holds_nothing(load, loop, kind):
    ours = load(**kind)
    asyncio.run(loop(ours))
    assert ours.is_all_served()
    # Under any plain router, a reply takes what its worker takes.
    plain_s = sorted(seconds for worker in ours.workers for seconds in worker.took_s.values())
    for share in (0.5, 0.95):
        assert ours.quantile_s(share) < 1.1 * plain_s[int(share * (len(plain_s) - 1))]


@pytest.mark.parametrize("kind", [
    {"stream": True, "tokens": 100}, {"tokens": 40_000, "is_telling": True}, {"tokens": 4000, "path": EMBEDDINGS}],
    ids=["slow streams", "quick whole replies", "embeddings"])
def test_serial_workers_are_used_as_well_as_by_a_plain_router(load, kind):
    plain = [{"strategy": name, "shedding": {"enabled": False}} for name in ("round_robin", "least_inflight")]
    ours, turns, fewest = loads = [load(3, 1, config=config, seconds=0.2, vary=True, **kind) for config in ({}, *plain)]

    async def side_by_side():
        for each in loads:
            each.began = fewest.began
        # The p95 of fewer requests would be decided by a single burst.
        await asyncio.gather(*(each.open_loop(10, 36) for each in loads))
    asyncio.run(side_by_side())
    assert ours.is_all_served()
    for share in (0.5, 0.95):
        assert ours.quantile_s(share) < 1.1 * max(turns.quantile_s(share), fewest.quantile_s(share))


def test_a_quick_model_at_a_third_of_its_capacity_refuses_nothing(load):
    ours = load(1, 1, True, seconds=0.04, tokens=20_000)
    asyncio.run(ours.open_loop(8, 8))
    assert ours.is_all_served()


@pytest.mark.parametrize("stream", [True, False])
def test_users_who_wait_for_their_replies_are_not_shed(load, stream):
    ours = load(2, 4, seconds=0.2, stream=stream)
    asyncio.run(ours.closed_loop(200, 3, 10))
    assert ours.is_all_served()


@pytest.mark.parametrize("times, stream, is_telling", [(2, True, False), (2, False, True), (5, True, True),
                                                       (5, False, False)])
def test_goodput_holds_in_an_overload(load, times, stream, is_telling):
    # The good replies that end in this window were sent after 15 s, when the router has checked the workers' limit.
    capacity, from_s, until_s = 16, 17, 27
    ours = load(2, 4, is_telling, seconds=0.5, stream=stream)
    asyncio.run(ours.open_loop(times * capacity, until_s, patience_s=2))
    good = [number for number, seconds in ours.served_s().items()
            if seconds < 2 and from_s < ours.sent_s[number] + seconds < until_s]
    print(f"goodput {len(good) / (until_s - from_s) / capacity:.2f}")
    assert len(good) / (until_s - from_s) > 0.85 * capacity
    assert set(ours.statuses.values()) == {200, 429} and "refuses the excess with 429" in ours.router.log

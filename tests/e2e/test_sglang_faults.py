"""What would take minutes, or a race, on a real SGLang. The mock's pages follow those that tests/real sees."""

import pytest

import mocks
from harness import wait_until


@pytest.fixture
def sglang(start):
    worker = start(mocks.Worker())
    worker.routes.update({
        "/v1/models": lambda _: {"data": [{"id": name, "owned_by": "sglang"} for name in worker.models]},
        "/server_info": lambda _: {"served_model_name": "m", "max_total_num_tokens": 1000},
        "/health": lambda _: {}, "/ready": lambda _: {}})
    return worker


def only_worker(router):
    return next(iter(router.workers().values()))


def test_a_scheduler_that_hangs_in_a_pause_is_down_in_the_end(serve, sglang):
    router = serve(workers=[sglang.url], health={"interval_s": 0.005, "timeout_s": 0.2})
    sglang.routes["/ready"] = lambda exchange: exchange.reply({}, 503)
    wait_until(lambda: only_worker(router)["state"] == "paused")
    sglang.routes["/health"] = sglang.routes["/server_info"] = lambda exchange: exchange.hang()
    wait_until(lambda: only_worker(router)["state"] == "down")


def test_another_engine_does_not_inherit_a_pause(serve, sglang):
    router = serve(workers=[sglang.url], health={"interval_s": 0.02})
    sglang.routes["/ready"] = lambda exchange: exchange.reply({}, 503)
    wait_until(lambda: only_worker(router)["state"] == "paused")
    sglang.routes["/v1/models"] = lambda _: {"data": [{"id": "m", "owned_by": "llamacpp"}]}
    wait_until(lambda: only_worker(router)["state"] == "up")


def test_another_server_never_gets_the_name_of_the_one_before(serve, sglang):
    router = serve(workers=[sglang.url], health={"interval_s": 0.02}).await_models()
    sglang.models = ["/checkpoints/1"]
    wait_until(lambda: router.chat(model="/checkpoints/1").status == 200)
    assert only_worker(router)["models"] == ["m"]
    sglang.routes["/server_info"] = lambda exchange: exchange.reply({}, 500)
    sglang.models = ["new"]
    wait_until(lambda: only_worker(router)["models"] == ["new"])

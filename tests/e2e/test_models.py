"""The names of models and adapters, and what a worker says of itself."""

from harness import call, chat_body, free_port, wait_until
from mocks import Worker
from vllm_mock import Vllm, metrics

LONG = "long " * 2000


def cards(worker, *listed):
    worker.routes["/v1/models"] = lambda _: {"data": list(listed)}
    return worker


def chosen(router, count=6, **fields):
    replies = [router.chat(**fields) for _ in range(count)]
    assert {reply.status for reply in replies} == {200}
    return {reply.headers["x-kvroute-worker"] for reply in replies}


def fleet(serve, workers, **config):
    return serve(workers=[{"id": name, "url": each.url} for name, each in workers.items()], strategy="round_robin",
                 **config).await_models()


def test_every_spelling_of_an_adapter_goes_to_its_worker_and_shares_one_cache(serve, start):
    with_sql = cards(start(Worker()), {"id": "m"}, {"id": "sql", "parent": "m"})
    router = fleet(serve, {"a": start(Worker()), "b": with_sql, "c": start(Worker())})
    assert chosen(router, content=LONG, model="m:sql") == {"b"}
    for spelling in ({"model": "sql"}, {"lora_path": "sql"}, {"lora_path": ["sql", "sql"]}):
        [offer] = router.explain(chat_body(LONG, **spelling))["workers"]
        assert offer["id"] == "b" and offer["cached_tokens"] > 2000
    assert [each["cached_tokens"] for each in router.explain(chat_body(LONG))["workers"]] == [0, 0, 0]


def test_an_exact_name_wins_even_when_its_worker_has_gone(serve, start):
    router = fleet(serve, {"small": start(Worker(["qwen3"])), "big": start(Worker(["qwen3:32b"]))})
    assert chosen(router, model="qwen3:32b") == {"big"} and chosen(router, model="qwen3") == {"small"}
    call(router.control_port, "DELETE", "/v1/workers/big")
    assert (router.chat(model="qwen3:32b").status, router.chat(model="never").status) == (503, 404)


def test_a_model_whose_worker_has_not_come_yet_is_503(serve, start, worker):
    port = free_port()
    router = serve(workers=[worker.url, f"127.0.0.1:{port}"])
    wait_until(lambda: sorted(each["state"] for each in router.workers().values()) == ["down", "up"])
    reply = router.chat(model="late")
    assert reply.status == 503 and "On offer now: m" in reply.json["error"]["message"]
    start(Worker(["late"], port))
    wait_until(lambda: router.chat(model="never").status == 404)

    pools = [{"name": "now"}, {"name": "later", "worker_defaults": {"models": ["late"]}}]
    router = serve(workers=[worker.url], pools=pools).await_models()
    assert (router.chat(model="late").status, router.chat(model="never").status) == (503, 404)


def test_tags_aliases_and_second_names_are_served_from_one_cache(serve, start):
    for listed, names in [([{"id": "tiny:latest"}], ["tiny", "Tiny:Latest", "tiny:latest"]),
                          ([{"id": "a", "aliases": ["b"]}], ["a", "b"]),
                          ([{"id": "a", "root": "/w"}, {"id": "b", "root": "/w"}], ["a", "b", None])]:
        router = fleet(serve, {"w": cards(start(Worker()), *listed)})
        assert router.chat(LONG, model=names[0]).status == 200
        for name in names:
            assert router.explain(chat_body(LONG, model=name))["workers"][0]["cached_tokens"] > 2000


def test_one_model_can_be_looked_up_by_an_id_with_slashes(serve, start):
    router = fleet(serve, {"w": start(Worker(["org/m", "/weights/n"]))})
    for path, name in [("org/m", "org/m"), ("org%2Fm", "org/m"), ("/weights/n", "/weights/n")]:
        assert call(router.port, "GET", "/v1/models/" + path).json["id"] == name
    assert call(router.port, "GET", "/v1/models/m").json["error"]["code"] == "model_not_found"


def test_vllm_is_asked_for_an_adapter_that_it_may_load_on_demand(serve, start):
    plain, resolving = start(Vllm()), start(Vllm())
    resolving.serves = lambda name: name in ("m", "new")
    router = fleet(serve, {"plain": plain, "resolving": resolving, "other": start(Worker())})
    assert chosen(router, 12, model="new") == {"resolving"}
    reply = router.chat(model="misspelt")
    assert reply.status == 404 and "On offer: m" in reply.json["error"]["message"]
    assert {each["state"] for each in router.workers().values()} == {"up"}


def test_a_known_adapter_is_never_tried_on_another_base_model(serve, start):
    other = start(Vllm({"id": "n"}))
    router = fleet(serve, {"own": start(Vllm({"id": "m"}, {"id": "sql", "parent": "m"})), "other": other})
    router.control("/v1/workers/own/drain", {})
    assert router.chat(model="sql").status == 503 and not other.received


def test_a_prompt_goes_where_it_fits_even_if_only_the_engine_can_tell(serve, start):
    short, long = start(Vllm({"id": "m", "max_model_len": 1024})), start(Vllm({"id": "m", "max_model_len": 131072}))
    router = fleet(serve, {"short": short, "long": long})
    assert chosen(router, content=LONG) == chosen(router, max_tokens=2000) == {"long"} and not short.received
    assert chosen(router) == {"short", "long"} and chosen(router, content=LONG * 60) == {"long"}
    short.answer(lambda e: e.reply({"error": {"message": "This model's maximum context length is 1024 tokens."}}, 400))
    assert chosen(router) == {"long"}
    short.answer(lambda e: e.reply({"error": {"message": "temperature must be non-negative"}}, 400))
    assert sorted(router.chat().status for _ in range(2)) == [200, 400]


def test_a_sleeping_worker_gets_no_work_even_as_the_last_and_wakes_without_its_cache(serve, worker):
    def set_awake(value):
        worker.routes["/metrics"] = metrics(f'engine_sleep_state{{engine="0",sleep_state="awake"}} {value}')
        wait_until(lambda: router.workers()["w"]["state"] == ("up" if value else "asleep"))
    worker.routes["/metrics"] = metrics("num_requests_running 0")
    router = fleet(serve, {"w": worker}, health={"interval_s": 0.02})
    router.chat(LONG)
    set_awake(0)
    assert (router.chat().status, router.control("/readyz").status, len(worker.received)) == (503, 503, 1)
    set_awake(1)
    assert router.explain(chat_body(LONG))["workers"][0]["cached_tokens"] == 0


def test_ranks_that_begin_at_four_have_their_own_numbers_and_their_share_of_the_cache(serve, worker):
    worker.routes["/metrics"] = metrics(
        *(f'cache_config_info{{block_size="16",engine="{rank}",num_gpu_blocks="4000"}} 1.0' for rank in range(4, 8)))
    router = serve(workers=[{"id": "w", "url": worker.url, "dp_size": 4, "dp_first_rank": 4}], strategy="round_robin")
    assert chosen(router) == {"w@4", "w@5", "w@6", "w@7"}
    assert {each.headers["X-Data-Parallel-Rank"] for each in worker.received} == set("4567")
    wait_until(lambda: router.estimate("cache_tokens", "w@7")["value"] == 16_000)
    whole = serve(workers=[worker.url])
    wait_until(lambda: whole.estimate("cache_tokens")["value"] == 64_000)


def test_a_hit_is_counted_in_the_engines_whole_blocks(serve, worker):
    worker.routes["/metrics"] = metrics('cache_config_info{block_size="128",num_gpu_blocks="1000"} 1.0')
    router = serve(workers=[worker.url])
    wait_until(lambda: router.estimate("block_tokens")["value"] == 128)
    body = {"model": "m", "prompt": list(range(250))}
    router.post("/v1/completions", body)
    assert router.explain(body)["workers"][0]["cached_tokens"] == 128


def test_a_keyed_worker_lists_its_models_for_a_client_with_the_key_and_the_log_says_why(serve, worker):
    listing = worker.routes["/v1/models"]
    worker.routes["/v1/models"] = lambda e: listing(e) if e.headers["Authorization"] == "Bearer k" else e.reply({}, 401)
    router, key = serve(workers=[worker.url]), {"Authorization": "Bearer k"}
    wait_until(lambda: "set its api_key_env" in router.log)
    assert [card["id"] for card in call(router.port, "GET", "/v1/models", headers=key).json["data"]] == ["m"]
    assert call(router.port, "GET", "/v1/models/m", headers=key).status == router.chat(headers=key).status == 200
    assert call(router.port, "GET", "/v1/models").status == 401

"""What real clients ask for: more tokens than fit, an API that a worker lacks, a WebSocket, and their settings."""

import http.client
import json
import signal
import subprocess
import tomllib

import pytest

import vllm_mock
from harness import KVROUTE, call, chat_body, run, wait_until
from vllm_mock import CHAT, COMPLETIONS, MESSAGES, RESPONSES, Vllm, asking

PATHS = [CHAT, COMPLETIONS, MESSAGES, RESPONSES]
HEADER, PROMPT_TOKENS = "x-kvroute-max-tokens", 3000
# As releases of vLLM and SGLang word it.
REFUSALS = [
    "This model's maximum context length is {length} tokens. However, you requested {total} tokens ({prompt} in the "
    "messages, {limit} in the completion).",
    "'max_tokens' or 'max_completion_tokens' is too large: {limit}. This model's maximum context length is {length} "
    "tokens and your request has {prompt} input tokens ({limit} > {length} - {prompt}).",
    "Requested token count exceeds the model's maximum context length of {length} tokens. You requested a total of "
    "{total} tokens: {prompt} tokens from the input messages and {limit} tokens for the completion."]
VAGUE = ("This model's maximum context length is {length} tokens. However, you requested {limit} output tokens and "
         "your prompt contains at least {least} input tokens.")


def limit_of(ask):
    return ask.get("max_tokens") or ask.get("max_output_tokens")


def strict(length, words=REFUSALS[0], name="m", **card):
    """A worker that takes every prompt for PROMPT_TOKENS, and refuses what does not fit together with its limit."""
    worker = Vllm({"id": name, "max_model_len": length, **card})

    def generate(exchange):
        ask = json.loads(exchange.body)
        limit = limit_of(ask) or 1
        if PROMPT_TOKENS + limit <= length:
            return worker.generate(exchange)
        error = {"code": 400, "message": words.format(length=length, prompt=PROMPT_TOKENS, limit=limit,
                                                      total=PROMPT_TOKENS + limit, least=length - limit + 1)}
        if ask.get("stream"):
            return vllm_mock.send(exchange, [vllm_mock.typed("error", error=error)])
        exchange.reply({"error": error}, 400)
    worker.routes.update(dict.fromkeys(PATHS, generate))
    return worker


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("words", REFUSALS)
def test_a_limit_that_alone_does_not_fit_is_lowered_to_what_does(serve, start, path, words):
    worker = start(strict(4000, words))
    router = serve(workers=[worker.url]).await_models()
    for asked, stream in [(128_000, False), (2000, False), (2000, True)]:
        reply = router.post(path, asking(path, "hi", asked, stream=stream))
        assert (reply.status, reply.headers[HEADER], limit_of(worker.received[-1].json)) == (200, "1000", 1000)
    fitting = json.dumps(asking(path, "hi", 1000)).encode()
    assert HEADER not in router.post(path, fitting).headers and worker.received[-1].body == fitting
    assert router.workers()[f"127.0.0.1:{worker.port}"]["state"] == "up"


def test_what_fails_after_a_limit_was_lowered_is_not_told_as_too_long(serve, start):
    worker = start(strict(4000))
    router, refuse = serve(workers=[worker.url]).await_models(), worker.routes[CHAT]

    def drain_and_refuse(exchange):
        assert router.control(f"/v1/workers/127.0.0.1:{worker.port}/drain", {}).status == 200
        refuse(exchange)
    worker.routes[CHAT] = drain_and_refuse
    assert router.chat(max_tokens=2000).json["error"]["code"] == "no_worker"


def test_a_refusal_without_a_count_still_leads_to_a_limit_that_fits(serve, start):
    router = serve(workers=[start(strict(4000, VAGUE)).url]).await_models()
    reply = router.chat(max_tokens=128_000)
    assert reply.status == 200 and 500 <= int(reply.headers[HEADER]) <= 1000


@pytest.mark.parametrize("words", [*REFUSALS, VAGUE])
def test_a_prompt_that_is_too_long_gets_the_engines_error(serve, start, words):
    worker = start(strict(2000, words))
    router = serve(workers=[worker.url]).await_models()
    reply = router.chat(max_tokens=128_000)
    assert reply.status == 400 and "maximum context length" in reply.json["error"]["message"]
    assert len(worker.received) == (5 if words == VAGUE else 1)


@pytest.mark.parametrize("cap, thinking", [(8000, {"type": "enabled", "budget_tokens": 7999}), (1000, None)])
def test_the_cap_of_a_model_lowers_a_larger_limit(serve, start, cap, thinking):
    worker = start(Vllm())
    router = serve(workers=[worker.url], models={"claude-*": {"split": {"m": 1}, "max_tokens": cap}}).await_models()
    ask = asking(MESSAGES, "hi", 128_000, model="claude-x", thinking={"type": "enabled", "budget_tokens": 31_999})
    assert router.post(MESSAGES, ask).headers[HEADER] == str(cap)
    assert worker.received[-1].json == ask | {"model": "m", "max_tokens": cap, "thinking": thinking}
    for ask in (asking(MESSAGES, "hi", cap, model="claude-x"), asking(MESSAGES, "hi", 128_000)):
        assert HEADER not in router.post(MESSAGES, ask).headers
        assert worker.received[-1].json == ask | {"model": "m"}


@pytest.mark.parametrize("lengths, limit, serving", [
    ((40_000, 262_144), 128_000, 2), ((4096, 8192), 128_000, 2), ((4096, 32_768), 9000, 1)])
def test_a_huge_limit_keeps_no_request_off_a_worker_that_would_do(serve, start, lengths, limit, serving):
    workers = [start(Vllm({"id": "m", "max_model_len": each})) for each in lengths]
    router = serve(workers=[each.url for each in workers], strategy="round_robin").await_models()
    assert len({router.chat(max_tokens=limit).headers["x-kvroute-worker"] for _ in range(4)}) == serving


def test_a_fallback_that_is_too_small_gives_way_to_the_next(serve, start):
    small, large = start(strict(1024, name="small")), start(strict(131_072, name="large"))
    router = serve(workers=[small.url, large.url], models={"gone": {"fallback": ["small", "large"]},
                                                           "small": {"fallback": ["large"]}}).await_models()
    assert router.chat(model="gone").headers["x-kvroute-model"] == "large"
    assert router.chat(model="small").status == 400


def chat_only(start, answer=None):
    worker = start(Vllm())
    for path in (MESSAGES, RESPONSES):
        worker.routes[path] = answer
    return worker


@pytest.mark.parametrize("answer", [
    None, lambda e: e.reply(b"404 page not found\n", 404, content_type="text/plain"),
    lambda e: e.reply({"detail": "Method Not Allowed"}, 405),
    lambda e: e.reply({"error": {"message": "The model does not support Messages API"}}, 501),
    lambda e: e.reply({"error": {"message": f"Invalid URL (POST {e.path})"}}, 404)])
def test_a_worker_gets_only_the_apis_that_it_has_and_is_not_blamed(serve, start, answer):
    plain, full = [chat_only(start, answer) for _ in range(5)], start(Vllm())
    router = serve(workers=[each.url for each in [*plain, full]], strategy="round_robin").await_models()
    assert {router.post(MESSAGES, asking(MESSAGES, "hi")).status for _ in range(30)} == {200}
    assert all(len(each.received) <= 1 for each in plain)
    assert len({router.chat().headers["x-kvroute-worker"] for _ in range(12)}) == 6


def test_an_api_that_no_worker_has_gets_an_error_that_says_so_until_one_has_it(serve, start):
    workers = [chat_only(start) for _ in range(3)]
    router = serve(workers=[each.url for each in workers]).await_models()
    for _ in range(10):
        reply = router.post(MESSAGES, asking(MESSAGES, "hi"))
        assert (reply.status, reply.json["error"]["code"]) == (400, "api_not_served")
    assert MESSAGES in reply.json["error"]["message"] and sum(len(each.received) for each in workers) == 12
    assert router.chat().status == 200
    for each in workers:
        each.routes[MESSAGES] = each.generate
    assert router.post(MESSAGES, asking(MESSAGES, "hi")).status == 200


@pytest.mark.parametrize("status", [404, 501])
def test_no_client_can_make_a_worker_seem_to_lack_an_api(serve, start, status):
    workers = [start(Vllm()) for _ in range(2)]
    router = serve(workers=[each.url for each in workers], strategy="round_robin").await_models()
    workers[0].routes[CHAT] = lambda e: e.reply({"error": {"message": "The file f does not exist."}}, status)
    for path in (CHAT, CHAT, "/v1/chat/%63ompletions", "/v1/chat/%63ompletions"):
        router.post(path, chat_body())
    workers[0].routes[CHAT] = workers[0].generate
    wait_until(lambda: len({router.chat().headers["x-kvroute-worker"] for _ in range(2)}) == 2, patience_s=10)


def test_an_offer_of_a_websocket_gets_426(serve, worker):
    router = serve(workers=[worker.url])
    assert call(router.port, "GET", RESPONSES, headers={"Upgrade": "WebSocket", "Connection": "Upgrade"}).status == 426
    assert call(router.port, "GET", RESPONSES).status == 405


def test_a_kept_connection_is_told_to_close_from_the_first_signal_on(serve, worker):
    router = serve(workers=[worker.url], timeouts={"shutdown_delay_s": 30})
    connection = http.client.HTTPConnection("127.0.0.1", router.port)

    def closes():
        connection.request("POST", CHAT, json.dumps(chat_body()))
        response = connection.getresponse()
        assert response.status == 200 and response.read()
        return response.headers["Connection"] == "close"
    assert not closes()
    router.process.send_signal(signal.SIGTERM)
    wait_until(lambda: router.control("/readyz").status == 503)
    assert closes()


def test_a_model_in_the_query_chooses_the_worker(serve, start):
    workers = {name: start(Vllm({"id": name})) for name in ("a", "b/c")}
    for name, each in workers.items():
        each.routes["/v1/audio/voices"] = lambda e, name=name: {"of": name, "asked": e.path}
    router = serve(workers=[each.url for each in workers.values()], strategy="round_robin",
                   models={"tts": "b/c"}).await_models()
    for query, name in [("model=a", "a"), ("model=b%2Fc", "b/c"), ("x=1&model=tts", "b/c")] * 2:
        reply = call(router.port, "GET", f"/v1/audio/voices?{query}").json
        assert reply["of"] == name and "tts" not in reply["asked"]


@pytest.mark.parametrize("cause", ["a rewind", "a refusal"])
def test_a_warm_conversation_stays_beside_an_empty_worker(serve, start, cause):
    workers = [start(Vllm()) for _ in range(2)]
    router = serve(workers=[each.url for each in workers]).await_models()
    messages = [{"role": "user", "content": "Read this. " * 24_000}]

    def turn(*new):
        return router.post(CHAT, {"model": "m", "messages": [*messages, *new]})
    home = turn().headers["x-kvroute-worker"]
    messages.append({"role": "assistant", "content": "Done."})
    for each in workers if cause == "a refusal" else []:
        each.routes[CHAT] = lambda e: e.reply({"error": {"message": "no"}}, 400)
    for word in "abcde":
        assert turn({"role": "user", "content": f"{word} " * 4000}).headers["x-kvroute-worker"] == home
        for each in workers:
            each.routes[CHAT] = each.generate


def connect(router, *arguments, **env):
    return run(KVROUTE, "connect", *arguments, "--url", router.url + "/v1/", env=env)


def test_connect_prints_each_programs_settings_with_the_least_context(serve, start):
    name = "it's \"$m\"/1"
    router = serve(workers=[start(Vllm({"id": name, "max_model_len": each})).url for each in (65_536, 40_000)])
    router.await_models()
    shell = connect(router, "claude").stdout + 'echo "$ANTHROPIC_MODEL $ANTHROPIC_BASE_URL"; env'
    shown = subprocess.run(["sh", "-c", shell], capture_output=True, text=True, env={}).stdout
    assert shown.startswith(f"{name} {router.url}\n") and "CLAUDE_CODE_MAX_CONTEXT_TOKENS=40000\n" in shown
    codex = tomllib.loads(connect(router, "Codex", "--model", name).stdout)
    assert (codex["model"], codex["model_context_window"]) == (name, 40_000)
    assert json.loads(connect(router, "opencode").stdout)["provider"]["kvroute"]["models"] == {
        name: {"limit": {"context": 40_000, "output": 8000}}}


def test_connect_says_what_it_needs_and_never_prints_the_key(serve, start):
    router = serve(workers=[start(Vllm({"id": "a"}, {"id": "b"})).url], env={"KEYS": "sk-secret"},
                   auth={"keys_env": "KEYS"}).await_models()
    for flags, words in [([], "--key-env"), (["--key-env", "UNSET"], "not set"), (["--key-env", "K"], "one of a, b"),
                         (["--key-env", "K", "--model", "c"], "does not exist")]:
        done = connect(router, "claude", *flags, K="sk-secret")
        assert done.returncode != 0 and words in done.stderr and not done.stdout
    for program in ("claude", "codex", "opencode"):
        done = connect(router, program, "--key-env", "K", "--model", "b", K="sk-secret")
        assert done.returncode == 0 and "sk-secret" not in done.stdout and "context length" in done.stderr

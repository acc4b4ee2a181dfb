"""No stream is silent for long, and an error that follows a keep-alive is one that its client can act on."""

import http.client
import json
import shutil
import subprocess
import threading

import pytest

import authors
import streams
import vllm_mock
from harness import begin, call, free_port, wait_until
from vllm_mock import CHAT, MESSAGES, RESPONSES, asking, events_of

SIGNS = {CHAT: b": waiting for the worker\n", MESSAGES: b"event: ping\n", RESPONSES: b"event: keepalive\n"}
TOO_LONG = {"error": {"message": "This model's maximum context length is 40000 tokens.", "code": 400}}


class Slow(authors.Authors):
    """A stream stops ahead of each of the events in `pauses`, and ahead of its head for -1, until it is let go."""

    def __init__(self, start, pauses):
        super().__init__(start, lambda _: "<think>Hm</think>One two<call>read{}", card={"max_model_len": 40_000})
        self.pauses, self.go, self.answer = pauses, threading.Semaphore(0), None

    def send(self, exchange, ask, events):
        for place, each in enumerate([None, *events, b""], -1):
            if place in self.pauses:
                assert self.go.acquire(timeout=60)
            if self.answer and self.answer[1] == 200:
                return vllm_mock.send(exchange, self.answer[0])
            if self.answer:
                return exchange.reply(*self.answer)
            exchange.begin_stream() if each is None else exchange.chunk(each)


class Whole:
    status = 200

    def __init__(self, body):
        self.body = body


def kept_alive(router, writers, path, pauses=1, headers=None):
    """Lets the worker go on after each third keep-alive in a row."""
    response = begin(router.port, "POST", path, asking(path, "hi", 99, stream=True), headers).getresponse()
    assert (response.status, response.headers["X-Accel-Buffering"]) == (200, "no")
    body = b""
    for _ in range(pauses):
        before = body.count(SIGNS[path])
        while body.count(SIGNS[path]) < before + 3:
            body += response.readline()
        writers.go.release()
    return body + response.read()


@pytest.mark.threads
@pytest.mark.parametrize("path", SIGNS)
@pytest.mark.parametrize("pauses", [[-1], [1], [2, 5], [1, 6, 7]])
def test_every_silence_is_broken_and_the_stream_stays_whole(serve, start, path, pauses):
    writers = Slow(start, pauses)
    router = serve(workers=writers.urls, admission={"keep_alive_s": 0.2}).await_models()
    whole = streams.read(path, Whole(kept_alive(router, writers, path, len(pauses))))
    assert whole[:3] == ("Hm", "One two", [["read", "{}"]])


def test_openais_libraries_get_comments_since_they_refuse_an_event_ahead_of_the_opening(serve, start):
    writers = Slow(start, [-1])
    router = serve(workers=writers.urls, admission={"keep_alive_s": 0.02}).await_models()
    response = begin(router.port, "POST", RESPONSES, asking(RESPONSES, "hi", stream=True),
                     {"X-Stainless-Lang": "python"}).getresponse()
    assert response.readline().startswith(b":")
    writers.go.release()
    assert events_of(response.read().lstrip())[0][0] == "response.created"


def late(serve, start, path, answer, program):
    writers = Slow(start, [-1])
    writers.answer = answer
    router = serve(workers=writers.urls[:1], admission={"keep_alive_s": 0.02}).await_models()
    return events_of(kept_alive(router, writers, path, headers={"User-Agent": program}))[-1][1]


def test_too_long_is_worded_so_that_each_program_compacts(serve, start):
    answer, code = (TOO_LONG, 400), "context_length_exceeded"
    assert late(serve, start, CHAT, answer, "curl/8")["error"]["message"] == TOO_LONG["error"]["message"]
    assert json.loads(late(serve, start, CHAT, answer, "opencode/1")["error"]["message"])["error"]["code"] == code
    assert late(serve, start, RESPONSES, answer, "codex_exec/1")["response"]["error"]["code"] == code
    assert late(serve, start, MESSAGES, answer, "claude-cli/2")["error"]["message"].startswith("prompt is too long")


def test_a_refusal_for_now_is_worded_so_that_each_program_tries_again(serve, start):
    answer = ({"error": {"message": "Busy."}}, 429)
    assert late(serve, start, MESSAGES, answer, "curl/8")["error"]["type"] == "rate_limit_error"
    assert late(serve, start, RESPONSES, answer, "codex_exec/1")["response"]["error"] == {
        "code": "rate_limit_exceeded", "message": "Busy. Try again in 1s."}
    for each in (answer, (vllm_mock.failure(MESSAGES), 200)):
        with pytest.raises(http.client.IncompleteRead):
            late(serve, start, MESSAGES, each, "claude-cli/2")


def test_a_stream_passes_a_bare_nginx_as_it_is_written(serve, start, cleanup, tmp_path):
    if not shutil.which("nginx"):
        pytest.skip("needs nginx")
    writers, port = Slow(start, [5]), free_port()
    router = serve(workers=writers.urls).await_models()
    folders = "".join(f"{each}_temp_path {tmp_path};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ access_log off; {folders}"
        f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {router.url}; }} }} }}")
    nginx = subprocess.Popen(["nginx", "-e", tmp_path / "log", "-c", tmp_path / "nginx.conf"])
    cleanup.callback(nginx.wait)
    cleanup.callback(nginx.kill)
    wait_until((tmp_path / "pid").exists)
    assert call(port, "GET", "/health").status == 200
    response = begin(port, "POST", CHAT, asking(CHAT, "hi", 99, stream=True)).getresponse()
    while b"One" not in response.readline():
        pass
    writers.go.release()
    assert response.read().endswith(vllm_mock.DONE)

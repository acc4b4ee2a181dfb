"""kvroute worker, against a running router."""

import json
import subprocess

import mocks
from harness import KVROUTE, PATIENCE_S, begin, chat_body, free_port, run, wait_until


def test_a_worker_is_added_listed_drained_and_removed(serve, worker, cleanup):
    def command(*words):
        done = run(KVROUTE, "worker", *words, "--control", router.control_port)
        assert done.returncode == 0, done.stderr
        return done.stdout
    router = serve()
    assert command("add", worker.url, "--id", "a/b") == "a/b\n"
    assert command("list").splitlines()[1].split() == ["a/b", "up", "default", "0", worker.url]

    worker.answer(mocks.Exchange.hang)
    running = begin(router.port, "POST", "/v1/chat/completions", chat_body())
    wait_until(router.inflight)
    drain = subprocess.Popen([KVROUTE, "worker", "drain", "a/b", "--wait", "--control", str(router.control_port)])
    cleanup.callback(drain.kill)
    wait_until(lambda: json.loads(command("list", "--json"))["workers"][0]["state"] == "draining")
    assert router.chat().status == 503 and drain.poll() is None
    running.close()
    assert drain.wait(PATIENCE_S) == 0

    command("undrain", "a/b")
    assert router.workers()["a/b"]["state"] == "up"
    command("remove", "a/b")
    assert not router.workers()


def test_a_servers_id_stands_for_its_ranks(serve, worker):
    router = serve(workers=[{"id": "a", "url": worker.url, "dp_size": 2}, {"id": "a@b", "url": worker.url + "/b"}])
    assert run(KVROUTE, "worker", "drain", "a", env={"KVROUTE_CONTROL": str(router.control_port)}).returncode == 0
    assert [name for name, each in router.workers().items() if each["draining"]] == ["a@0", "a@1"]


def test_each_failure_says_what_to_do(serve):
    router = serve(control={"token_env": "T"}, env={"T": "secret"})
    reached = ["--control", router.control_port, "--token-env", "T"]
    for words, status, message in [(["list", "--control", router.control_port], 1, "--token-env"),
                                   (["list", "--control", free_port()], 1, "could not be reached"),
                                   (["list", "--control", router.port], 1, "name the router's control port"),
                                   (["list", "--control", "a b"], 2, "--control"),
                                   (["list", "--control", router.control_port, "--token-env", "UNSET"], 2, "not set"),
                                   (["drain", "nobody", *reached], 1, 'no worker "nobody"'),
                                   (["add", "ftp://a", *reached], 1, "url: only http")]:
        done = run(KVROUTE, "worker", *words, env={"T": "secret"})
        assert done.returncode == status and message in done.stderr, done.stderr

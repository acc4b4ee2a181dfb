"""What a running router learns of its workers' costs, and what it keeps."""

import json
import subprocess

import pytest

from harness import BENCH


@pytest.fixture
def url(cleanup):
    fleet = cleanup.enter_context(subprocess.Popen([BENCH, "fleet", "--workers", "1", "--speed", "2"],
                                                   stdout=subprocess.PIPE))
    cleanup.callback(fleet.terminate)
    return json.loads(fleet.stdout.readline())["workers"][0]["url"]


def teach(router, **fields):
    for number in range(6):
        assert router.chat(f"{number} {'word ' * 200}", model="simulated", max_tokens=40, **fields).status == 200
    return router.estimate("costs")


def test_several_replies_to_one_prompt_teach_nothing_of_a_step(serve, url):
    router = serve("--worker", url).await_models()
    assert teach(router, n=8)["source"] == "default"
    assert teach(router)["source"] == "learned"


def test_a_restart_keeps_the_curve_unless_other_costs_are_stated(serve, url, tmp_path):
    def started(step_ms):
        return serve(workers=[{"url": url, "costs": {"step_ms": step_ms}}],
                     registry={"state_file": str(tmp_path / "state.json")}).await_models()
    router = started(100)
    teach(router)
    router.stop()
    router = started(100)
    assert router.estimate("costs")["source"] == "learned" and router.estimate("costs")["value"]["step_ms"] < 50
    router.stop()
    assert started(200).estimate("costs")["value"]["step_ms"] == 200

"""A router whose disk is full, or whose state file is empty or another's."""

import contextlib
import json
import os
import random
import shlex
from pathlib import Path

import pytest

from harness import KVROUTE, run, wait_until


@pytest.fixture
def on_small_disk(serve, worker, tmp_path):
    """Starts a router after `prepare`, with its state file on a disk of its own. Returns it and that disk."""
    if run("unshare", "--map-root-user", "--mount", "true").returncode != 0:
        pytest.skip("needs a mount namespace")
    (disk := tmp_path / "disk").mkdir()

    def started(size, prepare="true"):
        inside = f'mount -t tmpfs -o size={size} none {disk} && cd {disk} && ({prepare}; exit 0) && exec "$0" "$@"'
        (program := tmp_path / "program").write_text(
            f'#!/bin/sh\nexec unshare --map-root-user --mount sh -c {shlex.quote(inside)} {KVROUTE} "$@"\n')
        program.chmod(0o755)
        router = serve(program=program, workers=[{"id": name, "url": worker.url} for name in "ab"],
                       registry={"state_file": str(disk / "state"), "ttl_s": 1})
        return router, Path(f"/proc/{router.process.pid}/root{disk}")
    return started


def test_it_starts_on_a_full_disk_and_says_which_order_is_not_saved(on_small_disk):
    state = json.dumps({"version": 1, "nodes": [], "orders": {"drains/a": {"stamp": 1, "order": True}}})
    router, disk = on_small_disk("64k", f"echo {shlex.quote(state)} > state; cat /dev/zero > ballast")
    assert router.chat().headers["x-kvroute-worker"] == "b"
    reply = router.control("/v1/workers/a/undrain", {})
    assert reply.status == 507 and "No space left" in reply.json["detail"] and not router.workers()["a"]["draining"]
    assert router.metric("state_unsaved") == 1 and b"cannot be written" in router.control("/dashboard/state").body
    (disk / "ballast").unlink()
    wait_until(lambda: router.metric("state_unsaved") == 0)
    assert json.loads((disk / "state").read_text())["orders"]["drains/a"]["order"] is None


def test_an_index_that_does_not_fit_leaves_the_disk_to_the_orders(on_small_disk):
    router, disk = on_small_disk("64k")
    for seed in range(4):
        router.chat(random.Random(seed).randbytes(200_000).hex())
    router.logs("a restart would lose the prefix index")
    assert router.control("/v1/workers/a/drain", {}).status == 200 and "drains/a" in (disk / "state").read_text()
    assert not any("learned" in name for name in os.listdir(disk))


def test_a_draft_that_cannot_be_finished_is_removed(on_small_disk):
    router, disk = on_small_disk("64k")
    with contextlib.suppress(OSError):
        (disk / "ballast").write_bytes(bytes(100_000))
    assert router.control("/v1/workers/a/drain", {}).status == 507
    wait_until(lambda: "state.tmp" not in os.listdir(disk))


def test_an_empty_state_file_gets_a_message_and_a_second_router_is_kept_out(serve, tmp_path):
    (state := tmp_path / "state").touch()
    router = serve(registry={"state_file": str(state)})
    router.logs("state is empty, so any registered nodes, added workers and drains that it had are lost")
    second = run(KVROUTE, "serve", "--config", router.config_file, "--listen", "0", "--control", "0")
    assert second.returncode == 1 and "another router is using" in second.stderr

"""Starts the tests' real servers, whose model's arithmetic is replaced."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator

from proxies import ROOT, free_port

from .routers import CACHE, answers

QUIET = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


def post(url: str, body: object = None) -> None:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    urllib.request.urlopen(request).close()


@contextlib.contextmanager
def servers(engine: str, flags_of_each: list[list[object]], shrink: float = 1, speed: float = 1) -> Iterator[list[str]]:
    """Requests that are `shrink` times smaller take a `speed`th of their time."""
    with contextlib.ExitStack() as stack:
        scales = stack.enter_context(tempfile.NamedTemporaryFile("w"))
        print(json.dumps({"time": shrink / speed, "context": shrink}), file=scales, flush=True)
        env = {**QUIET, "VLLM_SERVER_DEV_MODE": "1", "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo",
               "STAND_IN_SCALES": scales.name}
        processes = {}
        for flags in flags_of_each:
            port = free_port()
            command = [CACHE / engine / "bin/python", ROOT / "tests/real" / engine / "stand_in.py",
                       CACHE / engine / "model", "--port", port, "--served-model-name", "m", *flags]
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL,
                                                           stderr=subprocess.DEVNULL, start_new_session=True, env=env))
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            processes[f"http://127.0.0.1:{port}"] = process
        for url, process in processes.items():
            while not answers(url + "/health"):
                if process.poll() is not None:
                    raise SystemExit(f"{engine} did not start: {process.args!r}")
                time.sleep(0.5)
            if engine == "vllm":
                scale_vllm(url, shrink, speed)
        yield list(processes)


def scale_vllm(url: str, shrink: float, speed: float) -> None:
    for method, value in {"set_context_scale": shrink, "set_time_scale": shrink / speed}.items():
        post(url + "/collective_rpc", {"method": method, "args": [str(value)]})

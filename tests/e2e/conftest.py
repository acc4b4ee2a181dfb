import contextlib
import itertools
import os
import subprocess
import sys

import pytest

import mocks
from harness import KVROUTE, ROOT, Router, call, free_port, wait_until


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(cleanup):
    """Stops a mock or a router when the test ends."""
    def started(thing):
        cleanup.callback(thing.stop)
        return thing
    return started


@pytest.fixture
def serve(start, tmp_path):
    """Starts a router; the keyword arguments are its config."""
    numbers = itertools.count()
    return lambda *flags, env=None, program=KVROUTE, control_port=0, **config: start(
        Router(tmp_path / f"router{next(numbers)}", config, flags, env, program, control_port))


@pytest.fixture
def worker(start):
    return start(mocks.Worker())


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    if "KVROUTE_LLAMA_SERVER" not in os.environ:
        pytest.skip("needs llama.cpp; run scripts/install-llama")
    path = tmp_path_factory.mktemp("model") / "tiny.gguf"
    subprocess.run([sys.executable, ROOT / "tests/e2e/tiny_model.py", path], check=True)
    return path


@pytest.fixture
def llama(tiny_model, cleanup):
    """Starts a llama.cpp server whose cache is its slots alone, and returns its URL."""
    def started(*flags):
        port = free_port()
        process = subprocess.Popen(
            [os.environ["KVROUTE_LLAMA_SERVER"], "-m", tiny_model, "--alias", "tiny", "--host", "127.0.0.1", "--port",
             str(port), "-t", "1", "-c", "4096", "-np", "2", "--cache-ram", "0", "--metrics", *flags],
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)

        def healthy():
            assert process.poll() is None
            with contextlib.suppress(OSError):
                return call(port, "GET", "/health").status == 200
        wait_until(healthy)
        return f"http://127.0.0.1:{port}"
    return started

import contextlib
import os
import subprocess
import sys

import pytest

from harness import ROOT, call, free_port, wait_until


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

"""Runs the commands on a page of the manual, as its reader would."""

import os
import re
import subprocess

from harness import BUILD, ROOT, free_port


def follow(page, folder, worker_ports, prefix=BUILD):
    """Returns what the page's `sh` blocks print. Free ports stand for the usual ones, and `m` for the model."""
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S))
    ports = {"7001": free_port(), "7002": free_port(), **dict(zip(("8000", "8001"), worker_ports))}
    script = re.sub(r"(?<=127.0.0.1:)\d+", lambda found: str(ports[found[0]]), script).replace("my-model", "m")
    done = subprocess.run(["bash", "-euc", "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n" + script], cwd=folder,
                          capture_output=True, text=True, timeout=600,
                          env={**os.environ, "PATH": f"{prefix}/bin:{os.environ['PATH']}",
                               "KVROUTE_LISTEN": str(ports["7001"]), "KVROUTE_CONTROL": str(ports["7002"])})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

"""Starts the proxies that the benchmarks compare, and reads what they cost."""

import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / os.environ.get("KVROUTE_BUILD", "build") / "bin"
KVROUTE = os.environ.get("KVROUTE_PROGRAM", BIN / "kvroute")  # Such as that of a package.
# The proxy has the last core to itself, and the load and the workers share the rest.
CORES = sorted(os.sched_getaffinity(0))
PROXY_CORES, OTHER_CORES = CORES[-1:], CORES[:-1] or CORES

NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr error;
events {{ worker_connections 16384; }}
http {{
  access_log off; keepalive_requests 100000000; tcp_nodelay on;
  client_max_body_size 64m; client_body_buffer_size 64m;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder}; uwsgi_temp_path {folder};
  scgi_temp_path {folder};
  upstream workers {{ {servers} keepalive 1024; keepalive_requests 100000000; }}
  server {{
    listen 127.0.0.1:{port} backlog=4096;
    location / {{
      proxy_pass http://workers; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
      proxy_read_timeout 300s;
    }}
  }}
}}
"""

HAPROXY = """
global
  nbthread 1
  maxconn 6000
defaults
  mode http
  timeout connect 2s
  timeout client 300s
  timeout server 300s
  http-reuse always
  option http-no-delay
listen proxy
  bind 127.0.0.1:{port}
  balance roundrobin
{servers}
"""


@contextlib.contextmanager
def running(command: list[Any], cores: list[int], log: IO[str] | None = None) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)],
                          stdout=log or subprocess.PIPE, stderr=log, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def first_json(process: "subprocess.Popen[str]") -> Any:
    assert process.stdout
    return json.loads(process.stdout.readline())


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass
class Proxy:
    pid: int
    port: int
    control_port: int
    other_pids: tuple[int, ...] = ()  # Of a router that is several programs.

    def cpu_s(self) -> float:
        """User and system time, of all its threads."""
        return sum(int(stat.read_text().split()[0]) for pid in (self.pid, *self.other_pids)
                   for stat in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9

    def _figure(self, pattern: str, text: str) -> float:
        found = re.search(pattern, text, re.M)
        assert found, pattern
        return float(found[1])

    def memory_kb(self, kind: str = "VmRSS") -> float:
        return 1.024 * sum(self._figure(rf"{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
                           for pid in (self.pid, *self.other_pids))

    def metric(self, name: str) -> float:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.control_port}/metrics") as page:
            return self._figure(rf"^{name} (.*)", page.read().decode())


@contextlib.contextmanager
def proxy(name: str, workers: list[int], /, threads: int = 1, **config: Any) -> Iterator[Proxy]:
    """`threads` and `config` are kvroute's."""
    port, control_port = free_port(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "config")
        command: list[Any]
        if name == "nginx":
            servers = " ".join(f"server 127.0.0.1:{each};" for each in workers)
            file.write_text(NGINX.format(folder=folder, port=port, servers=servers))
            # As root it would hand its folders to a user whom a namespace does not have.
            command = ["nginx", "-e", "stderr", "-c", file, *(["-g", "user root;"] if os.geteuid() == 0 else [])]
        elif name == "haproxy":
            servers = "\n".join(f"  server w{each} 127.0.0.1:{each}" for each in workers)
            file.write_text(HAPROXY.format(port=port, servers=servers))
            command = ["haproxy", "-db", "-q", "-f", file]
        else:
            file.write_text(json.dumps({
                "listen": f"127.0.0.1:{port}", "control": {"listen": f"127.0.0.1:{control_port}"}, "threads": threads,
                "log": {"level": "warn"}, "workers": [{"url": f"127.0.0.1:{each}"} for each in workers], **config}))
            command = [KVROUTE, "serve", "--config", file]
        with running(command, PROXY_CORES if threads == 1 else CORES) as process:
            while not listening(port):
                if process.poll() is not None:
                    raise SystemExit(f"{name} did not start")
                time.sleep(0.01)
            yield Proxy(process.pid, port, control_port)


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

"""Runs the built programs, and talks to them."""

import collections
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("KVROUTE_BUILD", "build")
KVROUTE = BUILD / "bin/kvroute"
BENCH = BUILD / "bin/kvroute-bench"
FIXTURES = BUILD / "lib/fixtures"
PATIENCE_S = 60
SANITIZED = "KVROUTE_SANITIZE:STRING=\n" not in (BUILD / "CMakeCache.txt").read_text()


def wait_until(condition, patience_s=PATIENCE_S, pause_s=0.005):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause_s)
    return value


_reserved = collections.deque()


def free_port():
    """A port that refuses connections until a server takes it, and again once that server has stopped.

    A socket that never listens stays bound to it, so the kernel gives it to no test in another process meanwhile.
    """
    holder = socket.socket()
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):  # Servers differ in which they set.
        holder.setsockopt(socket.SOL_SOCKET, option, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved.append(holder)
    if len(_reserved) > 128:  # No test needs as many, so the oldest is of one that has ended.
        _reserved.popleft().close()
    return holder.getsockname()[1]


def run(*arguments, stdin="", env=None, timeout=PATIENCE_S):
    return subprocess.run([str(each) for each in arguments], input=stdin, capture_output=True, text=True,
                          timeout=timeout, env={**os.environ, **(env or {})})


class Reply:
    def __init__(self, response):
        self.status = response.status
        self.headers = response.headers
        self.body = response.read()

    @property
    def json(self):
        return json.loads(self.body)


def begin(port, method, path, body=None, headers=None):
    """Sends a request, and returns its connection."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    data = json.dumps(body).encode() if isinstance(body, (dict, list)) else body
    connection.request(method, path, data, {"Content-Type": "application/json", **(headers or {})})
    return connection


def call(port, method, path, body=None, headers=None):
    connection = begin(port, method, path, body, headers)
    try:
        return Reply(connection.getresponse())
    finally:
        connection.close()


def chat_body(content="hi", **fields):
    return {"model": "m", "messages": [{"role": "user", "content": content}], **fields}


class Router:
    def __init__(self, folder, config, flags=(), env=None, program=KVROUTE, port=None, control_port=None):
        """Its ports are reserved, since what a test sends to a dead router must not reach that of another test."""
        listen, control = (f"127.0.0.1:{free_port() if each is None else each}" for each in (port, control_port))
        self.crashed = False
        self.config_file = folder / "config.json"
        folder.mkdir()
        self.config_file.write_text(json.dumps(config))
        self.log_file = folder / "log"
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [program, "serve", "--config", self.config_file, "--listen", listen, "--control", control,
                 "--plugin-dir", FIXTURES, *flags],
                stderr=log, env={**os.environ, **(env or {})})
        ports = wait_until(self._ports)
        self.port, self.control_port = int(ports[1]), int(ports[2])
        self.picker_port = ports[3] and int(ports[3])
        self.url = f"http://127.0.0.1:{self.port}"

    def _ports(self):
        assert self.process.poll() is None, self.log
        return re.search(r"serving on \S+:(\d+), control on \S+:(\d+),(?: picker on \S+:(\d+),)?", self.log)

    @property
    def log(self):
        return self.log_file.read_text()

    def logs(self, text):
        """Another thread writes the log, so a line may come after the reply that it is about."""
        return wait_until(lambda: text in self.log)

    def post(self, path, body, headers=None):
        return call(self.port, "POST", path, body, headers)

    def chat(self, content="hi", headers=None, **fields):
        return self.post("/v1/chat/completions", chat_body(content, **fields), headers)

    def control(self, path, body=None, headers=None):
        return call(self.control_port, "GET" if body is None else "POST", path, body, headers)

    def explain(self, body, query=""):
        return self.control("/v1/explain" + query, body).json

    def await_models(self):
        wait_until(lambda: all(each["models"] for each in self.workers().values()))
        return self

    def await_weights(self):
        wait_until(lambda: all(each["weights"] != "unmeasured" for each in self.workers().values()))
        return self

    def estimate(self, name, worker=None):
        workers = self.workers()
        return workers[worker or next(iter(workers))]["estimates"][name]

    def pool_metric(self, name, labels=""):
        return self.metric(f'{name}{{pool="default"{labels}}}')

    def outcomes(self):
        counts = {name: self.pool_metric("attempts_total", f',outcome="{name}"')
                  for name in ("ok", "refused", "failed", "cancelled")}
        return {name: count for name, count in counts.items() if count}

    def swap(self, name, query="", **parameters):
        return call(self.control_port, "PUT", "/v1/strategy" + query, {"name": name, "config": parameters})

    def reload(self, **config):
        self.config_file.write_text(json.dumps(config))
        return self.control("/admin/reload", {})

    def metric(self, series):
        return float(re.search(f"^kvroute_{re.escape(series)} (.*)", self.control("/metrics").body.decode(), re.M)[1])

    def resident_kib(self):
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def workers(self):
        return {worker["id"]: worker for worker in self.control("/v1/workers").json["workers"]}

    def kdns(self):
        return {kdn["id"]: kdn for kdn in self.control("/v1/kdns").json["kdns"]}

    def register(self, kind, name, mock, **fields):
        body = {f"{kind}_id": name, "host": "127.0.0.1", "port": mock.port, "meta": {"control_port": mock.port}}
        return self.control(f"/v1/{kind}/register", {**body, **fields})

    def beat(self, kind, name, **fields):
        return self.control(f"/v1/{kind}/heartbeat", {f"{kind}_id": name, **fields})

    def await_indexes(self):
        wait_until(lambda: not any(kdn["stale"] for kdn in self.kdns().values()))
        return self

    def inflight(self):
        return sum(worker["inflight"] for worker in self.workers().values())

    def crash(self):
        self.crashed = True
        self.process.kill()
        self.process.wait()

    def stop(self):
        """A clean exit also shows that no sanitizer had anything to say."""
        if self.crashed:
            return
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.process.wait(PATIENCE_S) == 0, self.log
        finally:
            self.process.kill()
        assert "internal error" not in self.log

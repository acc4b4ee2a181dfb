"""Whether it helps a real engine's cache to be told which conversations will return.

Two like servers run side by side, each behind a kvroute of its own and a proxy. One of the proxies adds the hint. It
goes by what a router can know: a request's conversation, whether that has had a turn before, and how long it is idle.
"""

import argparse
import contextlib
import http.client
import json
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .engines import post, servers
from .on_sglang import GPU_TOKENS, HEADS, HICACHE, SHRINK, SPEED, cells, play
from .routers import Router, print_table
from .simulated import Result

USERS, IDLE_S = 20, 120
TOKEN_BYTES = 23_040  # Of the stand-in's KV.
OFFLOADING: list[object] = [
    "--num-gpu-blocks-override", GPU_TOKENS // 16, "--max-model-len", GPU_TOKENS - 16, "--enable-prompt-tokens-details",
    "--kv-transfer-config", json.dumps({
        "kv_connector": "OffloadingConnector", "kv_role": "kv_both",
        "kv_connector_extra_config": {"cpu_bytes_to_use": 2 * GPU_TOKENS * TOKEN_BYTES}})]

Hint = Callable[[str, bool], dict[str, object]]  # From a conversation, and whether it has returned before.
HINTS: dict[str, tuple[str, list[object], list[object], Hint]] = {
    "SGLang's session-aware cache": (
        "sglang", HICACHE, ["--enable-session-radix-cache"], lambda session, _: {"session_id": session}),
    "SGLang's priority eviction": (
        "sglang", HICACHE, ["--radix-eviction-policy", "priority"], lambda _, is_back: {"priority": int(is_back)}),
    "vLLM's `max_offload_tokens`": (
        "vllm", OFFLOADING, [],
        lambda _, is_back: {} if is_back else {"kv_transfer_params": {"max_offload_tokens": 0}})}


@contextlib.contextmanager
def proxy(url: str, hint: Hint) -> Iterator[str]:
    lock, seen = threading.Lock(), set[str]()
    open_since: dict[str, float] = {}

    def hinted(body: bytes, session: str) -> bytes:
        with lock:
            fields = hint(session, session in seen)
            seen.add(session)
            if "session_id" in fields:  # A name that has been closed cannot be used again.
                fields["session_id"] = next((each for each in open_since if each.startswith(session + "/")),
                                            f"{session}/{time.monotonic()}")
                open_since[str(fields["session_id"])] = time.monotonic()
            idle = [each for each, since in open_since.items() if time.monotonic() - since > IDLE_S / SPEED]
            for each in idle:
                del open_since[each]
        for each in idle:
            post(url + "/close_session", {"session_id": each})
        return json.dumps(json.loads(body) | fields).encode()

    class Handler(BaseHTTPRequestHandler):
        def relay(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if session := self.headers.get("x-session-id"):
                body = hinted(body, session)
            with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as engine, \
                    contextlib.suppress(OSError, http.client.HTTPException):
                engine.request(self.command, self.path, body, {"Content-Type": "application/json"})
                reply = engine.getresponse()
                self.send_response_only(reply.status)
                self.send_header("Content-Type", reply.headers.get("Content-Type", "text/plain"))
                self.end_headers()
                while piece := reply.read1():
                    self.wfile.write(piece)

        do_GET = do_POST = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def side_by_side(name: str, seed: int) -> list[Result]:
    engine, flags, needed, hint = HINTS[name]

    def run(url: str, added: Hint) -> Result:
        with proxy(url, added) as front:
            return play(Router("kvroute"), [front], USERS, seed)

    with servers(engine, [flags, flags + needed], SHRINK, SPEED) as urls, ThreadPoolExecutor() as pool:
        hints: list[Hint] = [lambda *_: {}, hint]
        return list(pool.map(run, urls, hints))


def measure(args: argparse.Namespace) -> None:
    def rows() -> Iterator[list[str]]:
        for name in HINTS:
            runs = [side_by_side(name, seed + 1) for seed in range(args.runs)]
            for side, label in enumerate(("without", "with")):
                yield [name, label, *cells([each[side] for each in runs])]

    print_table(f"{USERS} coding agents on one server with a host tier", ["hint", "", *HEADS], rows())

"""Workers and KDNs that a test can watch and break."""

import contextlib
import hashlib
import json
import math
import re
import select
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import PATIENCE_S, free_port

INJECT = "/v1/kv/inject_ready"
WEIGHING = "weighing"  # The route of the prompts of a weights signature, which are not among those received.

CAPABILITIES = {
    "model": {"identifier": "m", "revision": "1"}, "tokenizer": {"identifier": "t", "revision": "1"},
    "kv_cache": {"layout": "paged", "schema_version": "1", "dtype": "bf16", "block_size": 16},
    "parallelism": {"tensor_parallel_size": 1, "pipeline_parallel_size": 1, "data_parallel_size": 1},
    "runtime": {"vllm_version": "1", "lmcache_version": "1"},
}


def differing(section, **fields):
    return {**CAPABILITIES, section: {**CAPABILITIES[section], **fields}}


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.read_body()
        self.server.dispatch(self)

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while chunks[-1:] != [b""]:
            chunks.append(self.rfile.read(int(self.rfile.readline() or "0", 16) + 2)[:-2])
        return b"".join(chunks)

    do_GET = do_POST = do_PUT = do_DELETE = do_OPTIONS = serve

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, headers=(), content_type="application/json"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in [*headers, ("Content-Type", content_type), ("Content-Length", len(data))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def begin_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def has_hung_up(self):
        self.close_connection = bool(select.select([self.connection], [], [], 0)[0])
        return self.close_connection

    def hang(self):
        """Answers nothing more until the router closes the connection."""
        self.close_connection = True
        self.connection.settimeout(PATIENCE_S)
        if self.connection.recv(1) == b"":
            self.server.hung_up.set()


class Received:
    def __init__(self, exchange):
        self.path, self.headers, self.body = exchange.path, exchange.headers, exchange.body
        self.method = exchange.command
        self.client = exchange.client_address

    @property
    def json(self):
        return json.loads(self.body)


class Mock(ThreadingHTTPServer):
    """`routes` maps a path to a function of the exchange, which replies itself or returns a JSON body."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, port=0, host="127.0.0.1", handler=Exchange):
        super().__init__((host, port or free_port()), handler)
        self.routes = {}
        self.received = []
        self.hung_up = threading.Event()
        self.port = self.server_address[1]
        self.url = f"http://{host}:{self.port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def dispatch(self, exchange):
        is_weighing = exchange.body.startswith(b'{"max_tokens":1,"temperature":0,"logprobs":')
        if exchange.command != "GET" and not is_weighing:
            self.received.append(Received(exchange))
        route = self.routes.get(WEIGHING if is_weighing else exchange.path.split("?")[0])
        if route is None:
            exchange.reply({"detail": "Not Found"}, 404)
        elif (body := route(exchange)) is not None:
            exchange.reply(body)

    def calls(self, path):
        return [each for each in self.received if each.path == path]

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)

    def stop(self):
        self.shutdown()
        # A child that another thread has just forked has a copy of the socket, which would go on listening.
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.server_close()


class Worker(Mock):
    def __init__(self, models=("m",), port=0, host="127.0.0.1"):
        super().__init__(port, host)
        self.models = models
        if models is not None:
            self.routes["/v1/models"] = lambda _: {"data": [{"id": name, "object": "model"} for name in self.models]}
        self.answer(lambda _: {"choices": []})
        self.routes[INJECT] = lambda _: {"ok": True}

    def answer(self, function):
        self.routes["/v1/chat/completions"] = self.routes["/v1/completions"] = function


class Kdn(Mock):
    """`items` maps an id to its fields; `content` is the only one needed."""

    def __init__(self, items, port=0):
        super().__init__(port)
        self.items = items
        self.routes = {"/knowledge/snapshot": self.snapshot, "/knowledge/search/text": self.search}

    def fields(self, kid, wanted):
        item = {"kid": kid, "length": len(self.items[kid]["content"]), "kv_ready": 0, **self.items[kid]}
        return {name: item[name] for name in wanted if name in item}

    def snapshot(self, exchange):
        ask = json.loads(exchange.body)
        page = list(self.items)[ask["offset"]:ask["offset"] + ask["limit"]]
        return {"items": [self.fields(kid, ask["need_fields"]) for kid in page], "count": len(page),
                "limit": ask["limit"], "offset": ask["offset"]}

    def search(self, exchange):
        ask = json.loads(exchange.body)
        ids = ask["knowledge_ids"]
        return {"items": [{"id": kid, **self.fields(kid, ask["need_fields"])} for kid in ids if kid in self.items],
                "miss": [kid for kid in ids if kid not in self.items]}


def embed(text):
    """A stand-in for a model: a hashed bag of words, in 32 dimensions."""
    vector = [0.0] * 32
    for word in re.findall("[a-z0-9]+", text.lower()):
        digest = hashlib.sha256(word.encode()).digest()
        vector[int.from_bytes(digest[:4], "big") % 32] += -1 if digest[4] % 2 else 1
    return [value / (math.hypot(*vector) or 1) for value in vector]


def embedded(text, **fields):
    return {"content": text, "embedding": embed(text), "embed_dim": 32, **fields}


class Embedder(Mock):
    def __init__(self):
        super().__init__()
        self.routes["/v1/embeddings"] = lambda e: {"data": [{"embedding": embed(json.loads(e.body)["input"])}]}

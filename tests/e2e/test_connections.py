"""The edges of TCP, HTTP framing, name look-ups and TLS, on both sides of the router."""

import contextlib
import glob
import http.client
import json
import queue
import socket
import ssl
import struct
import threading

import pytest

import mocks
from harness import KVROUTE, PATIENCE_S, Reply, begin, call, chat_body, wait_until
from servers import make_certificate

CHAT = "/v1/chat/completions"
BODY = json.dumps(chat_body()).encode()
CHUNKED = b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY)
TOKEN = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'


@pytest.fixture
def connect(cleanup):
    return lambda port: cleanup.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE_S))


def request(body, path=CHAT):
    return b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (path.encode(), len(body), body)


def read_reply(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return Reply(response)


def states(router):
    return [each["state"] for each in router.workers().values()]


@pytest.mark.parametrize("reset", [False, True], ids=["closed", "reset"])
@pytest.mark.parametrize("content_type, body, flows", [
    ("application/json", b'{"choices": []}', False),
    ("application/json", b" " * (2 << 20), True),  # More than the router holds back.
    ("text/event-stream", TOKEN * 2, True),
], ids=["held", "large", "events"])
def test_a_reply_that_ends_with_its_connection_is_whole_unless_that_is_reset(serve, worker, content_type, body, flows,
                                                                             reset):
    may_end = threading.Event()

    def answer(exchange):
        exchange.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\n\r\n%s" % (content_type.encode(), body))
        exchange.close_connection = True
        if flows:
            may_end.wait(PATIENCE_S)
        if reset:
            # The server would shut the socket down first, which sends a clean end.
            exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            socket.close(exchange.connection.detach())

    worker.answer(answer)
    router = serve(workers=[worker.url])
    with contextlib.closing(begin(router.port, "POST", CHAT, chat_body(stream="event" in content_type))) as client:
        response = client.getresponse()
        may_end.set()
        if not reset:
            assert (response.status, response.read()) == (200, body)
        elif not flows:
            assert (response.status, Reply(response).json.get("error", {}).get("code")) == (502, "worker_failed")
        elif "event" in content_type:
            assert b"worker_failed" in response.read()
        else:
            with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
                response.read()
    assert wait_until(router.outcomes) == {"failed" if reset else "ok": 1}


LENGTH = f"Content-Length: {len(BODY)}"


@pytest.mark.parametrize("version, headers, body", [
    pytest.param("1.1", ["Host: x", "Transfer-Encoding: gzip, chunked"], CHUNKED, id="gzip and chunked"),
    pytest.param("1.1", ["Host: x", "Transfer-Encoding: gzip", "Transfer-Encoding: chunked"], CHUNKED,
                 id="gzip and chunked on two lines"),
    pytest.param("1.1", ["Host: x", "Transfer-Encoding: chunked", LENGTH], CHUNKED, id="chunked and a length"),
    pytest.param("1.1", ["Host: x", LENGTH, "Transfer-Encoding: chunked"], CHUNKED, id="a length and chunked"),
    pytest.param("1.1", ["Host: x", "Transfer-Encoding: identity", LENGTH], BODY, id="identity and a length"),
    pytest.param("1.0", ["Host: x", "Transfer-Encoding: chunked"], CHUNKED, id="chunked on 1.0"),
    pytest.param("1.1", [LENGTH], BODY, id="no host"),
    pytest.param("1.1", ["Host: x", "Host: y", LENGTH], BODY, id="two hosts"),
])
def test_a_request_that_could_be_read_in_two_ways_is_400_and_reaches_no_worker(serve, worker, connect, version, headers,
                                                                               body):
    router = serve(workers=[worker.url])
    client = connect(router.port)
    client.sendall("\r\n".join([f"POST {CHAT} HTTP/{version}", *headers, "", ""]).encode() + body)
    reply = read_reply(client)
    assert reply.status == 400 and reply.json["error"]["code"] == "invalid_http"
    assert client.recv(1) == b"" and not worker.received


def test_http_1_0_needs_no_host(serve, worker, connect):
    client = connect(serve(workers=[worker.url]).port)
    client.sendall(f"POST {CHAT} HTTP/1.0\r\n{LENGTH}\r\n\r\n".encode() + BODY)
    assert read_reply(client).status == 200 and worker.received[0].body == BODY


class Hosts:
    """The only names that a router with `env` can look up."""

    def __init__(self, folder):
        wrappers = glob.glob("/usr/lib/*/libnss_wrapper.so")
        if not wrappers:
            pytest.skip("needs nss_wrapper")
        self.file = folder / "hosts"
        self.env = {"LD_PRELOAD": wrappers[0], "NSS_WRAPPER_HOSTS": str(self.file)}

    def write(self, *lines):
        self.file.with_name("next").write_text("".join(f"{line}\n" for line in ("127.0.0.1 localhost", *lines)))
        self.file.with_name("next").replace(self.file)


@pytest.mark.unsanitized  # nss_wrapper cannot be loaded beside a sanitizer.
def test_a_worker_whose_name_stops_resolving_is_served_at_its_last_address(serve, start, tmp_path):
    def closing(body):
        """So that each call needs a new connection."""
        return lambda exchange: exchange.reply(body, headers=[("Connection", "close")])

    def cached_tokens():
        return [each["cached_tokens"] for each in router.explain(chat_body("long " * 500))["workers"]]

    worker, hosts, probes = start(mocks.Worker(host="127.0.0.2")), Hosts(tmp_path), []
    worker.answer(closing({}))
    worker.routes["/v1/models"] = closing({"data": [{"id": "m"}]})
    worker.routes["/health"] = lambda exchange: probes.append(closing({})(exchange))
    hosts.write("127.0.0.2 worker.test")
    router = serve(workers=[f"worker.test:{worker.port}"], health={"interval_s": 0.02}, env=hosts.env)
    assert router.chat("long " * 500).status == 200
    before = cached_tokens()
    assert before[0] > 0

    def serves():
        assert router.chat().status == 200 and states(router) == ["up"]
        return True

    # The next look-up fails on this line, as nss_wrapper says in the log. The later ones find no such name.
    hosts.write("broken")
    wait_until(lambda: serves() and "NWRAP_ERROR" in router.log, pause_s=0.05)
    wanted = len(probes) + 20
    wait_until(lambda: serves() and len(probes) >= wanted)
    assert "is down" not in router.log and cached_tokens() == before


@pytest.mark.unsanitized  # nss_wrapper cannot be loaded beside a sanitizer.
@pytest.mark.parametrize("addresses", [("127.0.0.2", "127.0.0.3"), ("127.0.0.3", "127.0.0.2")], ids="-".join)
def test_a_host_is_reached_at_whichever_of_its_addresses_listens(serve, start, cleanup, tmp_path, addresses):
    worker, hosts = start(mocks.Worker(host="127.0.0.3")), Hosts(tmp_path)
    cleanup.enter_context(socket.socket()).bind(("127.0.0.2", worker.port))  # It never listens, so it refuses.
    worker.answer(lambda exchange: exchange.reply({}, headers=[("Connection", "close")]))
    hosts.write(*(f"{address} worker.test" for address in addresses))
    router = serve(workers=[f"worker.test:{worker.port}"], env=hosts.env)
    assert [router.chat().status for _ in range(10)] == [200] * 10
    assert router.outcomes() == {"ok": 10} and states(router) == ["up"]


@pytest.mark.parametrize("expect", [b"", b"Expect: 100-continue\r\n"], ids=["plain", "expect"])
def test_the_control_port_refuses_a_caller_without_the_token_before_its_body(serve, connect, expect):
    router = serve(control={"token_env": "TOKEN"}, env={"TOKEN": "t"})
    client = connect(router.control_port)
    client.sendall(b"POST /v1/instance/register HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000000\r\n%s\r\n"
                   % expect)
    assert client.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 401"


def test_a_client_that_has_finished_writing_still_gets_its_answer(serve, worker):
    router = serve(workers=[worker.url])
    wait_until(lambda: router.control("/readyz").status == 200)

    def status_line():
        with socket.create_connection(("127.0.0.1", router.port), PATIENCE_S) as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # The request and its end then come together.
            client.sendall(b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n")
            client.shutdown(socket.SHUT_WR)
            with client.makefile("rb") as reply:
                return reply.readline()

    assert [status_line() for _ in range(100)].count(b"HTTP/1.1 200 OK\r\n") == 100


def pipeline_a_large_request(router, worker, client):
    client.sendall(request(BODY))
    wait_until(lambda: worker.received)
    # The router need not read it all, so the client sends as much as the buffers take.
    client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
    assert client.send(request(json.dumps(chat_body("x" * (2 << 20))).encode())) > 160 << 10
    # On one thread, these give the router its turns to read all that it will.
    assert {call(router.port, "GET", "/health").status for _ in range(20)} == {200}
    assert router.inflight() == 1


@pytest.mark.parametrize("reset", [False, True], ids=["closed", "reset"])
def test_a_hang_up_behind_a_large_pipelined_request_frees_the_booking(serve, worker, connect, reset):
    worker.answer(mocks.Exchange.hang)
    router = serve(workers=[worker.url], threads=1)
    client = connect(router.port)
    pipeline_a_large_request(router, worker, client)
    if reset:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    # The worker would give up by itself after PATIENCE_S.
    wait_until(lambda: router.metric("bookings") == router.inflight() == 0, PATIENCE_S / 2)
    assert worker.hung_up.wait(PATIENCE_S) and len(worker.received) == 1


def test_a_large_pipelined_request_does_not_cost_the_one_ahead_its_reply(serve, worker, connect):
    release = threading.Event()
    worker.answer(lambda _: {"released": release.wait(PATIENCE_S)})
    router = serve(workers=[worker.url], threads=1)
    client = connect(router.port)
    pipeline_a_large_request(router, worker, client)
    release.set()
    with client.makefile("rb", buffering=0) as reply:
        assert reply.readline() == b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
def limited(tmp_path):
    """The program, with a limit of 256 open files."""
    program = tmp_path / "limited"
    program.write_text(f'#!/bin/sh\nulimit -n 256 && exec "{KVROUTE}" "$@"\n')
    program.chmod(0o755)
    return program


@pytest.mark.unsanitized  # The sanitizers need descriptors of their own.
def test_idle_clients_cannot_take_the_descriptors_of_the_control_port_and_the_probes(serve, worker, connect, limited):
    probes = []
    worker.routes["/health"] = lambda exchange: probes.append(exchange.reply({}, headers=[("Connection", "close")]))
    router = serve(program=limited, workers=[worker.url], health={"interval_s": 0.02},
                   timeouts={"request_s": 600, "keep_alive_s": 600})
    crowd = [connect(router.port) for _ in range(400)]

    # Each probe needs a new connection, and these give the router the time to accept all that it will.
    wanted = len(probes) + 20
    wait_until(lambda: len(probes) >= wanted or "out of file descriptors" in router.log)
    assert router.control("/healthz").status == 200
    wait_until(lambda: len(probes) >= wanted)
    assert states(router) == ["up"] and "is down" not in router.log
    for each in crowd:
        each.close()
    wait_until(lambda: router.chat().status == 200)


class TlsClient:
    """Reads one record at a time."""

    def __init__(self, connection, ca_file):
        self.connection, self.incoming, self.outgoing = connection, ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = ssl.create_default_context(cafile=ca_file).wrap_bio(self.incoming, self.outgoing,
                                                                       server_hostname="127.0.0.1")
        while True:
            try:
                return self.tls.do_handshake()
            except ssl.SSLWantReadError:
                self.connection.sendall(self.outgoing.read())
                self.take_record()

    def take(self, size):
        data = b""
        while len(data) < size:
            more = self.connection.recv(size - len(data))
            assert more, "the router closed the connection"
            data += more
        self.incoming.write(data)
        return data

    def take_record(self):
        self.take(int.from_bytes(self.take(5)[3:], "big"))

    def send(self, data):
        self.tls.write(data)
        self.connection.sendall(self.outgoing.read())

    def record(self):
        """The text of the next record that has any. A session ticket has none."""
        while True:
            self.take_record()
            with contextlib.suppress(ssl.SSLWantReadError):
                return self.tls.read(1 << 16)


def test_a_streamed_chunk_is_one_tls_record(serve, worker, connect, tmp_path):
    events = queue.Queue()

    def answer(exchange):
        exchange.begin_stream()
        for event in iter(events.get, None):
            exchange.chunk(event)

    worker.answer(answer)
    cert, key = make_certificate(tmp_path, "router")
    client = TlsClient(connect(serve(workers=[worker.url], tls={"cert_file": cert, "key_file": key}).port), cert)
    client.send(request(json.dumps(chat_body(stream=True)).encode()))
    events.put(TOKEN)
    opening = b""
    while not opening.endswith(TOKEN + b"\r\n"):
        opening += client.record()
    for size in (1, 100, 4000):
        event = TOKEN.replace(b'"a"', b'"%s"' % (b"a" * size))
        events.put(event)
        assert client.record() == b"%x\r\n%s\r\n" % (len(event), event)
    events.put(b"data: [DONE]\n\n")
    events.put(b"")
    events.put(None)


@pytest.mark.unsanitized
def test_idle_connections_keep_nobody_from_an_answer(serve, connect, limited):
    router = serve(limits={"max_connections": 4}, timeouts={"keep_alive_s": 600, "request_s": 600},
                   program=limited)
    for port in (router.port, router.control_port):
        for _ in range(150):
            connect(port)
    assert router.control("/healthz").status == 200
    assert router.chat().json["error"]["code"] == "overloaded"


def test_pipelined_requests_beyond_the_limit_on_a_body_are_all_answered(serve, worker):
    body = json.dumps(chat_body("x" * 200_000))
    request = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    router = serve(workers=[worker.url], limits={"max_body_bytes": 300_000})
    with socket.create_connection(("127.0.0.1", router.port), PATIENCE_S) as client:
        client.sendall(request.encode() * 6 + b"GET /health HTTP/1.0\r\n\r\n")
        assert client.makefile("rb").read().count(b"200 OK") == 7

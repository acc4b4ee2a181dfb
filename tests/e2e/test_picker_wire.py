"""The picker's port, with callers that no sound gateway is like, and its config."""

import json
import random
import signal
import socket
import struct

import h2.config
import h2.connection
import h2.events
import pytest

import ext_proc
from ext_proc import DESTINATION, HEALTH, PROCESS, REQUEST, RESPONSE, Answer, at, body, field, headers
from gateways import picking
from harness import KVROUTE, PATIENCE_S, chat_body, run, wait_until
from vllm_mock import CHAT, stream

HEAD = [(":method", "POST"), (":path", CHAT), ("content-type", "application/json")]
ASK = [headers(REQUEST, HEAD), body(REQUEST, json.dumps(chat_body(stream=True)).encode(), True)]
REPLY_HEAD = headers(RESPONSE, [(":status", "200"), ("content-type", "text/event-stream")])
TOKEN = stream(CHAT).tokens[0]


def framed(message, flag=0):
    return struct.pack(">BI", flag, len(message)) + message


class Caller:
    """One HTTP/2 connection, which reads only when it is told to."""

    def __init__(self, router):
        self.socket = socket.create_connection(("127.0.0.1", router.picker_port), PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
        self.h2.initiate_connection()
        self.received, self.trailers, self.resets, self.takes_data = {}, {}, set(), True

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def read(self):
        data = self.socket.recv(1 << 16)
        assert data, "the picker has closed the connection"
        for event in self.h2.receive_data(data):
            if isinstance(event, h2.events.DataReceived):
                self.received[event.stream_id] += event.data
                if self.takes_data:
                    self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.TrailersReceived):
                self.trailers[event.stream_id] = dict(event.headers)
            elif isinstance(event, h2.events.StreamReset):
                self.resets.add(event.stream_id)
        self.flush()

    def open(self, *messages, method=PROCESS):
        number = self.h2.get_next_available_stream_id()
        self.received[number] = b""
        self.h2.send_headers(number, [(":method", "POST"), (":scheme", "http"), (":authority", "picker"),
                                      (":path", method), ("content-type", "application/grpc")])
        return self.send(number, *messages)

    def send(self, number, *messages, raw=b""):
        data = b"".join(map(framed, messages)) + raw
        while data:
            while not (room := min(self.h2.local_flow_control_window(number), self.h2.max_outbound_frame_size)):
                self.read()
            self.h2.send_data(number, data[:room])
            data = data[room:]
            self.flush()
        self.flush()
        return number

    def message(self, number):
        while len(data := self.received[number]) < 5 + (size := int.from_bytes(data[1:5], "big")):
            self.read()
        self.received[number] = data[5 + size:]
        return data[5:5 + size]

    def answer(self, number):
        return Answer(self.message(number))

    def refusal(self, number):
        while (answer := self.answer(number)).kind != "immediate":
            pass
        return answer.status

    def status(self, number):
        while number not in self.trailers:
            self.read()
        return int(self.trailers[number]["grpc-status"])

    def routed(self):
        """Returns a stream whose request has been sent on to its worker."""
        number = self.open(*ASK)
        assert [self.answer(number).kind for _ in range(2)] == ["request headers", "request body"]
        return number

    def health(self, service):
        return at(self.message(self.open(field(1, service), method=HEALTH)), 1)

    def await_close(self):
        try:
            while self.socket.recv(1 << 16):
                pass
        except ConnectionResetError:
            pass

    def stop(self):
        self.socket.close()


@pytest.fixture
def picker(serve, start, worker):
    def started(**config):
        router = serve(**{"workers": [worker.url], "picker": picking(), **config})
        return router, start(Caller(router))
    return started


def test_the_choice_is_named_twice_and_the_clients_own_is_overwritten(picker, worker):
    _, caller = picker()
    head = [*HEAD, (DESTINATION, "127.0.0.1:1"), (DESTINATION, "127.0.0.1:2")]
    choice, address = caller.answer(caller.open(headers(REQUEST, head), ASK[1])), f"127.0.0.1:{worker.port}"
    assert [value for name, value in choice.apply(head) if name == DESTINATION] == [address] and choice.clears_route
    assert choice.metadata == ext_proc.entry("envoy.lb", field(5, ext_proc.entry(DESTINATION, field(3, address))))
    assert caller.refusal(caller.open(headers(REQUEST, HEAD, subset=[]), ASK[1])) == 503


def test_trailers_end_both_bodies(picker):
    router, caller = picker()
    number = caller.open(ASK[0], body(REQUEST, json.dumps(chat_body()).encode()), ext_proc.trailers(REQUEST))
    answers = [caller.answer(number) for _ in range(3)]
    caller.send(number, headers(RESPONSE, [(":status", "200")]), body(RESPONSE, b"{}"), ext_proc.trailers(RESPONSE))
    answers += [caller.answer(number) for _ in range(3)]
    assert [each.kind for each in answers] == [f"{side} {part}" for side in ("request", "response")
                                               for part in ("headers", "body", "trailers")]
    assert not any(each.is_last for each in answers) and answers[4].body == b"{}"
    assert caller.status(number) == 0 and router.outcomes() == {"ok": 1}


def test_health_is_answered_and_fails_once_the_router_is_stopping(picker):
    router, caller = picker(workers=[], timeouts={"shutdown_delay_s": 600})
    services = ["liveness", "", "readiness", "envoy.service.ext_proc.v3.ExternalProcessor"]
    assert [caller.health(each) for each in services] == [1, 1, 1, 1]
    assert [caller.status(caller.open(*messages, method=method)) for method, *messages in [
        (HEALTH, field(1, "other")), (HEALTH, b"\x0a\x7f"), ("/grpc.health.v1.Health/Watch",)]] == [5, 3, 12]
    router.process.send_signal(signal.SIGTERM)
    wait_until(lambda: [caller.health(each) for each in services] == [1, 2, 2, 2])


def test_each_bad_request_gets_its_own_refusal_and_the_connection_goes_on(picker):
    router, caller = picker(limits={"max_body_bytes": 1000}, timeouts={"request_s": 0.5})
    for status, messages in [
            (400, [b"\xff\xff"]), (400, [b""]), (400, [ASK[1]]), (400, [ASK[0], ASK[0]]),
            (400, [headers(REQUEST, HEAD[1:])]), (400, [headers(REQUEST, [*HEAD, ("x", "a\r\nb: c")])]),
            (400, [headers(REQUEST, [HEAD[0], (":path", "/a b")])]), (408, [ASK[0]]),
            (413, [ASK[0], *[body(REQUEST, b" " * 600)] * 2]),
            (413, [headers(REQUEST, [*HEAD, ("content-length", "1001")])]),
            (431, [headers(REQUEST, [*HEAD, ("x", "a" * 70_000)])]), (431, [headers(REQUEST, HEAD * 100)]),
            (500, [headers(REQUEST, HEAD, mode=2)])]:
        assert caller.refusal(caller.open(*messages)) == status, messages[0][:60]
    assert caller.refusal(caller.send(caller.open(), raw=framed(ASK[0], flag=1))) == 400
    assert caller.refusal(caller.send(caller.open(ASK[0]), raw=b"\0\xff\xff\xff\xff")) == 413
    assert router.inflight() == 0 and caller.routed()


def test_bodies_share_the_data_ports_memory(picker):
    router, caller = picker(limits={"max_buffered_bytes": 200_000})
    unfinished = caller.open(ASK[0], body(REQUEST, b" " * 150_000))
    wait_until(lambda: router.chat("a" * 60_000).status == 503)
    assert caller.refusal(caller.open(ASK[0], body(REQUEST, b" " * 60_000))) == 503
    caller.h2.reset_stream(unfinished)
    caller.flush()
    wait_until(lambda: router.chat("a" * 60_000).status == 200)


@pytest.mark.threads
@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.parametrize("fault", ["bad message", "out of turn", "half close", "reset", "bad frame", "silence"])
def test_no_fault_of_a_gateway_leaves_a_booking_or_counts_against_the_worker(picker, fault, has_begun):
    router, caller = picker(health={"eject_after": 1}, timeouts={"keep_alive_s": 1 if fault == "silence" else 600})
    number = caller.routed()
    if has_begun:
        caller.send(number, REPLY_HEAD, body(RESPONSE, TOKEN))
        assert [caller.answer(number).body for _ in range(2)] == [b"", TOKEN]
    {"bad message": lambda: caller.send(number, b"\xff"), "out of turn": lambda: caller.send(number, ASK[0]),
     "half close": lambda: caller.h2.end_stream(number), "reset": lambda: caller.h2.reset_stream(number),
     "bad frame": lambda: caller.socket.sendall(bytes.fromhex("000001080000000000ff")), "silence": int}[fault]()
    caller.flush()
    wait_until(lambda: router.outcomes() == {"cancelled": 1})
    assert router.inflight() == 0 and [each["state"] for each in router.workers().values()] == ["up"]


def test_a_gateway_that_takes_nothing_is_slowed_and_then_given_up(picker):
    router, caller = picker(timeouts={"send_s": 0.5})
    number, sent = caller.routed(), 0
    caller.takes_data = False
    caller.send(number, REPLY_HEAD)
    piece = framed(body(RESPONSE, TOKEN * 100))
    while number not in caller.resets:
        if caller.h2.local_flow_control_window(number) < len(piece):
            caller.read()
        else:
            sent += len(piece)
            caller.send(number, raw=piece)
    assert sent < 2_000_000
    wait_until(lambda: router.inflight() == 0)


def test_thousands_of_resets_are_no_attack(picker):
    router, caller = picker()
    for _ in range(1500):
        caller.h2.reset_stream(caller.open())
    assert caller.routed() and router.inflight() == 1


def test_mangled_bytes_never_crash_it_or_leave_a_booking(picker, start):
    router, _ = picker()
    rng = random.Random(1)
    for _ in range(300):
        caller = Caller(router)
        caller.flush = int
        caller.open(*ASK, REPLY_HEAD, body(RESPONSE, TOKEN))
        data = bytearray(caller.h2.data_to_send())
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        caller.socket.sendall(data)
        caller.socket.shutdown(socket.SHUT_WR)
        caller.await_close()
        caller.stop()
    wait_until(lambda: router.inflight() == 0)
    assert router.outcomes()["cancelled"] > 10 and start(Caller(router)).routed()


def test_a_stream_that_crosses_the_notice_of_a_drain_is_served(picker):
    router, caller = picker()
    assert caller.status(caller.open(b"", method=HEALTH)) == 0
    router.process.send_signal(signal.SIGTERM)
    ping, goaway = (caller.socket.recv(17, socket.MSG_WAITALL) for _ in range(2))  # h2 would take them for the end.
    assert (ping[3], goaway[3]) == (6, 7)
    assert caller.routed() and router.process.poll() is None


def test_a_gateway_that_says_nothing_does_not_hold_a_stop_up(picker):
    router, caller = picker(timeouts={"keep_alive_s": 600, "drain_s": 600})
    assert caller.health("") == 1
    router.process.send_signal(signal.SIGTERM)
    assert router.process.wait(PATIENCE_S) == 0


def test_only_the_stated_addresses_may_call(picker):
    router, caller = picker(picker=picking(allow_from=["10.0.0.0/8"]))
    assert caller.socket.recv(1) == b""
    router.logs("refused a connection from 127.0.0.1: that address is not in allow_from")
    assert picker(picker=picking(allow_from="127.0.0.0/8"))[1].health("") == 1


def test_port_0_takes_a_free_port_which_the_start_up_line_names(picker):
    router, caller = picker(port=0, control_port=0, picker={"listen": "127.0.0.1:0"})
    assert (router.chat().status, len(router.workers()), caller.health("")) == (200, 1, 1)


def check(**config):
    return run(KVROUTE, "config", "check", "-", stdin=json.dumps(config))


@pytest.mark.parametrize(("section", "problem"), [
    ({}, "picker: has no listen"), ({"listen": "0.0.0.0:9002"}, "set picker.allow_from or picker.tls.ca_file"),
    ({"listen": 7001}, "listen and picker.listen are both"), ({"listen": 9002, "allow_from": ["x"]}, "allow_from[0]"),
    ({"listen": 9002, "tls": {"ca_file": "a"}}, "picker.tls: needs cert_file"),
    ({"listen": 9002, "tls": {"cert_file": "a", "key_file": "b"}}, "picker.tls.cert_file: cannot use")])
def test_a_bad_section_is_named(section, problem):
    done = check(picker=section)
    assert done.returncode == 2 and problem in done.stderr


def test_config_check_names_each_setting_that_has_no_effect():
    idle = {"retries": {"max_attempts": 2}, "resume": {"enabled": True}, "admission": {"keep_alive_s": 5},
            "models": {"big": {"fallback": ["small"]}},
            "workers": ["w:1", {"url": "https://p:1", "role": "prefill", "kv_transfer": "nixl"}]}
    assert check(**idle).stderr == "" == check(picker=picking(), queue={"max_length": 9}, workers=["w:1"]).stderr
    done = check(picker=picking(), **idle)
    assert done.returncode == 0 and [line.split(": ")[2].split(" has no effect")[0]
                                     for line in done.stderr.splitlines()] == [
        "retries.max_attempts", "resume.enabled", "admission.keep_alive_s", "workers[1].kv_transfer", "workers[1].role",
        "https in workers[1].url", "after a worker's error, models.big.fallback"]

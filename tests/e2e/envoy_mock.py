"""A gateway that does what Envoy 1.40 was seen to do with deploy/envoy.yaml, on Debian's gRPC library.

Its arguments are its own port, the picker's, and for TLS the files of the authority, its certificate and its key.
"""

import contextlib
import http.client
import queue
import select
import socket
import sys
import threading
from pathlib import Path

import grpc

import ext_proc
from ext_proc import DESTINATION, REQUEST, RESPONSE
from gateways import DENIED, IMPATIENT, SUBSET
from mocks import Exchange, Mock

PIECE_BYTES = 32768
FRAMING = {"content-length", "transfer-encoding", "connection", "keep-alive", "expect"}
NO_REPLY = "upstream connect error or disconnect/reset before headers. reset reason: "
REFUSED = "remote connection failure, transport failure reason: delayed connect error: Connection refused"


class Passage(Exchange):
    def serve(self):
        self.body, self.messages, self.worker, self.has_begun = self.read_body(), queue.Queue(), None, False
        self.close_connection, self.has_shown_body, self.is_over = True, False, threading.Event()
        self.call = self.server.process(iter(self.messages.get, None))
        threading.Thread(target=self.watch_client, daemon=True).start()
        try:
            self.send_request()
            self.obey()
        except grpc.RpcError:
            if not self.has_begun and not self.is_over.is_set():
                self.reply(b"", 500, [("Connection", "close")])
        finally:
            self.end()

    do_GET = do_POST = do_DELETE = do_OPTIONS = serve

    def end(self):
        self.is_over.set()
        self.call.cancel()
        self.messages.put(None)
        with contextlib.suppress(OSError, AttributeError):
            self.worker.shutdown(socket.SHUT_RDWR)

    def watch_client(self):
        with contextlib.suppress(OSError, ValueError):
            select.select([self.connection], [], [])
        self.end()

    def send_request(self):
        if DENIED in self.headers:
            return self.fail("RBAC: access denied", 403)
        self.is_sent_on = False
        if IMPATIENT in self.headers:
            threading.Timer(0.5, lambda: self.is_sent_on or self.fail("stream timeout", 504)).start()
        self.head = [(":authority", self.headers["Host"]), (":path", self.path), (":method", self.command),
                     *((name.lower(), value) for name, value in self.headers.items()
                       if name.lower() not in ("host", "connection", "transfer-encoding")),
                     ("x-forwarded-proto", "http")]
        subset = self.headers[SUBSET].split(",") if SUBSET in self.headers else None
        is_upgrade = "Upgrade" in self.headers
        self.messages.put(ext_proc.headers(REQUEST, self.head, not self.body and not is_upgrade, subset))
        for start in range(0, len(self.body), PIECE_BYTES):
            self.messages.put(ext_proc.body(REQUEST, self.body[start:start + PIECE_BYTES]))
        if self.body:
            self.messages.put(ext_proc.body(REQUEST, b"", True))

    def obey(self):
        pieces = []
        for answer in map(ext_proc.Answer, self.call):
            if answer.kind == "immediate":
                if not self.has_begun:  # Or else the client's connection is reset.
                    head = dict(answer.apply([("content-type", "text/plain"), ("connection", "close")]))
                    content_type = head.pop("content-type")
                    self.reply(answer.body, answer.status, head.items(), content_type)
                return
            if answer.kind == "response body" and not self.has_shown_body:
                return None
            if answer.kind == "request headers":
                self.head = answer.apply(self.head)
            if answer.kind == "request body":
                pieces.append(answer.body)
            if answer.kind.startswith("request") and (answer.is_last or not self.body):
                threading.Thread(target=self.call_worker, args=[pieces], daemon=True).start()
            if answer.kind == "response headers":
                self.begin_reply(answer.apply(self.reply_head))
            if answer.kind == "response body" and answer.body:
                self.chunk(answer.body)
            if answer.kind.startswith("response") and (answer.is_last or self.is_reply_empty):
                return self.chunk(b"")

    def begin_reply(self, head):
        self.has_begun = True
        self.send_response_only(int(dict(head)[":status"]))
        for name, value in head:
            if name not in FRAMING and name[0] != ":":
                self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()

    def show_reply(self, status, pairs, is_empty=False):
        self.reply_head, self.is_reply_empty = [(":status", str(status)), *pairs], is_empty
        self.messages.put(ext_proc.headers(RESPONSE, self.reply_head, is_empty))

    def fail(self, words, status=503):
        self.show_reply(status, [("content-length", str(len(words))), ("content-type", "text/plain")])
        self.show_body(words.encode(), True)

    def show_body(self, piece, is_last=False):
        self.has_shown_body = True
        self.messages.put(ext_proc.body(RESPONSE, piece, is_last))

    def call_worker(self, pieces):
        head, self.is_sent_on = dict(self.head), True
        host, _, port = head.get(DESTINATION, "").rpartition(":")
        if not host.replace(".", "").isdigit():
            return self.fail("no healthy upstream")
        connection = http.client.HTTPConnection(host, int(port), timeout=0.2 if IMPATIENT in head else None)
        try:
            connection.putrequest(head[":method"], head[":path"], skip_accept_encoding=True)
            for name, value in self.head:
                if name not in FRAMING and name[0] != ":":
                    connection.putheader(name, value)
            if self.body:
                connection.putheader("Transfer-Encoding", "chunked")
            connection.endheaders(pieces if self.body else None, encode_chunked=True)
            self.worker = connection.sock
            if self.is_over.is_set():
                return connection.close()
            reply = connection.getresponse()
        except TimeoutError:
            return self.fail("upstream request timeout", 504)
        except OSError as error:
            reason = REFUSED if isinstance(error, ConnectionRefusedError) else "connection termination"
            return self.fail(NO_REPLY + reason)
        self.show_reply(reply.status, [(name.lower(), value) for name, value in reply.getheaders()], reply.length == 0)
        try:
            while piece := reply.read1(PIECE_BYTES):
                self.show_body(piece)
            if not self.is_reply_empty:
                self.show_body(b"", True)
        except (OSError, http.client.HTTPException):
            self.end()
        connection.close()


def main(port, picker_port, *tls_files):
    target, options = f"127.0.0.1:{picker_port}", [("grpc.enable_http_proxy", 0)]
    authority, *own = [Path(each).read_bytes() for each in tls_files] or [None]
    channel = (grpc.secure_channel(target, grpc.ssl_channel_credentials(authority, *reversed(own)), options)
               if authority else grpc.insecure_channel(target, options))
    Mock.process = channel.stream_stream(ext_proc.PROCESS)
    Mock(int(port), handler=Passage)
    threading.Event().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])

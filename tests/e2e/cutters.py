"""Mocks that stand before real servers, pass everything on, and cut streams short."""

import json

import mocks
from harness import call


class Cutters:
    """Each stream takes the next of `cuts`, and breaks after that many events. `cut` may choose in its place."""

    def __init__(self, start, ports):
        self.cuts, self.streams = [], []
        self.urls = [start(self.before(each)).url for each in ports]

    def before(self, port):
        mock = mocks.Worker()
        mock.dispatch = lambda exchange: self.relay(exchange, port)
        return mock

    def cut(self, ask, events):
        return self.cuts.pop(0) if self.cuts else None

    def relay(self, exchange, port):
        reply = call(port, exchange.command, exchange.path, exchange.body or None)
        kind = reply.headers.get("Content-Type", "text/plain")
        if not kind.startswith("text/event-stream"):
            return exchange.reply(reply.body, reply.status, content_type=kind)
        self.streams.append(json.loads(exchange.body))
        events = [each + b"\n\n" for each in reply.body.split(b"\n\n")[:-1]]
        cut = self.cut(self.streams[-1], events)
        exchange.begin_stream()
        for each in [*events, b""] if cut is None else events[:cut]:
            exchange.chunk(each)
        exchange.close_connection = True

    def went_by_ids(self):
        return sum("kv_transfer_params" in each or isinstance(each.get("prompt"), list) for each in self.streams)

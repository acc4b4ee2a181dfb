"""Replays what CacheRoute's Scheduler and Proxy control plane were recorded to do."""

import json
import re

from harness import ROOT, call, free_port
from mocks import Embedder, Kdn, Worker, embedded

# Times, random ids and free text.
LOOSE = re.compile(r"(_at|_ts|\.msg|\.ctx\.error|^body\.detail|\.error|trace-id|created-at)$")

# For each difference in docs/cacheroute.md, the places where it shows, as "step path" patterns.
DIFFERENCES = {
    "statuses": ["proxy-429 status", "(chat-proxy-503|proxy-unreachable) (status|body)",
                 "chat-(not-streamed|stream-kvcache|stream-text) content_type"],
    "errors": ["(chat-no-nodes|no-model|no-prompt|empty-messages|body-not-object|bad-max-tokens) .*",
               "bad-json body.(error|detail)", "healthz-on-data-port body.detail"],
    "no-kdn": ["completions-no-kdn .*"],
    "history": ["envelope-history-dropped body.echo_body.Prompt.(user_prompt|token_length)"],
    "temperature": ["envelope-history-dropped body.echo_body.Prompt.temperature"],
    "content": ["envelope-content-parts body.echo_body.Prompt.(user_prompt|token_length)", "envelope-content-null .*"],
    "keys": [".* envelope.headers.authorization"],
    "load": ["proxy-list-after-(partial|register-again) body.(inflight|qps_1m|gpu_util)",
             "(kdn-list|status|strategy) body.*(items|qps_1m)"],
    "union": ["refresh-two-kdns-. body.(added|removed|entries)"],
    "refresh": ["refresh-one-kdn-down status"],
    "vectors": ["status body.faiss_total"],
    "unit-fields": ["status body.unit_fields"],
    "counters": ["strategy body.strategy_debug.counters.requests_total"],
    "healthz": ["proxy-healthz body.ttl_s"],
}


def differences(recorded, ours, path):
    """Yields the paths at which we differ. Fields of our own do not count."""
    if isinstance(recorded, dict) and isinstance(ours, dict):
        for key, value in recorded.items():
            yield from differences(value, ours[key], f"{path}.{key}") if key in ours else [f"{path}.{key}"]
    elif isinstance(recorded, list) and isinstance(ours, list) and len(recorded) == len(ours):
        for pair in zip(recorded, ours):
            yield from differences(*pair, path)
    elif type(recorded) is not type(ours):
        yield path
    elif recorded != ours and not LOOSE.search(path) and not re.fullmatch("pxy_[0-9a-f]{12}", str(ours)):
        yield path


def encoded(message):
    if message["body"] is None:
        return b""
    return (message["body"] if message.get("body_is_text") else json.dumps(message["body"])).encode()


class Replay:
    def __init__(self, serve, start):
        self.kdns = [start(Kdn({})), start(Kdn({}))]
        self.proxy = start(Worker(models=None))
        self.generated_id = b""
        ports = {"29101": self.kdns[0].port, "29102": self.kdns[1].port, "28001": self.proxy.port,
                 "39515": self.proxy.port, "48153": free_port(), "29001": free_port()}
        text = re.sub(rf"\b({'|'.join(ports)})\b", lambda match: str(ports[match[0]]),
                      (ROOT / "tests/vectors/wire.jsonl").read_text())
        self.steps = [json.loads(line) for line in text.splitlines()]
        self.scheduler = serve("--cacheroute", control={"debug_on_data_port": True},
                               knowledge={"embeddings": {"url": start(Embedder()).url}})
        self.ports = {"scheduler-data": self.scheduler.port, "scheduler-control": self.scheduler.control_port,
                      "proxy-control": serve().control_port}

    def store_text(self, step):
        kid = step["response"]["body"]["kid"]
        stored = {"kv_ready": 1, "kv_rel_dir": kid, "kv_dumped_keys": 1, "kv_updated_at": 1700000000}
        content = step["request"]["body"]["content"].replace("\r\n", "\n").strip()
        self.kdns["kdn-2" in step["name"]].items[kid] = embedded(content, **(stored if "Otters" in content else {}))

    def answer_as_recorded(self, step, envelope):
        def answer(exchange):
            if envelope:
                reply = envelope["response"]
                exchange.reply(encoded(reply), reply["status"], content_type=reply["content_type"])
            elif step["name"] == "proxy-429":
                exchange.reply({"error": "refused"}, 429)
            else:
                exchange.reply({"echo_path": exchange.path, "echo_body": json.loads(exchange.body)})
        self.proxy.answer(answer)

    def play(self, step):
        envelope = next((each for each in self.steps if each["name"] == step["name"] + "/proxy-data-completions"), None)
        self.answer_as_recorded(step, envelope)
        request, recorded = step["request"], step["response"]
        body = re.sub(b"pxy_[0-9a-f]{12}", self.generated_id, encoded(request))
        reply = call(self.ports[step["to"]], request["method"], request["path"], body)
        if step["name"] == "proxy-register-generated-id":
            self.generated_id = reply.json["proxy_id"].encode()
        ours = {"status": reply.status, "content_type": reply.headers["Content-Type"],
                "body": reply.body.decode() if recorded.get("body_is_text") else reply.json}
        for key in ours:
            yield from differences(recorded[key], ours[key], key)
        if envelope:
            seen = self.proxy.received[-1]
            sent = {"method": "POST", "path": seen.path, "body": seen.json,
                    "headers": {name.lower(): value for name, value in seen.headers.items()}}
            recorded = {**envelope["request"], "headers": dict(envelope["request"]["headers"])}
            yield from differences(recorded, sent, "envelope")


def test_every_difference_from_the_recording_is_a_documented_one(serve, start):
    replay = Replay(serve, start)
    found, played = set(), 0
    for step in replay.steps:
        if step["request"]["path"] == "/knowledge/register_text" and step["response"]["status"] == 200:
            replay.store_text(step)
        elif step["to"] in replay.ports:
            found |= {f"{step['name']} {path}" for path in replay.play(step)}
            played += 1
    assert played == 110

    documented = re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/cacheroute.md").read_text(), re.M)
    unexplained = set(found)
    for name, patterns in DIFFERENCES.items():
        assert name in documented
        for pattern in patterns:
            explained = {each for each in found if re.fullmatch(pattern, each)}
            assert explained, f"{pattern} no longer differs"
            unexplained -= explained
    assert not unexplained, "\n".join(sorted(unexplained))

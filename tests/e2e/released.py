"""What tests/released/write.py and test_released.py share: the views of a router that they compare."""

from harness import chat_body

FEED_WORKERS = ["a", "b/é", "c"]
# An HTTP chunk that holds only the frame `caught_up`.
SIGN_OF_LIFE = b"5\r\n\x01\x00\x00\x00\x03\r\n"
KINDS = ["instance", "proxy", "kdn"]


def registry_view(router):
    """All that the control port shows of the registered nodes, but for when they were last seen."""
    view = {kind: {each[f"{kind}_id"]: {key: value for key, value in each.items() if key != "last_seen_at"}
                   for each in router.control(f"/v1/{kind}/list?include_dead=true").json} for kind in KINDS}
    return {**view, "links": router.control("/v1/topology/kdn_links").json["kdn_links"]}


def bookings_view(router):
    return {name: {"inflight": each["inflight"], "waiting": each["waiting"],
                   "adapters": each["estimates"]["resident_adapters"]["value"]}
            for name, each in router.workers().items()}


def orders_view(router):
    return {name: {key: each[key] for key in ("draining", "labels", "capacity", "capability_fingerprint")}
            for name, each in router.workers().items()}


def lesson(number):
    """A prompt from which a router learns."""
    return f"{number} " + "lesson " * (300 + 20 * number)


def learned_view(router):
    """The bytes of a token, and the workers that have each lesson cached."""
    return {"bytes_per_token": round(router.estimate("bytes_per_token", "own")["value"], 3),
            "homes": [[each["id"] for each in router.explain(chat_body(lesson(number)))["workers"]
                       if each["cached_tokens"] > 400] for number in range(30)]}

"""The protobuf messages of Envoy's external processor, by their field numbers."""

PROCESS, HEALTH = "/envoy.service.ext_proc.v3.ExternalProcessor/Process", "/grpc.health.v1.Health/Check"
DESTINATION = "x-gateway-destination-endpoint"
REQUEST, RESPONSE = 0, 1
FULL_DUPLEX_STREAMED = 4
ANSWERS = {1: "request headers", 2: "response headers", 3: "request body", 4: "response body", 5: "request trailers",
           6: "response trailers", 7: "immediate"}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, value):
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    value = value.encode("latin-1") if isinstance(value, str) else value
    return varint(tag << 3 | 2) + varint(len(value)) + value


def fields(message):
    """Each field's values, by its number."""
    found, at = {}, 0

    def number():
        nonlocal at
        at += 1
        byte = message[at - 1]
        return byte if byte < 128 else byte & 127 | number() << 7
    while at < len(message):
        key, value = number(), number()
        if key & 7 == 2:
            value, at = message[at:at + value], at + value
        found.setdefault(key >> 3, []).append(value)
    return found


def at(message, *path):
    for tag in path:
        message = fields(message).get(tag, [b""])[-1]
    return message


def entry(key, value):
    return field(1, field(1, key) + field(2, value))


def headers(side, pairs, is_last=False, subset=None, mode=FULL_DUPLEX_STREAMED):
    listed = b"".join(field(1, field(1, name) + field(3, value)) for name, value in pairs)
    hint = b"" if subset is None else entry("envoy.lb.subset_hint", entry(
        f"{DESTINATION}-subset", field(6, b"".join(field(1, field(3, each)) for each in subset))))
    protocol = field(11, field(1, mode) + field(2, mode)) if side == REQUEST else b""
    return field(2 + side, field(1, listed) + field(3, 1) * is_last) + field(8, hint) + protocol


def body(side, piece, is_last=False):
    return field(4 + side, field(1, piece) * bool(piece) + field(2, 1) * is_last) + field(8, b"")


def trailers(side):
    return field(6 + side, field(1, field(1, field(1, "x-sum") + field(3, "1"))))


class Answer:
    def __init__(self, message):
        [tag] = set(fields(message)) & set(ANSWERS)
        self.kind, answer = ANSWERS[tag], at(message, tag)
        self.metadata = at(message, 8)
        if self.kind == "immediate":
            self.status, self.mutation, self.body = at(answer, 1, 1), at(answer, 2), at(answer, 3)
        else:
            self.mutation, self.clears_route = at(answer, 1, 2), bool(at(answer, 1, 5))
            self.body, self.is_last = at(answer, 1, 3, 3, 1), bool(at(answer, 1, 3, 3, 2))

    def apply(self, pairs):
        """Envoy removes first, and then sets. It appends only by the older of the two fields for that."""
        removed = {each.decode() for each in fields(self.mutation).get(2, [])}
        pairs = [each for each in pairs if each[0] not in removed]
        for option in fields(self.mutation).get(1, []):
            name, value = at(option, 1, 1).decode(), at(option, 1, 3).decode("latin-1")
            pairs = [each for each in pairs if each[0] != name or at(option, 2, 1)] + [(name, value)]
        return pairs

#include "engine/peers/batch.hpp"

#include <bit>
#include <cstring>

namespace kvroute {
namespace {

static_assert(std::endian::native == std::endian::little);

enum class Frame : std::uint8_t { hello, event, prefixes, caught_up, charge, usage };

constexpr std::size_t kMaxFrameBytes = 64 << 20;
constexpr std::size_t kBlocksPerFrame = 1 << 16;

class Writer {
 public:
  template <class Fields>
  void frame(Frame type, Fields fields) {
    const std::size_t start = bytes.size();
    number(std::uint32_t{0}).number(type);
    fields();
    const auto size = static_cast<std::uint32_t>(bytes.size() - start - sizeof(std::uint32_t));
    std::memcpy(&bytes[start], &size, sizeof size);
  }

  template <class Number>
  Writer& number(Number value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }

  template <class Items>
  Writer& array(const Items& items) {
    number(static_cast<std::uint32_t>(items.size()));
    if (!items.empty()) bytes.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof items[0]);
    return *this;
  }

  Writer& stretch(const Stretch& stretch) { return number(stretch.block_tokens).array(stretch.blocks); }

  std::string bytes;
};

// Past its end it reads zeros, and is no longer `ok`.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  template <class Number>
  Number number() {
    Number value{};
    take(&value, sizeof value);
    return value;
  }

  template <class Items>
  void array(Items& items) {
    const std::size_t count = number<std::uint32_t>();
    ok = ok && count * sizeof items[0] <= bytes_.size();
    items.resize(ok ? count : 0);
    take(items.data(), items.size() * sizeof items[0]);
  }

  void stretch(Stretch& stretch) {
    stretch.block_tokens = number<std::uint32_t>();
    ok = ok && stretch.block_tokens != 0;
    array(stretch.blocks);
  }

  bool is_at_end() const { return bytes_.empty(); }

  bool ok = true;

 private:
  void take(void* out, std::size_t size) {
    ok = ok && size <= bytes_.size();
    if (ok && size != 0) bytes_.remove_prefix(bytes_.copy(static_cast<char*>(out), size));
  }

  std::string_view bytes_;
};

void write_event(Writer& out, const PeerEvent& event, Time now) {
  const std::int64_t age_us = std::chrono::duration_cast<std::chrono::microseconds>(now - event.at).count();
  out.number(event.kind)
      .number(event.id)
      .number(static_cast<std::uint32_t>(std::clamp<std::int64_t>(age_us, 0, UINT32_MAX)));
  if (event.kind >= PeerEvent::Kind::stored_response) out.array(event.worker);
  if (event.kind == PeerEvent::Kind::prefilled_and_ended && event.ending != Ending::other) out.number(event.ending);
  if (event.kind != PeerEvent::Kind::placed) return;
  out.array(event.worker).array(event.adapter).number(event.tokens).number(event.held_tokens);
  out.number(static_cast<std::uint8_t>(event.streamed)).stretch(event.prompt);
  if (event.leg > LegKind::proxied) out.number(event.leg);
}

PeerEvent read_event(Reader& in, Time now) {
  PeerEvent event{in.number<PeerEvent::Kind>(), in.number<BookingId>(),
                  now - std::chrono::microseconds(in.number<std::uint32_t>())};
  if (event.kind == PeerEvent::Kind::stored_response || event.kind == PeerEvent::Kind::stored_object)
    in.array(event.worker);
  if (event.kind == PeerEvent::Kind::prefilled_and_ended && !in.is_at_end() && in.number<Ending>() == Ending::tool_call)
    event.ending = Ending::tool_call;
  if (event.kind != PeerEvent::Kind::placed) return event;
  in.array(event.worker);
  in.array(event.adapter);
  event.tokens = in.number<std::uint32_t>();
  event.held_tokens = in.number<std::uint32_t>();
  event.streamed = in.number<std::uint8_t>() != 0;
  in.stretch(event.prompt);
  if (const LegKind leg = in.is_at_end() ? LegKind::whole : in.number<LegKind>(); leg <= LegKind::decode)
    event.leg = leg;
  return event;
}

// In frames of a size that does not hold up the reader's lock.
void write_prefixes(Writer& out, const Batch::Prefixes& prefixes) {
  for (std::span rest = prefixes.newest_first; !rest.empty();) {
    std::uint32_t count = 0;
    for (std::size_t blocks = 0; count < rest.size() && blocks < kBlocksPerFrame; ++count)
      blocks += rest[count].blocks.size() + 16;
    out.frame(Frame::prefixes, [&] {
      out.array(prefixes.worker).number(count);
      for (const Stretch& stretch : rest.first(count)) out.stretch(stretch);
    });
    rest = rest.subspan(count);
  }
}

void write_share(Writer& out, const UsageBook::Share& share) {
  out.array(share.names.tenant)
      .array(share.names.key)
      .array(share.names.model)
      .number(static_cast<std::uint8_t>(share.is_listed));
  out.number(share.router).number(share.day).number(share.since).array(share.tally.counts);
}

void read_share(Reader& in, UsageBook::Share& share) {
  for (std::string* name : {&share.names.tenant, &share.names.key, &share.names.model}) in.array(*name);
  share.is_listed = in.number<std::uint8_t>() != 0;
  share.router = in.number<std::uint64_t>();
  share.day = in.number<Day>();
  share.since = in.number<std::int64_t>();
  std::vector<std::uint64_t> counts;
  in.array(counts);
  counts.resize(share.tally.counts.size());
  std::ranges::copy(counts, share.tally.counts.begin());
}

void read_frame(Reader& in, Batch& batch, Time now) {
  const auto type = in.number<Frame>();
  if (type == Frame::hello) {
    batch.hello = Batch::Hello();
    in.array(batch.hello->router);
    batch.hello->block_bytes = in.number<std::uint32_t>();
    batch.hello->version = in.is_at_end() ? 1 : in.number<std::uint32_t>();
  } else if (type == Frame::event) {
    PeerEvent event = read_event(in, now);
    if (event.kind <= PeerEvent::Kind::stored_object) batch.events.push_back(std::move(event));
  } else if (type == Frame::prefixes) {
    Batch::Prefixes& prefixes = batch.prefixes.emplace_back();
    in.array(prefixes.worker);
    for (auto left = in.number<std::uint32_t>(); left != 0 && in.ok; --left)
      in.stretch(prefixes.newest_first.emplace_back());
  } else if (type == Frame::caught_up) {
    batch.caught_up = true;
  } else if (type == Frame::usage) {
    read_share(in, batch.usage.emplace_back());
  } else if (type == Frame::charge) {
    TokenBudgets::Charge& charge = batch.charges.emplace_back();
    in.array(charge.tenant);
    charge.per_minute = in.number<std::uint64_t>();
    charge.tokens = in.number<double>();
    charge.is_total = in.number<std::uint8_t>() != 0;
  }
}

}  // namespace

std::string Batch::encode(Time now) const {
  Writer out;
  if (hello)
    out.frame(Frame::hello, [&] { out.array(hello->router).number(hello->block_bytes).number(hello->version); });
  for (const PeerEvent& event : events) out.frame(Frame::event, [&] { write_event(out, event, now); });
  for (const Prefixes& each : prefixes) write_prefixes(out, each);
  for (const TokenBudgets::Charge& each : charges) {
    out.frame(Frame::charge, [&] {
      out.array(each.tenant)
          .number(each.per_minute)
          .number(each.tokens)
          .number(static_cast<std::uint8_t>(each.is_total));
    });
  }
  for (const UsageBook::Share& each : usage) out.frame(Frame::usage, [&] { write_share(out, each); });
  if (caught_up) out.frame(Frame::caught_up, [] {});
  return std::move(out.bytes);
}

bool Batch::decode(std::string& bytes, Time now) {
  std::string_view rest = bytes;
  while (rest.size() >= sizeof(std::uint32_t)) {
    const std::size_t size = Reader(rest).number<std::uint32_t>();
    if (size > kMaxFrameBytes) return false;
    if (rest.size() < sizeof(std::uint32_t) + size) break;
    Reader in(rest.substr(sizeof(std::uint32_t), size));
    read_frame(in, *this, now);
    if (!in.ok) return false;
    rest.remove_prefix(sizeof(std::uint32_t) + size);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return true;
}

}  // namespace kvroute

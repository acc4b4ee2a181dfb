#include "engine/kv_events/decoder.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "engine/kv_events/msgpack_reader.hpp"
#include "engine/protocol/attempt_id.hpp"

namespace kvroute {
namespace {

using Value = MsgpackReader::Value;
using Names = std::span<const std::string_view>;

// The keys of a map, in the order of an array.
constexpr auto kBatchFields = std::to_array<std::string_view>({"ts", "events", "data_parallel_rank"});
constexpr auto kStoreFields = std::to_array<std::string_view>(
    {"type", "block_hashes", "parent_block_hash", "token_ids", "block_size", "lora_id", "medium", "lora_name",
     "extra_keys", "group_idx", "kv_cache_spec_kind", "kv_cache_spec_sliding_window"});
constexpr auto kRemovalFields = std::to_array<std::string_view>({"type", "block_hashes", "medium", "group_idx"});

std::optional<std::uint64_t> hash_in(const Value& value) {
  if (value.is(MPACK_TOKEN_UINT)) return mpack_unpack_uint(value.token);
  if (value.is(MPACK_TOKEN_SINT) && value.token.length == 8) return mpack_unpack_uint(value.token);
  if (value.is(MPACK_TOKEN_SINT)) return static_cast<std::uint64_t>(mpack_unpack_sint(value.token));
  if (value.is(MPACK_TOKEN_BIN)) return hash64(value.bytes);
  return std::nullopt;
}

Tier tier_named(std::string_view medium) {
  if (medium.empty() || equals_ignoring_case(medium, "GPU")) return Tier::gpu;
  return starts_ignoring_case(medium, "CPU") ? Tier::host : Tier::storage;
}

// The other kinds keep only a window, or checkpoints.
bool is_dense_kind(std::string_view kind) {
  return kind.empty() || kind == "full_attention" || kind == "mla_attention" || kind == "sink_full_attention";
}

class BatchDecoder {
 public:
  BatchDecoder(std::string_view payload, PublishedBatch& out) : reader_(payload), out_(out) {}

  bool read() {
    bool has_events = false;
    const Names names = kBatchFields;
    for_each_field(reader_.next(), names, [&](std::string_view name, const Value& value) {
      if (name == "events" && value.is(MPACK_TOKEN_ARRAY)) {
        has_events = true;
        for (std::uint64_t left = value.items(); left != 0; --left) read_event();
        return;
      }
      reader_.skip_items(value);
      if (name == "ts")
        out_.sent_at = value.is(MPACK_TOKEN_FLOAT) ? mpack_unpack_float_fast(value.token) : value.count().value_or(0);
      if (name == "data_parallel_rank") out_.rank = value.count();
    });
    return has_events && std::isfinite(out_.sent_at);
  }

 private:
  struct Draft {
    KvEvent event;
    std::string_view type;
    bool has_hashes = false, is_wrong = false;
  };

  // `read` must take each value's items. It may change `names`.
  template <class Read>
  void for_each_field(const Value& record, const Names& names, Read read) {
    const bool is_map = record.is(MPACK_TOKEN_MAP);
    for (std::uint64_t i = 0; i < record.items(); i += is_map ? 2 : 1) {
      const std::string_view name = is_map ? reader_.next_whole().text() : (i < names.size() ? names[i] : "");
      read(name, reader_.next());
    }
  }

  void read_event() {
    Draft draft{{.first = static_cast<std::uint32_t>(out_.hashes.size())}};
    Names names = kStoreFields;
    for_each_field(reader_.next(), names, [&](std::string_view name, const Value& value) {
      read_field(name, value, draft);
      if (draft.type == "BlockRemoved") names = kRemovalFields;
    });
    KvEvent& event = draft.event;
    if (draft.type == "BlockStored" || draft.type == "BlockRemoved") {
      if (draft.is_wrong || !draft.has_hashes) throw MsgpackReader::Malformed();
      event.kind = draft.type == "BlockStored" ? KvEvent::Kind::stored : KvEvent::Kind::removed;
      event.count = static_cast<std::uint32_t>(out_.hashes.size()) - event.first;
      out_.events.push_back(event);
      return;
    }
    out_.hashes.resize(event.first);
    if (draft.type == "AllBlocksCleared") out_.events.push_back({.kind = KvEvent::Kind::cleared});
  }

  void read_field(std::string_view name, const Value& value, Draft& draft) {
    if (name == "block_hashes" && value.is(MPACK_TOKEN_ARRAY)) return read_hashes(value, draft);
    reader_.skip_items(value);
    KvEvent& event = draft.event;
    if (name == "type") {
      draft.type = value.text();
    } else if (name == "medium") {
      event.tier = tier_named(value.text());
    } else if (name == "group_idx") {
      event.group = value.count().value_or(0);
    } else if (name == "parent_block_hash") {
      event.parent = hash_in(value);
      draft.is_wrong = draft.is_wrong || (!event.parent && !value.is(MPACK_TOKEN_NIL));
    } else if (name == "block_size") {
      event.block_tokens = value.count().value_or(0);
    } else if (name == "kv_cache_spec_kind") {
      event.is_dense = is_dense_kind(value.text());
    } else if (name == "kv_cache_spec_sliding_window") {
      event.window_tokens = value.count().value_or(0);
    } else if (name == "session_id") {
      event.attempt_id = attempt_id_in(value.text());
    }
  }

  void read_hashes(const Value& list, Draft& draft) {
    if (out_.hashes.size() + list.items() > kMaxHashesInBatch) throw MsgpackReader::Malformed();
    draft.has_hashes = true;
    for (std::uint64_t left = list.items(); left != 0; --left) {
      const std::optional<std::uint64_t> hash = hash_in(reader_.next_whole());
      draft.is_wrong = draft.is_wrong || !hash;
      out_.hashes.push_back(hash.value_or(0));
    }
  }

  MsgpackReader reader_;
  PublishedBatch& out_;
};

}  // namespace

bool decode_events(std::string_view payload, PublishedBatch& out) {
  out.events.clear();
  out.hashes.clear();
  out.sent_at = 0;
  out.rank.reset();
  try {
    return BatchDecoder(payload, out).read();
  } catch (const MsgpackReader::Malformed&) {
    return false;
  }
}

}  // namespace kvroute

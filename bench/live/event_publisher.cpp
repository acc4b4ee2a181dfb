#include "bench/live/event_publisher.hpp"

#include <boost/endian/conversion.hpp>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "bench/live/prompt_text.hpp"
#include "engine/io/loop.hpp"
#include "engine/protocol/attempt_id.hpp"

namespace kvroute::bench {
namespace {

constexpr int kKeptBatches = 100'000;

std::string_view text_from(std::uint64_t block, std::uint32_t block_tokens, std::span<const BlockTexts> prompts) {
  for (const auto& [blocks, text] : prompts) {
    if (const auto found = std::ranges::find(blocks, block); found != blocks.end())
      return text.substr(static_cast<std::size_t>(found - blocks.begin()) * block_tokens * kBytesPerToken);
  }
  return {};
}

Json described(const KvEvent& event, std::span<const std::uint64_t> hashes, std::span<const BlockTexts> prompts) {
  const bool is_store = event.kind == KvEvent::Kind::stored;
  Json out = {{"type", is_store ? "BlockStored" : "BlockRemoved"},
              {"block_hashes", std::vector(hashes.begin(), hashes.end())},
              {"medium", event.tier == Tier::gpu ? "GPU" : "CPU"},
              {"group_idx", event.group}};
  if (!is_store) return out;
  const std::size_t count = event.tier == Tier::gpu ? hashes.size() * event.block_tokens : 0;
  std::vector<std::uint32_t> tokens =
      token_ids(text_from(hashes.front(), event.block_tokens, prompts).substr(0, count * kBytesPerToken));
  tokens.resize(count);
  out.update({{"parent_block_hash", event.parent ? Json(*event.parent) : Json()},
              {"token_ids", tokens},
              {"block_size", event.block_tokens},
              {"lora_id", nullptr},
              {"lora_name", nullptr},
              {"kv_cache_spec_kind", event.is_dense ? "full_attention" : "mamba"}});
  if (event.attempt_id != 0) out["session_id"] = attempt_id_text(event.attempt_id);
  return out;
}

}  // namespace

std::string encode_events(const KvBatch& batch, std::span<const BlockTexts> prompts, double unix_s) {
  Json events = Json::array();
  for (const KvEvent& event : batch.events) events.push_back(described(event, batch.hashes_of(event), prompts));
  std::string payload;
  Json::to_msgpack(Json::array({unix_s, std::move(events), 0}), payload);
  return payload;
}

EventPublisher::EventPublisher(zmq::context_t& context) : socket_(context, zmq::socket_type::pub) {
  socket_.set(zmq::sockopt::linger, 0);
  socket_.set(zmq::sockopt::sndhwm, kKeptBatches);
  socket_.bind("tcp://127.0.0.1:*");
}

void EventPublisher::send(const KvBatch& batch, std::span<const BlockTexts> prompts) {
  const std::uint64_t number = boost::endian::native_to_big(next_++);
  socket_.send(zmq::str_buffer("kv"), zmq::send_flags::sndmore);
  socket_.send(zmq::message_t(&number, sizeof number), zmq::send_flags::sndmore);
  socket_.send(zmq::message_t(encode_events(batch, prompts, io::unix_seconds())), zmq::send_flags::none);
}

std::string EventPublisher::listing() const {
  return to_text({{"0",
                   {{"enable_kv_cache_events", true},
                    {"publisher", "zmq"},
                    {"endpoint", socket_.get(zmq::sockopt::last_endpoint)},
                    {"replay_endpoint", nullptr},
                    {"topic", "kv"}}}});
}

}  // namespace kvroute::bench

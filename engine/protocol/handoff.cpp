#include "engine/protocol/handoff.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "engine/protocol/json_text.hpp"
#include "engine/protocol/rewrite.hpp"

namespace kvroute {
namespace {

void add_transfer_params(std::string& body, const Json& params) {
  add_member(body, R"("kv_transfer_params":)" + to_text(params));
}

}  // namespace

std::string one_token_body(std::string_view body, Api api, Connector connector) {
  using enum MemberEdit::Kind;
  std::vector<MemberEdit> edits = {{set, "stream", "false"},
                                   {set, api == Api::responses ? "max_output_tokens" : "max_tokens", "1"},
                                   {replace, "max_completion_tokens", "1"},
                                   {replace, "min_tokens", "1"},
                                   {replace, "n_predict", "1"},
                                   {remove, "stream_options"},
                                   {remove, "return_token_ids"}};
  if (api == Api::responses) edits.push_back({set, "store", "false"});
  // Except with do_remote_decode, a budget must be below the limit. vLLM renders the prompt alike without it.
  for (const auto& [key, value] : api == Api::messages ? members_of(body) : std::vector<JsonMember>()) {
    if (key == "thinking" && connector == Connector::p2p && text_at(try_parse_json(value), "type") == "enabled")
      edits.push_back({remove, "thinking"});
  }
  // It keeps the blocks only of a request that has reached its limit.
  if (connector == Connector::mooncake && api != Api::messages)
    edits.insert(edits.end(), {{set, "ignore_eos", "true"}, {remove, "stop_token_ids"}, {remove, "stop"}});
  return edit_members(body, edits);
}

std::string Handoff::id_text() const { return fmt::format("kvroute-{:016x}", id_); }

// SGLang's decoder takes the room, modulo the number of ranks, for the prefill's rank.
std::string Handoff::bootstrap_members() const {
  const WorkerSpec& source = grant_.source();
  const std::uint64_t room = (id_ >> 2U) / source.server_ranks * source.server_ranks + source.rank.value_or(0);
  return fmt::format(R"("bootstrap_host":{},"bootstrap_port":{},"bootstrap_room":{})",
                     json_string(source.transfer_host()), source.transfer.port, room);
}

std::string Handoff::prefill_body(std::string_view body) const {
  const Connector connector = grant_.source().transfer.connector;
  std::string out = connector == Connector::sglang ? std::string(body) : one_token_body(body, api_, connector);
  Json params = {{"do_remote_decode", true}, {"do_remote_prefill", false}};
  if (connector == Connector::nixl) {
    for (const char* key : {"remote_engine_id", "remote_block_ids", "remote_host", "remote_port"})
      params[key] = nullptr;
  } else if (connector == Connector::mooncake) {
    params["transfer_id"] = id_text();
  } else if (connector == Connector::p2p) {
    params = {{"remote_decoder", {{"kv_request_id", id_text()}}}};
  } else {
    add_member(out, bootstrap_members());
    return out;
  }
  add_transfer_params(out, params);
  return out;
}

// The Messages API has no way to ignore the end of a text.
bool Handoff::has_dropped_kv(std::string_view prefills_reply) const {
  return grant_.source().transfer.connector == Connector::mooncake && api_ == Api::messages &&
         text_at(try_parse_json(prefills_reply), "stop_reason") != "max_tokens";
}

Json Handoff::readers_params(std::string_view prefills_reply) const {
  const WorkerSpec& source = grant_.source();
  if (source.transfer.connector == Connector::nixl) return member(try_parse_json(prefills_reply), "kv_transfer_params");
  if (source.transfer.connector == Connector::mooncake) {
    return {{"do_remote_decode", false},
            {"do_remote_prefill", true},
            {"transfer_id", id_text()},
            {"remote_bootstrap_addr", Url{source.transfer_host(), source.transfer.port}.text()},
            {"remote_engine_id", grant_.source_traits().engine_id}};
  }
  return {{grant_.kind() == TransferKind::pull ? "remote_kv_source" : "remote_prefiller",
           {{"kv_request_id", id_text()},
            {"remote_host", source.transfer_host()},
            {"remote_port", source.transfer.port + source.rank.value_or(0)}}}};
}

bool Handoff::add_readers_fields(std::string& body, std::string_view prefills_reply) const {
  if (grant_.source().transfer.connector == Connector::sglang) {
    add_member(body, bootstrap_members());
    return true;
  }
  const Json params = readers_params(prefills_reply);
  if (!params.is_object() || params.empty()) return false;
  add_transfer_params(body, params);
  return true;
}

}  // namespace kvroute

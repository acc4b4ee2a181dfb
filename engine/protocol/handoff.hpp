#pragma once

#include "engine/gate/transfer_grant.hpp"

namespace kvroute {

// `body` for a request that computes the prompt and one token, is not streamed, and stores nothing.
std::string one_token_body(std::string_view body, Api api, Connector connector = Connector::none);

// The fields with which one transfer is asked of two engines, as its connector words them.
class Handoff {
 public:
  // `id` must differ for each attempt.
  Handoff(const TransferGrant& grant, Api api, std::uint64_t id) : grant_(grant), api_(api), id_(id) {}

  // If not, both legs of a split are sent together.
  bool needs_prefills_reply() const { return grant_.source().transfer.connector == Connector::nixl; }
  // For the source of a split, from the body that its reader gets.
  std::string prefill_body(std::string_view body) const;
  // Whether the source has ended the reply by itself, and so keeps nothing for a reader that already waits.
  bool has_dropped_kv(std::string_view prefills_reply) const;
  // For the reader. False if the prefill's reply says nothing of where its KV is.
  bool add_readers_fields(std::string& body, std::string_view prefills_reply = {}) const;

 private:
  std::string id_text() const;
  std::string bootstrap_members() const;
  Json readers_params(std::string_view prefills_reply) const;

  const TransferGrant& grant_;
  Api api_;
  std::uint64_t id_;
};

}  // namespace kvroute

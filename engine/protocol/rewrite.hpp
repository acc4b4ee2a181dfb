#pragma once

#include "engine/protocol/scan.hpp"

namespace kvroute {

enum class TransferFields { keep, remove };

// `body` without the router's members, and with `context` in front of its prompt: as a first system message, or
// before the text and a line feed. Every other byte stays. `scan` must be of this body, and an empty context adds
// nothing. Nothing is returned if the result would be over `max_bytes`.
std::optional<std::string> rewrite_body(std::string_view body, const Scan& scan, std::string_view context,
                                        std::size_t max_bytes, TransferFields transfer_fields = TransferFields::keep);

// Adds a last member, which wins over an earlier one of its name. `body` is a JSON object.
void add_member(std::string& body, std::string_view member);

struct MemberEdit {
  enum class Kind { set, replace, remove };  // The second adds nothing.
  Kind kind;
  std::string_view key;
  std::string value;  // As JSON.
};
// The object `body` with these edits of its own members. Every other byte stays, and so does the order.
std::string edit_members(std::string_view body, std::span<const MemberEdit> edits);

}  // namespace kvroute

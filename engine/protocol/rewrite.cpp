#include "engine/protocol/rewrite.hpp"

#include <algorithm>
#include <utility>

#include "base/json.hpp"
#include "engine/protocol/json_text.hpp"

namespace kvroute {
namespace {

std::size_t value_start(std::string_view member) { return member.find(':', string_end(member, member.find('"'))) + 1; }

void append_with_system_message(std::string& out, std::string_view member, std::string_view context) {
  const std::size_t inside = member.find('[', value_start(member)) + 1;
  out.append(member.substr(0, inside)).append(R"({"role":"system","content":")");
  append_escaped(out, context);
  out.append(member[member.find_first_not_of(kJsonSpace, inside)] == ']' ? "\"}" : "\"},")
      .append(member.substr(inside));
}

// A batch of prompts gets the context in front of each.
void append_with_prefix(std::string& out, std::string_view member, std::string_view context, std::size_t max_bytes) {
  std::string prefix;
  append_escaped(prefix, context);
  prefix += "\\n";
  std::size_t copied = 0;
  for (std::size_t quote = member.find('"', value_start(member));
       quote != std::string_view::npos && out.size() <= max_bytes;
       quote = member.find('"', string_end(member, quote))) {
    out.append(member.substr(copied, quote + 1 - copied)).append(prefix);
    copied = quote + 1;
  }
  out.append(member.substr(copied));
}

}  // namespace

void add_member(std::string& body, std::string_view member) {
  const std::size_t end = body.rfind('}');
  const bool is_first = body[body.find_last_not_of(kJsonSpace, end - 1)] == '{';
  body.insert(end, std::string(is_first ? "" : ",").append(member));
}

std::string edit_members(std::string_view body, std::span<const MemberEdit> edits) {
  std::string out = "{";
  out.reserve(body.size() + 512);
  std::vector<bool> is_done(edits.size());
  for (std::size_t start = body.find('{') + 1; body[start - 1] != '}';) {
    const std::string_view member = body.substr(start, member_end(body, start) - start);
    start += member.size() + 1;
    const std::size_t quote = member.find('"');
    if (quote == std::string_view::npos) break;
    const auto edit =
        std::ranges::find(edits, unquoted(member.substr(quote, string_end(member, quote) - quote)), &MemberEdit::key);
    if (edit != edits.end() && edit->kind == MemberEdit::Kind::remove) continue;
    out.append(out.size() == 1 ? "" : ",").append(edit == edits.end() ? member : member.substr(0, value_start(member)));
    if (edit == edits.end()) continue;
    out += edit->value;
    is_done[edit - edits.begin()] = true;
  }
  out += '}';
  for (std::size_t i = 0; i < edits.size(); ++i) {
    if (edits[i].kind == MemberEdit::Kind::set && !is_done[i])
      add_member(out, json_string(edits[i].key) + ":" + edits[i].value);
  }
  return out;
}

std::optional<std::string> rewrite_body(std::string_view body, const Scan& scan, std::string_view context,
                                        std::size_t max_bytes, TransferFields transfer_fields) {
  std::size_t start = body.find('{') + 1;
  std::string out(body.substr(0, start));
  out.reserve(body.size() + context.size() + 64);
  bool first = true;
  for (std::uint32_t position = 0; body[start - 1] != '}'; ++position) {
    const std::size_t end = member_end(body, start);
    const std::string_view member = body.substr(start, end - start);
    start = end + 1;
    if (std::ranges::binary_search(scan.router_members, position)) continue;
    if (transfer_fields == TransferFields::remove && std::ranges::binary_search(scan.transfer_members, position))
      continue;
    if (!std::exchange(first, false)) out += ',';
    if (position != scan.prompt_member || context.empty()) {
      out.append(member);
    } else if (scan.request.api == Api::chat) {
      append_with_system_message(out, member, context);
    } else {
      append_with_prefix(out, member, context, max_bytes);
    }
  }
  out.append(body.substr(start - 1));
  return out.size() <= max_bytes ? std::optional(std::move(out)) : std::nullopt;
}

}  // namespace kvroute

#include "engine/protocol/billing_block.hpp"

#include <algorithm>
#include <vector>

#include "engine/protocol/json_text.hpp"

namespace kvroute {

bool is_billing_block(std::string_view block) {
  return std::ranges::any_of(members_of(block), [](const JsonMember& each) {
    return each.key == "text" && each.value.substr(1).starts_with(kBillingPrefix);
  });
}

std::optional<std::string> without_billing_block(std::string_view body) {
  Splices splices(body);
  for (const auto& [key, value] : members_of(body)) {
    const std::vector<std::string_view> blocks = items_of(key == "system" ? value : "null", 2);
    if (blocks.empty() || !is_billing_block(blocks[0])) continue;
    splices.replace(blocks.size() == 1 ? blocks[0] : std::string_view(blocks[0].begin(), blocks[1].begin()), "");
  }
  return splices.empty() ? std::nullopt : std::optional(splices.apply());
}

}  // namespace kvroute

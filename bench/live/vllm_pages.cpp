#include "bench/live/vllm_pages.hpp"

#include <fmt/format.h>

#include <cstring>

#include "base/hash.hpp"
#include "bench/live/prompt_text.hpp"

namespace kvroute::bench {

std::string models_page(std::string_view model) {
  return fmt::format(
      R"({{"object":"list","data":[{{"id":"{0}","object":"model","owned_by":"vllm","root":"{0}","parent":null}}]}})",
      model);
}

std::string rendered(std::string_view prompt) {
  constexpr std::uint32_t kVocabulary = 1U << 17U;
  std::string page = R"({"token_ids":[1)";
  for (; prompt.size() >= kBytesPerToken; prompt.remove_prefix(kBytesPerToken)) {
    std::uint32_t word = 0;
    std::memcpy(&word, prompt.data(), sizeof word);
    const fmt::format_int id(mix(0, word) % kVocabulary);
    page.append(1, ',').append(id.data(), id.size());
  }
  return page += "]}";
}

}  // namespace kvroute::bench

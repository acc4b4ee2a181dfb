#include "bench/live/vllm_pages.hpp"

#include <fmt/format.h>

#include "bench/live/prompt_text.hpp"

namespace kvroute::bench {

std::string models_page(std::string_view model) {
  return fmt::format(
      R"({{"object":"list","data":[{{"id":"{0}","object":"model","owned_by":"vllm","root":"{0}","parent":null}}]}})",
      model);
}

std::string rendered(std::string_view prompt) {
  return fmt::format(R"({{"token_ids":[{}]}})", fmt::join(token_ids(prompt), ","));
}

}  // namespace kvroute::bench

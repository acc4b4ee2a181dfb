// The places in a body where a client names something that an engine keeps from one request to the next.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

struct ClientNames {
  // With `tag` in front of each name that the client chooses: of media, sessions and requests. Nothing if it has none.
  // Its members keep their positions.
  std::optional<std::string> tagged_body;
  // Those that a server has chosen: of files and conversations.
  std::vector<std::string> stored_ids;
};

// `body` is a JSON object, and `tag` needs no escapes. A name that has the tag already stays as it is.
ClientNames find_client_names(std::string_view body, std::string_view tag);

}  // namespace kvroute

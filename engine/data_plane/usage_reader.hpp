#pragma once

#include "engine/routing/request.hpp"

namespace kvroute {

// Finds the token counts near the end of a reply, streamed or not, wherever its pieces were cut.
class UsageReader {
 public:
  void take(std::string_view piece);
  Usage usage() const;
  // Clients stop reading here, ahead of the end of the HTTP message.
  bool at_end_of_events() const;
  bool between_events() const { return tail_.ends_with("\n\n") || tail_.ends_with("\r\n\r\n"); }

 private:
  std::string tail_;
};

}  // namespace kvroute

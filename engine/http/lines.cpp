#include "engine/http/lines.hpp"

namespace kvroute::http {

io::Task<io::Fault> read_lines(Client::Reply& reply, Duration timeout, io::Cancel* cancel,
                               const std::function<bool(std::string_view line)>& take) {
  constexpr std::size_t kMaxLineBytes = 64 << 20;
  const io::Cancel::Scope scope(cancel, [&reply] { reply.socket().close(io::Fault::cancelled); });
  std::string buffer;
  while (!reply.reader().done()) {
    const std::size_t searched = buffer.size();
    reply.socket().expire_at(io::now() + timeout);
    const io::Fault fault = co_await reply.reader().read_some(buffer);
    if (fault != io::Fault::none) co_return fault;
    std::size_t start = 0;
    for (std::size_t end = buffer.find('\n', searched); end != std::string::npos; end = buffer.find('\n', start)) {
      if (end != start && !take(std::string_view(buffer).substr(start, end - start))) co_return io::Fault::none;
      start = end + 1;
    }
    if (buffer.erase(0, start).size() > kMaxLineBytes) co_return io::Fault::too_large;
  }
  co_return io::Fault::none;
}

}  // namespace kvroute::http

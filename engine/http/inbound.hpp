#pragma once

#include "engine/http/message.hpp"
#include "engine/io/socket.hpp"

namespace kvroute::http {

// A reply as it comes in, from a connection of ours or through a gateway.
class Inbound {
 public:
  virtual ~Inbound() = default;

  // If not none, there is no head.
  virtual io::Fault fault() const = 0;
  virtual const Head& head() const = 0;
  // These four are as Reader's.
  virtual io::Fault take_body(std::string& out) = 0;
  virtual io::Task<io::Fault> read_some(std::string& out) = 0;
  virtual io::Task<io::Fault> read_all(std::string& out, std::size_t limit) = 0;
  virtual bool done() const = 0;
  // Whether only the end of the connection has marked the end of the body.
  virtual bool has_ended_by_closing() const = 0;
  // These two make its reads fail.
  virtual void expire_at(Time deadline) = 0;
  virtual void close(io::Fault why) = 0;
};

}  // namespace kvroute::http

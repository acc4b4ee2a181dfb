// The protobuf messages of Envoy's external processor (envoy.service.ext_proc.v3) and of gRPC's health service, as far
// as a picker needs them. No I/O.
#pragma once

#include "base/url.hpp"
#include "engine/http/message.hpp"

namespace kvroute::picker {

inline constexpr std::string_view kDestination = "x-gateway-destination-endpoint";

enum class Side { request, response };
enum class Part { headers, body, trailers };

// A ProcessingRequest. Its views point into the message.
struct Message {
  Side side = Side::request;
  Part part = Part::headers;
  std::string_view body;
  bool is_last = false;  // Of its side.
  std::vector<std::pair<std::string_view, std::string_view>> headers;
  std::optional<Endpoints> subset;
  bool has_other_mode = false;  // The gateway says that it does not stream both bodies in full duplex.
};

// Nothing if it is malformed.
std::optional<Message> read_message(std::string_view bytes);

// What makes one list of headers of another. Names are in lower case.
struct HeaderChanges {
  std::vector<std::string> removed;
  // They replace those of their name, and are sorted by it.
  std::vector<std::pair<std::string, std::string_view>> added;
};

// `wanted` are lines from add_header, which the result points into.
HeaderChanges changes_between(const http::Headers& present, std::string_view wanted);

// Each appends a ProcessingResponse. With a `destination`, the gateway routes the request again.
void write_headers(std::string& out, Side side, const HeaderChanges& changes, std::string_view destination = "");
void write_body(std::string& out, Side side, std::string_view piece, bool is_last);
void write_trailers(std::string& out, Side side);
void write_immediate(std::string& out, unsigned status, std::string_view header_lines, std::string_view body);

// The service that a HealthCheckRequest asks about; nothing if it is malformed.
std::optional<std::string_view> read_health_check(std::string_view bytes);
void write_health(std::string& out, bool is_serving);

}  // namespace kvroute::picker

// What the readers of traces share. Each throws InputError, naming the field. For this folder alone.
#pragma once

#include <simdjson.h>

#include <functional>
#include <optional>

#include "bench/workload/workload.hpp"

namespace kvroute::bench {

namespace dom = simdjson::dom;

inline constexpr std::size_t kMaxTraceBytes = std::size_t{4} << 30U;
inline constexpr double kMaxTokens = 1e8;
inline constexpr double kMaxOutputTokens = 1e6;

// Keys are in any letter case, and numbers may be in quotes.
dom::element field(dom::object line, std::string_view key);
// Whether it is there, and not null.
bool has_field(dom::object line, std::string_view key);
double number(dom::object line, std::string_view key, double max, bool whole);
dom::array list(dom::object line, std::string_view key);
// Empty unless it is a string.
std::string_view text(dom::object line, std::string_view key);
std::optional<std::uint64_t> id_of(dom::element value);

// Reads the JSON object on each line that is not blank. An error gets the file's name and the line in front.
void for_each_line(std::string_view lines, const std::string& name, const std::function<void(dom::object)>& read);

// Puts the requests in order, and turns their milliseconds into seconds from 0.
void settle_times(std::vector<TraceRequest>& requests);
// Alibaba's Bailian traces have Mooncake's fields, with times in seconds.
inline bool is_bailians(dom::object line) { return has_field(line, "parent_chat_id"); }

}  // namespace kvroute::bench

#include "engine/picker/messages.hpp"

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/text.hpp"

namespace kvroute::picker {
namespace {

using Writer = protozero::pbf_writer;
using Tag = protozero::pbf_tag_type;
using Field = std::pair<std::string, std::string_view>;

// Calls `take` with the number and the bytes of each field that is a message or a string.
void for_each_nested(std::string_view message, const auto& take) {
  for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
    if (reader.wire_type() != protozero::pbf_wire_type::length_delimited) {
      reader.skip();
      continue;
    }
    const Tag tag = reader.tag();
    const protozero::data_view bytes = reader.get_view();
    take(tag, std::string_view(bytes.data(), bytes.size()));
  }
}

// Each gives an absent field its default.
std::string_view nested(std::string_view message, Tag wanted) {
  std::string_view found;
  for_each_nested(message, [&](Tag tag, std::string_view bytes) {
    if (tag == wanted) found = bytes;
  });
  return found;
}

std::uint64_t number(std::string_view message, Tag wanted) {
  protozero::pbf_reader reader(message.data(), message.size());
  return reader.next(wanted, protozero::pbf_wire_type::varint) ? reader.get_uint64() : 0;
}

// Of the map in field 1, which is where both Metadata and Struct have theirs.
std::optional<std::string_view> value_in_map(std::string_view message, std::string_view key) {
  std::optional<std::string_view> found;
  for_each_nested(message, [&](Tag tag, std::string_view entry) {
    if (tag == 1 && nested(entry, 1) == key) found = nested(entry, 2);
  });
  return found;
}

// A list of addresses, or one text with commas.
std::optional<Endpoints> read_subset(std::string_view metadata) {
  constexpr Tag kText = 3, kList = 6;
  const std::optional<std::string_view> hint = value_in_map(value_in_map(metadata, "envoy.lb.subset_hint").value_or(""),
                                                            "x-gateway-destination-endpoint-subset");
  if (!hint) return std::nullopt;
  Endpoints subset;
  const auto add = [&subset](Tag /*tag*/, std::string_view value) {
    for (const std::string_view each : split(nested(value, kText), ',')) subset.add(each);
  };
  add(0, *hint);
  for_each_nested(nested(*hint, kList), add);
  return subset;
}

void read_part(std::string_view bytes, Message& message) {
  constexpr Tag kName = 1, kValue = 2, kRawValue = 3;
  message.is_last = message.part == Part::trailers || number(bytes, message.part == Part::headers ? 3 : 2) != 0;
  if (message.part == Part::body) message.body = nested(bytes, 1);
  if (message.part != Part::headers) return;
  for_each_nested(nested(bytes, 1), [&message](Tag /*tag*/, std::string_view header) {
    const std::string_view raw = nested(header, kRawValue);
    message.headers.emplace_back(nested(header, kName), raw.empty() ? nested(header, kValue) : raw);
  });
}

// Each side's answers are numbered in turn: headers, body, trailers.
Tag tag_of_answer(Side side, Part part) { return 1 + 2 * static_cast<Tag>(part) + static_cast<Tag>(side); }

void add_text(Writer& writer, Tag tag, std::string_view text) {
  writer.add_bytes(tag, text.empty() ? "" : text.data(), text.size());
}

void write_mutation(Writer& parent, Tag tag, const HeaderChanges& changes) {
  constexpr int kOverwrite = 2;
  Writer mutation(parent, tag);
  for (const std::string& name : changes.removed) mutation.add_string(2, name);
  std::string_view previous;
  for (const auto& [name, value] : changes.added) {
    Writer option(mutation, 1);
    {
      Writer header(option, 1);
      header.add_string(1, name);
      add_text(header, 3, value);
    }
    if (std::exchange(previous, name) == name) {
      Writer(option, 2).add_bool(1, true);  // Envoy appends by this older field alone.
    } else {
      option.add_enum(3, kOverwrite);
    }
  }
}

// Begins the Value of one entry of a Struct.
void write_member(Writer& parent, Tag tag, std::string_view key, const auto& write_value) {
  Writer object(parent, tag);
  Writer entry(object, 1);
  add_text(entry, 1, key);
  Writer value(entry, 2);
  write_value(value);
}

std::vector<Field> sorted_by_name(std::vector<Field> fields) {
  std::ranges::stable_sort(fields, {}, &Field::first);
  return fields;
}

std::vector<Field> fields_in(std::string_view lines) {
  std::vector<Field> fields;
  for (std::size_t end = lines.find("\r\n"); end != std::string_view::npos; end = lines.find("\r\n")) {
    const std::size_t colon = lines.find(": ");
    fields.emplace_back(ascii_lower(lines.substr(0, colon)), lines.substr(colon + 2, end - colon - 2));
    lines.remove_prefix(end + 2);
  }
  return sorted_by_name(std::move(fields));
}

}  // namespace

std::optional<Message> read_message(std::string_view bytes) {
  constexpr Tag kFirstPart = 2, kLastPart = 7, kMetadata = 8, kProtocol = 11, kObserves = 10;
  constexpr std::uint64_t kFullDuplex = 4;
  try {
    Message message{.has_other_mode = number(bytes, kObserves) != 0};
    std::size_t parts = 0;
    for_each_nested(bytes, [&](Tag tag, std::string_view field) {
      if (tag == kProtocol && (number(field, 1) != kFullDuplex || number(field, 2) != kFullDuplex))
        message.has_other_mode = true;
      if (tag < kFirstPart || tag > kLastPart) return;
      message.side = static_cast<Side>(tag % 2);
      message.part = static_cast<Part>((tag - kFirstPart) / 2);
      read_part(field, message);
      ++parts;
    });
    if (parts != 1) return std::nullopt;
    // A gateway may repeat its hint with every chunk.
    if (message.side == Side::request && message.part == Part::headers)
      message.subset = read_subset(nested(bytes, kMetadata));
    return message;
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

HeaderChanges changes_between(const http::Headers& present, std::string_view wanted) {
  std::vector<Field> before;
  present.for_each(
      [&](std::string_view name, std::string_view value) { before.emplace_back(ascii_lower(name), value); });
  before = sorted_by_name(std::move(before));
  const std::vector<Field> after = fields_in(wanted);
  const auto is_unchanged = [&](const std::string& name) {
    return std::ranges::equal(std::ranges::equal_range(before, name, {}, &Field::first),
                              std::ranges::equal_range(after, name, {}, &Field::first));
  };
  HeaderChanges changes;
  for (const auto& [name, value] : before) {
    if (!std::ranges::binary_search(after, name, {}, &Field::first) &&
        (changes.removed.empty() || changes.removed.back() != name))
      changes.removed.push_back(name);
  }
  std::ranges::copy_if(after, std::back_inserter(changes.added),
                       [&](const Field& field) { return !is_unchanged(field.first); });
  return changes;
}

void write_headers(std::string& out, Side side, const HeaderChanges& changes, std::string_view destination) {
  constexpr Tag kMutation = 2, kClearsRoute = 5, kMetadata = 8, kText = 3, kStruct = 5;
  Writer message(out);
  {
    Writer answer(message, tag_of_answer(side, Part::headers));
    Writer common(answer, 1);
    write_mutation(common, kMutation, changes);
    common.add_bool(kClearsRoute, !destination.empty());
  }
  if (destination.empty()) return;
  write_member(message, kMetadata, "envoy.lb", [&](Writer& balancer) {
    write_member(balancer, kStruct, kDestination, [&](Writer& value) { add_text(value, kText, destination); });
  });
}

void write_body(std::string& out, Side side, std::string_view piece, bool is_last) {
  constexpr Tag kBodyMutation = 3, kStreamed = 3;
  // With each size known, the piece is copied once.
  const auto size_within = [](std::size_t size) {
    return size + 1 + static_cast<std::size_t>(protozero::length_of_varint(size));
  };
  const std::size_t streamed_size = size_within(piece.size()) + 2, mutation_size = size_within(streamed_size);
  Writer message(out);
  Writer answer(message, tag_of_answer(side, Part::body), size_within(size_within(mutation_size)));
  Writer common(answer, 1, size_within(mutation_size));
  Writer mutation(common, kBodyMutation, mutation_size);
  Writer streamed(mutation, kStreamed, streamed_size);
  add_text(streamed, 1, piece);
  streamed.add_bool(2, is_last);
}

void write_trailers(std::string& out, Side side) { Writer(out).add_bytes(tag_of_answer(side, Part::trailers), "", 0); }

void write_immediate(std::string& out, unsigned status, std::string_view header_lines, std::string_view body) {
  constexpr Tag kImmediate = 7;
  Writer message(out);
  Writer immediate(message, kImmediate);
  Writer(immediate, 1).add_uint32(1, status);
  write_mutation(immediate, 2, {.added = fields_in(header_lines)});
  add_text(immediate, 3, body);
}

std::optional<std::string_view> read_health_check(std::string_view bytes) {
  try {
    return nested(bytes, 1);
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

void write_health(std::string& out, bool is_serving) { Writer(out).add_enum(1, is_serving ? 1 : 2); }

}  // namespace kvroute::picker

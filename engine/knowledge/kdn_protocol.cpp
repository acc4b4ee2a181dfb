#include "engine/knowledge/kdn_protocol.hpp"

#include <fmt/core.h>
#include <simdjson.h>

#include <cmath>
#include <optional>

#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

namespace dom = simdjson::dom;

// A reply's list of items. The parser must outlive it.
struct Items {
  dom::element root;
  dom::array list;

  Items(dom::parser& parser, const std::string& body) {
    if (parser.parse(body).get(root) != simdjson::SUCCESS) throw KdnError("sent a reply that is not whole JSON");
    if (root["items"].get(list) != simdjson::SUCCESS) throw KdnError("sent a reply without a list of items");
    if (bool ok = true; root["ok"].get(ok) == simdjson::SUCCESS && !ok)
      throw KdnError("sent a reply that says it is not ok");
  }
};

// Null is 0, and a flag is 0 or 1.
std::optional<double> number_in(dom::element value) {
  double number = 0;
  bool flag = false;
  std::string_view text;
  if (value.get(number) == simdjson::SUCCESS || value.is_null()) return number;
  if (value.get(flag) == simdjson::SUCCESS) return flag ? 1 : 0;
  return value.get(text) == simdjson::SUCCESS ? parse_number(text) : std::nullopt;
}

std::string_view text_in(dom::element value) {
  std::string_view text;
  return value.get(text) == simdjson::SUCCESS ? text : std::string_view();
}

bool read_snapshot_item(dom::element entry, const std::function<void(const SnapshotItem&)>& take) {
  dom::object fields;
  if (entry.get(fields) != simdjson::SUCCESS) return false;
  std::string_view raw_id;
  std::string_view fingerprint;
  std::optional<double> length = 0;
  std::optional<double> kv_ready = 0;
  std::uint64_t stamp = 0;
  for (const auto [key, value] : fields) {
    if (key == "kid") {
      raw_id = text_in(value);
    } else if (key == "capability_fingerprint") {
      // One that cannot be read must not pass for one that is absent.
      fingerprint = value.is_string() || value.is_null() ? text_in(value) : "unreadable";
    } else if (key == "length") {
      length = number_in(value);
    } else if (key == "kv_ready") {
      kv_ready = number_in(value);
    } else if (key == "kv_updated_at" || key == "kv_dumped_keys" || key == "embed_dim") {
      if (!value.is_null()) stamp += hash64(key, std::bit_cast<std::uint64_t>(number_in(value).value_or(0)));
    }
  }
  if (raw_id.size() > kMaxKnowledgeIdBytes || !length || *length < 0 || *length > UINT32_MAX || !kv_ready) return false;
  const KnowledgeId id(raw_id);
  if (id.text.empty()) return false;
  KnowledgeItem item{.key = id.key, .length = static_cast<std::uint32_t>(*length), .kv_ready = *kv_ready == 1};
  item.stamp = static_cast<std::uint32_t>(mix(mix(stamp, item.length), item.kv_ready ? 1 : 0));
  take({id, item, fingerprint});
  return true;
}

template <class Text>
std::string json_list(std::span<const Text> texts) {
  std::string out;
  for (const Text& text : texts) out.append(out.empty() ? "" : ",").append(json_string(text));
  return "[" + out + "]";
}

}  // namespace

io::Task<http::Fetched> call_kdn(http::Client& client, const Url& kdn, std::string_view route, std::string body,
                                 Duration timeout, io::Cancel& cancel, std::size_t max_reply_bytes) {
  const http::Call call{.url = &kdn,
                        .target = route,
                        .headers = http::kJsonContentType,
                        .body = body,
                        .deadline = io::now() + timeout,
                        .cancel = &cancel};
  co_return co_await client.fetch(call, max_reply_bytes);
}

std::string snapshot_request(std::size_t limit, std::size_t offset) {
  return fmt::format(R"({{"need_fields":["kid","length","kv_ready","embed_dim","kv_updated_at","kv_dumped_keys",)"
                     R"("capability_fingerprint"],"limit":{},"offset":{}}})",
                     limit, offset);
}

SnapshotPage read_snapshot_page(const std::string& body, std::size_t limit,
                                const std::function<void(const SnapshotItem&)>& take) {
  dom::parser parser;
  const Items items(parser, body);
  SnapshotPage page;
  for (const dom::element entry : items.list) {
    ++page.count;
    if (!read_snapshot_item(entry, take)) ++page.skipped;
  }
  std::uint64_t stated = 0;
  if (items.root["count"].get(stated) == simdjson::SUCCESS && stated != page.count) {
    throw KdnError(fmt::format("sent a page of {} items with a count of {}", page.count, stated));
  }
  // A KDN may cap the page, and say so. One that ignores the limit has sent everything.
  std::uint64_t applied = 0;
  if (items.root["limit"].get(applied) != simdjson::SUCCESS || applied == 0 || applied > limit) applied = limit;
  page.last = page.count < applied || page.count > limit;
  return page;
}

std::string text_request(std::span<const std::string> ids, std::span<const std::string_view> fields) {
  return fmt::format(R"({{"knowledge_ids":{},"need_fields":{}}})", json_list(ids), json_list(fields));
}

std::vector<FetchedText> read_texts(const std::string& body) {
  dom::parser parser;
  const Items items(parser, body);
  std::vector<FetchedText> texts;
  for (const dom::element entry : items.list) {
    std::string_view id;
    std::string_view content;
    dom::element kv_ready;
    if (entry["id"].get(id) != simdjson::SUCCESS || entry["content"].get(content) != simdjson::SUCCESS) continue;
    texts.push_back({KnowledgeId(id), std::string(trim(content)),
                     entry["kv_ready"].get(kv_ready) == simdjson::SUCCESS && number_in(kv_ready) == 1});
  }
  return texts;
}

std::vector<FetchedVector> read_embeddings(const std::string& body) {
  dom::parser parser;
  const Items items(parser, body);
  std::vector<FetchedVector> vectors;
  for (const dom::element entry : items.list) {
    std::string_view id;
    dom::array numbers;
    if (entry["id"].get(id) != simdjson::SUCCESS) continue;
    std::vector<float>& values = vectors.emplace_back(FetchedVector{KnowledgeId(id)}).values;
    if (entry["embedding"].get(numbers) != simdjson::SUCCESS) continue;
    for (const dom::element number : numbers)
      values.push_back(static_cast<float>(std::clamp(number_in(number).value_or(NAN), -1e30, 1e30)));
    if (std::uint64_t stated = 0; entry["embed_dim"].get(stated) == simdjson::SUCCESS && stated != values.size())
      values.clear();
  }
  return vectors;
}

}  // namespace kvroute

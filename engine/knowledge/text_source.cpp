#include "engine/knowledge/text_source.hpp"

#include <array>

#include "engine/knowledge/kdn_protocol.hpp"

namespace kvroute {
namespace {

// Ids are opaque, so a text can change while its record in the index does not.
constexpr Duration kTrustedFor = std::chrono::minutes(5);

constexpr std::array<std::string_view, 3> kFields = {"content", "length", "kv_ready"};

}  // namespace

std::size_t KnowledgeTexts::missing() const {
  return static_cast<std::size_t>(std::ranges::count_if(items, [](const Item& item) { return !item.text; }));
}

std::size_t KnowledgeTexts::bytes() const {
  std::size_t total = 0;
  for (const Item& item : items) total += item.text ? item.text->size() + 1 : 0;
  return total;
}

bool KnowledgeTexts::reuses() const {
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i].text && plan.may_reuse(i)) return true;
  }
  return false;
}

std::string KnowledgeTexts::context() const {
  std::string out;
  out.reserve(bytes());
  for (int group = 0; group < 3; ++group) {
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (!items[i].text || items[i].text->empty() || group != plan.layout_group(i, items[i].kv_ready)) continue;
      out.append(out.empty() ? "" : "\n").append(*items[i].text);
    }
  }
  return out;
}

TextSource::TextSource(Dispatcher& dispatcher, io::WorkPool& pool, const KnowledgeConfig& config,
                       std::size_t max_reply_bytes)
    : dispatcher_(dispatcher),
      pool_(pool),
      timeout_(config.timeout),
      max_reply_bytes_(max_reply_bytes),
      cache_(config.cache_bytes) {}

io::Task<KnowledgeTexts> TextSource::fetch(http::Client& client, const Request& request, KnowledgePlan plan,
                                           io::Cancel& cancel) {
  KnowledgeTexts texts = co_await fetch_from(client, request, std::move(plan), cancel);
  const auto unindexed = static_cast<std::size_t>(std::ranges::count(texts.plan.items, false, &KnowledgeItem::present));
  if (!texts.plan.kdn || texts.missing() <= (texts.failure.empty() ? unindexed : 0) || cancel.requested())
    co_return texts;

  KnowledgePlan other = dispatcher_.with([&](const Router& router, Time now) {
    return next_best_kdn(router.registry(), request, texts.plan.handle, now);
  });
  if (!other.kdn) co_return texts;
  KnowledgeTexts second = co_await fetch_from(client, request, std::move(other), cancel);
  co_return second.missing() < texts.missing() ? std::move(second) : std::move(texts);
}

io::Task<KnowledgeTexts> TextSource::fetch_from(http::Client& client, const Request& request, KnowledgePlan plan,
                                                io::Cancel& cancel) {
  KnowledgeTexts texts{.plan = std::move(plan), .items = std::vector<KnowledgeTexts::Item>(request.knowledge.size())};
  if (!texts.plan.kdn) co_return texts;
  const std::vector<std::string> wanted = fill_from_cache(request, texts);
  if (wanted.empty()) co_return texts;
  if (!texts.plan.reachable) {
    texts.failure = fmt::format("KDN {} is not answering", texts.plan.kdn->id);
    co_return texts;
  }

  const http::Fetched reply = co_await call_kdn(client, texts.plan.kdn->url, kTextRoute, text_request(wanted, kFields),
                                                timeout_, cancel, max_reply_bytes_);
  if (reply.fault == io::Fault::cancelled) co_return texts;
  try {
    if (!reply.ok()) throw KdnError(reply.problem());
    const std::function<void()> fill = [&] { fill_from_reply(reply.body, request, texts); };
    co_await pool_.run_if_large(reply.body.size(), client.loop(), fill);
  } catch (const KdnError& error) {
    texts.failure = fmt::format("KDN {} {}", texts.plan.kdn->id, error.what());
    log::warn("cannot fetch knowledge text: {}", texts.failure);
  }
  // A refusal or an oversized reply is this request's doing.
  const bool kdn_at_fault = !texts.failure.empty() && reply.status / 100 != 4 && reply.fault != io::Fault::too_large;
  dispatcher_.update(texts.plan.handle, update::TextFetched{kdn_at_fault, reply.silent()});
  co_return texts;
}

// Returns the ids to ask for. An old text is filled in all the same, to stand if the KDN fails.
std::vector<std::string> TextSource::fill_from_cache(const Request& request, KnowledgeTexts& texts) {
  std::vector<std::string> wanted;
  const Time now = io::now();
  for (std::size_t i = 0; i < texts.items.size(); ++i) {
    const KnowledgeItem& item = texts.plan.items[i];
    const TextCache::Hit hit = item.present ? cache_.find(texts.plan.handle, item) : TextCache::Hit{};
    texts.items[i] = {hit.text, item.kv_ready};
    // A KDN in trouble is asked only for what it is known to have and we lack.
    const bool ask =
        hit.text ? texts.plan.answering && now - hit.stored_at > kTrustedFor : item.present || texts.plan.answering;
    if (ask) wanted.push_back(request.knowledge[i].text);
  }
  std::ranges::sort(wanted);
  wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());
  return wanted;
}

void TextSource::fill_from_reply(const std::string& body, const Request& request, KnowledgeTexts& texts) {
  std::unordered_map<std::string, KnowledgeTexts::Item> by_id;
  for (FetchedText& each : read_texts(body)) {
    by_id[each.id.text] = {std::make_shared<const std::string>(std::move(each.content)), each.kv_ready};
  }
  for (std::size_t i = 0; i < texts.items.size(); ++i) {
    const auto found = by_id.find(request.knowledge[i].text);
    if (found == by_id.end()) continue;
    const KnowledgeItem& item = texts.plan.items[i];
    texts.items[i] = {found->second.text, item.present ? item.kv_ready : found->second.kv_ready};
    if (item.present) cache_.put(texts.plan.handle, item, found->second.text, io::now());
  }
}

}  // namespace kvroute

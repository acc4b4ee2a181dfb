#include "engine/knowledge/refresher.hpp"

#include "engine/knowledge/kdn_protocol.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxPageBytes = 512 << 20;
constexpr std::size_t kMaxPages = 100'000;
// A page up to this size is read in less time than a trip to another thread takes.
constexpr std::size_t kSmallPageBytes = 128 << 10;
// A KDN that was down, or not yet up, is tried again after this, then twice as long, up to the interval.
constexpr Duration kFirstRetry = std::chrono::milliseconds(500);

}  // namespace

struct Refresher::Draft {
  std::shared_ptr<KnowledgeIndex> index = std::make_shared<KnowledgeIndex>();
  std::size_t expected = 0;  // The size of the last index.
  std::size_t offset = 0;
  std::size_t skipped = 0;
  bool complete = false;
  bool reachable = true;
};

Refresher::Refresher(SharedRouter& router, http::Client& client, io::WorkPool& pool, KnowledgeConfig config)
    : router_(router), client_(client), pool_(pool), config_(std::move(config)) {}

void Refresher::watch(KdnHandle handle) {
  ++untried_;
  client_.loop().spawn(keep_fresh(handle));
}

io::Task<> Refresher::keep_fresh(KdnHandle handle) {
  std::string last_error;
  Duration retry = kFirstRetry;
  for (bool first = true, running = true; running; first = false) {
    std::optional<Kdn> kdn;
    router_.update(handle, [&](const Kdn& current) { kdn = current; });
    if (!kdn) co_return;

    const std::string error = co_await refresh(*kdn);
    if (first) --untried_;
    if (client_.loop().stopping()) co_return;
    if (error != last_error && !error.empty()) {
      log::warn("KDN {} {}; keeping its last index of {} items", kdn->spec->id, error, kdn->index->size());
    }
    last_error = error;
    kdn.reset();  // Frees the old index here, not under the lock.
    running = co_await client_.loop().sleep_until(io::now() +
                                                  (error.empty() ? config_.refresh : std::min(retry, config_.refresh)));
    retry = error.empty() ? kFirstRetry : std::min(2 * retry, config_.refresh);
  }
}

io::Task<std::string> Refresher::refresh(const Kdn& kdn) {
  Draft draft{.expected = kdn.index->size()};
  std::string error;
  try {
    co_await download(kdn, draft);
  } catch (const std::exception& failure) {
    error = failure.what();
  }
  router_.update(kdn.handle, [&](Kdn& current) {
    current.stale = !error.empty();
    current.reachable = draft.reachable;
    if (error.empty()) current.index = draft.index;
  });
  if (error.empty() && (kdn.stale || draft.index->size() != kdn.index->size())) {
    log::info("KDN {} has {} items{}", kdn.spec->id, draft.index->size(),
              draft.skipped == 0 ? "" : fmt::format("; skipped {} without a usable id or length", draft.skipped));
  }
  co_return error;
}

io::Task<> Refresher::download(const Kdn& kdn, Draft& draft) {
  for (std::size_t pages = 0; !draft.complete; ++pages) {
    if (pages == kMaxPages) throw KdnError(fmt::format("sent more than {} pages", kMaxPages));
    const std::string body = snapshot_request(config_.page_size, draft.offset);
    const http::Call call{.url = &kdn.spec->url,
                          .target = kSnapshotRoute,
                          .headers = http::kJsonContentType,
                          .body = body,
                          .deadline = io::now() + config_.timeout};
    const http::Fetched page = co_await client_.fetch(call, kMaxPageBytes);
    draft.reachable = !page.silent();
    if (!page.ok()) throw KdnError(page.problem());

    const std::function<void()> add = [&] { add_page(page.body, draft); };
    if (page.body.size() <= kSmallPageBytes && pages == 0) {
      add();
    } else {
      co_await pool_.run(client_.loop(), add);
    }
  }
  if (draft.skipped != 0 && draft.index->size() == 0) throw KdnError("sent only items without a usable id or length");
}

void Refresher::add_page(const std::string& body, Draft& draft) const {
  KnowledgeIndex& index = *draft.index;
  if (body.size() > kSmallPageBytes) index.reserve(draft.expected);
  const std::size_t before = index.size();
  const SnapshotPage page =
      read_snapshot_page(body, config_.page_size, [&](const SnapshotItem& entry) { index.put(entry.item); });
  draft.offset += page.count;
  draft.skipped += page.skipped;
  draft.complete = page.last;
  if (draft.offset > config_.max_items) {
    throw KdnError(fmt::format("has more than knowledge.max_items ({}) items", config_.max_items));
  }
  if (!page.last && index.size() == before && page.skipped < page.count)
    throw KdnError("repeats its pages without end");
}

}  // namespace kvroute

#include "engine/knowledge/refresher.hpp"

#include <array>

#include "engine/knowledge/kdn_protocol.hpp"

namespace kvroute {
namespace {

constexpr int kTimeoutsPerDownload = 120;
constexpr int kTimeoutsPerWait = 12;
// An index of one page up to this size is built in less time than a trip to another thread takes.
constexpr std::size_t kSmallPageBytes = 128 << 10;
// A smaller index is built too quickly to disturb anything.
constexpr std::size_t kLargeIndex = 10'000;
// A KDN that was down, or not yet up, is tried again after this, then twice as long, up to the interval.
constexpr Duration kFirstRetry = std::chrono::milliseconds(500);
// How often to look whether requests have given up on a KDN.
constexpr Duration kTick = std::chrono::milliseconds(250);

}  // namespace

struct Refresher::Draft {
  std::shared_ptr<KnowledgeIndex> index = std::make_shared<KnowledgeIndex>();
  std::size_t expected = 0;  // The size of the last index.
  std::size_t offset = 0;
  std::size_t skipped = 0;
  bool complete = false;
  bool silent = false;
  std::set<std::string> sample;
  const VectorSync::Fetched* fetched = nullptr;  // Null if vectors are not wanted.
  std::vector<std::string> vectors_due;
};

io::Task<Time> Refresher::step(Task& task) {
  std::optional<Kdn> kdn;  // A copy, which also frees the old index here and not under the lock.
  dispatcher_.with([&](const Router& router, Time now) {
    const Kdn* current = router.registry().kdns().find(task.handle);
    if (current != nullptr && now <= current->expires_at) kdn = *current;
  });
  const RefreshState::Waiters waiters = std::exchange(task.waiters, {});
  const bool is_hurried = std::exchange(task.is_hurried, false);
  if (kdn && (is_hurried || io::now() >= task.due)) {
    co_await refresh(*kdn, task);
  } else if (kdn && !kdn->reachable) {
    co_await check_text_route(*kdn, task.periodic.cancel);
  }
  for (const auto& waiter : waiters) waiter->notify();
  co_return kdn ? std::min(task.due, io::now() + kTick) : io::now() + kTick;
}

void Refresher::forget(KdnHandle handle) {
  const std::shared_ptr<Task> task = find(handle);
  NodeTasks::forget(handle);
  if (!task) return;
  for (const auto& waiter : task->waiters) waiter->notify();
  if (vectors_ != nullptr) client_.loop().spawn(drop_vectors(task));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the coroutine keeps the task's state.
io::Task<> Refresher::drop_vectors(std::shared_ptr<Task> task) {
  const std::function<bool()> has_ended = [&] { return task->periodic.has_ended(); };
  co_await client_.loop().wait_for(has_ended, kNever);
  const KnowledgeIndex nothing;
  if (!client_.loop().stopping()) co_await vectors_->drop_missing(task->handle, nothing, task->fetched);
}

io::Task<std::vector<RefreshStatus>> Refresher::refresh_now(std::vector<KdnHandle> handles) {
  RefreshState::Waiters waiters;
  for (const KdnHandle handle : handles) {
    const auto& waiter = waiters.emplace_back(std::make_shared<io::Signal>(client_.loop()));
    if (const std::shared_ptr<Task> task = find(handle)) {
      task->waiters.push_back(waiter);
      watch(handle, When::now);
    } else {
      waiter->notify();
    }
  }
  const Time deadline = io::now() + kTimeoutsPerWait * config_.timeout;
  std::vector<RefreshStatus> statuses;
  for (std::size_t i = 0; i < handles.size(); ++i) {
    const bool ended = co_await waiters[i]->wait(deadline);
    statuses.push_back(status(handles[i]));
    if (!ended) statuses.back().error = "is still being refreshed";
  }
  co_return statuses;
}

RefreshStatus Refresher::status(KdnHandle handle) const {
  const std::shared_ptr<Task> task = find(handle);
  return task ? task->status : RefreshStatus{"has left"};
}

io::Task<> Refresher::refresh(const Kdn& kdn, Task& task) {
  Draft draft{.expected = kdn.index->size(), .fetched = vectors_ != nullptr ? &task.fetched : nullptr};
  std::string error;
  bool published = false;
  try {
    co_await download(kdn, draft, task.periodic.cancel);
    publish(kdn, draft, task.status);
    published = true;
    if (vectors_ != nullptr) {
      co_await vectors_->drop_missing(kdn.handle, *draft.index, task.fetched);
      co_await vectors_->fetch(kdn, *draft.index, draft.vectors_due, task.fetched, task.periodic.cancel);
    }
  } catch (const std::exception& failure) {
    error = failure.what();
  }
  if (task.periodic.is_stopped()) co_return;
  if (!published) dispatcher_.update(kdn.handle, update::Refreshed{kdn.spec->url, nullptr});
  if (!error.empty() && error != task.status.error) {
    log::warn("KDN {} {}{}", kdn.spec->id, error,
              published ? "" : fmt::format("; keeping its last index of {} items", kdn.index->size()));
  }
  if (draft.silent || !kdn.reachable) co_await check_text_route(kdn, task.periodic.cancel);

  task.retry = std::min(task.status.error.empty() ? kFirstRetry : 2 * task.retry, config_.refresh);
  task.status.error = error;
  task.status.tried_at = io::unix_seconds();
  task.due = io::now() + (error.empty() ? config_.refresh : task.retry);
}

void Refresher::publish(const Kdn& kdn, Draft& draft, RefreshStatus& status) {
  dispatcher_.update(kdn.handle, update::Refreshed{kdn.spec->url, draft.index});
  status.published_at = io::unix_seconds();
  status.skipped = draft.skipped;
  status.sample = std::move(draft.sample);
  if (kdn.stale || draft.index->size() != kdn.index->size()) {
    log::info("KDN {} has {} items{}", kdn.spec->id, draft.index->size(),
              draft.skipped == 0 ? "" : fmt::format("; skipped {} without a usable id or length", draft.skipped));
  }
}

io::Task<> Refresher::download(const Kdn& kdn, Draft& draft, io::Cancel& cancel) {
  const Time deadline = io::now() + kTimeoutsPerDownload * std::min<Duration>(config_.timeout, std::chrono::hours(1));
  for (std::size_t pages = 0; !draft.complete; ++pages) {
    if (io::now() > deadline)
      throw KdnError(fmt::format("was still sending pages after {} times knowledge.timeout_s", kTimeoutsPerDownload));
    const http::Fetched page =
        co_await call_kdn(client_, kdn.spec->url, kSnapshotRoute, snapshot_request(config_.page_size, draft.offset),
                          config_.timeout, cancel);
    draft.silent = page.silent();
    if (!page.ok()) throw KdnError(page.problem());

    const std::function<void()> add = [&] { add_page(page.body, draft); };
    if (page.body.size() <= kSmallPageBytes && pages == 0) {
      add();
    } else {
      co_await bulk_.run(add, !kdn.indexed || draft.expected < kLargeIndex);
    }
  }
  if (draft.skipped != 0 && draft.index->size() == 0) throw KdnError("sent only items without a usable id or length");
}

void Refresher::add_page(const std::string& body, Draft& draft) const {
  KnowledgeIndex& index = *draft.index;
  if (body.size() > kSmallPageBytes) index.reserve(draft.expected);
  const std::size_t before = index.size();
  const SnapshotPage page = read_snapshot_page(body, config_.page_size, [&](const SnapshotItem& entry) {
    KnowledgeItem item = entry.item;
    if (!entry.fingerprint.empty()) item.origin = index.origin_for(entry.fingerprint);
    index.put(item);
    if (draft.fetched != nullptr && VectorSync::is_due(*draft.fetched, item))
      draft.vectors_due.push_back(entry.id.text);
    if (draft.sample.size() < kSampleSize || entry.id.text < *draft.sample.rbegin()) draft.sample.insert(entry.id.text);
    if (draft.sample.size() > kSampleSize) draft.sample.erase(std::prev(draft.sample.end()));
  });
  draft.offset += page.count;
  draft.skipped += page.skipped;
  draft.complete = page.last;
  if (draft.offset > config_.max_items)
    throw KdnError(fmt::format("has more than knowledge.max_items ({}) items", config_.max_items));
  if (!page.last && index.size() == before && page.skipped < page.count)
    throw KdnError("repeats its pages without end");
}

// Asks for no text at all, so that no request has to find out whether the KDN answers.
io::Task<> Refresher::check_text_route(const Kdn& kdn, io::Cancel& cancel) {
  static constexpr std::array<std::string_view, 1> kFields = {"length"};
  const std::string body = text_request({}, kFields);
  const http::Fetched reply = co_await call_kdn(client_, kdn.spec->url, kTextRoute, body, config_.timeout, cancel);
  dispatcher_.update(kdn.handle, update::Reachable{reply.fault == io::Fault::none && reply.status < 500});
}

}  // namespace kvroute

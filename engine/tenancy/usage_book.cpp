#include "engine/tenancy/usage_book.hpp"

#include <algorithm>
#include <tuple>

#include "base/hash.hpp"

namespace kvroute {
namespace {

UsageBook::Name if_listed(UsageBook::Name name) {
  return name.is_listed ? name : UsageBook::Name{UsageBook::kOther, true};
}

}  // namespace

Consumption& Consumption::operator+=(const Consumption& other) {
  requests += other.requests;
  estimated_requests += other.estimated_requests;
  prompt_tokens += other.prompt_tokens;
  cached_tokens += other.cached_tokens;
  completion_tokens += other.completion_tokens;
  audio_seconds += other.audio_seconds;
  return *this;
}

UsageBook::Entry& UsageBook::entry_for(Name tenant, Name model) {
  const std::uint64_t key = hash64(model.text, hash64(tenant.text));
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  if (!tenant.is_listed || !model.is_listed) {
    if (unlisted_rows_ == kMaxUnlistedRows) return entry_for(if_listed(tenant), if_listed(model));
    ++unlisted_rows_;
  }
  Names labels(if_listed(tenant).text, if_listed(model).text);
  if (labelled_.size() >= kMaxLabels && !labelled_.contains(labels)) labels = Names(kOther, kOther);
  return entries_[key] = {{std::string(tenant.text), std::string(model.text)}, &labelled_[labels]};
}

void UsageBook::add(Name tenant, Name model, const Consumption& used) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entry_for(tenant, model);
  entry.row.used += used;
  *entry.labelled += used;
}

void UsageBook::add_refusal(Name tenant) {
  std::string label(if_listed(tenant).text);
  const std::scoped_lock lock(mutex_);
  if (refusals_.size() >= kMaxLabels && !refusals_.contains(label)) label = kOther;
  ++refusals_[label];
}

std::vector<UsageBook::Row> UsageBook::rows() const {
  std::vector<Row> rows;
  {
    const std::scoped_lock lock(mutex_);
    rows.reserve(entries_.size());
    for (const auto& [key, entry] : entries_) rows.push_back(entry.row);
  }
  std::ranges::sort(rows, {}, [](const Row& row) { return std::tie(row.tenant, row.model); });
  return rows;
}

std::vector<UsageBook::Row> UsageBook::labelled_rows() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Row> rows;
  rows.reserve(labelled_.size());
  for (const auto& [names, used] : labelled_) rows.push_back({names.first, names.second, used});
  return rows;
}

std::map<std::string, std::uint64_t> UsageBook::refusals() const {
  const std::scoped_lock lock(mutex_);
  return refusals_;
}

}  // namespace kvroute

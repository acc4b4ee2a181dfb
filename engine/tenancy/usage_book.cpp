#include "engine/tenancy/usage_book.hpp"

#include <algorithm>
#include <utility>

#include "base/hash.hpp"

namespace kvroute {
namespace {

std::uint64_t row_id(std::string_view tenant, std::string_view key, std::string_view model) {
  return hash64(model, hash64(key, hash64(tenant)));
}

}  // namespace

void UsageBook::Entry::close_through(Day day) {
  if (day <= parts.front().day) return;
  const auto is_closed = [day](const Part& each) { return each.router != 0 && each.day <= day; };
  for (const Part& each : parts) {
    if (is_closed(each)) parts.front().tally += each.tally;
  }
  std::erase_if(parts, is_closed);
  parts.front().day = day;
}

UsageBook::Part& UsageBook::Entry::part(std::uint64_t router, Day day) {
  const auto found = std::find_if(parts.rbegin(), parts.rend(),
                                  [&](const Part& each) { return each.router == router && each.day == day; });
  return found != parts.rend() ? *found : parts.emplace_back(Part{router, day, {}});
}

UsageBook::Entry& UsageBook::new_entry(std::uint64_t id, Names names, bool is_listed) {
  unlisted_rows_ += is_listed ? 0 : 1;
  return entries_[id] = {std::move(names), is_listed};
}

UsageBook::Entry& UsageBook::own_entry(UsedName tenant, std::string_view key, UsedName model) {
  const std::uint64_t id = row_id(tenant.text, key, model.text);
  if (const auto found = entries_.find(id); found != entries_.end()) return found->second;
  const bool is_listed = tenant.is_listed && model.is_listed;
  if (!is_listed && unlisted_rows_ >= kMaxUnlistedRows) return own_entry(tenant.if_listed(), key, model.if_listed());
  return new_entry(id, {std::string(tenant.text), std::string(key), std::string(model.text)}, is_listed);
}

// Once a day has more tenants than there is room for, the further ones share a count.
std::uint64_t UsageBook::charged_as(UsedName tenant, const Charged& day) {
  const std::uint64_t own = hash64(tenant.text);
  return tenant.is_listed || day.tokens.size() < kMaxUnlistedRows || day.tokens.contains(own) ? own
                                                                                              : hash64(kOtherName);
}

void UsageBook::charge(UsedName tenant, Day day, std::uint64_t tokens) {
  Charged& charged = charged_.at(day % 2);
  if (day > charged.day) charged = {day};
  if (day == charged.day && tokens != 0) charged.tokens[charged_as(tenant, charged)] += tokens;
}

void UsageBook::add(UsedName tenant, std::string_view key, UsedName model, const Tally& tally, Day today) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = own_entry(tenant, key, model);
  entry.close_through(today - std::min(today, kOpenDays));
  entry.part(router_, today).tally += tally;
  charge(tenant, today, tally[Tally::charged_tokens]);
  ++revision_;
  if (is_publishing_) changed_.insert(&entry);
}

std::uint64_t UsageBook::charged_on(Day today, UsedName tenant) const {
  const std::scoped_lock lock(mutex_);
  const Charged& charged = charged_.at(today % 2);
  const auto found = charged.tokens.find(charged_as(tenant, charged));
  return charged.day == today && found != charged.tokens.end() ? found->second : 0;
}

void UsageBook::merge(const Share& share, Day today) {
  const Names& names = share.names;
  const std::uint64_t id = row_id(names.tenant, names.key, names.model);
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() && entries_.size() >= kMaxRows) return;
  Entry& entry = found != entries_.end() ? found->second : new_entry(id, names, share.is_listed);
  // A router whose clock is far ahead must close no day that is still being counted.
  if (share.router == 0) entry.close_through(std::min(share.day, today - std::min(today, 2U)));
  if (share.router != 0 && (share.day <= entry.parts.front().day || entry.parts.size() >= kMaxSharesOfRow)) return;
  Tally& known = (share.router == 0 ? entry.parts.front() : entry.part(share.router, share.day)).tally;
  const Tally before = known;
  std::ranges::transform(known.counts, share.tally.counts, known.counts.begin(),
                         [](std::uint64_t a, std::uint64_t b) { return std::max(a, b); });
  if (share.router != 0 && share.day <= today + 1)
    charge({names.tenant, share.is_listed}, share.day, known[Tally::charged_tokens] - before[Tally::charged_tokens]);
  if (known != before) ++revision_;
  since_ = std::min(since_, share.since);
}

std::vector<UsageBook::Row> UsageBook::rows() const {
  // Names never change or move, so requests need not wait while they are copied.
  std::vector<std::pair<const Names*, Tally>> sums;
  {
    const std::scoped_lock lock(mutex_);
    sums.reserve(entries_.size());
    for (const auto& [id, entry] : entries_) {
      sums.emplace_back(&entry.names, Tally());
      for (const Part& part : entry.parts) sums.back().second += part.tally;
    }
  }
  std::vector<Row> rows;
  rows.reserve(sums.size());
  for (const auto& [names, tally] : sums) rows.push_back({*names, tally});
  return rows;
}

std::vector<UsageBook::Share> UsageBook::shares() const {
  std::vector<std::pair<const Entry*, Part>> parts;  // As in rows(), the names are copied without the lock.
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, entry] : entries_) {
      for (const Part& part : entry.parts) {
        if (part.tally != Tally()) parts.emplace_back(&entry, part);
      }
    }
  }
  std::vector<Share> shares;
  shares.reserve(parts.size());
  for (const std::int64_t from = since(); const auto& [entry, part] : parts) shares.push_back(entry->share(part, from));
  return shares;
}

std::vector<UsageBook::Share> UsageBook::take_changed(bool keep_publishing) {
  const std::scoped_lock lock(mutex_);
  is_publishing_ = keep_publishing;
  std::vector<Share> shares;
  for (const Entry* entry : std::exchange(changed_, {})) {
    // The last two, since a day may have ended in between.
    std::size_t left = 2;
    for (auto part = entry->parts.rbegin(); part != entry->parts.rend() && left != 0; ++part) {
      if (part->router != router_) continue;
      shares.push_back(entry->share(*part, since_));
      --left;
    }
  }
  return shares;
}

std::int64_t UsageBook::since() const {
  const std::scoped_lock lock(mutex_);
  return since_;
}

std::uint64_t UsageBook::revision() const {
  const std::scoped_lock lock(mutex_);
  return revision_;
}

}  // namespace kvroute

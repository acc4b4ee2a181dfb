#include "engine/plugin_host/faults.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace kvroute {
namespace {

constexpr std::chrono::seconds kQuarantine(30);
constexpr std::uint32_t kMostInRow = 10;
constexpr int kTimeOverShare = 10;
// A machine that has paused once or twice is not a slow plugin.
constexpr std::chrono::milliseconds kMostExcess(500);
constexpr std::uint32_t kFewestInExcess = 3;
constexpr std::size_t kMaxBlamedTenants = 256;

}  // namespace

bool Faults::Run::add(Duration took, Time now) {
  if (in_excess != 0) excess -= std::min(excess, std::max(now - last_at, Duration()) / kTimeOverShare);
  in_excess = excess > Duration() ? in_excess + 1 : 1;
  excess += took;
  last_at = now;
  const bool is_costly = excess > kMostExcess && in_excess >= kFewestInExcess;
  if (++in_a_row < kMostInRow && !is_costly) return false;
  const bool is_news = now >= until || (is_costly && !is_for_time);
  is_for_time = is_costly;
  until = now + kQuarantine;
  return is_news;
}

// Only a stage that requests cannot do without is asked in quarantine, and can so end it.
void Faults::Run::end_row() {
  in_a_row = 0;
  if (!is_for_time) until = Time::min();
}

Faults::Run* Faults::run_of(std::string_view tenant, Time now) {
  if (const auto found = by_tenant_.find(tenant); found != by_tenant_.end()) return &found->second;
  std::erase_if(by_tenant_, [now](const auto& each) { return now >= each.second.last_at + kQuarantine; });
  return by_tenant_.size() < kMaxBlamedTenants ? &by_tenant_[std::string(tenant)] : nullptr;
}

bool Faults::note(std::string what, std::string_view tenant, Duration took, Time now) {
  last_ = std::move(what);
  bool is_news = std::has_single_bit(++count_);
  Run* own = run_of(tenant, now);
  if (own != nullptr) is_news |= own->add(took, now);
  if (std::exchange(last_tenant_, tenant) != tenant || own == nullptr) is_news |= all_.add(took, now);
  return is_news;
}

void Faults::note_sound(std::string_view tenant, Time now) {
  if (sound_[0].first != tenant) {
    std::swap(sound_[0], sound_[1]);
    sound_[0].first = tenant;
  }
  sound_[0].second = now;
  all_.end_row();
  if (const auto found = by_tenant_.find(tenant); found != by_tenant_.end()) found->second.end_row();
}

void Faults::pardon() {
  all_ = {};
  by_tenant_.clear();
}

const Faults::Run* Faults::own_quarantine(std::string_view tenant, Time now) const {
  const auto found = by_tenant_.find(tenant);
  return found != by_tenant_.end() && now < found->second.until ? &found->second : nullptr;
}

bool Faults::quarantined_for(std::string_view tenant, Time now) const {
  return now < all_.until || own_quarantine(tenant, now) != nullptr;
}

bool Faults::is_too_costly_for(std::string_view tenant, Time now) const {
  const Run* run = own_quarantine(tenant, now);
  const Time others_sound_at = sound_.at(sound_[0].first == tenant ? 1 : 0).second;
  return run != nullptr && run->is_for_time && now < others_sound_at + kQuarantine;
}

std::vector<std::string> Faults::quarantined_tenants(Time now) const {
  std::vector<std::string> tenants;
  if (now < all_.until) return tenants;
  for (const auto& [tenant, run] : by_tenant_) {
    if (now < run.until) tenants.push_back(tenant);
  }
  return tenants;
}

}  // namespace kvroute

#include "engine/tenancy/usage_series.hpp"

#include <algorithm>
#include <tuple>

#include "base/hash.hpp"

namespace kvroute {

void UsageSeries::add(UsedName tenant, UsedName model, const Tally& tally) {
  const auto key_of = [&] { return hash64(model.text, hash64(tenant.text)); };
  tenant = tenant.if_listed();
  model = model.if_listed();
  const std::scoped_lock lock(mutex_);
  if (rows_.size() >= kMaxRows && !rows_.contains(key_of())) tenant.text = model.text = kOtherName;
  const auto [row, is_new] = rows_.try_emplace(key_of());
  if (is_new) row->second = {std::string(tenant.text), std::string(model.text)};
  row->second.tally += tally;
}

std::vector<UsageSeries::Row> UsageSeries::rows() const {
  std::vector<Row> rows;
  {
    const std::scoped_lock lock(mutex_);
    rows.reserve(rows_.size());
    for (const auto& [key, row] : rows_) rows.push_back(row);
  }
  std::ranges::sort(rows, {}, [](const Row& row) { return std::tie(row.tenant, row.model); });
  return rows;
}

}  // namespace kvroute

#include "engine/request/settings.hpp"

namespace kvroute {

const TenantLimits& TenantSettings::of(const std::string& tenant) const {
  if (const auto own = by_name.find(tenant); own != by_name.end()) return own->second;
  return tenant.empty() ? anonymous : named;
}

}  // namespace kvroute

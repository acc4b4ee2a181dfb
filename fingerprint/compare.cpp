#include "fingerprint/compare.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace kvroute {
namespace {

// The exact digits of any value that is a whole number, be it written 1, 1.0 or true.
std::optional<std::string> whole_value(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? "1" : "0";
  if (!value.is_number_float()) return integer_digits(value);
  const auto real = value.get<double>();
  if (real != std::floor(real)) return std::nullopt;
  return real == 0 ? "0" : fmt::format("{:.0f}", real);
}

// Canonical objects have their keys in order.
bool equal(const Json& a, const Json& b) {
  if (a.is_array() && b.is_array()) return std::equal(a.begin(), a.end(), b.begin(), b.end(), equal);
  if (a.is_object() && b.is_object()) {
    return std::ranges::equal(
        a.get_ref<const Json::object_t&>(), b.get_ref<const Json::object_t&>(),
        [](const auto& x, const auto& y) { return x.first == y.first && equal(x.second, y.second); });
  }
  const std::optional<std::string> x = whole_value(a);
  const std::optional<std::string> y = whole_value(b);
  return x || y ? x == y : a == b;
}

}  // namespace

const Json& value_at(const Json& document, std::string_view path) {
  const std::size_t dot = path.find('.');
  return dot == std::string_view::npos ? member(document, path)
                                       : member(member(document, path.substr(0, dot)), path.substr(dot + 1));
}

std::string_view name_of(Compatibility compatibility) {
  constexpr std::array kNames = {"compatible", "unknown", "incompatible"};
  return kNames.at(static_cast<std::size_t>(compatibility));
}

Compatibility judge(const std::vector<Difference>& differences) {
  if (differences.empty()) return Compatibility::compatible;
  return std::ranges::count(differences, Difference::Kind::conflict, &Difference::kind) != 0
             ? Compatibility::incompatible
             : Compatibility::unknown;
}

Comparison compare(const CapabilitiesPtr& left, const CapabilitiesPtr& right) {
  if (!left || !right) return {};
  Comparison comparison{left, right};
  for (const std::string_view path : kComparedPaths) {
    const Json& a = value_at(left->canonical(), path);
    const Json& b = value_at(right->canonical(), path);
    if (a.is_null() || b.is_null()) {
      comparison.differences.push_back(
          {path, a.is_null() && b.is_null() ? Difference::Kind::both_absent : Difference::Kind::one_absent, &a, &b});
    } else if (!equal(a, b)) {
      comparison.differences.push_back({path, Difference::Kind::conflict, &a, &b});
    }
  }
  comparison.status = judge(comparison.differences);
  return comparison;
}

Json Comparison::json() const {
  Json mismatches = Json::array();
  for (const Difference& each : differences) {
    if (each.kind == Difference::Kind::both_absent) continue;
    mismatches.push_back({{"field", each.path},
                          {"left", *each.left},
                          {"right", *each.right},
                          {"reason", each.kind == Difference::Kind::conflict ? "value_mismatch" : "missing_value"}});
  }
  return {{"status", name_of(status)},
          {"compatible", status == Compatibility::compatible},
          {"left_fingerprint", left ? Json(left->fingerprint()) : Json()},
          {"right_fingerprint", right ? Json(right->fingerprint()) : Json()},
          {"mismatches", std::move(mismatches)}};
}

}  // namespace kvroute

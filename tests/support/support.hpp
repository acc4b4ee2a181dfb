// What many tests use.
#pragma once

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/json.hpp"

namespace kvroute {

using testing::ElementsAre;
using testing::HasSubstr;

inline std::string fixture_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / "fixtures";
}

inline std::vector<Json> read_vectors(const std::string& name) {
  std::ifstream file(KVROUTE_VECTORS "/" + name);
  std::vector<Json> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(parse_json(line));
  return lines;
}

// The message of the InputError that `action` throws.
template <class Action>
std::string input_error(Action action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(no error)";
}

// Checks a RapidCheck property with a fixed seed.
template <class Property>
void check_property(Property property) {
  rc::detail::TestParams params;
  params.seed = 20261225;
  params.maxSuccess = 200;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), params);
  if (result.template is<rc::detail::SuccessResult>()) return;
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  ADD_FAILURE() << report.str();
}

// A number in [low, high), inside a property.
inline int any_below(int high, int low = 0) { return *rc::gen::resize(100, rc::gen::inRange(low, high)); }

}  // namespace kvroute

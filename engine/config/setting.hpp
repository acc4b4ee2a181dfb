#pragma once

#include <functional>
#include <vector>

#include "base/json.hpp"
#include "base/time.hpp"
#include "base/url.hpp"

namespace kvroute {

// One value of a config, with the path that names it in messages. Reading one that is absent or null leaves the
// default as it is; reading one that is wrong throws InputError with the path and the fix.
class Setting {
 public:
  class Keys;

  Setting(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  bool given() const;
  // Whether its key is there, with no value.
  bool is_blank() const;
  bool is_text() const;
  const Json& json() const { return *value_; }
  const std::string& path() const { return path_; }
  [[noreturn]] void fail(std::string_view problem) const;

  void text(std::string& out) const;
  void flag(bool& out) const;
  void number(double& out, double min, double max) const;
  void seconds(Duration& out) const;
  void seconds_or_zero(Duration& out) const;
  void url(Url& out) const;
  void listen_address(Url& out) const;
  // The path of a route, from its '/', and without one at its end.
  void route(std::string& out) const;
  void texts(std::vector<std::string>& out) const;
  // Sets `out` to whether the value is `yes` rather than `no`, in any letter case.
  void either(bool& out, std::string_view yes, std::string_view no) const;

  template <class Integer>
  void integer(Integer& out, std::uint64_t min, std::uint64_t max) const {
    if (given()) out = static_cast<Integer>(whole_number(min, max));
  }

  std::vector<Setting> list() const;
  // A list, or its only item without the brackets.
  std::vector<Setting> one_or_list() const;
  // An object whose keys are the user's own.
  std::vector<std::pair<std::string, Setting>> map() const;
  // An object with fixed keys: any that `read` does not ask for is an error.
  void object(const std::function<void(Keys&)>& read) const;

 private:
  [[noreturn]] void expected(std::string_view wanted) const;
  std::uint64_t whole_number(std::uint64_t min, std::uint64_t max) const;
  Setting child(const Json& value, std::string_view key) const;

  const Json* value_;
  std::string path_;
};

class Setting::Keys {
 public:
  explicit Keys(const Setting& parent) : parent_(parent) {}
  Setting operator[](const char* key);

 private:
  friend class Setting;
  const Setting& parent_;
  std::vector<std::string> asked_;
};

}  // namespace kvroute

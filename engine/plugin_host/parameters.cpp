#include "engine/plugin_host/parameters.hpp"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/json.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

[[noreturn]] void refuse(const kvr_param& parameter, std::string_view wanted, const Json& value) {
  throw InputError(
      fmt::format("parameter \"{}\" must be {}, not {}", parameter.name, wanted, printable(to_text(value), 64)));
}

double checked_number(const kvr_param& parameter, const Json& value) {
  if (parameter.type == KVR_PARAM_FLAG) {
    if (value == true || value == 1) return 1;
    if (value == false || value == 0) return 0;
    refuse(parameter, "true or false", value);
  }
  const bool whole = parameter.type == KVR_PARAM_INTEGER;
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (!(number >= parameter.min && number <= parameter.max) || (whole && number != std::floor(number))) {
    refuse(parameter,
           fmt::format("{} from {:g} to {:g}", whole ? "a whole number" : "a number", parameter.min, parameter.max),
           value);
  }
  return number;
}

// One item needs no brackets. YAML reads a name such as 42 as a number.
std::string checked_list(const kvr_param& parameter, const Json& value) {
  std::string lines;
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    const std::string text = item.is_string() ? item.get<std::string>() : to_text(item);
    if ((!item.is_string() && !item.is_number_integer()) || text.find('\n') != std::string::npos)
      refuse(parameter, "a list of texts, each of one line", value);
    lines += text + '\n';
  }
  return lines;
}

}  // namespace

ParameterValues check_parameters(const Library& library, const std::string& config_json) {
  const Json config = try_parse_json(config_json);
  if (!config.is_object()) throw InputError("its config must be a JSON object");

  ParameterValues values;
  std::vector<std::string> names;
  for (const kvr_param& parameter : library.parameters()) {
    names.emplace_back(parameter.name);
    double& number = values.numbers.emplace_back(parameter.default_number);
    std::string& text = values.texts.emplace_back(parameter.default_text != nullptr ? parameter.default_text : "");
    const Json& value = member(config, parameter.name);
    if (value.is_null()) continue;
    if (parameter.type == KVR_PARAM_LIST) {
      text = checked_list(parameter, value);
    } else if (parameter.type != KVR_PARAM_TEXT) {
      number = checked_number(parameter, value);
    } else if (value.is_string()) {
      text = value.get<std::string>();
    } else {
      refuse(parameter, "text", value);
    }
  }
  if ((library.descriptor().flags & KVR_FLAG_OPEN_CONFIG) != 0) return values;
  for (const auto& [key, value] : config.items()) {
    if (std::ranges::find(names, key) != names.end()) continue;
    throw InputError(fmt::format("unknown parameter \"{}\" ({})", printable(key),
                                 names.empty() ? "it takes none" : suggest(key, names)));
  }
  return values;
}

}  // namespace kvroute

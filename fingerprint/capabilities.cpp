#include "fingerprint/capabilities.hpp"

#include <fmt/format.h>

#include <array>
#include <set>
#include <span>

#include "base/sha256.hpp"
#include "fingerprint/validation.hpp"

namespace kvroute {
namespace {

enum class Type {
  version,        // A string, "1" by default.
  name,           // A string that is required.
  text,           // A string, or null.
  size,           // An integer above 0, or null.
  free,           // Any object; {} by default.
  optional_free,  // Any object, or null.
  features,       // A set of strings.
  section,        // An object of `fields`.
  sections,       // A list of them.
};

struct Field {
  const char* name;
  Type type;
  const Field* first = nullptr;
  std::size_t count = 0;

  std::span<const Field> fields() const { return {first, count}; }
};

template <std::size_t N>
constexpr Field nested(const char* name, Type type, const std::array<Field, N>& fields) {
  return {name, type, fields.data(), N};
}

using enum Type;
constexpr auto kIdentity = std::to_array<Field>({{"identifier", text}, {"revision", text}});
constexpr auto kAdapter = std::to_array<Field>(
    {{"identifier", name}, {"revision", text}, {"configuration", optional_free}, {"configuration_hash", text}});
constexpr auto kKvCache = std::to_array<Field>(
    {{"layout", text}, {"schema_version", text}, {"dtype", text}, {"block_size", size}, {"layout_parameters", free}});
constexpr auto kParallelism = std::to_array<Field>(
    {{"tensor_parallel_size", size}, {"pipeline_parallel_size", size}, {"data_parallel_size", size}});
constexpr auto kRuntime =
    std::to_array<Field>({{"vllm_version", text}, {"lmcache_version", text}, {"supported_cache_features", features}});
constexpr auto kSchema = std::to_array<Field>({
    {"schema_version", version},
    nested("model", section, kIdentity),
    nested("tokenizer", section, kIdentity),
    nested("adapters", sections, kAdapter),
    nested("kv_cache", section, kKvCache),
    nested("parallelism", section, kParallelism),
    nested("runtime", section, kRuntime),
});

Json read_section(const Json& value, std::span<const Field> fields, Validator& validator);

Json default_of(const Field& field) {
  if (field.type == version) return "1";
  if (field.type == free || field.type == section) return Json::object();
  return field.type == features || field.type == sections ? Json::array() : Json();
}

std::optional<Json> read_size(const Json& value, Validator& validator) {
  std::optional<Json> count = validator.integer(value);
  if (!count) return count;
  const std::string digits = to_text(*count);
  if (digits == "0" || digits.starts_with('-'))
    return validator.fail("greater_than", "must be greater than 0", value, {{"gt", 0}});
  return count;
}

std::optional<Json> read_field(const Json& value, const Field& field, Validator& validator) {
  if (value.is_null() && (field.type == text || field.type == size || field.type == optional_free)) return value;
  switch (field.type) {
    case version:
    case name:
    case text:
      return validator.string(value);
    case size:
      return read_size(value, validator);
    case free:
    case optional_free:
      return validator.dictionary(value);
    case features:
      return validator.strings(value);
    case section:
      return read_section(value, field.fields(), validator);
    case sections:
      break;
  }
  if (!value.is_array()) return validator.fail("list_type", "must be a list", value);
  Json list = Json::array();
  for (const Json& item : value) {
    const Validator::At at(validator, list.size());
    list.push_back(read_section(item, field.fields(), validator));
  }
  return list;
}

Json read_section(const Json& value, std::span<const Field> fields, Validator& validator) {
  if (!value.is_object()) {
    validator.fail("model_type", "must be an object", value);
    return nullptr;
  }
  Json out = Json::object();
  for (const Field& field : fields) {
    const Validator::At at(validator, field.name);
    if (const auto given = value.find(field.name); given != value.end()) {
      out[field.name] = read_field(*given, field, validator).value_or(nullptr);
    } else if (field.type == name) {
      validator.fail("missing", "is required", value);
    } else {
      out[field.name] = read_field(default_of(field), field, validator).value_or(nullptr);
    }
  }
  for (const auto& [key, extra] : value.items()) {
    if (out.contains(key)) continue;
    const Validator::At at(validator, key);
    std::string known;
    for (const Field& field : fields) known.append(known.empty() ? "" : ", ").append(field.name);
    validator.fail("extra_forbidden", "is an unknown key; known: " + known, extra);
  }
  return out;
}

Json canonical_section(const Json& spelled_out, std::span<const Field> fields) {
  Json out = Json::object();
  for (const Field& field : fields) {
    const Json& value = spelled_out[field.name];
    if (value.is_null()) continue;
    Json& canonical = out[field.name];
    if (field.type == section) {
      canonical = canonical_section(value, field.fields());
    } else if (field.type == sections) {
      canonical = Json::array();
      for (const Json& item : value) canonical.push_back(canonical_section(item, field.fields()));
    } else {
      canonical = field.type == features ? Json(value.get<std::set<std::string>>()) : value;
    }
  }
  return out;
}

}  // namespace

CapabilitiesPtr Capabilities::read(const Json& document, Validator& validator) {
  const std::size_t failures = validator.failures();
  Json spelled_out = read_section(document, kSchema, validator);
  if (validator.failures() != failures) return nullptr;

  auto capabilities = std::make_shared<Capabilities>();
  // Read back from the bytes, so that what is compared is what is hashed: NaN, for one, has become null.
  const std::string bytes = to_sorted_text(canonical_section(spelled_out, kSchema));
  capabilities->canonical_ = std::make_shared<const Json>(parse_json(bytes));
  capabilities->spelled_out_ = std::make_shared<const Json>(std::move(spelled_out));
  capabilities->fingerprint_ = "sha256:" + sha256_hex(bytes);
  return capabilities;
}

bool Capabilities::names_model() const {
  const Json& identifier = member(member(*canonical_, "model"), "identifier");
  return identifier.is_string() && !identifier.get_ref<const std::string&>().empty();
}

}  // namespace kvroute

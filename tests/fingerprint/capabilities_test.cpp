#include "fingerprint/compare.hpp"
#include "fingerprint/validation.hpp"
#include "support.hpp"

namespace kvroute {
namespace {

CapabilitiesPtr valid(const Json& document) {
  Validator validator;
  return document.is_null() ? nullptr : Capabilities::read(document, validator);
}

std::string free_value(const std::string& json) {
  const Json document = parse_json(R"({"kv_cache":{"layout_parameters":{"x":)" + json + "}}}");
  return to_text(valid(document)->canonical()["kv_cache"]["layout_parameters"]["x"]);
}

TEST(Fingerprint, agrees_with_the_original_to_the_byte) {
  const std::vector<Json> vectors = read_vectors("fingerprint.jsonl");
  ASSERT_EQ(vectors.size(), 150);
  for (const Json& vector : vectors) {
    SCOPED_TRACE(to_text(vector["name"]));
    Validator validator;
    const CapabilitiesPtr capabilities =
        Capabilities::read(parse_json(vector["capabilities_text"].get<std::string>()), validator);
    if (vector.contains("error")) {
      Json errors = Json::array();
      for (const FieldError& error : validator.errors()) errors.push_back({{"loc", error.loc}, {"type", error.type}});
      EXPECT_EQ(to_text(errors), to_text(vector.value("all_errors", Json::array({vector["error"]}))));
      continue;
    }
    ASSERT_TRUE(capabilities);
    EXPECT_EQ(capabilities->canonical_text(), vector["canonical"].get<std::string>());
    EXPECT_EQ(capabilities->fingerprint(), vector["fingerprint"].get<std::string>());
  }
}

TEST(Fingerprint, spells_the_numbers_that_the_vectors_lack) {
  EXPECT_EQ(free_value("[NaN,-Infinity,1e400,\"NaN\"]"), "[null,null,null,\"NaN\"]");
  EXPECT_EQ(free_value("[-0,-0.0,1e15,1E16,0.0001,0.00001,5e-324,1e-400,1e23]"),
            "[0,-0.0,1000000000000000.0,1e+16,0.0001,1e-05,5e-324,0.0,1e+23]");
  EXPECT_EQ(free_value("-" + std::string(4000, '7')), "-" + std::string(4000, '7'));
}

TEST(Compare, agrees_with_the_original) {
  const std::vector<Json> vectors = read_vectors("compare.jsonl");
  ASSERT_EQ(vectors.size(), 150);
  for (const Json& vector : vectors) {
    EXPECT_EQ(to_sorted_text(compare(valid(vector["a"]), valid(vector["b"])).json()), to_sorted_text(vector["result"]))
        << vector["name"];
  }
}

// Sets one compared path to its `n`th value.
void set_path(Json& document, std::string_view path, int n) {
  std::string pointer = "/" + std::string(path);
  std::ranges::replace(pointer, '.', '/');
  Json& value = document[Json::json_pointer(pointer)];
  const std::string text = std::to_string(n);
  if (path == "adapters") {
    value = Json::array({{{"identifier", "a"}, {"configuration", {{"rank", n}, {"alpha", 0.5}}}}});
  } else if (path.ends_with("parameters")) {
    value = {{"z", {n}}, {"a", nullptr}};
  } else if (path.ends_with("features")) {
    value = Json::array({"x", text});
  } else {
    value = path.ends_with("size") ? Json(n) : Json(text);
  }
}

Json any_document() {
  Json document = Json::object();
  for (const std::string_view path : kComparedPaths) {
    if (any_below(4) != 0) set_path(document, path, any_below(12) == 0 ? 2 : 1);
  }
  return document;
}

Json shuffled(const Json& value) {
  Json out = value;
  if (value.is_array()) std::ranges::transform(value, out.begin(), shuffled);
  if (!value.is_object()) return out;
  std::vector<std::string> keys;
  for (const auto& [key, ignored] : value.items())
    keys.insert(keys.begin() + any_below(static_cast<int>(keys.size()) + 1), key);
  out.clear();
  for (const std::string& key : keys) out[key] = shuffled(value[key]);
  return out;
}

TEST(Fingerprint, ignores_field_order_and_spelled_out_defaults) {
  check_property([] {
    const Json document = any_document();
    const CapabilitiesPtr original = valid(document);
    RC_ASSERT(valid(shuffled(document))->fingerprint() == original->fingerprint());
    RC_ASSERT(valid(shuffled(original->spelled_out()))->fingerprint() == original->fingerprint());
  });
}

TEST(Fingerprint, changes_with_any_one_value) {
  check_property([] {
    const Json document = any_document();
    for (const std::string_view path : kComparedPaths) {
      Json changed = document;
      set_path(changed, path, 3);
      RC_ASSERT(valid(changed)->fingerprint() != valid(document)->fingerprint());
    }
  });
}

TEST(Compare, is_symmetric) {
  check_property([] {
    const CapabilitiesPtr a = valid(any_document());
    const CapabilitiesPtr b = valid(any_document());
    Json mirrored = compare(b, a).json();
    mirrored["left_fingerprint"].swap(mirrored["right_fingerprint"]);
    for (Json& mismatch : mirrored["mismatches"]) mismatch["left"].swap(mismatch["right"]);
    RC_ASSERT(to_text(compare(a, b).json()) == to_text(mirrored));
  });
}

}  // namespace
}  // namespace kvroute

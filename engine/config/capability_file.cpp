#include "engine/config/capability_file.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/document.hpp"
#include "fingerprint/validation.hpp"
#include "fingerprint/weights.hpp"

namespace kvroute {

Json read_capability_document(const std::string& path) {
  const std::string text = read_text_file(path, kMaxDocumentBytes);
  if (trim(text).empty()) throw InputError(file_label(path) + ": it is empty");
  return parse_document(text, file_label(path), RepeatedKeys::last_wins);
}

CapabilitiesPtr checked_capabilities(const Json& document, const std::string& label) {
  Json declared = document;
  if (declared.is_object()) declared.erase(kSignatureKey);
  Validator validator;
  if (CapabilitiesPtr capabilities = Capabilities::read(declared, validator)) return capabilities;
  std::string message;
  for (const FieldError& error : validator.errors()) {
    message += fmt::format("{}{}: {} {} ({})", message.empty() ? "" : "\n", label,
                           error.loc.empty() ? "the capabilities" : error.path(), error.message, error.type);
  }
  throw InputError(message);
}

CapabilitiesPtr read_capability_file(const std::string& path) {
  return checked_capabilities(read_capability_document(path), file_label(path));
}

}  // namespace kvroute

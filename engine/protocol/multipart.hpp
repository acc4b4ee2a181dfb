#pragma once

#include <optional>
#include <string_view>

namespace kvroute {

// The boundary that a Content-Type of multipart/form-data names, which is empty if it names none. Nothing for any
// other type.
std::optional<std::string_view> form_boundary(std::string_view content_type);

// The value of the last field called `name` in such a body.
std::optional<std::string_view> form_field(std::string_view body, std::string_view boundary, std::string_view name);
// The body with `value` in that field, if it has one.
std::string with_form_field(std::string_view body, std::string_view boundary, std::string_view name,
                            std::string_view value);

}  // namespace kvroute

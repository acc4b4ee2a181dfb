#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

// Nearly all of a body is a few long strings, and decoding them would be most of the router's work. So text is hashed
// in one *standard spelling*, the one that JSON writers use anyway: \" \\ \n \r and \t are escaped, and nothing else
// is. A string that is spelt so is hashed where it lies, and the parser gets the body without it.
class LongTexts {
 public:
  // `body` must outlive this. If it is not valid JSON, neither is rest().
  explicit LongTexts(const std::string& body);

  // The body, with a short stand-in for each long string that only the hasher reads.
  const std::string& rest() const { return texts_.empty() ? body_ : rest_; }
  std::size_t body_bytes() const { return body_.size(); }
  // The standard spelling of a string that the parser has read from rest(). It lasts until the next call.
  std::string_view normalise_escapes(std::string_view parsed);

 private:
  bool extract();
  std::optional<std::string_view> respell(std::string_view raw);

  const std::string& body_;
  std::string rest_;
  std::vector<std::string_view> texts_;
  std::string respelt_;  // Never grows after its first use, so views of it last.
  std::string scratch_;
};

// The UTF-16 unit that a \u escape at the start of `text` stands for.
std::optional<unsigned> escaped_unit(std::string_view text);

}  // namespace kvroute

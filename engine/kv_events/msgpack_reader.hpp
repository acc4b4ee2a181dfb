#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

extern "C" {
#include <mpack.h>
}
#undef bool  // It defines this, for C89.

namespace kvroute {

// Reads MessagePack value by value, and builds nothing. A container's items follow it.
class MsgpackReader {
 public:
  struct Malformed {};
  struct Value {
    mpack_token_t token{};
    std::string_view bytes;  // Of a string or a binary.

    bool is(mpack_token_type_t type) const { return token.type == type; }
    std::string_view text() const { return is(MPACK_TOKEN_STR) ? bytes : ""; }
    std::optional<std::uint32_t> count() const {
      return is(MPACK_TOKEN_UINT) && token.data.value.hi == 0 ? std::optional(token.data.value.lo) : std::nullopt;
    }
    std::uint64_t items() const {
      return is(MPACK_TOKEN_MAP) ? std::uint64_t{2} * token.length : (is(MPACK_TOKEN_ARRAY) ? token.length : 0);
    }
  };

  explicit MsgpackReader(std::string_view bytes) : next_(bytes.data()), left_(bytes.size()) {
    mpack_tokbuf_init(&state_);
  }

  // Throws Malformed, as the others do.
  Value next() {
    Value value;
    read(value.token);
    if (value.token.type >= MPACK_TOKEN_BIN && value.token.length != 0) {
      if (value.token.length > left_) throw Malformed();
      mpack_token_t chunk;
      read(chunk);
      value.bytes = {chunk.data.chunk_ptr, chunk.length};
    }
    return value;
  }
  // Passes over what is in `value`, which was the last to be read.
  void skip_items(const Value& value) {
    for (std::uint64_t left = value.items(); left != 0; --left) left += next().items();
  }
  Value next_whole() {
    const Value value = next();
    skip_items(value);
    return value;
  }

 private:
  void read(mpack_token_t& token) {
    if (left_ == 0 || mpack_read(&state_, &next_, &left_, &token) != MPACK_OK) throw Malformed();
  }

  mpack_tokbuf_t state_{};
  const char* next_;
  std::size_t left_;
};

}  // namespace kvroute

#include "engine/protocol/content_encoding.hpp"

#define ZLIB_CONST
#include <fmt/core.h>
#include <zlib.h>
#include <zstd.h>

#include <array>

#include "base/text.hpp"

namespace kvroute {
namespace {

struct Step {
  std::size_t written = 0;
  bool at_end = false;  // Of a frame. Another may follow.
  bool failed = false;
};

// Each step() takes what it can off the front of `in`.
class Zlib {
 public:
  Zlib() {
    constexpr int kGzipOrZlibHeader = 32;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipOrZlibHeader) != Z_OK) throw std::bad_alloc();
  }
  Zlib(const Zlib&) = delete;
  Zlib& operator=(const Zlib&) = delete;
  ~Zlib() { inflateEnd(&stream_); }

  Step step(std::string_view& in, std::span<char> out) {
    stream_.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream_.avail_in = static_cast<uInt>(in.size());
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    const int result = inflate(&stream_, Z_NO_FLUSH);
    in.remove_prefix(in.size() - stream_.avail_in);
    if (result == Z_STREAM_END) inflateReset(&stream_);
    return {out.size() - stream_.avail_out, result == Z_STREAM_END, result != Z_OK && result != Z_STREAM_END};
  }

 private:
  z_stream stream_{};
};

class Zstd {
 public:
  Zstd() {
    if (!context_) throw std::bad_alloc();
  }

  Step step(std::string_view& in, std::span<char> out) {
    ZSTD_inBuffer input{in.data(), in.size(), 0};
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    const std::size_t result = ZSTD_decompressStream(context_.get(), &output, &input);
    in.remove_prefix(input.pos);
    const bool is_stuck = result != 0 && input.pos == 0 && output.pos == 0;
    return {output.pos, result == 0, ZSTD_isError(result) != 0 || is_stuck};
  }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

template <class Codec, class Check>
std::variant<std::string, ApiError> run(std::string_view body, std::string_view encoding, const Check& check_size) {
  Codec codec;
  std::string plain;
  std::array<char, 64 << 10> piece;
  for (Step step; !step.at_end || !body.empty();) {
    step = codec.step(body, piece);
    if (step.failed) {
      return ApiError{400, "invalid_encoding",
                      fmt::format("The body is not whole {} data, as its Content-Encoding says.", encoding)};
    }
    if (std::optional<ApiError> error = check_size(plain.size() + step.written)) return *std::move(error);
    plain.append(piece.data(), step.written);
  }
  return plain;
}

}  // namespace

bool is_compressed(std::string_view encoding) { return !http::is_one_of(trim(encoding), {"", "identity"}); }

std::variant<std::string, ApiError> decompress(std::string_view body, std::string_view encoding,
                                               const std::function<std::optional<ApiError>(std::size_t)>& check_size) {
  encoding = trim(encoding);
  if (http::is_one_of(encoding, {"gzip", "x-gzip", "deflate"})) return run<Zlib>(body, encoding, check_size);
  if (equals_ignoring_case(encoding, "zstd")) return run<Zstd>(body, encoding, check_size);
  return ApiError{415, "compressed_body",
                  fmt::format("The Content-Encoding '{}' is not supported. Use gzip, deflate, zstd or none.",
                              printable(encoding, 64))};
}

}  // namespace kvroute

// libFuzzer's way in. KVROUTE_FUZZ_TARGET picks the parser.
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const target = std::getenv("KVROUTE_FUZZ_TARGET");
  kvroute::fuzz::run(target == nullptr ? "" : target, {reinterpret_cast<const char*>(data), size});
  return 0;
}

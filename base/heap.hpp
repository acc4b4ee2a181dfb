#pragma once

namespace kvroute {

// What this process has allocated and not freed.
double heap_bytes();

}  // namespace kvroute
